"""Work out which source fills each position of a mixture, and with which of its rows.

Sources are the leaves of a binary tree. Each split knows in closed form how many of its first t
slots went to either side, so a position walks down to its source and learns on the way how many
rows that source has already given.
"""

import heapq
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from daskdedup.streams.hashing import Words, multiply_high, scramble
from daskdedup.streams.nodes import Indices

# Sources are permuted inside blocks of this many positions: few enough to tabulate every pattern.
BLOCK = 16

Split = tuple[Fraction, int, int]  # the share of the slots that go left, the left node, the right
# From the walkers' nodes, their numbers and their slots: 1 where they go left, and the slots there.
Step = Callable[[Indices, Indices, Indices], tuple[Indices, Indices]]


@dataclass(frozen=True, eq=False)
class Tree:
    """The binary splits that share out a mixture's slots among its sources.

    Nodes below `leaves` are the sources of those numbers, and the others are splits.
    """

    leaves: int
    root: int
    shares: Words  # by node: so many of 2**64 slots go left
    children: Indices  # at 2 * node its right child, then its left


def _tree(leaves: int, root: int, splits: list[Split]) -> Tree:
    # Rounded up, so that a whole number of slots is reached rather than just missed.
    shares = [min(math.ceil(share * 2**64), 2**64 - 1) for share, _, _ in splits]
    children = [child for _, left, right in splits for child in (right, left)]
    return Tree(
        leaves,
        root,
        np.array([0] * leaves + shares, dtype=np.uint64),
        np.array([0, 0] * leaves + children, dtype=np.int64),
    )


def lightest_first(weights: Mapping[int, Fraction]) -> Tree:
    """Huffman's tree, the lighter side left.

    Weight at least halves every two levels, so errors below 1 a split add up to less than 4.
    """
    heap = sorted((weight, source) for source, weight in weights.items())
    leaves = max(weights) + 1
    splits: list[Split] = []
    while len(heap) > 1:
        (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (light + heavy, leaves + len(splits)))
        splits.append((light / (light + heavy), left, right))
    return _tree(leaves, heap[0][1], splits)


def alternating(weights: Mapping[int, Fraction]) -> Tree:
    """Every other source goes left, so that equal weights take their turns in the given order."""
    leaves = max(weights) + 1
    splits: list[Split] = []

    def node(sources: list[int]) -> int:
        if len(sources) == 1:
            return sources[0]
        share = Fraction(sum(weights[s] for s in sources[::2]), sum(weights[s] for s in sources))
        splits.append((share, node(sources[::2]), node(sources[1::2])))
        return leaves + len(splits) - 1

    return _tree(leaves, node(list(weights)), splits)


def in_turn(tree: Tree, slots: Indices) -> tuple[Indices, Indices]:
    """Each slot's source, and how many of that source's rows came before, in a fixed rotation.

    Each split gives its left side the nearest whole number of slots.
    """

    def step(nodes: Indices, _: Indices, slots: Indices) -> tuple[Indices, Indices]:
        shares = tree.shares.take(nodes)
        before = _nearest(slots, shares)
        left = (_nearest(slots + 1, shares) - before)[0]
        return left, _side(left, before, slots)

    sources, (taken,) = _walk(tree, slots[None], step)
    return sources, taken


def in_blocks(
    tree: Tree, keys: Words, starts: Indices, stops: Indices, places: Indices
) -> tuple[Indices, Indices]:
    """Each position's source and its count, as from `in_turn`, but shuffled within blocks.

    Position i is slot `places[i]` of its block.
    """
    patterns, offsets, ways = _patterns()
    by_node = scramble(keys, np.arange(len(tree.shares))) if len(keys) == 1 else None

    def step(nodes: Indices, walkers: Indices, slots: Indices) -> tuple[Indices, Indices]:
        own = scramble(keys[walkers], nodes) if by_node is None else by_node.take(nodes)
        (starts, stops, places), lefts = slots, np.empty_like(slots)
        lefts[:2] = _jittered(own, slots[:2], tree.shares.take(nodes))
        count = lefts[1] - lefts[0]
        draw = (scramble(~own, starts) >> np.uint64(32)).view(np.int64)
        draw *= ways.take((stops - starts) * (BLOCK + 1) + count)
        pattern = patterns.take(offsets.take(count) + (draw >> 32))
        lefts[2] = np.bitwise_count(pattern & ((1 << places) - 1))
        left = (pattern >> places) & 1
        return left, _side(left, lefts, slots)

    sources, (starts, _, places) = _walk(tree, np.stack([starts, stops, places]), step)
    return sources, starts + places


def _walk(tree: Tree, slots: Indices, step: Step) -> tuple[Indices, Indices]:
    """Take each column of `slots` from the root to a leaf, all of a level at once."""
    walkers = np.arange(slots.shape[1])
    nodes = np.full_like(walkers, tree.root)
    sources, found = np.empty_like(nodes), np.empty_like(slots)
    while len(nodes):
        if nodes.min() < tree.leaves:
            sources[walkers] = nodes  # those that walk on are written again
            for whole, part in zip(found, slots, strict=True):
                whole[walkers] = part
            on = np.flatnonzero(nodes >= tree.leaves)
            walkers, nodes, slots = walkers.take(on), nodes.take(on), slots.take(on, axis=1)
        else:
            left, slots = step(nodes, walkers, slots)
            nodes = tree.children.take(2 * nodes + left)
    return sources, found


def _side(left: Indices, lefts: Indices, slots: Indices) -> Indices:
    """Count the slots on a walker's side of a split.

    That is `lefts` where `left` is 1, else the rest. `np.where` would mispredict branches.
    """
    result: Indices = slots * (1 - left)
    result -= lefts
    np.abs(result, out=result)
    return result


def _nearest(slots: Indices, shares: Words) -> Indices:
    words = slots.view(np.uint64)
    rounds_up = (words * shares) >> np.uint64(63)
    return (multiply_high(words, shares) + rounds_up).view(np.int64)


def _jittered(keys: Words, slots: Indices, shares: Words) -> Indices:
    """How many of the first `slots` go left: `slots * share`, rounded up or down at random.

    The k-th to go left falls anywhere in the k-th stretch of 1 / share slots. Plain rounding would
    be periodic, and a rank whose stride matched the period would never see a rare source. Where two
    fall into one slot the second waits; with a share of at most a half, the next slot is free.
    """
    words = slots.view(np.uint64)
    stretch, within = multiply_high(words, shares), words * shares
    fallen = scramble(keys, stretch) < within
    edge = np.flatnonzero(fallen & (within < shares))
    column = edge - len(keys) * (edge >= len(keys))  # `slots` has two rows
    previous = scramble(keys.take(column), stretch.take(edge) - np.uint64(1))
    fallen.put(edge, previous < within.take(edge) - shares.take(column))
    return stretch.view(np.int64) + fallen


@cache
def _patterns() -> tuple[Indices, Indices, Indices]:
    """All bit patterns of a block, by count of ones and then by value.

    Those with k ones among the lowest m bits are `ways[m, k]` entries from `offsets[k]` on.
    """
    patterns = np.argsort(np.bitwise_count(np.arange(2**BLOCK, dtype=np.uint32)), kind="stable")
    ways = np.array([[math.comb(m, k) for k in range(BLOCK + 1)] for m in range(BLOCK + 1)])
    return patterns, np.cumsum(ways[BLOCK]) - ways[BLOCK], ways
