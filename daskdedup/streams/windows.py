"""Read a node in order, a window of positions at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskdedup.streams.nodes import ABSENT, Indices, Node

FIRST_WINDOW = 256  # small, so that the first row comes at once


def windows(node: Node, epoch: int = 0) -> Iterator[Indices]:
    """The rows of one epoch, in arrays of at most `node.window` rows or one batch."""
    epochs, size, largest = np.array([epoch], dtype=np.uint64), node.size, node.window
    start, rows = 0, min(FIRST_WINDOW, largest)
    while size is None or start < size:
        stop = start + max(1, rows // (node.width or 1))
        stop = stop if size is None else min(stop, size)
        yield node.rows(epochs, np.arange(start, stop, dtype=np.int64))
        start, rows = stop, min(4 * rows, largest)


def items(rows: Indices) -> list[Any]:
    """Rows as Python ints, or batches as lists of them."""
    listed: list[Any] = rows.tolist()
    if rows.ndim == 2:
        for short in np.flatnonzero(rows[:, -1] == ABSENT):
            del listed[short][listed[short].index(ABSENT) :]
    return listed
