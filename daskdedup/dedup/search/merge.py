"""Merge: each row's best match over all search units, as its score and its state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.estimate.budget import MERGE_ROWS
from daskdedup.dedup.recall.calibrate import Calibration
from daskdedup.execute.stage import Done, Facts, Stage
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, take
from daskdedup.store.dataset import State
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output, read_pieces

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
    return layout.spans(min(MERGE_ROWS // layout.block, layout.blocks // _FEWEST_UNITS))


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


def file_matches(matches: Record, layout: Layout, output: Output) -> None:
    """Write a search unit's matches as `Found` has them."""
    by_row = np.argsort(matches["row"])
    stops = [layout.bounds(span)[1] for span in merge_spans(layout)]
    edges = np.searchsorted(matches["row"][by_row], stops)
    output.pieces(take(matches, index) for index in np.split(by_row, edges[:-1]))


def best_matches(
    found: Sequence[Found], layout: Layout, words: int, unit: int
) -> tuple[Array, Array]:
    """The score and the partner of each row of a merge unit. Ties go to the earlier partner."""
    spans = merge_spans(layout)
    start, stop = layout.bounds(spans[unit])
    score, partner = np.full(stop - start, np.nan, np.float32), np.full(stop - start, -1)
    order = np.zeros((stop - start, words), np.uint64)
    for folder, number in ((one.folder, n) for one in found for n in range(one.units)):
        (piece,) = read_pieces(folder, number, len(spans), [unit])
        rows = piece["row"] - start
        better = ~(piece["score"] <= score[rows])
        tied = np.flatnonzero(piece["score"] == score[rows])
        better[tied] = _earlier(piece["order"][tied], order[rows[tied]])
        for target, name in ((score, "score"), (partner, "partner"), (order, "order")):
            target[rows[better]] = piece[name][better]
    return score, partner


@dataclass(frozen=True)
class Merge:
    """`prior` holds the scores of rows that an earlier run decided."""

    corpus: Corpus
    eps: float
    calibration: Calibration | None = None
    prior: Scores | None = None

    def run(self, stage: Stage, find: Callable[[], Sequence[Found]]) -> tuple[Scores, Done]:
        """`find` is called only if the stage is not whole already.

        Each unit reports the duplicates `found`, those of them that were `audited`, and the rows
        `removed` at each of `curve_points`.
        """
        layout = self.corpus.dataset.layout
        scores, spans = declare(stage, layout), merge_spans(layout)
        if (done := stage.reuse(len(spans))) is None:
            found = tuple(find())
            done = stage.run([partial(_merge, self, found, scores, span) for span in spans])
        return scores, done


def _earlier(left: Array, right: Array) -> Array:
    """Row by row, whether `left`'s words come first."""
    rows, first = np.arange(len(left)), (left != right).argmax(axis=1)
    earlier: Array = left[rows, first] < right[rows, first]
    return earlier


def _merge(
    task: Merge, found: Sequence[Found], scores: Scores, span: range, output: Output
) -> Facts:
    dataset, layout = task.corpus.dataset, task.corpus.dataset.layout
    start, stop = layout.bounds(span)
    score, partner = best_matches(found, layout, task.corpus.order.shape[1], output.unit)
    matched = partner >= 0
    for block in span:
        part = slice(*(row - start for row in layout.bounds(block)))
        if task.prior is not None:
            np.copyto(score[part], task.prior.score.read(block), where=~matched[part])
            np.copyto(partner[part], task.prior.duplicate_of.read(block), where=~matched[part])
        state = np.where(matched[part], State.DUPLICATE, dataset.state.read(block))
        output.block(scores.score, block, score[part])
        output.block(scores.duplicate_of, block, partner[part])
        output.block(scores.state, block, state)
    audited = np.empty(0, np.int64) if task.calibration is None else task.calibration.audited()
    audited = audited[(start <= audited) & (audited < stop)]
    return {
        "found": int(np.count_nonzero(matched)),
        "removed": [int(np.count_nonzero(score > threshold(e))) for e in curve_points(task.eps)],
        "audited": int(np.count_nonzero(matched[audited - start])),
    }
