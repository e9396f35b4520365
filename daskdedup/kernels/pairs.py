"""Which pairs a kernel compares: keys laid out by cell, and each query's range of them.

A row's place in the priority order is a row of uint64 *words*, compared from the left; smaller
is earlier. The first `label_words` of them are its `within=` label. A *cell* is a set of keys
that a query visits as a whole, usually a cluster.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, raw
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import pack
from daskdedup.kernels.simd import PANEL
from daskdedup.kernels.sketch import Sketched


@dataclass(frozen=True)
class Keys:
    """Rows that others are compared with. A key's *rank* is its place among them by priority.

    Each cell owns whole panels of *slots*, from `cell_starts` on, filled by rank up to
    `cell_stops`. Of identical vectors only the earliest has a slot: no later one can be anyone's
    `duplicate_of`.
    """

    vectors: Array
    items: Array  # by rank: the position among the rows given
    index: Array  # by rank: the row of `vectors`
    norms: Array  # by rank
    order: Array  # by rank
    label_words: int
    ranks: Array  # by slot; -1 where empty
    codes: Array  # the slots' codes, as panels
    cell_starts: Array
    cell_stops: Array


class Pairs(NamedTuple):
    """The comparisons that a scan is to make, as ranges of keys for each query.

    Query `visitors[v]` meets the slots `low[v]` to `high[v]`, never an empty range.

    The visits `cells[c]` to `cells[c + 1]` go to one cell, and their ranges ascend.
    """

    visitors: Array
    low: Array
    high: Array
    cells: Array


class Best(NamedTuple):
    """Each query's best match so far: the score to beat, and the rank of its key or -1."""

    scores: Array
    partners: Array


class Places(NamedTuple):
    """The queries that have any key to meet, by priority. For each, the ranks `low` to `high`
    are earlier than it and share its label.
    """

    queries: Array
    low: Array
    high: Array


def by_priority(order: Array) -> Array:
    """The permutation that sorts rows of words."""
    # A plain sort of the first word is several times faster, and leaves only its ties to do.
    items = np.argsort(order[:, 0])
    first = order[items, 0]
    tied = np.zeros(len(items), bool)
    tied[1:] = first[1:] == first[:-1]
    tied[:-1] |= tied[1:]
    rest = items[tied]
    items[tied] = rest[np.lexsort(order[rest].T[::-1])]
    return items


def arrange(
    rows: Sketched, order: Array, cell: Array | None = None, cells: int = 1, label_words: int = 0
) -> Keys:
    """Lay rows out as keys. `cell` numbers each row's cell from 0 to `cells`."""
    items = by_priority(order)
    order, index, norms = order[items], rows.index[items], rows.norms[items]
    cell = np.zeros(len(items), np.int64) if cell is None else cell[items].astype(np.int64)
    # Identical vectors have identical sketches, which makes a hash that costs nothing.
    marks = np.ascontiguousarray(rows.coordinates[:, :2]).view(np.uint64)[items, 0]
    marks ^= norms.view(np.uint64)
    table = np.full(2 << len(items).bit_length(), -1, np.int32)
    _drop_copies(raw(rows.vectors), index, marks, order, label_words, table, cell)
    sizes = np.bincount(cell[cell >= 0], minlength=cells)
    edges = np.concatenate([[0], np.cumsum(-(-sizes // PANEL) * PANEL)])
    ranks, stops = np.full(edges[-1], -1), edges[:-1].copy()
    _fill_slots(cell, stops, ranks)
    codes = pack(rows.codes, np.where(ranks < 0, -1, items[ranks]))
    return Keys(rows.vectors, items, index, norms, order, label_words, ranks, codes, edges, stops)


@compiled
def _drop_copies(
    stored: Array, index: Array, marks: Array, order: Array, words: int, table: Array, cell: Array
) -> None:
    """Set the cell of each later copy of a vector, under the same label, to -1."""
    label = 0  # the first rank with the current label; entries before it are stale
    for rank in range(len(index)):
        for w in range(words):
            if order[rank, w] != order[label, w]:
                label = rank
        at = np.int64((marks[rank] * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32))
        at &= len(table) - 1
        while table[at] >= label and marks[table[at]] != marks[rank]:
            at = (at + 1) & (len(table) - 1)
        other = table[at]
        if other < label:
            table[at] = rank
        elif cell[other] == cell[rank]:
            differences = 0
            for j in range(stored.shape[1]):
                differences |= stored[index[rank], j] ^ stored[index[other], j]
            if differences == 0:
                cell[rank] = -1


@compiled
def _fill_slots(cell: Array, stops: Array, ranks: Array) -> None:
    for rank in range(len(cell)):
        if cell[rank] >= 0:
            ranks[stops[cell[rank]]] = rank
            stops[cell[rank]] += 1


def place(keys: Keys, order: Array) -> Places:
    """Find where queries fall among the keys."""
    ascending = by_priority(order)
    order = np.require(order, np.uint64, ["C", "W"])
    low, high = (
        _count_earlier(keys.order, order, ascending, words)
        for words in (keys.label_words, order.shape[1])
    )
    some = high > low
    return Places(ascending[some], low[some], high[some])


@compiled
def _count_earlier(keys: Array, queries: Array, ascending: Array, words: int) -> Array:
    """For each of `ascending`, how many keys are smaller in their first `words` words: a merge."""
    counts = np.zeros(len(queries), np.int64)
    rank = 0
    for at, q in enumerate(ascending):
        while rank < len(keys):
            w = 0
            while w < words and keys[rank, w] == queries[q, w]:
                w += 1
            if w == words or keys[rank, w] > queries[q, w]:
                break
            rank += 1
        counts[at] = rank
    return counts


def home_pairs(keys: Keys, places: Places, cell: Array | None = None) -> Pairs:
    """Pair each query with the keys of its own cell. A query whose cell is -1 meets none."""
    if cell is None:
        return _pairs(keys, places, np.arange(len(places.low)), np.array([0, len(places.low)]))
    cell = cell[places.queries]
    visitors = np.argsort(cell, kind="stable")
    starts = np.searchsorted(cell[visitors], np.arange(len(keys.cell_stops) + 1))
    return _pairs(keys, places, visitors, starts)


def _pairs(keys: Keys, places: Places, visitors: Array, starts: Array) -> Pairs:
    """Find the range of keys that each visitor meets in its cell.

    `visitors` are positions in `places`, cell by cell from `starts`.
    """
    kept, low, high = np.empty((3, len(visitors)), np.int64)
    pairs = Pairs(kept, low, high, np.zeros(len(starts), np.int64))
    _find_ranges(keys.ranks, keys.cell_starts, keys.cell_stops, places, visitors, starts, pairs)
    count = pairs.cells[-1]
    return Pairs(pairs.visitors[:count], pairs.low[:count], pairs.high[:count], pairs.cells)


@compiled
def _find_ranges(
    ranks: Array,
    cell_starts: Array,
    cell_stops: Array,
    places: Places,
    visitors: Array,
    starts: Array,
    out: Pairs,
) -> None:
    count, (queries, low_ranks, high_ranks) = 0, places
    for cell in range(len(starts) - 1):
        if starts[cell] < starts[cell + 1]:
            low = high = cell_starts[cell]
            for q in visitors[starts[cell] : starts[cell + 1]]:
                while high < cell_stops[cell] and ranks[high] < high_ranks[q]:
                    high += 1
                while low < high and ranks[low] < low_ranks[q]:
                    low += 1
                if low < high:
                    out.visitors[count], out.low[count], out.high[count] = queries[q], low, high
                    count += 1
        out.cells[cell + 1] = count
