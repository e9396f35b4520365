"""Orders that suit sharded storage: a few blocks of rows are in use at a time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskdedup.errors import InputError
from daskdedup.streams.checks import LIMIT, vector, whole
from daskdedup.streams.hashing import Words, key, scramble
from daskdedup.streams.nodes import FIRST_EPOCH, WINDOW, Indices, Listed, Node, Range, View, fold
from daskdedup.streams.permutation import permute
from daskdedup.streams.tables import HeldTable
from daskdedup.streams.views import Offset, Pinned, Slice


@dataclass(frozen=True, eq=False)
class BlockShuffle(View):
    """Blocks in a random order, cut into windows, and each window's rows in a random order.

    `edges` are the source's positions at which the blocks start, and then its size. No block is
    empty. The windows are as few as `most` blocks each allows, and as equal as can be, so that an
    epoch does not end on one block alone.
    """

    seed: int
    edges: HeldTable
    most: int

    @property
    def shuffles(self) -> int:
        return self.source.shuffles + 1

    @property
    def _blocks(self) -> int:
        return len(self.edges.values) - 1

    @cached_property
    def _key(self) -> Words:
        return key("shuffle blocks", self.seed, self.size)

    @cached_property
    def _latest(self) -> dict[bytes, tuple[Indices, Indices, Indices]]:
        """The last layout, which reading in order asks for again and again."""
        return {}

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        if not len(positions):
            return epochs, positions
        assert self.size is not None
        distinct, which = np.unique(epochs, return_inverse=True)
        which = np.broadcast_to(which, positions.shape)
        # A small source in a mixture goes through many epochs in one call.
        together = max(1, min(WINDOW // self._blocks, LIMIT // self.size))
        found = np.empty_like(positions)
        for first in range(0, len(distinct), together):
            chosen = (which >= first) & (which < first + together)
            keys = scramble(self._key, distinct[first : first + together])
            places = (which[chosen] - first) * self.size + positions[chosen]
            found[chosen] = self._find(keys, places)
        return epochs, found

    def _find(self, keys: Words, places: Indices) -> Indices:
        """The source's positions at places in the epochs of `keys`, laid end to end."""
        if (layout := self._latest.get(keys.tobytes())) is None:
            self._latest.clear()
            layout = self._latest[keys.tobytes()] = self._layout(keys)
        starts, shifts, borders = layout
        window = np.searchsorted(borders, places, side="right") - 1
        epoch, number = np.divmod(window, (len(borders) - 1) // len(keys))
        window_keys, opening = scramble(~keys[epoch], number), borders[window]
        sizes, within = borders[window + 1] - opening, places - opening
        order = np.argsort(sizes, kind="stable")
        for alike in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
            within[alike] = permute(window_keys[alike], within[alike], int(sizes[alike[0]]))
        within += opening
        found: Indices = within + shifts[np.searchsorted(starts, within, side="right") - 1]
        return found

    def _layout(self, keys: Words) -> tuple[Indices, Indices, Indices]:
        """Each shuffled block's start and distance from its source, and the windows' borders."""
        edges, blocks = self.edges.values, self._blocks
        order = np.argsort(scramble(keys[:, None], np.arange(blocks)), axis=1).ravel()
        starts = np.concatenate([[0], np.cumsum(np.diff(edges)[order])])
        windows = -(-blocks // self.most)
        borders = starts[np.arange(len(keys) * windows + 1) * blocks // windows]
        return starts, edges[order] - starts[:-1], borders

    def reseeded(self, seed: int) -> Self:
        return replace(self, seed=fold(self.seed, seed))

    def identity(self) -> tuple[Any, ...]:
        source = self.source.fingerprint
        return "shuffle blocks", source, self.seed, self.edges.fingerprint, self.most

    def describe(self) -> str:
        options = f"seed={self.seed}, blocks=<{self._blocks:,} sizes>, window={self.most}"
        return f"{self.source.describe()}.shuffle({options})"


@dataclass(frozen=True, eq=False)
class ByRank(View):
    """The source cut into `world` stretches, which take turns. The longer ones come first."""

    world: int

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        assert self.size is not None
        each, longer = divmod(self.size, self.world)
        step, rank = np.divmod(positions, self.world)
        return epochs, rank * each + np.minimum(rank, longer) + step

    def identity(self) -> tuple[Any, ...]:
        return "by rank", self.source.fingerprint, self.world

    def describe(self) -> str:
        return f"{self.source.describe()}.by_rank({self.world})"


def block_edges(source: Node, blocks: Any) -> HeldTable:
    """Turn sizes in row numbers into edges in positions, less the blocks that the source skips."""
    sizes = vector("blocks", blocks)
    if len(sizes) and sizes.dtype.kind not in "iu":
        raise InputError(f"blocks have type {sizes.dtype}: give each block's number of rows")
    if len(sizes):
        whole(f"blocks[{sizes.argmin()}]", int(sizes.min()))
    total = whole("the sum of blocks", sum(sizes.tolist()))
    if not _ascends(source):
        raise InputError(
            f"cannot shuffle {source.describe()} by blocks, since its rows are not in ascending "
            "order: sort them, and shuffle before you batch, repeat, mix or shard"
        )
    size = source.size or 0
    if size and (last := int(source.rows(FIRST_EPOCH, np.array([size - 1]))[0])) >= total:
        raise InputError(
            f"blocks hold {total:,} rows, and the stream has row {last:,}: count every row of "
            "each block, kept or not, and shuffle before you offset"
        )
    # A binary search for all blocks at once: how many of the source's rows are before each end?
    ends = np.cumsum(sizes, dtype=np.int64)
    before = np.zeros_like(ends)
    for bit in reversed(range(size.bit_length())):
        more = np.minimum(before + 2**bit, size)
        before = np.where(source.rows(FIRST_EPOCH, more - 1) < ends, more, before)
    return HeldTable(np.unique(np.append(before, 0)))


def _ascends(node: Node) -> bool:
    if isinstance(node, Listed):
        values = node.table.values
        parts = (values[start : start + WINDOW + 1] for start in range(0, len(values), WINDOW))
        return all((part[1:] >= part[:-1]).all() for part in parts)
    if isinstance(node, Offset | Pinned) or (isinstance(node, Slice) and node.step > 0):
        return _ascends(node.source)
    return isinstance(node, Range)
