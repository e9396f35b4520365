"""Groups of rows that a chain of duplicates is known to join."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.results.groups import row_slices, row_zeros
from daskdedup.results.result import Result

#: Gives pairs of duplicates, a batch at a time: some rows, and the partner of each.
Pairs = Callable[[], Iterable[tuple[Array, Array]]]


@dataclass(frozen=True)
class Groups:
    """For each row, the lowest row of its group. The array is mapped if it is large."""

    first: Array
    blocks: list[slice]

    @classmethod
    def apart(cls, result: Result) -> "Groups":
        """Each row in a group of its own."""
        groups = cls(row_zeros(result, "int64"), row_slices(result))
        for block in groups.blocks:
            groups.first[block] = np.arange(block.start, block.stop)
        return groups

    def join(self, pairs: Pairs) -> None:
        """Join the groups of each pair. The outcome does not depend on the order of the pairs."""
        while sum(self._hook(rows, partners) for rows, partners in pairs()):
            # Links lead to lower rows, so those of earlier blocks are final.
            for own in (self.first[block] for block in self.blocks):
                while not np.array_equal(further := self.first[own], own):
                    own[:] = further

    def _hook(self, rows: Array, partners: Array) -> int:
        """Link groups to lower ones. Of several links of one group, a later pass makes the rest."""
        ends = self.first[rows], self.first[partners]
        low, high = np.minimum(*ends), np.maximum(*ends)
        apart = np.flatnonzero(low != high)
        np.minimum.at(self.first, high[apart], low[apart])
        return len(apart)
