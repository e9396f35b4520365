"""The triangular maximum with a device: it narrows the pairs, and `triangle.scan` decides.

A peak whose second product is too low to matter nominates one key. Otherwise it is *crowded* and
nominates its whole segment. A flood of near-identical rows crowds every segment in float16, so
there the device narrows them again in float64.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from daskdedup.kernels import triangle
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.gpu.memory import Engine, Stay
from daskdedup.kernels.gpu.operands import Side
from daskdedup.kernels.gpu.sweep import Peaks, Sweep
from daskdedup.kernels.gpu.tiles import BATCHED, SEGMENT
from daskdedup.kernels.pairs import Best, Keys, Pairs
from daskdedup.kernels.simd import PANEL
from daskdedup.kernels.sketch import Sketched

# With fewer crowded visits, sending a segment's keys again costs more than the CPU's comparing.
_FLOOD = 32


def scan(engine: Engine, keys: Keys, queries: Sketched, pairs: Pairs, best: Best) -> None:
    """Raise `best` to the maximum over `pairs`, exactly as `triangle.scan` does."""

    def attempt(stay: Stay) -> None:
        # `best` only ever takes true scores, so an attempt that fails midway does no harm.
        sweep = stay.with_batch(_sweep(engine, stay.room, keys, queries, best), queries)
        judge = _Judge(keys, queries, pairs, best, sweep.allowance)
        for peaks in stay.peaks(sweep, pairs, len(keys.ranks)):
            _narrow_flood(sweep, judge, judge.settle_all_but_floods(peaks))

    if len(pairs.visitors):
        cost = float((pairs.high - pairs.low).sum()) * (queries.width + 1)
        engine.run(keys, cost, attempt, partial(triangle.scan, keys, queries, pairs, best))


def _sweep(engine: Engine, room: int, keys: Keys, queries: Sketched, best: Best) -> Sweep:
    def slots(wanted: Array) -> Side:
        ranks = keys.ranks[wanted[wanted < len(keys.ranks)]]
        return Side(keys.vectors, np.where(ranks < 0, -1, keys.index[ranks]), keys.norms[ranks])

    side = Side(queries.vectors, queries.index, queries.norms)
    return Sweep(engine.device, engine.scorer, "float16", room, slots, side, best.scores.take)


def _narrow_flood(sweep: Sweep, judge: "_Judge", flood: Pairs) -> None:
    sweep = replace(sweep, scorer=BATCHED, kind="float64", batch=None)
    judge = replace(judge, pairs=flood, allowance=sweep.allowance)
    for page in sweep.pages(np.unique(flood.low // SEGMENT), sweep.room):
        for peaks in sweep.peaks(flood, page, cache(partial(sweep.load, page))):
            judge.compare(judge.segments(judge.settle_singles(peaks)))


@dataclass(frozen=True)
class _Judge:
    """Turns the peaks of `pairs`, each right to within `allowance`, into work for the CPU."""

    keys: Keys
    queries: Sketched
    pairs: Pairs
    best: Best
    allowance: float

    def compare(self, pairs: Pairs) -> None:
        if len(pairs.visitors):
            triangle.scan(self.keys, self.queries, pairs, self.best)

    def settle_singles(self, peaks: Peaks) -> Peaks:
        """Compare the keys that are nominated alone, and return the crowded peaks."""
        by_top, by_second = self._contend(peaks)
        alone = np.flatnonzero(by_top & ~by_second)
        alone = alone[np.argsort(peaks.slots[alone])]
        slots, visitors = peaks.slots[alone], peaks.queries[peaks.rows[alone]]
        self.compare(Pairs(visitors, slots, slots + 1, _runs(slots // PANEL)))
        return peaks.take(by_second)

    def settle_all_but_floods(self, peaks: Peaks) -> Pairs:
        crowded = self.settle_singles(peaks)
        # Most queries have one crowded peak at most. In a flood the first often gives a score
        # of 1, which no later key can beat.
        first = np.zeros(len(crowded.rows), bool)
        first[np.unique(crowded.rows, return_index=True)[1]] = True
        self.compare(self.segments(crowded.take(first)))
        crowded = self.settle_singles(crowded.take(~first))
        segments = crowded.slots // SEGMENT
        flooded = np.bincount(segments)[segments] >= _FLOOD
        self.compare(self.segments(crowded.take(~flooded)))
        return self.segments(crowded.take(flooded))

    def segments(self, peaks: Peaks) -> Pairs:
        """Each peak's visit, cut down to its segment."""
        # A stable sort leaves each cell's visits together, and their ranges ascending.
        peaks = peaks.take(np.argsort(peaks.slots // SEGMENT, kind="stable"))
        cells = np.searchsorted(self.pairs.cells, peaks.visits, "right")
        runs = np.union1d(_runs(cells), _runs(peaks.slots // SEGMENT))
        return Pairs(peaks.queries[peaks.rows], *self._ranges(peaks), runs)

    def _ranges(self, peaks: Peaks) -> tuple[Array, Array]:
        edges = peaks.slots // SEGMENT * SEGMENT
        low, high = self.pairs.low[peaks.visits], self.pairs.high[peaks.visits]
        return np.maximum(low, edges), np.minimum(high, edges + SEGMENT)

    def _contend(self, peaks: Peaks) -> tuple[Array, Array]:
        """Whether each peak's top, and whether any other key of it, could be its query's partner.

        Rounding keeps order, so a score lies between the rounded ends of its product's interval.
        Each query is `sure` of some score, from the key of rank `holder`. Another key must be
        able to beat that, or to equal it from an earlier rank.
        """
        rows, ranks = peaks.rows, self.keys.ranks
        known, holder = self.best.scores[peaks.queries], self.best.partners[peaks.queries]
        least, sure = (peaks.tops - self.allowance).astype(np.float32), known.copy()
        np.maximum.at(sure, rows, least)
        holder[sure > known] = np.iinfo(holder.dtype).max
        holds = least == sure[rows]
        np.minimum.at(holder, rows[holds], ranks[peaks.slots[holds]])
        bar, early = sure[rows], ranks[self._ranges(peaks)[0]] <= holder[rows]

        def contends(products: Array) -> Array:
            most = np.minimum(products + self.allowance, 1).astype(np.float32)
            return np.asarray((most > bar) | ((most == bar) & early))

        return contends(peaks.tops), contends(peaks.seconds)


def _runs(values: Array) -> Array:
    """The edges of the runs of equal values."""
    return np.flatnonzero(np.diff(values, prepend=-1, append=-2))
