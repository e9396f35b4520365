"""The stream: a lazy, immutable sequence of row numbers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from daskdedup.arguments import require_choice
from daskdedup.errors import InputError
from daskdedup.streams.blocks import BlockShuffle, ByRank, block_edges
from daskdedup.streams.checks import LIMIT, refuse_selection, seed_number, vector, whole
from daskdedup.streams.nodes import ABSENT, FIRST_EPOCH, REMAINDERS, Indices, Listed, Node, Range
from daskdedup.streams.tables import HeldTable
from daskdedup.streams.views import Batch, Offset, Pinned, Repeat, Shard, Shuffle, Slice
from daskdedup.streams.windows import items, windows


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """A pure function from (epoch, position) to a row number.

    Make one with `arange`, `of`, `weighted` or `mix`. Each verb returns a new stream and computes
    nothing. Reading a stream gives its epoch 0; `epoch` and the samplers reach the others.

    >>> arange(10).offset(100)[2::3].to_numpy()
    array([102, 105, 108])
    """

    _node: Node

    @property
    def size(self) -> int | None:
        """The length of an epoch, or None if the stream is endless."""
        return self._node.size

    @property
    def fingerprint(self) -> str:
        """A digest of how the stream was made, the same in every process and version."""
        return self._node.fingerprint

    def shuffle(self, seed: int = 0, *, blocks: Any = None, window: int = 16) -> Stream:
        """A true permutation, new in each epoch and each repeat, in constant memory.

        `blocks` are the sizes of consecutive ranges of row numbers, such as `run.file_rows`. With
        them, the blocks are shuffled, and then the rows of up to `window` blocks at a time. The
        stream's rows must ascend, and memory follows the number of blocks.

        >>> sorted(arange(5).shuffle(seed=1))
        [0, 1, 2, 3, 4]
        """
        self._finite("shuffle")
        seed, window = seed_number(seed), whole("window", window, 1)
        if blocks is not None:
            return Stream(BlockShuffle(self._node, seed, block_edges(self._node, blocks), window))
        if window != 16:
            raise InputError(f"window is {window}, which counts blocks: give their sizes as blocks")
        return Stream(Shuffle(self._node, seed))

    def by_rank(self, world: int) -> Stream:
        """The same rows, ordered so that each of `world` ranks reads one unbroken stretch.

        After a shuffle by blocks, each rank then reads mostly blocks of its own. Any other number
        of ranks still reads each row once, and can resume.

        >>> [list(arange(7).by_rank(2).shard(rank, 2, "uneven")) for rank in range(2)]
        [[0, 1, 2, 3], [4, 5, 6]]
        """
        self._finite("divide")
        return Stream(ByRank(self._node, whole("world", world, 1)))

    def repeat(self, n: int | None = None) -> Stream:
        """Read the stream `n` times, each pass its next epoch. None repeats for ever.

        >>> list(arange(2).repeat(3))
        [0, 1, 0, 1, 0, 1]
        """
        size = self._finite("repeat")
        if n is None and size == 0:
            raise InputError(f"{self!r} is empty, so it cannot repeat for ever: give it rows")
        times = None if n is None else whole("n", n, high=LIMIT // max(size, 1))
        return Stream(Repeat(self._node, times))

    def offset(self, k: int) -> Stream:
        """Add `k` to each row, to address one part of a concatenated dataset."""
        return Stream(Offset(self._node, whole("offset", k)))

    def epoch(self, e: int) -> Stream:
        """The rows of epoch `e`. The result is pinned: it has those rows in every epoch."""
        source = self._node.source if isinstance(self._node, Pinned) else self._node
        return Stream(Pinned(source, whole("epoch", e)))

    def batch(self, size: int, *, drop_last: bool = False) -> Stream:
        """A stream of lists of rows. Later verbs move whole batches.

        >>> list(arange(5).batch(2))
        [[0, 1], [2, 3], [4]]
        """
        if self._node.width:
            raise InputError(f"{self!r} is batched already: call batch once")
        return Stream(Batch(self._node, whole("batch size", size, 1), bool(drop_last)))

    def shard(self, rank: int, world: int, remainder: str = "pad") -> Stream:
        """Positions rank, rank + world, rank + 2 * world and so on.

        Where `world` does not divide the length, "pad" fills the short ranks from the stream's
        start, "drop" cuts the long ones and "uneven" leaves both.

        >>> [list(arange(4).shard(rank, 3)) for rank in range(3)]
        [[0, 3], [1, 0], [2, 1]]
        """
        world = whole("world", world, 1)
        rank = whole("rank", rank, high=world - 1)
        require_choice("remainder", remainder, REMAINDERS, quoted=True)
        return Stream(Shard(self._node, rank, world, remainder))

    def is_padding(self, positions: ArrayLike | None = None) -> NDArray[np.bool_]:
        """True where a position (by default, each one) only fills up a shard or a batch.

        >>> arange(4).shard(1, 3).is_padding()
        array([False,  True])
        """
        if positions is None:
            positions = np.arange(self._finite("mask"))
        where = self._positions(positions)
        mask = self._node.padding(FIRST_EPOCH, where.ravel())
        return mask.reshape(where.shape + mask.shape[1:])

    def to_numpy(self) -> Indices:
        """All rows as a new int64 array, with two dimensions if the stream is batched."""
        size, width = self._finite("make an array of"), self._node.width
        rows = np.empty((size, width) if width else size, dtype=np.int64)
        start = 0
        for window in windows(self._node):
            rows[start : start + len(window)] = self._rectangular(window)
            start += len(window)
        return rows

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.to_numpy(), dtype=dtype)

    def __len__(self) -> int:
        if self.size is None:
            # The TypeError of an object with no length, which torch and Lightning expect.
            raise TypeError(f"{self!r} is endless and has no len: slice it first")
        return self.size

    def __bool__(self) -> bool:
        return self.size != 0

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(items, windows(self._node)))

    @overload
    def __getitem__(self, index: slice) -> Stream: ...

    @overload
    def __getitem__(self, index: SupportsIndex | ArrayLike) -> Any: ...

    def __getitem__(self, index: Any) -> Any:
        """The row at a position, an array for an array of positions, or a stream for a slice."""
        if isinstance(index, slice):
            return self._slice(index)
        where = self._positions(index)
        rows = self._node.rows(FIRST_EPOCH, where.ravel())
        if where.ndim == 0:
            return items(rows)[0]
        return self._rectangular(rows).reshape(where.shape + rows.shape[1:])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return self._node.describe()

    def _finite(self, verb: str) -> int:
        if self.size is None:
            raise InputError(f"cannot {verb} {self!r}, which is endless: slice it first")
        return self.size

    def _rectangular(self, rows: Indices) -> Indices:
        if rows.ndim == 2 and (rows[:, -1] == ABSENT).any():
            raise InputError(f"{self!r} has a short batch: iterate, or batch with drop_last=True")
        return rows

    def _positions(self, index: Any) -> Indices:
        given = np.asarray(index)
        if given.size == 0:
            return given.astype(np.int64)
        if given.dtype.kind not in "iu" and type(index) is not int:
            raise TypeError(f"a position is an integer, not {given.dtype}")
        low, high = (0, LIMIT) if self.size is None else (-self.size, self.size)
        for extreme in int(given.min()), int(given.max()):
            if not low <= extreme < high:
                raise IndexError(f"position {extreme} is outside {self!r}")
        where = given.astype(np.int64)
        return np.where(where < 0, where + high, where)

    def _slice(self, part: slice) -> Stream:
        if part.step == 0:
            raise InputError("a slice's step is 0: give a positive or a negative step")
        if self.size is None and any((n or 0) < 0 for n in (part.start, part.stop, part.step)):
            raise InputError(f"{self!r} has no end to count from: slice it with positive numbers")
        span = range(LIMIT if self.size is None else self.size)[part]
        count = None if self.size is None and part.stop is None else len(span)
        step = max(-LIMIT, min(span.step, LIMIT))  # a longer one reaches no second position either
        return Stream(Slice(self._node, max(span.start, 0), step, count))


def arange(n: int) -> Stream:
    """Rows 0 to n - 1, in order."""
    return Stream(Range(whole("n", n)))


def of(rows: Any) -> Stream:
    """The given row numbers, in order: a list, array, tensor or Zarr array, copied.

    A range, or a mapped table of a run folder, is neither copied nor read.

    >>> of([7, 3, 5])[::-1]
    of([7, 3, 5])[2::-1]
    """
    if isinstance(rows, Stream):
        return rows
    if isinstance(rows, range) and rows:
        low, high = sorted((whole("rows[0]", rows[0]), whole("rows[-1]", rows[-1])))
        return arange(high + 1)[low:][:: rows.step]
    if isinstance(getattr(rows, "fingerprint", None), str) and hasattr(type(rows), "values"):
        return Stream(Listed(rows))
    refuse_selection("rows", rows)
    array = vector("rows", rows)
    if len(array) and array.dtype.kind not in "iu":
        way = "np.flatnonzero(mask)" if array.dtype.kind == "b" else "integers"
        raise InputError(f"rows have type {array.dtype}: give {way}")
    for extreme in (array.argmin(), array.argmax()) if len(array) else ():
        whole(f"rows[{extreme}]", array[extreme])
    return Stream(Listed(HeldTable(array.astype(np.int64))))
