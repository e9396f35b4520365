"""Searching vectors of +1 and -1 as bits: their cosine is 1 - 2 x differing bits / width.

A row's order and its label are as in `kernels.pairs`. Each query gets the earlier key of its label
that differs in the fewest bits, and of those the earliest. A *band* is a mask of some bits, and the
rows that agree on all of them share one of its *buckets*.
"""

from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, aligned, threshold
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.pairs import by_priority
from daskdedup.kernels.simd import (
    BIT_PANEL,
    BIT_STEP,
    bits_apart,
    lowest_bit,
    near_lanes,
    prefetch,
)

# An entry, which is sorted, holds a hash, then a row's rank, then two bits for its roles.
_KEY, _QUERY, _HASH_SHIFT = 1, 2, 28
#: The most rows that can be searched at once.
MOST_ROWS = 1 << _HASH_SHIFT - 2
#: Only this many of a bucket's keys count, the earliest. That bounds time and memory on any data.
MOST_KEYS = 1 << 14
# After its first match in a bucket, a query meets only this many more of the bucket's keys.
_PATIENCE = 128
# A match is its count of bits above the rank of its key, so that the best is the least.
_NO_MATCH = 1 << 62
# Keys that stay in the first-level cache while the queries pass, and keys too few for a panel.
_TILE, _FEW = 512, 6
# How far ahead, in sorted rows, their bits are fetched.
_AHEAD = 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Rows(NamedTuple):
    """Packed rows with their order, and whether each is a key and whether a query."""

    bits: Array
    order: Array
    label_words: int
    keys: Array
    queries: Array


class Nearest(NamedTuple):
    """Row `queries[i]` differs from row `keys[i]` in `differing[i]` bits."""

    queries: Array
    keys: Array
    differing: Array


def word_count(width: int) -> int:
    """How many uint64 words a packed row takes."""
    return BIT_STEP * -(-width // (64 * BIT_STEP))


def pack(vectors: Array) -> Array:
    """Rows as words with a bit set for each positive value, filled up with zeros."""
    packed = np.zeros((len(vectors), 8 * word_count(vectors.shape[1])), np.uint8)
    for start in range(0, len(vectors), _TILE):
        some = np.packbits(vectors[start : start + _TILE] > 0, axis=1)
        packed[start : start + _TILE, : some.shape[1]] = some
    return packed.view(np.uint64)


def differing_bits(left: Array, right: Array) -> Array:
    """In how many bits packed rows differ. The two sides are broadcast."""
    counts: Array = np.einsum("...i->...", np.bitwise_count(left ^ right), dtype=np.int32)
    return counts


def cosines(differing: Array, width: int) -> Array:
    """The scores of pairs that differ in so many bits."""
    return np.asarray((width - 2 * differing) / width, np.float32)


def most_differing(eps: float, width: int) -> int:
    """The most bits in which a duplicate at `eps` can differ.

    >>> most_differing(0.2, 512), most_differing(0.25, 512), most_differing(0, 512)
    (51, 63, 0)
    """
    return int(np.count_nonzero(cosines(np.arange(width), width) > threshold(eps))) - 1


def nearest(rows: Rows, limit: int | Array, masks: Array | None = None) -> Nearest:
    """The queries that are within `limit` bits of an earlier key, each with its nearest.

    With `masks`, a query meets an identical key, and those that share one of its buckets. In a
    flood it meets only the first of them, so its match is true but may not be its nearest.
    Without them, each row may have a limit of its own.
    """
    items, bits, labels, tags = _ranked(rows)
    first, best = _label_starts(labels), np.full(len(items), _NO_MATCH)
    tags = _without_copies(bits, labels, first, tags, best)
    if masks is None and np.any(limit):
        keys, queries = (tags[tags & role > 0] >> 2 for role in (_KEY, _QUERY))
        low, high = np.searchsorted(keys, first[queries]), np.searchsorted(keys, queries)
        limits = np.broadcast_to(np.int64(limit), len(items))[items[queries]]
        _scan(bits, keys, queries, low, high, limits, *_panels(_TILE, bits), best)
    for mask in () if masks is None else masks:
        _search_band(bits, labels, first, tags, mask, int(limit), best)
    found = np.flatnonzero((best < _NO_MATCH) & rows.queries[items])
    return Nearest(items[found], items[best[found] & 0xFFFFFFFF], best[found] >> 32)


def counting_keys(rows: Rows, mask: Array) -> Array:
    """The positions of the keys that count in one band. Without the rest it finds the same."""
    items, bits, labels, tags = _ranked(rows)
    best = np.full(len(items), _NO_MATCH)
    tags = _without_copies(bits, labels, _label_starts(labels), tags[tags & _KEY > 0], best)
    entries = np.sort(_entries(bits, labels, tags, mask))
    buckets = entries >> _HASH_SHIFT
    early = np.arange(len(buckets)) - np.searchsorted(buckets, buckets) < MOST_KEYS
    counting: Array = items[entries[early] >> 2 & MOST_ROWS - 1]
    return counting


def bucket_parts(bits: Array, labels: Array, mask: Array, parts: int) -> Array:
    """Deal a band's buckets to some parts, and give each row's."""
    entries = _entries(_plain(bits), _plain(labels), np.arange(len(bits)) << 2, mask)
    dealt = (entries.view(np.uint64) >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)
    # The narrowest type is the quickest to sort by.
    return dealt.astype(np.min_scalar_type(parts))


def survive(bits: Array, labels: Array, limit: int, masks: Array | None = None) -> Array:
    """Which of a few rows, taken in turn, meet no kept row of their label within `limit` bits."""
    kept = np.ones(len(bits), bool)
    near = np.triu(differing_bits(bits[:, None], bits) <= limit, 1)
    near &= (labels[:, None] == labels).all(axis=2)
    for row in np.flatnonzero(near.any(axis=1)):
        if kept[row]:
            later = np.flatnonzero(near[row] & kept)
            if masks is not None:
                differences = (bits[later] ^ bits[row])[:, None] & masks
                later = later[~differences.any(axis=2).all(axis=1)]
            kept[later] = False
    return kept


def _plain(words: Array) -> Array:
    """Words in the one layout that the kernels are compiled for."""
    view = np.ascontiguousarray(words).view()
    view.flags.writeable = False
    return view


def _ranked(rows: Rows) -> tuple[Array, Array, Array, Array]:
    """By rank: each row's position, its bits and its label. Then the entries, less their hashes."""
    assert len(rows.bits) <= MOST_ROWS
    first, items = rows.order[:, 0], np.arange(len(rows.bits))
    bits, labels = rows.bits, rows.order[:, : rows.label_words]
    roles = rows.keys * np.uint8(_KEY) | rows.queries * np.uint8(_QUERY)
    if (first[1:] <= first[:-1]).any():
        # A row may be given twice, as a query and as a key. The query then comes first.
        items = by_priority(np.column_stack([rows.order, rows.keys]))
        bits, labels, roles = bits.take(items, axis=0), labels[items], roles[items]
    acting = np.flatnonzero(roles)
    return items, _plain(bits), _plain(labels), acting << 2 | roles[acting]


def _label_starts(labels: Array) -> Array:
    """For each of some sorted rows, the first that has its label."""
    starts = np.zeros(len(labels), np.int64)
    if labels.shape[1]:
        changes = 1 + np.flatnonzero((labels[1:] != labels[:-1]).any(axis=1))
        starts[changes] = changes
        np.maximum.accumulate(starts, out=starts)
    return starts


def _without_copies(bits: Array, labels: Array, first: Array, tags: Array, best: Array) -> Array:
    """Match the rows that equal an earlier key, and give the others. No copy is a best match."""
    everything = np.full(bits.shape[1], ~np.uint64(0))
    _search_band(bits, labels, first, tags | _QUERY, everything, 0, best)
    others: Array = tags[best[tags >> 2] == _NO_MATCH]
    return others


def _panels(keys: int, bits: Array) -> tuple[Array, Array]:
    """Room for that many keys, word by word, and for one panel's counts."""
    shape = -(-keys // BIT_PANEL), bits.shape[1], BIT_PANEL
    return aligned(*shape, 2).view(np.uint64)[..., 0], np.empty(BIT_PANEL, np.int64)


def _entries(bits: Array, labels: Array, tags: Array, mask: Array) -> Array:
    entries = np.empty_like(tags)
    factors = hashes(np.arange(len(mask)), 0, "buckets") | np.uint64(1)
    _hash(bits, labels, _plain(mask), factors, tags, entries)
    return entries


def _search_band(
    bits: Array, labels: Array, first: Array, tags: Array, mask: Array, limit: int, best: Array
) -> None:
    entries = _entries(bits, labels, tags, mask)
    entries.sort()
    held = np.empty(min(MOST_KEYS, len(tags)), np.int64)
    # Without labels the starts are all 0, and looking each up would miss the cache.
    starts = first if labels.shape[1] else first[:0]
    _buckets(bits, entries, starts, limit, _PATIENCE, held, *_panels(len(held), bits), best)


@compiled
def _hash(bits: Array, labels: Array, mask: Array, factors: Array, tags: Array, out: Array) -> None:
    half = np.uint64(32)
    for i in range(len(tags)):
        row, mixed = np.uint64(tags[i] >> 2), np.uint64(0)
        for w in range(labels.shape[1]):
            mixed = (mixed ^ (mixed >> half) ^ labels[row, w]) * _MIXER
        for start in range(len(mask) // BIT_STEP):
            for step in range(BIT_STEP):
                at = np.uint64(BIT_STEP * start + step)
                mixed += (bits[row, at] & mask[at]) * factors[at]
        out[i] = np.int64(mixed >> np.uint64(_HASH_SHIFT) << np.uint64(_HASH_SHIFT)) | tags[i]


@compiled
def _scan(
    bits: Array,
    keys: Array,
    queries: Array,
    low: Array,
    high: Array,
    limits: Array,
    panels: Array,
    counts: Array,
    best: Array,
) -> None:
    """Compare each query with `keys[low:high]`. Both ends ascend."""
    words, base, first = bits.shape[1], np.int64(bits.ctypes.data), 0
    for start in range(0, len(keys), _TILE):
        stop = min(start + _TILE, len(keys))
        for k in range(start, stop):
            for w in range(words):
                panels[(k - start) // BIT_PANEL, w, k % BIT_PANEL] = bits[keys[k], w]
        while first < len(queries) and high[first] <= start:
            first += 1
        for at in range(first, len(queries)):
            if low[at] >= stop:
                break
            q, begin, end = queries[at], max(low[at], start), min(high[at], stop)
            row, bar = base + 8 * words * q, min(limits[at], (best[q] >> 32) - 1)
            prefetch(base + 8 * words * queries[min(at + 2, len(queries) - 1)])
            for panel in range(begin // BIT_PANEL * BIT_PANEL, end, BIT_PANEL):
                laid = panels.ctypes.data + 8 * words * (panel - start)
                near = near_lanes(row, laid, words, bar, counts.ctypes.data)
                while near:
                    k = panel + lowest_bit(near)
                    near &= near - 1
                    differing = counts[k - panel]
                    if begin <= k < end and differing <= bar:
                        best[q], bar = differing << 32 | keys[k], differing - 1


@compiled
def _buckets(
    bits: Array,
    entries: Array,
    first: Array,
    limit: int,
    patience: int,
    held: Array,
    panels: Array,
    counts: Array,
    best: Array,
) -> None:
    """Compare each query with the earlier keys of its bucket. Sorted `entries` are used up."""
    words, base, shared, joined = bits.shape[1], np.int64(bits.ctypes.data), 0, False
    # Most rows are alone in their bucket. They are dropped without a branch.
    for at in range(len(entries)):
        entry, last = entries[at], at + 1 == len(entries)
        joins = not last and (entry ^ entries[at + 1]) >> _HASH_SHIFT == 0
        entries[shared] = entry
        shared, joined = shared + (joined | joins), joins
    count = laid = low = 0
    for at in range(shared):
        ahead = base + 8 * words * (entries[min(at + _AHEAD, shared - 1)] >> 2 & MOST_ROWS - 1)
        prefetch(ahead)
        prefetch(ahead + 8 * words - 1)
        if at and (entries[at] ^ entries[at - 1]) >> _HASH_SHIFT:
            count = laid = low = 0
        q = entries[at] >> 2 & MOST_ROWS - 1
        row, bar, end = base + 8 * words * q, limit, count if entries[at] & _QUERY else 0
        # Two labels may share a hash.
        while len(first) and low < count and held[low] < first[q]:
            low += 1
        while end > _FEW and laid < count:
            for w in range(words):
                panels[laid // BIT_PANEL, w, laid % BIT_PANEL] = bits[held[laid], w]
            laid += 1
        panel = low // BIT_PANEL * BIT_PANEL
        while panel < end and bar >= 0:
            if count > _FEW:
                address = panels.ctypes.data + 8 * words * panel
                near = near_lanes(row, address, words, bar, counts.ctypes.data)
            else:
                near = (1 << count) - 1
                for k in range(count):
                    counts[k] = bits_apart(row, base + 8 * words * held[k], words)
            while near:
                k = panel + lowest_bit(near)
                near &= near - 1
                differing = counts[k - panel]
                if low <= k < end and differing <= bar:
                    best[q] = min(best[q], differing << 32 | held[k])
                    bar, end = differing - 1, min(end, k + 1 + patience)
            panel += BIT_PANEL
        # The bar is negative after an identical key.
        if entries[at] & _KEY and count < len(held) and bar >= 0:
            held[count] = q
            count += 1
