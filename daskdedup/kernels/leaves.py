"""Finding each query's nearest earlier keys by their codes, without comparing all pairs.

A *cut* sends each row to the nearest of some random leaders, and does so again within each group,
until the groups are small *leaves*. All pairs of a leaf are compared. Close rows often share a
leaf, and each further cut gives them another chance. All arithmetic is on integers, so every
machine gives the same result.

A *candidate* is one int64: a gap, above the bits that number the key. Candidates sort by gap.
"""

from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, aligned
from daskdedup.kernels.codes import MIDDLE
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import pack
from daskdedup.kernels.simd import PANEL, ROWS, at_least, byte_tile, byte_tops, lowest_bit, prefetch

KEY_BITS = 40
KEY_MASK = (1 << KEY_BITS) - 1
#: An empty place in a row's candidates. Its gap is wider than any.
NONE = (1 << 62) - 1
#: Most rows in a leaf, where all are keys and queries. It is the most keys compared at once too.
LEAF_ROWS = 512
_LEADERS, _ROWS_A_LEADER, _DEEPEST = 64, 128, 32
# The bias of a column that no row is to choose.
_ABSENT = -(1 << 24)
# Rounding alone can part the codes of two rows by about this gap.
_BLUR = 32
# A row whose best gap is within this share of the radius sits out the last cut. In a flood that
# leaves the few rows that no leaf has matched, which then meet each other.
_SETTLED = 0.1
_WIDEST, _AHEAD = 1 << 21, 12


class Reach(NamedTuple):
    """A query keeps up to `most` candidates, within `radius` and `slack` times its best gap."""

    radius: int
    slack: float
    most: int


def reach(gap: float, effort: int) -> Reach:
    """The reach that finds rows up to about that gap apart, allowing for the error of codes."""
    radius = min(int(1.35 * 1.15**effort * gap) + _BLUR, _WIDEST)
    return Reach(radius, 1.3 * 1.25**effort, 8 if effort else 4)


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
    pending: Array  # the groups that are yet to be done: start, stop and depth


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
        np.empty((_DEEPEST * _LEADERS + 1, 3), np.int64),
    )


def _words(codes: Array) -> Array:
    view = np.ascontiguousarray(codes).view(np.int32)
    view.flags.writeable = False
    return view


def nominate(
    codes: Array, ranked: Array, roles: Array, edges: Array, within: Reach, seeds: Array
) -> Array:
    """Each row's candidates, which number keys by their positions, after a cut for each seed.

    `ranked` lists the rows by priority, and `edges` divides that list into the groups that share a
    label. In `roles`, bit 0 marks a key and bit 1 a query.
    """
    words, halves = _words(codes), np.empty(len(codes), np.int32)
    _halves(words.view(np.uint8), halves)
    cell = _Cell(words, halves, np.full((len(codes), within.most), NONE))
    scratch, items = _scratch(len(codes), words.shape[1]), np.empty(len(codes), np.int32)
    # An item is a row's position, above its two bits of roles.
    ranked = (ranked << 2 | roles[ranked]).astype(np.int32)
    for number, seed in enumerate(seeds, 1):
        settled = int(_SETTLED * within.radius) if 1 < number == len(seeds) else -1
        _cut(cell, ranked, edges, items, within, settled, np.uint64(seed), LEAF_ROWS, scratch)
    return cell.candidates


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
    ranked: Array,
    edges: Array,
    items: Array,
    within: Reach,
    settled: int,
    state: np.uint64,
    leaf: int,
    scratch: _Scratch,
) -> None:
    pending, counts, labels, spare = scratch.pending, scratch.counts, scratch.labels, scratch.spare
    for group in range(len(edges) - 1):
        size = 0
        for at in range(edges[group], edges[group + 1]):
            items[size] = ranked[at]
            size += settled < 0 or cell.candidates[ranked[at] >> 2, 0] >> KEY_BITS > settled
        pending[0, 0], pending[0, 1], pending[0, 2], top = 0, size, 0, 1
        while top:
            top -= 1
            start, stop, depth = pending[top, 0], pending[top, 1], pending[top, 2]
            rows, keys, queries = items[start:stop], 0, 0
            for i in range(len(rows)):
                keys, queries = keys + (rows[i] & 1), queries + (rows[i] >> 1 & 1)
            # The harmonic mean is the pairs for each row, which a further cut would save.
            mean = 2 * keys * queries // max(keys + queries, 1)
            if mean <= leaf:
                _compare(cell, rows, keys if queries else 0, within, scratch)
                continue
            leaders = min(_LEADERS, max(2, mean // _ROWS_A_LEADER))
            for slot in range(leaders):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                spare[slot] = rows[np.int64(state >> np.uint64(33)) % len(rows)]
            _hold(cell, spare[:leaders], scratch)
            _nearest(cell.codes, rows, scratch.panels, scratch.biases, leaders, scratch)
            for slot in range(leaders + 1):
                counts[slot] = 0
            for i in range(len(rows)):
                counts[labels[i] + 1] += 1
            if counts[labels[0] + 1] == len(rows) or depth == _DEEPEST:
                # No leader parts these rows, so they are a flood. Its first keys speak for all.
                _compare(cell, rows, min(keys, leaf), within, scratch)
                continue
            for slot in range(leaders):
                counts[slot + 1] += counts[slot]
                pending[top, 0], pending[top, 1] = start + counts[slot], start + counts[slot + 1]
                pending[top, 2] = depth + 1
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
def _widest(candidates: Array, row: int, within: Reach) -> int:
    """The widest gap with which a key can still join a row's candidates."""
    best, worst = candidates[row, 0] >> KEY_BITS, candidates[row, within.most - 1] >> KEY_BITS
    widest: int = min(within.radius, int(best * within.slack) + _BLUR, worst - 1)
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
                floors[r] = halves[q] - _widest(candidates, q, within)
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
                            _offer(candidates, q, gap << KEY_BITS | held[p * PANEL + lane] >> 2)
                            floors[r] = halves[q] - _widest(candidates, q, within)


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


def route(codes: Array, directions: Array) -> Array:
    """For each code, the first of some unit directions in which it lies farthest out."""
    steps = np.rint(directions * (127 / np.abs(directions).max())).astype(np.int8)
    panels = pack(steps.view(np.int32)).view(np.int32)
    biases = np.full(len(panels) * PANEL, _ABSENT, np.int32)
    biases[: len(steps)] = -MIDDLE * steps.sum(axis=1, dtype=np.int32)
    scratch, items = _scratch(len(codes), 1), np.arange(0, 4 * len(codes), 4, dtype=np.int32)
    _nearest(_words(codes), items, panels, biases, len(steps), scratch)
    return scratch.labels[: len(codes)]
