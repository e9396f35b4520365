"""Finding each query's nearest earlier keys by their codes, without comparing all pairs.

A *cut* sends each row to the nearest of some random leaders, and does so again within each group,
until the groups are small *leaves*. All pairs of a leaf are compared. Close rows often share a
leaf, and each further cut gives them another chance. All arithmetic is on integers, so every
machine gives the same result, and so does a GPU.

A *candidate* is one int64: a gap, above the bits that number the key. Candidates sort by gap.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, aligned
from daskdedup.kernels.codes import MIDDLE
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import pack
from daskdedup.kernels.scatter import gathered
from daskdedup.kernels.simd import PANEL, ROWS, at_least, byte_tile, byte_tops, lowest_bit, prefetch

KEY_BITS = 40
KEY_MASK = (1 << KEY_BITS) - 1
#: An empty place in a row's candidates. Its gap is wider than any.
NONE = (1 << 62) - 1
#: Most rows in a leaf, where all are keys and queries. It is the most keys compared at once too.
LEAF_ROWS = 512
_LEADERS, _ROWS_A_LEADER = 64, 128
#: A group that is still large after this many divisions is taken for a flood.
DEEPEST = 32
# The bias of a column that no row is to choose.
_ABSENT = -(1 << 24)
# Rounding alone can part the codes of two rows by about this gap.
_BLUR = 32
# A row whose best gap is within this share of the radius sits out the last cut. In a flood that
# leaves the few rows that no leaf has matched, which then meet each other.
_SETTLED = 0.1
_WIDEST, _AHEAD = 1 << 21, 12
_GOLDEN, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


class Reach(NamedTuple):
    """A query keeps up to `most` candidates, within `radius` and `slack` times its best gap."""

    radius: int
    slack: float
    most: int


def reach(gap: float, effort: int) -> Reach:
    """The reach that finds rows up to about that gap apart, allowing for the error of codes."""
    radius = min(int(1.35 * 1.15**effort * gap) + _BLUR, _WIDEST)
    return Reach(radius, 1.3 * 1.25**effort, 8 if effort else 4)


class Bin(NamedTuple):
    """Rows that are searched together, with a cut for each of their `seeds`.

    `rows` says where their codes are, in order of priority. `edges` divides them into the groups
    that share a label. In `roles`, bit 0 marks a key and bit 1 a query.
    """

    rows: Array
    roles: Array
    edges: Array
    seeds: Array


class _Cell(NamedTuple):
    codes: Array  # as int32, four bytes each
    halves: Array  # half of each code's squared length
    candidates: Array


class _Scratch(NamedTuple):
    panels: Array
    biases: Array
    products: Array
    starts: Array
    floors: Array
    tops: Array
    labels: Array
    spare: Array
    befores: Array
    counts: Array
    pending: Array  # the groups that are yet to be done: start, stop, depth and seed


def _scratch(rows: int, depth: int) -> _Scratch:
    slots = -(-max(LEAF_ROWS, _LEADERS) // 64) * 64
    return _Scratch(
        aligned(slots // PANEL, depth, PANEL).view(np.int32),
        np.empty(slots + PANEL, np.int32),
        aligned(ROWS, PANEL),
        np.empty(ROWS, np.int64),
        np.empty(ROWS, np.float32),
        np.empty(ROWS, np.int32),
        np.empty(rows + ROWS, np.int32),
        np.empty(rows + _LEADERS, np.int32),
        np.empty(rows, np.int32),
        np.empty(_LEADERS + 1, np.int64),
        np.empty((DEEPEST * _LEADERS + 1, 4), np.int64),
    )


def _words(codes: Array) -> Array:
    view = np.ascontiguousarray(codes).view(np.int32)
    view.flags.writeable = False
    return view


def nominate(
    codes: Array, bins: Iterable[Bin], within: Reach, name: str | None = None
) -> Iterator[tuple[Array, Array]]:
    """For each bin, its queries and their candidates. Both are numbered by their places in it.

    Codes that have a `name` will come again under it, so a GPU keeps them.
    """
    for own in bins:
        words, halves = _words(gathered(codes, own.rows)), np.empty(len(own.rows), np.int32)
        _halves(words.view(np.uint8), halves)
        cell = _Cell(words, halves, np.full((len(words), within.most), NONE))
        scratch, items = _scratch(len(words), words.shape[1]), np.empty(len(words), np.int32)
        # An item is a row's position, above its two bits of roles.
        every = (np.arange(len(words)) << 2 | own.roles).astype(np.int32)
        for seed, settled in zip(own.seeds, settled_gaps(within, len(own.seeds)), strict=True):
            seeds = draw(np.full(len(own.edges) - 1, seed, np.int64), np.arange(len(own.edges) - 1))
            _cut(cell, every, own.edges, items, within, settled, seeds, LEAF_ROWS, scratch)
        yield within_reach(cell.candidates, within)


def settled_gaps(within: Reach, cuts: int) -> list[int]:
    """For each of a bin's cuts, the gap up to which a candidate lets its row sit that one out."""
    return [-1] * (cuts - 1) + [int(_SETTLED * within.radius) if cuts > 1 else -1]


def draw(seeds: Any, slots: Any) -> Any:
    """A random number below 2^31 for each slot of a group. It is that child's seed too.

    So a group's leaders do not depend on the order in which groups are divided.
    """
    bits = (np.uint64(seeds) + np.uint64(slots + 1) * _GOLDEN) * _MIXER
    return np.int64((bits ^ bits >> np.uint64(29)) * _MIXER >> np.uint64(33))


def leader_count(keys: Any, queries: Any, leaf: int) -> Any:
    """How many leaders divide a group that has so many keys and queries: none, for a leaf."""
    # The harmonic mean is the pairs for each row, which a further cut would save.
    mean = 2 * keys * queries // np.maximum(keys + queries, 1)
    return (mean > leaf) * np.minimum(_LEADERS, np.maximum(2, mean // _ROWS_A_LEADER))


# The CPU calls these on numbers, and a GPU's host on arrays.
_draw, _leader_count = compiled(draw), compiled(leader_count)


@compiled
def _halves(codes: Array, halves: Array) -> None:
    for i in range(len(codes)):
        code, total = codes[i], np.int32(1)
        for j in range(len(code)):
            total = np.int32(total + np.int32(code[j]) * np.int32(code[j]))
        halves[i] = total >> 1


@compiled
def _cut(
    cell: _Cell,
    every: Array,
    edges: Array,
    items: Array,
    within: Reach,
    settled: int,
    seeds: Array,
    leaf: int,
    scratch: _Scratch,
) -> None:
    pending, counts, labels, spare = scratch.pending, scratch.counts, scratch.labels, scratch.spare
    zero = 0 * leaf  # A literal would compile what it is passed to once more.
    for group in range(len(edges) - 1):
        size = 0
        for at in range(edges[group], edges[group + 1]):
            items[size] = every[at]
            size += settled < 0 or cell.candidates[every[at] >> 2, 0] >> KEY_BITS > settled
        pending[0, 0], pending[0, 1], pending[0, 2], top = 0, size, 0, 1
        pending[0, 3] = seeds[group]
        while top:
            top -= 1
            start, stop, depth = pending[top, 0], pending[top, 1], pending[top, 2]
            rows, keys, queries, seed = items[start:stop], zero, zero, pending[top, 3]
            for i in range(len(rows)):
                keys, queries = keys + (rows[i] & 1), queries + (rows[i] >> 1 & 1)
            leaders = _leader_count(keys, queries, leaf)
            if not leaders:
                _compare(cell, rows, keys if queries else 0, within, scratch)
                continue
            for slot in range(leaders):
                spare[slot] = rows[_draw(seed, slot) % len(rows)]
            _hold(cell, spare[:leaders], scratch)
            _nearest(cell.codes, rows, scratch.panels, scratch.biases, leaders, scratch)
            for slot in range(leaders + 1):
                counts[slot] = 0
            for i in range(len(rows)):
                counts[labels[i] + 1] += 1
            if counts[labels[0] + 1] == len(rows) or depth == DEEPEST:
                # No leader parts these rows, so they are a flood. Its first keys speak for all.
                _compare(cell, rows, min(keys, leaf), within, scratch)
                continue
            for slot in range(leaders):
                counts[slot + 1] += counts[slot]
                pending[top, 0], pending[top, 1] = start + counts[slot], start + counts[slot + 1]
                pending[top, 2], pending[top, 3] = depth + 1, _draw(seed, slot)
                top += counts[slot + 1] - counts[slot] > 1
            for i in range(len(rows)):
                spare[counts[labels[i]]] = rows[i]
                counts[labels[i]] += 1
            for i in range(len(rows)):
                rows[i] = spare[i]


@compiled
def _fetch(codes: Array, item: int) -> None:
    start = codes.ctypes.data + (item >> 2) * codes.strides[0]
    prefetch(start)
    prefetch(start + 64)


@compiled
def _hold(cell: _Cell, items: Array, scratch: _Scratch) -> None:
    """Lay the items' codes out as panels, with biases that make the nearest the largest."""
    codes, biases = cell.codes, scratch.biases
    for slot in range(len(items)):
        _fetch(codes, items[min(slot + _AHEAD, len(items) - 1)])
        code, panel = codes[items[slot] >> 2], scratch.panels[slot // PANEL]
        lane = np.uint64(slot % PANEL)
        for j in range(len(code)):
            panel[j, lane] = code[j]
        biases[slot] = -cell.halves[items[slot] >> 2]
    for slot in range(len(items), len(items) + PANEL):
        biases[slot] = _ABSENT


@compiled
def _nearest(
    codes: Array, items: Array, panels: Array, biases: Array, count: int, scratch: _Scratch
) -> None:
    """Label each item with the first of `count` columns that gives it the largest sum."""
    starts, tops, best, labels = scratch.starts, scratch.tops, scratch.floors, scratch.labels
    last = len(items) - 1
    for first in range(0, len(items), ROWS):
        for r in range(ROWS):
            starts[r] = codes.ctypes.data + (items[min(first + r, last)] >> 2) * codes.strides[0]
            _fetch(codes, items[min(first + r + _AHEAD, last)])
            best[r] = -np.inf
        for p in range((count + PANEL - 1) // PANEL):
            panel, own = (
                panels.ctypes.data + p * panels.strides[0],
                biases.ctypes.data + 4 * p * PANEL,
            )
            byte_tops(starts.ctypes.data, panel, codes.shape[1], own, tops.ctypes.data)
            for r in range(ROWS):
                top = np.float32(tops[r] >> 6)
                if top > best[r]:
                    best[r], labels[first + r] = top, p * PANEL + 63 - (tops[r] & 63)


@compiled
def _widest(candidates: Array, row: int, key: int, within: Reach) -> int:
    """The widest gap with which `key`, or a later one, can still join a row's candidates."""
    best, worst = candidates[row, 0] >> KEY_BITS, candidates[row, within.most - 1] - key - 1
    widest: int = min(within.radius, int(best * within.slack) + _BLUR, worst >> KEY_BITS)
    return widest


@compiled
def _offer(candidates: Array, row: int, candidate: int) -> None:
    """Put a candidate in its place among a row's, unless it is there or they are all better."""
    at = candidates.shape[1]
    while at and candidates[row, at - 1] > candidate:
        at -= 1
    if at < candidates.shape[1] and not (at and candidates[row, at - 1] == candidate):
        for later in range(candidates.shape[1] - 1, at, -1):
            candidates[row, later] = candidates[row, later - 1]
        candidates[row, at] = candidate


@compiled
def _compare(cell: _Cell, items: Array, most: int, within: Reach, scratch: _Scratch) -> None:
    """Offer each query of a leaf the earlier of its first `most` keys, a few panels at a time."""
    codes, halves, candidates = cell
    panels, biases, products, starts, floors, _, queries, held, befores, _, _ = scratch
    room, begin = len(panels) * PANEL, 0
    while most and begin < len(items):
        # Each query is listed with how many of the held keys are earlier.
        count, asked, resume = 0, 0, len(items)
        for at in range(begin, len(items)):
            if items[at] & 2 and count:
                queries[asked], befores[asked] = items[at] >> 2, count
                prefetch(candidates.ctypes.data + queries[asked] * candidates.strides[0])
                asked += 1
            if items[at] & 1 and count < min(room, most):
                held[count], count, resume = items[at], count + 1, at + 1
        most, begin = most - count, resume
        if asked:
            _hold(cell, held[: befores[asked - 1]], scratch)
        for first in range(0, asked, ROWS):
            for r in range(ROWS):
                q = queries[min(first + r, asked - 1)]
                starts[r] = codes.ctypes.data + q * codes.strides[0]
                floors[r] = halves[q] - _widest(candidates, q, held[0] >> 2, within)
            for p in range((befores[min(first + ROWS, asked) - 1] - 1) // PANEL + 1):
                panel = panels.ctypes.data + p * panels.strides[0]
                own, out = biases.ctypes.data + 4 * p * PANEL, products.ctypes.data
                if not byte_tile(
                    starts.ctypes.data, panel, codes.shape[1], own, out, floors.ctypes.data
                ):
                    continue
                for r in range(min(ROWS, asked - first)):
                    q, earlier = queries[first + r], befores[first + r] - p * PANEL
                    bits = at_least(out + 4 * r * PANEL, floors[r]) if earlier > 0 else 0
                    while bits and lowest_bit(bits) < earlier:
                        lane = lowest_bit(bits)
                        bits &= bits - 1
                        if products[r, lane] >= floors[r]:
                            gap = np.int64(halves[q]) - np.int64(products[r, lane])
                            key = held[p * PANEL + lane] >> 2
                            _offer(candidates, q, gap << KEY_BITS | key)
                            floors[r] = halves[q] - _widest(candidates, q, key, within)


def gather(candidates: Array, rows: Array, offered: Array) -> None:
    """Offer each of `rows` its candidate. The result does not depend on their order."""
    _gather(candidates, *(np.require(part, np.int64, ["C", "W"]) for part in (rows, offered)))


@compiled
def _gather(candidates: Array, rows: Array, offered: Array) -> None:
    for i in range(len(rows)):
        _offer(candidates, rows[i], offered[i])


def within_reach(candidates: Array, within: Reach) -> tuple[Array, Array]:
    """The candidates that are within reach, as their rows, ascending, and themselves."""
    rows, own = np.empty((2, np.count_nonzero(candidates != NONE)), np.int64)
    count = _within_reach(candidates, within.radius, within.slack, rows, own)
    return rows[:count], own[:count]


@compiled
def _within_reach(candidates: Array, radius: int, slack: float, rows: Array, own: Array) -> int:
    count = 0
    for row in range(len(candidates)):
        widest = min(radius, int((candidates[row, 0] >> KEY_BITS) * slack) + _BLUR)
        for place in range(candidates.shape[1]):
            if candidates[row, place] >> KEY_BITS > widest:
                break
            rows[count], own[count] = row, candidates[row, place]
            count += 1
    return count


def as_steps(directions: Array) -> tuple[Array, Array]:
    """Unit directions as int8, and the product of each with the middle code."""
    steps = np.rint(directions * (127 / np.abs(directions).max())).astype(np.int8)
    return steps, MIDDLE * steps.sum(axis=1, dtype=np.int32)


def route(codes: Array, cuts: Sequence[Array]) -> Array:
    """By cut and code, the first of the cut's unit directions in which it lies farthest out."""
    scratch, items = _scratch(len(codes), 1), np.arange(0, 4 * len(codes), 4, dtype=np.int32)
    cells = np.empty((len(cuts), len(codes)), np.uint16)
    for own, (steps, middles) in zip(cells, map(as_steps, cuts), strict=True):
        panels = pack(steps.view(np.int32)).view(np.int32)
        biases = np.full(len(panels) * PANEL, _ABSENT, np.int32)
        biases[: len(steps)] = -middles
        _nearest(_words(codes), items, panels, biases, len(steps), scratch)
        own[:] = scratch.labels[: len(codes)]
    return cells
