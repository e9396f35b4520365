"""Who fills a position of a mixture, and with which of its rows.

Sources are the leaves of a binary tree. Each split knows in closed form how many of its first t
slots went to either side, so a position walks down to its source and learns on the way how many
rows that source has already given.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from daskdedup.streams.hashing import Words, multiply_high, scramble
from daskdedup.streams.nodes import Indices, subset

# Sources are permuted inside blocks of this many positions: few enough to tabulate every pattern.
BLOCK = 16

# A source, which of the positions it fills, and how many of its rows came before each.
Portion = tuple[int, Indices, Indices]


@dataclass(frozen=True)
class Split:
    """`share` / 2**64 of the slots go left. A side is another split, or a source's number."""

    number: int
    share: int
    left: Split | int
    right: Split | int


def _split(number: int, share: Fraction, left: Split | int, right: Split | int) -> Split:
    # Rounded up, so that a whole number of slots is reached rather than just missed.
    return Split(number, min(math.ceil(share * 2**64), 2**64 - 1), left, right)


def lightest_first(weights: Mapping[int, Fraction]) -> Split | int:
    """Huffman's tree, the lighter side left.

    Weight at least halves every two levels, so errors below 1 a split add up to less than 4.
    """
    heap: list[tuple[Fraction, int, Split | int]] = [(w, i, i) for i, w in weights.items()]
    heapq.heapify(heap)
    number = max(weights)
    while len(heap) > 1:
        (light, _, left), (heavy, _, right) = heapq.heappop(heap), heapq.heappop(heap)
        number += 1
        split = _split(number, light / (light + heavy), left, right)
        heapq.heappush(heap, (light + heavy, number, split))
    return heap[0][2]


def alternating(weights: Mapping[int, Fraction]) -> Split | int:
    """Every other source goes left, so that equal weights take their turns in the given order."""
    entries = list(weights.items())
    if len(entries) == 1:
        return entries[0][0]
    left, right = dict(entries[::2]), dict(entries[1::2])
    share = Fraction(sum(left.values()), sum(weights.values()))
    return _split(0, share, alternating(left), alternating(right))


def in_turn(tree: Split | int, slots: Indices) -> Iterator[Portion]:
    """A fixed rotation: each split gives its left side the nearest whole number of slots."""
    pending = [(tree, np.arange(len(slots)), slots)]
    while pending:
        node, which, slots = pending.pop()
        if isinstance(node, int):
            yield node, which, slots
        elif len(which):
            before = _nearest(slots, node.share)
            left = _nearest(slots + 1, node.share) > before
            pending.append((node.left, which[left], before[left]))
            pending.append((node.right, which[~left], (slots - before)[~left]))


def in_blocks(
    tree: Split | int, keys: Words, starts: Indices, stops: Indices, places: Indices
) -> Iterator[Portion]:
    """Sources in random order within blocks. Position i is slot `places[i]` of its block."""
    patterns, offsets, ways = _patterns()
    pending = [(tree, np.arange(len(starts)), starts, stops, places)]
    while pending:
        node, which, starts, stops, places = pending.pop()
        if isinstance(node, int):
            yield node, which, starts + places
            continue
        if not len(which):
            continue
        own = scramble(subset(keys, which), np.array([node.number]))
        first, last = _jittered(own, starts, node.share), _jittered(own, stops, node.share)
        count = last - first
        draw = (scramble(~own, starts) >> np.uint64(32)).view(np.int64)
        pattern = patterns[offsets[count] + ((draw * ways[stops - starts, count]) >> 32)]
        earlier = np.bitwise_count(pattern & ((1 << places) - 1)).astype(np.int64)
        goes_left = (pattern >> places) & 1 == 1
        left, right = np.flatnonzero(goes_left), np.flatnonzero(~goes_left)
        pending.append((node.left, which[left], first[left], last[left], earlier[left]))
        rest = starts - first, stops - last, places - earlier
        pending.append((node.right, which[right], rest[0][right], rest[1][right], rest[2][right]))


def _nearest(slots: Indices, share: int) -> Indices:
    words = slots.view(np.uint64)
    rounds_up = (words * np.uint64(share)) >> np.uint64(63)
    return (multiply_high(words, share) + rounds_up).view(np.int64)


def _jittered(keys: Words, slots: Indices, share: int) -> Indices:
    """How many of the first `slots` go left: `slots * share`, rounded up or down at random.

    The k-th to go left falls anywhere in the k-th stretch of 1 / share slots. Plain rounding would
    be periodic, and a rank whose stride matched the period would never see a rare source. Where two
    fall into one slot the second waits; with `share` at most a half, the next slot is free.
    """
    words, step = slots.view(np.uint64), np.uint64(share)
    stretch, within = multiply_high(words, share), words * step
    fallen = scramble(keys, stretch) < within
    edge = np.flatnonzero(fallen & (within < step))
    previous = scramble(subset(keys, edge), stretch[edge] - np.uint64(1))
    fallen[edge] = previous < within[edge] - step
    return stretch.view(np.int64) + fallen


@cache
def _patterns() -> tuple[Indices, Indices, Indices]:
    """All bit patterns of a block, by count of ones and then by value.

    Those with k ones among the lowest m bits are `ways[m, k]` entries from `offsets[k]` on.
    """
    patterns = np.argsort(np.bitwise_count(np.arange(2**BLOCK, dtype=np.uint32)), kind="stable")
    ways = np.array([[math.comb(m, k) for k in range(BLOCK + 1)] for m in range(BLOCK + 1)])
    return patterns, np.cumsum(ways[BLOCK]) - ways[BLOCK], ways
