"""Finding, among rows with equal hashes, the one that is earliest in priority."""

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled


def earliest(marks: Array, order: Array, label_words: int, keys: Array) -> Array:
    """For each row, the earliest of the `keys` with its hash and its label.

    If no key has them, it is the earliest row that does.

    >>> marks, order = np.uint64([[7, 7], [8, 8], [7, 7], [7, 7]]), np.uint64([[3], [2], [1], [0]])
    >>> earliest(marks, order, 0, np.array([True, True, True, False]))
    array([2, 1, 2, 2])
    """
    table, found = np.full(2 << len(marks).bit_length(), -1, np.int32), np.empty(len(marks), int)
    marks, order = (np.require(part, np.uint64, ["C", "W"]) for part in (marks, order))
    _earliest(marks, order, label_words, keys, table, found)
    return table[found].astype(np.int64)


@compiled
def _earliest(
    marks: Array, order: Array, label_words: int, keys: Array, table: Array, slots: Array
) -> None:
    odd, words = np.uint64(0x9E3779B97F4A7C15), order.shape[1]
    for row in range(len(marks)):
        mixed = marks[row, 0] * odd
        for w in range(label_words):
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ order[row, w]) * odd
        at = np.int64(mixed >> np.uint64(32)) & (len(table) - 1)
        while table[at] >= 0:
            other = table[at]
            if marks[other, 0] == marks[row, 0] and marks[other, 1] == marks[row, 1]:
                w = 0
                while w < words - 1 and order[other, w] == order[row, w]:
                    w += 1
                if w >= label_words:
                    sooner = order[row, w] < order[other, w]
                    if keys[row] > keys[other] or (keys[row] == keys[other] and sooner):
                        table[at] = row
                    break
            at = (at + 1) & (len(table) - 1)
        if table[at] < 0:
            table[at] = row
        slots[row] = at
