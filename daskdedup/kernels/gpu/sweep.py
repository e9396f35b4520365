"""Pass queries over keys in launches that fit the device, and bring back the peaks that matter.

`room` is the one measure of memory: the bytes that each of a launch's few buffers may take.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import ROUNDING, Array
from daskdedup.kernels.gpu.devices import Device, Tensor
from daskdedup.kernels.gpu.operands import Side, allowance, row_bytes, unit_rows
from daskdedup.kernels.gpu.tiles import (
    SEGMENT,
    Launch,
    Scorer,
    Tiles,
    clip,
    segment_counts,
    split,
    strips,
)
from daskdedup.kernels.pairs import Pairs

# Cosines this close may round to one float32; it also covers a subtraction in float32.
TIE = 4 * ROUNDING
# Peaks of one launch, and the device bytes of each while they are sifted.
_MOST_PEAKS, _PEAK_BYTES = 1 << 23, 64
# Peaks on the host at once. In a flood of near-identical rows, every peak matters.
_MOST_FETCHED = 1 << 19


class Peaks(NamedTuple):
    """Peaks on the host, in the order of their tiles. Peak `i` is of query `queries[rows[i]]`."""

    queries: Array
    rows: Array
    visits: Array
    slots: Array
    tops: Array
    seconds: Array

    def take(self, which: Array) -> "Peaks":
        return Peaks(self.queries, *(column[which] for column in self[1:]))


@dataclass(frozen=True)
class Sweep:
    """Products of `kind` between `queries` and the keys that `slots` gives.

    Keys go to the device a *page* at a time: some of their segments, in ascending order.
    `floors(queries)` gives the cosines below which nothing matters, as of now. `batch()`, if
    given, has all the queries on the device; else each launch sends its own.
    """

    device: Device
    scorer: Scorer
    kind: str
    room: int
    slots: Callable[[Array], Side]
    queries: Side
    floors: Callable[[Array], Array]
    batch: Callable[[], Tensor] | None = None

    @property
    def allowance(self) -> float:
        return allowance(self.queries.vectors.shape[1], self.kind)

    def pages(self, segments: Array, size: int) -> list[Array]:
        """Segments in pages of up to `size` bytes."""
        step = max(1, size // (SEGMENT * row_bytes(self.queries, self.kind)))
        return [segments[start : start + step] for start in range(0, len(segments), step)]

    def load(self, page: Array) -> Tensor:
        slots = (page[:, None] * SEGMENT + np.arange(SEGMENT)).ravel()
        return unit_rows(self.device, self.slots(slots), self.kind, self.room)

    def launches(self, pairs: Pairs, page: Array, keys: Callable[[], Tensor]) -> Iterator[Launch]:
        """The part of `pairs` that lies on a page. `keys` is called only if there is any."""
        group = self.scorer.group
        whole = clip(strips(pairs, group), page[0] * SEGMENT, (page[-1] + 1) * SEGMENT)
        most_tiles = min(_MOST_PEAKS, self.room // _PEAK_BYTES) // group
        most_visits = self.room // row_bytes(self.queries, self.kind)
        tiles_before = np.concatenate([[0], np.cumsum(segment_counts(whole))])
        ends, begin = whole.first + whole.count, 0
        while begin < len(ends):
            by_tiles = np.searchsorted(tiles_before, tiles_before[begin] + most_tiles, "right") - 1
            by_visits = np.searchsorted(ends, whole.first[begin] + most_visits, "right")
            end = max(begin + 1, int(min(by_tiles, by_visits)))
            yield self._launch(pairs, split(whole.take(slice(begin, end))), page, keys())
            begin = end

    def _launch(self, pairs: Pairs, tiles: Tiles, page: Array, keys: Tensor) -> Launch:
        put, segments = self.device.put, tiles.start // SEGMENT
        visits = slice(tiles.first[0], tiles.first[-1] + tiles.count[-1])
        queries, rows = np.unique(pairs.visitors[visits], return_inverse=True)
        floors = self.floors(queries).astype(np.float64) - self.allowance - TIE
        if self.batch is None:
            units = unit_rows(self.device, self.queries.take(queries), self.kind, self.room)
        else:
            units = self.batch()[put(queries)]
        return Launch(
            tiles._replace(first=tiles.first - visits.start),
            (np.searchsorted(page, segments) - segments) * SEGMENT,
            keys,
            units,
            put(rows),
            put(pairs.low[visits].astype(np.int32)),
            put(pairs.high[visits].astype(np.int32)),
            put(floors.astype(np.float32)[rows]),
            queries,
            int(visits.start),
        )

    def peaks(self, pairs: Pairs, page: Array, keys: Callable[[], Tensor]) -> Iterator[Peaks]:
        """The peaks on a page that reach their floor and come close to their query's highest."""
        for launch in self.launches(pairs, page, keys):
            found, queries, offset = self.sift(launch), launch.asked, launch.offset
            del launch
            for start in range(0, len(found[0]), _MOST_FETCHED):
                part = (self.device.get(column[start : start + _MOST_FETCHED]) for column in found)
                rows, visits, slots, tops, seconds = part
                wide = tops.astype(np.float64), seconds.astype(np.float64)
                yield Peaks(queries, rows, visits + offset, slots.astype(np.int64), *wide)

    def sift(self, launch: Launch) -> list[Tensor]:
        """Score a launch. Returns the columns of `Peaks` from `rows` on, still on the device."""
        device, group = self.device, self.scorer.group
        scored = self.scorer.peaks(device, launch, self.room)
        tops, slots, seconds = (column.reshape(-1) for column in scored)
        (at,) = device.xp.where(tops > -np.inf)
        visits = device.put(launch.tiles.first)[at // group] + at % group
        rows, tops = launch.rows[visits], tops[at]
        kind = "float64" if self.kind == "float64" else "float32"
        highest = device.full((len(launch.queries),), -np.inf, kind)
        if len(at):
            device.maximum_at(highest, rows, tops)
        (near,) = device.xp.where(tops >= highest[rows] - (2 * self.allowance + TIE))
        return [rows[near], visits[near], slots[at[near]], tops[near], seconds[at[near]]]
