"""Merge: each row's best match over all search units, as its score and its state."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.kernels.arrays import Array, threshold
from daskdedup.stages.calibrate import Calibration
from daskdedup.stages.dataset import State
from daskdedup.stages.layout import Layout
from daskdedup.stages.priority import Corpus
from daskdedup.stages.stage import Facts, Stage, Work
from daskdedup.store.arrays import StoredArray
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_pieces

# A unit reads a piece from every search unit, so units are few and as wide as memory allows.
_MOST_ROWS = 1 << 21
_FEWEST_UNITS = 8
_ROUND_VALUES = (0.5, 0.3, 0.2, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, *(10.0**-n for n in range(3, 7)))
_CURVE_POINTS = 5


@dataclass(frozen=True)
class Found:
    """A file from each of `units`, with a piece of matches for each merge unit."""

    folder: Folder
    units: int


@dataclass(frozen=True)
class Scores:
    """`score` is NaN and `duplicate_of` is -1 for a row that is not a duplicate."""

    score: StoredArray
    duplicate_of: StoredArray
    state: StoredArray


def merge_spans(layout: Layout) -> list[range]:
    return layout.spans(min(_MOST_ROWS // layout.block, layout.blocks // _FEWEST_UNITS))


def curve_points(eps: float) -> list[float]:
    """The run's eps, then a few round smaller ones down to 0."""
    smaller = [value for value in _ROUND_VALUES if value < eps][:_CURVE_POINTS]
    return [eps, *smaller, *[0.0] * (eps > 0)]


def declare(stage: Stage, layout: Layout) -> Scores:
    return Scores(
        stage.array("score", layout, "float32"),
        stage.array("duplicate_of", layout, "int64"),
        stage.array("state", layout, "uint8"),
    )


def merge_works(
    corpus: Corpus, found: Found, scores: Scores, eps: float, calibration: Calibration | None
) -> list[Work]:
    """Each unit reports `removed` at each of `curve_points`, and `audited` duplicates found."""
    spans = merge_spans(corpus.dataset.layout)
    return [partial(_merge, corpus, found, scores, eps, calibration, s, len(spans)) for s in spans]


def _earlier(left: Array, right: Array) -> Array:
    """Row by row, whether `left`'s words come first."""
    rows, first = np.arange(len(left)), (left != right).argmax(axis=1)
    earlier: Array = left[rows, first] < right[rows, first]
    return earlier


def _merge(
    corpus: Corpus,
    found: Found,
    scores: Scores,
    eps: float,
    calibration: Calibration | None,
    span: range,
    pieces: int,
    output: Output,
) -> Facts:
    layout = corpus.dataset.layout
    start, stop = layout.bounds(span)
    score, partner = np.full(stop - start, np.nan, np.float32), np.full(stop - start, -1)
    order = np.zeros((stop - start, corpus.order.shape[1]), np.uint64)
    for unit in range(found.units):
        (piece,) = read_pieces(found.folder, unit, pieces, [output.unit])
        rows = piece["row"] - start
        better = ~(piece["score"] <= score[rows])
        tied = np.flatnonzero(piece["score"] == score[rows])
        better[tied] = _earlier(piece["order"][tied], order[rows[tied]])
        for target, name in ((score, "score"), (partner, "partner"), (order, "order")):
            target[rows[better]] = piece[name][better]
    for block in span:
        part = slice(*(row - start for row in layout.bounds(block)))
        state = np.where(partner[part] >= 0, State.DUPLICATE, corpus.dataset.state.read(block))
        output.block(scores.score, block, score[part])
        output.block(scores.duplicate_of, block, partner[part])
        output.block(scores.state, block, state)
    audited = np.empty(0, np.int64) if calibration is None else calibration.audited()
    audited = audited[(start <= audited) & (audited < stop)]
    return {
        "removed": [int(np.count_nonzero(score > threshold(e))) for e in curve_points(eps)],
        "audited": int(np.count_nonzero(partner[audited - start] >= 0)),
    }
