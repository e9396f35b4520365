"""Sorting rows into bins whose sizes are known, as they pass, with one copy of each."""

import numpy as np

from daskdedup.kernels.arrays import Array, aligned
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import fetch

_AHEAD = 16


def next_slots(bins: Array, cursors: Array) -> tuple[Array, Array]:
    """The rows whose bin has a cursor, and a slot for each. The cursors advance past those.

    >>> next_slots(np.array([1, -1, 0, 1, 2]), np.array([0, 10]))
    (array([0, 2, 3]), array([10,  0, 11]))
    """
    rows, slots = np.empty((2, len(bins)), np.int64)
    count = _next_slots(bins, cursors, rows, slots)
    return rows[:count], slots[:count]


@compiled
def _next_slots(bins: Array, cursors: Array, rows: Array, slots: Array) -> int:
    count = 0
    for row in range(len(bins)):
        if 0 <= bins[row] < len(cursors):
            rows[count], slots[count] = row, cursors[bins[row]]
            cursors[bins[row]] += 1
            count += 1
    return count


def aligned_like(like: Array, rows: int) -> Array:
    """Room for that many such rows. It starts on a cache line, so a code fills just two."""
    size = rows * like.itemsize * int(np.prod(like.shape[1:]))
    room = aligned(-(-size // 4)).view(np.uint8)[:size]
    return room.view(like.dtype).reshape(rows, *like.shape[1:])


def gathered(source: Array, rows: Array) -> Array:
    """Copy some rows that lie far apart, fetching ahead."""
    move(source, rows, target := aligned_like(source, len(rows)), np.arange(len(rows)))
    return target


def move(source: Array, rows: Array, target: Array, slots: Array) -> None:
    """Do `target[slots] = source[rows]`, for contiguous arrays of one type."""
    if len(rows):
        word = np.uint8 if target.strides[0] % 8 else np.uint64
        old, new = (side.reshape(len(side), -1).view(word) for side in (source, target))
        old.flags.writeable = False
        _move(old, rows, new, slots)


@compiled
def _move(source: Array, rows: Array, target: Array, slots: Array) -> None:
    size = source.strides[0]
    for i in range(len(rows)):
        fetch(source.ctypes.data + rows[min(i + _AHEAD, len(rows) - 1)] * size, size - 1)
        row, slot = np.uint64(rows[i]), np.uint64(slots[i])
        for j in range(source.shape[1]):
            target[slot, j] = source[row, j]
