"""The first so many rows of each group, in passes over blocks: a radix selection.

Rows are ordered by uint64 words, compared from the left. A *limit* is the words of the last row
that is taken, or as many of them as tell it from the next.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from daskdedup.kernels.arrays import Array

#: Given a number of words: for each block, its rows' groups and that many of their words.
Blocks = Callable[[int], Iterable[tuple[Array, Array]]]

# Candidates few enough to sort, and counters in one pass's histogram.
_HELD = 1 << 20
_COUNTERS = 1 << 22
_LAST = np.iinfo(np.uint64).max


def limits(blocks: Blocks, counts: Array, words: int) -> Array:
    """For each group, the limit of its first `counts` rows. Rows must differ in their `words`.

    A group whose count is 0 gets no meaningful limit.

    >>> rows = np.array([[5, 1], [3, 9], [5, 0]], np.uint64)
    >>> limits(lambda n: [(np.zeros(3, int), rows[:, :n])], np.array([2]), words=2)
    array([[5, 0]], dtype=uint64)
    """
    found, left = np.empty((len(counts), 0), np.uint64), counts
    while left.any() and found.shape[1] < words:
        values, places, ties = _select(partial(_tied, blocks, found, left > 0), left)
        found = np.column_stack([found, np.where(left > 0, values, _LAST)])
        left = np.where(places < ties, places, 0)
    return found


def at_most(words: Array, limit: Array) -> Array:
    """Which rows come no later than a limit: one for all, or one each."""
    taken = np.ones(len(words), bool)
    for at in reversed(range(limit.shape[-1])):
        own, bound = words[:, at], limit[..., at]
        taken = (own < bound) | ((own == bound) & taken)
    return taken


def _tied(blocks: Blocks, found: Array, wanted: Array) -> Iterator[tuple[Array, Array]]:
    """The group and the next word of each row that equals its limit so far."""
    for groups, words in blocks(found.shape[1] + 1):
        tied = wanted[groups]
        for at in range(found.shape[1]):
            tied &= words[:, at] == found[groups, at]
        yield groups[tied], words[tied, -1]


def _select(
    blocks: Callable[[], Iterable[tuple[Array, Array]]], places: Array
) -> tuple[Array, Array, Array]:
    """Each group's value at its place (from 1), that place among its equals, and their number."""
    size, every = len(places), np.arange(len(places))
    step = next((bits for bits in (16, 8, 4) if size << bits <= _COUNTERS), 2)
    prefix = np.zeros(size, np.uint64)
    for shift in range(64 - step, -1, -step):
        counts, held, seen = np.zeros(size << step, np.int64), [], 0
        for groups, values in blocks():
            digits = (values >> np.uint64(shift)) - (prefix[groups] << np.uint64(step))
            inside = np.flatnonzero(digits < 1 << step)
            groups = groups[inside].astype(np.int64)
            np.add.at(counts, (groups << step) + digits[inside].astype(np.int64), 1)
            if (seen := seen + len(inside)) <= _HELD:
                held.append((groups, values[inside]))
        if seen <= _HELD:
            groups, values = map(np.concatenate, zip(*held, strict=True))
            return _sorted(groups, values, places)
        table = counts.reshape(size, -1)
        totals = table.cumsum(axis=1)
        digit = (totals >= places[:, None]).argmax(axis=1)
        ties = table[every, digit]
        places = places - (totals[every, digit] - ties)
        prefix = (prefix << np.uint64(step)) | digit.astype(np.uint64)
    return prefix, places, ties


def _sorted(groups: Array, values: Array, places: Array) -> tuple[Array, Array, Array]:
    size = len(places)
    ordered = np.sort(values) if size == 1 else values[np.lexsort((values, groups))]
    sizes = np.bincount(groups, minlength=size)
    chosen = ordered.take(np.cumsum(sizes) - sizes + places - 1, mode="clip")
    below = np.bincount(groups[values < chosen[groups]], minlength=size)
    return chosen, places - below, np.bincount(groups[values == chosen[groups]], minlength=size)
