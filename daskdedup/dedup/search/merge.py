"""Merge: each row's best match over all search units, as its score and its state."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.estimate.budget import MERGE_ROWS
from daskdedup.dedup.recall.audit import Audit
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Done, Facts, Stage, counting
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, take
from daskdedup.store.dataset import State
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

_FEWEST_UNITS = 8
_ROUND_VALUES = (0.5, 0.3, 0.2, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, *(10.0**-n for n in range(3, 7)))
_CURVE_POINTS = 5


#: The score and the partner of the rows that an earlier run decided.
Prior = tuple[StoredArray, StoredArray] | None


@dataclass(frozen=True)
class Scores:
    """Each row's best match, with NaN and -1 for a row that is no duplicate, and its new state."""

    score: StoredArray
    duplicate_of: StoredArray
    state: StoredArray
    #: Each unit reports the duplicates `found`, those of them that were `audited`, and the rows
    #: `removed` at each of `curve_points`.
    done: Done

    @property
    def found(self) -> int:
        return self.done.total("found")


def merge_spans(layout: Layout) -> list[range]:
    return layout.spans(min(MERGE_ROWS // layout.block, layout.blocks // _FEWEST_UNITS))


def merge_units(layout: Layout, rows: Array) -> Array:
    """The merge unit that has each row."""
    return rows // (len(merge_spans(layout)[0]) * layout.block)


def curve_points(eps: float) -> list[float]:
    """The run's eps, then a few round smaller ones down to 0."""
    smaller = [value for value in _ROUND_VALUES if value < eps][:_CURVE_POINTS]
    return [eps, *smaller, *[0.0] * (eps > 0)]


def send_matches(
    matches: Record, layout: Layout, output: Output, aside: Array | None = None
) -> None:
    """Send each of a search unit's matches to the merge unit that has its row.

    Those that are flagged `aside` go into a second set of pieces, after the first.
    """
    targets, pieces = merge_units(layout, matches["row"]), len(merge_spans(layout))
    if aside is not None:
        targets, pieces = targets + aside * pieces, 2 * pieces
    output.pieces(take(matches, index) for index in split(targets, pieces))


def best_matches(
    found: Sequence[Shuffled], layout: Layout, words: int, unit: int, first: int = 0
) -> tuple[Array, Array]:
    """The score and the partner of each row of a merge unit. Ties go to the earlier partner.

    The senders' pieces are counted from `first`.
    """
    start, stop = layout.bounds(merge_spans(layout)[unit])
    score, partner = np.full(stop - start, np.nan, np.float32), np.full(stop - start, -1)
    order = np.zeros((stop - start, words), np.uint64)
    for piece in (piece for matches in found for piece in matches.receive(first + unit)):
        rows = piece["row"] - start
        better = ~(piece["score"] <= score[rows])
        tied = np.flatnonzero(piece["score"] == score[rows])
        better[tied] = earlier(piece["order"][tied], order[rows[tied]])
        for target, name in ((score, "score"), (partner, "partner"), (order, "order")):
            target[rows[better]] = piece[name][better]
    return score, partner


@dataclass(frozen=True)
class Merge:
    """A stage that keeps each row's best match. It also counts an audit's finds."""

    stage: Stage
    corpus: Corpus
    eps: float
    audit: Audit | None = None
    prior: Prior = None

    def finished(self) -> Scores | None:
        """The scores, if an earlier attempt left them whole."""
        arrays = self._arrays
        done = self.stage.reuse(len(merge_spans(self.corpus.dataset.layout)))
        return None if done is None else Scores(*arrays, done)

    def run(self, found: Sequence[Shuffled]) -> Scores:
        work = partial(_merge, self.corpus, self.eps, self.audit, self.prior, found, self._arrays)
        works = [partial(work, span) for span in merge_spans(self.corpus.dataset.layout)]
        # A merge that is scratch decides only some of the rows.
        tally = None if self.stage.scratch else counting(duplicates="found")
        done = self.stage.run(works, tally=tally)
        return Scores(*self._arrays, done)

    @cached_property
    def _arrays(self) -> tuple[StoredArray, StoredArray, StoredArray]:
        layout = self.corpus.dataset.layout
        return (
            self.stage.array("score", layout, "float32"),
            self.stage.array("duplicate_of", layout, "int64"),
            self.stage.array("state", layout, "uint8"),
        )


def earlier(left: Array, right: Array) -> Array:
    """Row by row, whether `left`'s words come first."""
    rows, first = np.arange(len(left)), (left != right).argmax(axis=1)
    sooner: Array = left[rows, first] < right[rows, first]
    return sooner


def _merge(
    corpus: Corpus,
    eps: float,
    audit: Audit | None,
    prior: Prior,
    found: Sequence[Shuffled],
    arrays: Sequence[StoredArray],
    span: range,
    output: Output,
) -> Facts:
    dataset, layout = corpus.dataset, corpus.dataset.layout
    start, stop = layout.bounds(span)
    score, partner = best_matches(found, layout, corpus.order.shape[1], output.unit)
    matched = partner >= 0
    for block in span:
        part = slice(*(row - start for row in layout.bounds(block)))
        if prior is not None:
            np.copyto(score[part], prior[0].read(block), where=~matched[part])
            np.copyto(partner[part], prior[1].read(block), where=~matched[part])
        state = np.where(matched[part], State.DUPLICATE, dataset.state.read(block))
        for array, values in zip(arrays, (score[part], partner[part], state), strict=True):
            output.block(array, block, values)
    audited = np.empty(0, np.int64) if audit is None else audit.rows()
    audited = audited[(start <= audited) & (audited < stop)]
    return {
        "found": int(np.count_nonzero(matched)),
        "removed": [int(np.count_nonzero(score > threshold(e))) for e in curve_points(eps)],
        "audited": int(np.count_nonzero(matched[audited - start])),
    }
