"""The tuned triangular-max kernel for CPUs.

A chunk of keys stays in cache while queries pass it ROWS at a time. Sketches nominate pairs;
where many pass, a full-width product nominates instead; the float64 cosine decides.
"""

from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import ROUNDING, Array, aligned, raw
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.pairs import Best, Keys, Pairs
from daskdedup.kernels.products import CODE_SCALE, fetch
from daskdedup.kernels.simd import (
    PANEL,
    ROWS,
    at_least,
    bit_count,
    code_tile,
    dot,
    lowest_bit,
    prefetch,
    tile,
    widen,
)
from daskdedup.kernels.sketch import Sketched

# The keys of one chunk fill about half of a core's second-level cache.
_CHUNK_BYTES = 1 << 19
_MOST_PANELS = 2048 // PANEL
# After sketches fail to prune, up to this many groups of queries skip them.
_LONGEST_SKIP = 32
# Covers the rounding of the float64 cosine itself.
_SLACK = 1e-11
_CENTRE_CANDIDATES = 12
# Rechecking one pair costs as much as this many pairs in a full-width tile.
_RECHECK_COST = 12
# The rows of a group's first few nominated pairs are fetched together, ahead of their rechecks.
_FETCHED_PAIRS = 8


class _Side(NamedTuple):
    """The keys or the queries of a scan: item `i` is row `index[i]` of `stored`."""

    stored: Array
    kind: int
    index: Array  # type: ignore[assignment]
    norms: Array


class _Scratch(NamedTuple):
    products: Array  # (ROWS, keys of a chunk)
    hits: Array  # the chunk's panels in which some pair reached its floor
    starts: Array  # addresses of the group's rows
    floors: Array
    offsets: Array  # what turns a row's bar into its floor
    wide: Array
    centre: Array
    full_keys: Array  # (panels, width + 1, PANEL)
    full_queries: Array  # (ROWS, width + 1)


def scan(keys: Keys, queries: Sketched, pairs: Pairs, best: Best) -> None:
    """Raise `best` to the maximum over `pairs`."""
    width = queries.vectors.shape[1]
    sketch_panels, full_panels = (
        max(1, min(_MOST_PANELS, _CHUNK_BYTES // (4 * PANEL * depth)))
        for depth in (queries.codes.shape[1], width + 1)
    )
    # Full-width keys take room even while sketches do the work; bound it for very wide rows.
    sketch_panels = min(sketch_panels, 8 * full_panels)
    scratch = _Scratch(
        aligned(ROWS, sketch_panels * PANEL),
        np.empty(sketch_panels, np.int64),
        np.empty(ROWS, np.int64),
        np.empty(ROWS, np.float32),
        np.empty(ROWS),
        np.empty(width),
        np.empty(width),
        aligned(sketch_panels, width + 1, PANEL),
        aligned(ROWS, width + 1),
    )
    _scan(
        _Side(raw(keys.vectors), keys.vectors.itemsize, keys.index, keys.norms),
        keys.ranks,
        keys.codes,
        _Side(raw(queries.vectors), queries.vectors.itemsize, queries.index, queries.norms),
        queries.codes,
        queries.code_allowance,
        pairs,
        best,
        full_panels,
        scratch,
    )


@compiled
def _bar(score: float, partner: int, rank: int) -> float:
    """The least cosine with which the key at `rank`, or a later one, could replace the best."""
    if partner > rank:
        return score * (1 - ROUNDING) - _SLACK
    return np.inf if score >= 1 else score * (1 + ROUNDING / 2) - _SLACK


@compiled
def _floor(value: float) -> np.float32:
    """Round to float32, never upward."""
    return np.float32(value * (1 - 2 * ROUNDING) if value > 0 else value * (1 + 2 * ROUNDING))


@compiled
def _between(low: int, high: int) -> int:
    """The bits `low` to `high` of a panel; either may lie outside it."""
    if high <= 0 or low >= PANEL:
        return 0
    return (-1 if high >= 64 else (1 << high) - 1) & (-1 << max(low, 0))


@compiled
def _fetch_row(side: _Side, item: int) -> None:
    size = side.stored.shape[1]
    prefetch(side.norms.ctypes.data + 8 * item)
    fetch(side.stored.ctypes.data + side.index[item] * size, size)


@compiled
def _scan(
    keys: _Side,
    ranks: Array,
    panels: Array,
    queries: _Side,
    sketches: Array,
    allowance: float,
    pairs: Pairs,
    best: Best,
    full_panels: int,
    scratch: _Scratch,
) -> None:
    products, hits, starts, floors, offsets, wide, _, full_keys, full_queries = scratch
    visitors, low, high, cells = pairs
    scores, partners = best
    width, step = len(wide), products.shape[1]
    sketch_bytes = 4 * sketches.shape[1]
    chunk, skip, backoff = len(hits), 0, 1
    for cell in range(len(cells) - 1):
        first, last = cells[cell], cells[cell + 1]
        if first == last:
            continue
        begin, end = low[first] // PANEL, (high[last - 1] + PANEL - 1) // PANEL
        while begin < end:
            stop = min(begin + chunk, end)
            while high[first] <= begin * PANEL:
                first += 1
            packed, groups, full_groups = False, 0, 0
            for group in range(first, last, ROWS):
                if low[group] >= stop * PANEL:
                    break
                count = min(ROWS, last - group)
                p0 = max(begin, low[group] // PANEL)
                p1 = min(stop, (high[group + count - 1] + PANEL - 1) // PANEL)
                if p0 >= p1:
                    continue
                for ahead in range(group + ROWS, min(group + 2 * ROWS, last)):
                    fetch(sketches.ctypes.data + visitors[ahead] * sketch_bytes, sketch_bytes)
                    prefetch(scores.ctypes.data + 4 * visitors[ahead])
                    prefetch(partners.ctypes.data + 8 * visitors[ahead])
                rank, open_rows = ranks[p0 * PANEL], 0
                for r in range(ROWS):
                    q = visitors[group + min(r, count - 1)]
                    starts[r] = sketches.ctypes.data + q * sketch_bytes
                    offsets[r] = -allowance
                    bar = _bar(scores[q], partners[q], rank) if r < count else np.inf
                    floors[r] = _floor((bar - allowance) * CODE_SCALE**2)
                    open_rows += bar < np.inf
                if open_rows == 0:
                    continue
                groups += 1
                found, full = 0, skip > 0
                if full:
                    skip -= 1
                else:
                    found = _nominate(panels, True, p0, p1, 0, starts, floors, products, hits)
                    passed = 0
                    for h in range(found):
                        for r in range(count):
                            at = products.ctypes.data + 4 * (r * step + hits[h] * PANEL)
                            slot = (p0 + hits[h]) * PANEL
                            inside = _between(low[group + r] - slot, high[group + r] - slot)
                            bits = at_least(at, floors[r]) & inside
                            passed += bit_count(bits)
                            if bits and passed <= _FETCHED_PAIRS:
                                _fetch_row(queries, visitors[group + r])
                                while bits:
                                    _fetch_row(keys, ranks[slot + lowest_bit(bits)])
                                    bits &= bits - 1
                    # Packing keys at full width pays only if several groups use them.
                    crowded = passed * _RECHECK_COST > ROWS * PANEL * (p1 - p0)
                    full = crowded and (packed or last - group > 4 * ROWS)
                    skip, backoff = (
                        (backoff - 1, min(2 * backoff, _LONGEST_SKIP)) if full else (0, 1)
                    )
                if full:
                    full_groups += 1
                    if not packed:
                        _pack_keys(keys, ranks[begin * PANEL : stop * PANEL], scratch)
                        packed = True
                    for r in range(count):
                        q = visitors[group + r]
                        offsets[r] = _centred(queries, q, scratch, r) - 1
                        full_queries[r, width] = 1
                        floors[r] = _floor(_bar(scores[q], partners[q], rank) + offsets[r])
                    for r in range(ROWS):
                        starts[r] = full_queries.ctypes.data + 4 * r * (width + 1)
                    found = _nominate(
                        full_keys, False, p0, p1, begin, starts, floors, products, hits
                    )
                for r in range(count if found else 0):
                    q, floor, widened = visitors[group + r], floors[r], False
                    for h in range(found):
                        at = products.ctypes.data + 4 * (r * step + hits[h] * PANEL)
                        slot = (p0 + hits[h]) * PANEL
                        inside = _between(low[group + r] - slot, high[group + r] - slot)
                        bits = at_least(at, floor) & inside
                        while bits:
                            lane = lowest_bit(bits)
                            bits &= bits - 1
                            if products[r, hits[h] * PANEL + lane] < floor:
                                continue
                            if not widened:
                                row = queries.index[q] * queries.stored.shape[1]
                                row += queries.stored.ctypes.data
                                widen(row, queries.kind, width, wide.ctypes.data)
                                widened = True
                            key = ranks[slot + lane]
                            row = keys.stored.ctypes.data + keys.index[key] * keys.stored.shape[1]
                            product = dot(wide.ctypes.data, row, keys.kind, width)
                            score = np.float32(product / (queries.norms[q] * keys.norms[key]))
                            if score > scores[q] or (score == scores[q] and key < partners[q]):
                                scores[q], partners[q] = score, key
                            bar = _bar(scores[q], partners[q], key) + offsets[r]
                            floor = _floor(bar if full else bar * CODE_SCALE**2)
            chunk = min(full_panels, len(hits)) if 2 * full_groups > groups else len(hits)
            begin = stop


@compiled
def _nominate(
    panels: Array,
    coded: bool,
    p0: int,
    p1: int,
    base: int,
    starts: Array,
    floors: Array,
    products: Array,
    hits: Array,
) -> int:
    """Multiply a group by `panels[p0 - base : p1 - base]`; list, from 0, the panels with hits."""
    depth, found = panels.shape[1], 0
    for p in range(p1 - p0):
        panel = panels.ctypes.data + 4 * (p0 - base + p) * depth * PANEL
        out = products.ctypes.data + 4 * p * PANEL
        hits[found] = p
        rows, step = starts.ctypes.data, products.shape[1]
        if coded:
            found += code_tile(rows, panel, depth, out, step, floors.ctypes.data)
        else:
            found += tile(rows, panel, depth, out, step, floors.ctypes.data)
    return found


@compiled
def _centred(side: _Side, item: int, scratch: _Scratch, r: int) -> float:
    """Put a unit row less the centre in `full_queries[r]`; return half its squared length.

    For centred rows a and b, 1 - cosine = |a|²/2 + |b|²/2 - a·b, and float32's error in that
    shrinks with their lengths. So among near-identical rows, whose cosines differ by less than
    a plain float32 product can resolve, few pairs are nominated. The result is lowered by the
    row's part of that error.
    """
    wide, centre, out = scratch.wide, scratch.centre, scratch.full_queries
    row = side.stored.ctypes.data + side.index[item] * side.stored.shape[1]
    widen(row, side.kind, len(wide), wide.ctypes.data)
    scale = 1 / side.norms[item]
    for j in range(len(wide)):
        wide[j] = wide[j] * scale - centre[j]
        out[r, j] = wide[j]
    half: float = dot(wide.ctypes.data, wide.ctypes.data, 8, len(wide)) / 2
    return half * (1 - 2.2 * (len(wide) + 8) * ROUNDING)


@compiled
def _pack_keys(keys: _Side, ranks: Array, scratch: _Scratch) -> None:
    """Pack keys at full width, centred on one that lies among many others."""
    wide, centre = scratch.wide, scratch.centre
    panels, row = scratch.full_keys, scratch.full_queries
    width, count = len(wide), len(ranks)
    while ranks[count - 1] < 0:
        count -= 1
    stride, most = max(1, count // _CENTRE_CANDIDATES), -np.inf
    for a in range(0, count, stride):
        at = keys.stored.ctypes.data + keys.index[ranks[a]] * keys.stored.shape[1]
        widen(at, keys.kind, width, wide.ctypes.data)
        total = 0.0
        for b in range(0, count, stride):
            at = keys.stored.ctypes.data + keys.index[ranks[b]] * keys.stored.shape[1]
            total += dot(wide.ctypes.data, at, keys.kind, width) / keys.norms[ranks[b]]
        if total / keys.norms[ranks[a]] > most:
            most = total / keys.norms[ranks[a]]
            for j in range(width):
                centre[j] = wide[j] / keys.norms[ranks[a]]
    for slot in range(count):
        row[0, width] = -_centred(keys, ranks[slot], scratch, 0)
        for j in range(width + 1):
            panels[slot // PANEL, j, slot % PANEL] = row[0, j]
