"""Dealing whole groups to the parts, by a hash of each group's first row.

A group thus keeps its part when it grows, unless a lower row joins it. That leaves little to
search again, and makes a large group no likelier to be drawn than a small one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import uniform
from daskdedup.splitting.groups import Groups
from daskdedup.splitting.strata import Strata

# Counters in memory, and groups that are dealt one by one.
_COUNTERS, _MOST_LARGE = 1 << 22, 1 << 14
# A group is small if a stratum of the smallest part has room for this many like it.
_SMALL_GROUPS = 100
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Dealer:
    """Deals the rows that `members(block)` flags. `sizes` is room for a count by row."""

    groups: Groups
    members: Callable[[int], Array]
    strata: Strata
    shares: Array
    seed: int
    sizes: Array

    def deal(self, parts: Array) -> Array:
        """Fill `parts` with each row's part, or -1. Returns the counts by part and stratum."""
        count, labels = len(self.strata.labels), self.strata.numbers
        totals = np.zeros(count, np.int64)
        self.sizes[:] = 0
        for rows, first in self._rows():
            np.add.at(self.sizes, first, 1)
            totals += np.bincount(labels[rows], minlength=count)
        total = max(int(totals.sum()), 1)
        limit = max(
            1.0,
            total * self.shares[-1] / count / _SMALL_GROUPS,
            total / min(_MOST_LARGE, _COUNTERS // count),
        )
        found = (b.start + np.flatnonzero(self.sizes[b] > limit) for b in self.groups.blocks)
        large = np.concatenate([np.empty(0, np.int64), *found])
        # Small groups are counted in bins of their hashes, so that nothing is sorted.
        bins = np.zeros((count, max(1, min(_COUNTERS, 256 * total) // count)), np.int64)
        contents = np.zeros((len(large), count), np.int64)

        def places(first: Array) -> tuple[Array, Array, tuple[Array, Array]]:
            """Which rows are in large groups, their indices in `large`, and the others' bins."""
            inside = self.sizes[first] > limit
            small = first[~inside]
            draws = (self._draws(small) * bins.shape[1]).astype(np.int64)
            return inside, np.searchsorted(large, first[inside]), (labels[small], draws)

        for rows, first in self._rows():
            inside, index, cells = places(first)
            np.add.at(contents, (index, labels[rows[inside]]), 1)
            np.add.at(bins, cells, 1)
        room = np.outer(self.shares, totals)
        of_large = _deal_large(contents, self._draws(large), self.shares, room)
        of_bins = _deal_bins(bins, room)
        counts = np.zeros(room.shape, np.int64)
        parts[:] = -1
        for rows, first in self._rows():
            inside, index, cells = places(first)
            parts[rows[inside]], parts[rows[~inside]] = of_large[index], of_bins[cells]
            np.add.at(counts, (parts[rows], labels[rows]), 1)
        return counts

    def _rows(self) -> Iterator[tuple[Array, Array]]:
        """Block by block, the members and their groups."""
        for number, block in enumerate(self.groups.blocks):
            rows = block.start + np.flatnonzero(self.members(number))
            yield rows, self.groups.first[rows]

    def _draws(self, groups: Array) -> Array:
        return uniform(groups, self.seed, "split")


def _deal_large(contents: Array, draws: Array, shares: Array, room: Array) -> Array:
    """The part of each group, whose rows by stratum are taken out of that part's `room`.

    Largest first, a group goes to the part that it draws, unless it would overfill that or be over
    half of it. It then goes where there is most room.
    """
    sizes, due = contents.sum(axis=1), room.sum(axis=1)
    parts = np.searchsorted(np.cumsum(shares[:-1]), draws, side="right")
    left = due.copy()
    for group in np.lexsort((draws, -sizes)).tolist():
        part, size, strata = parts[group], sizes[group], np.flatnonzero(contents[group])
        rows = contents[group, strata]
        if size > min(left[part], due[part] / 2) or (rows > room[part, strata]).any():
            suits = np.where(left >= size, (room[:, strata] * rows).sum(axis=1), -np.inf)
            part = parts[group] = (suits if left.max() >= size else left).argmax()
        room[part, strata] -= rows
        left[part] -= size
    return parts


def _deal_bins(bins: Array, room: Array) -> Array:
    """The part of each stratum's bins, which fill the `room` that is left."""
    # A part that large groups have left short of one stratum makes that up from the others.
    quotas, wanted, rows = room.clip(1e-6), room.sum(axis=1).clip(1e-6), bins.sum(axis=1)
    for _ in range(100):
        quotas *= (wanted / quotas.sum(axis=1))[:, None]
        quotas *= rows.clip(1e-6) / quotas.sum(axis=0)
    # Each stratum rounds in its own way, so that many small ones still add up to the shares.
    rounding = (0.5 + _GOLDEN * np.arange(len(bins))) % 1
    places, parts = bins.cumsum(axis=1) - bins * rounding[:, None], np.zeros(bins.shape, np.int8)
    for border in quotas[:0:-1].cumsum(axis=0):  # the smallest part has the first bins
        parts += places < border[:, None]
    return parts
