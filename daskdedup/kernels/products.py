"""Lengths, unit rows and matrix products, each row's result independent of its neighbours."""

import numpy as np

from daskdedup.kernels.arrays import Array, aligned, raw
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.simd import PANEL, ROWS, dot, pair_tile, prefetch, tile, widen

# Rows are fetched this far ahead of their use: they are usually scattered, and far from cache.
_AHEAD = 6
#: Times this, the values of a row under 1.1 long fit int16, and its products int32.
CODE_SCALE = 29_000.0


def pack(matrix: Array, index: Array | None = None, depth: int | None = None) -> Array:
    """Lay the first `depth` values of `matrix[index]` out as (panels, depth, PANEL).

    An index of -1, like the end of the last panel, leaves zeros.
    """
    index = np.arange(len(matrix)) if index is None else index
    matrix = matrix if matrix.dtype == np.int32 else matrix.astype(np.float32, copy=False)
    panels = aligned(-(-len(index) // PANEL), matrix.shape[1] if depth is None else depth, PANEL)
    # As integers, since codes are packed too and must keep their bits.
    _pack(np.require(matrix, requirements=["C", "W"]).view(np.int32), index, panels.view(np.int32))
    return panels


@compiled
def _pack(matrix: Array, index: Array, panels: Array) -> None:
    depth = panels.shape[1]
    for slot in range(len(index)):
        ahead = index[min(slot + 2 * _AHEAD, len(index) - 1)]
        fetch(matrix.ctypes.data + 4 * ahead * matrix.shape[1], 4 * depth)
        if index[slot] >= 0:
            row, panel, lane = matrix[index[slot]], panels[slot // PANEL], np.uint64(slot % PANEL)
            for j in range(depth):
                panel[j, lane] = row[j]


@compiled
def fetch(address: int, size: int) -> None:
    """Start loading some bytes into cache."""
    for offset in range(0, size + 63, 64):
        prefetch(address + offset)


def as_pairs(values: Array, first: int = 0) -> Array:
    """The float32 `values[:, first:]`, times `CODE_SCALE`, as int16 in pairs."""
    width = values.shape[1] - first
    pairs = np.zeros((len(values), width + width % 2), np.int16)
    _as_pairs(np.require(values, np.float32, ["C", "W"]), first, pairs)
    return pairs.view(np.int32)


@compiled
def _as_pairs(values: Array, first: int, pairs: Array) -> None:
    for i in range(len(values)):
        row, out = values[i, first:], pairs[i]
        for j in range(len(row)):
            out[j] = np.int32(np.rint(row[j] * np.float32(CODE_SCALE)))


def norms(vectors: Array) -> Array:
    """Each row's float64 length: not finite, or zero, for a row that has no direction."""
    empty = np.empty((0, 0), np.float32)
    return project(vectors, np.arange(len(vectors)), pack(empty), empty)


def unit_rows(vectors: Array, index: Array | None = None) -> Array:
    """Scale the rows `vectors[index]` to length one, as float32."""
    index = np.arange(len(vectors)) if index is None else index
    out = np.empty((len(index), vectors.shape[1]), np.float32)
    _unit_rows(raw(vectors), vectors.itemsize, index, np.empty(vectors.shape[1]), out)
    return out


@compiled
def _unit_rows(stored: Array, kind: int, index: Array, wide: Array, out: Array) -> None:
    for i in range(len(index)):
        scale = 1 / load_row(stored, kind, index[i], wide)
        for j in range(len(wide)):
            out[i, j] = wide[j] * scale


@compiled
def load_row(stored: Array, kind: int, row: int, wide: Array) -> float:
    """Widen one row into `wide`, and return its length."""
    widen(stored.ctypes.data + row * stored.shape[1], kind, len(wide), wide.ctypes.data)
    length: float = np.sqrt(dot(wide.ctypes.data, wide.ctypes.data, 8, len(wide)))
    return length


def cosines(left: Array, lefts: Array, right: Array, rights: Array) -> Array:
    """The score of each pair `left[lefts[i]]`, `right[rights[i]]`, as every search rounds it."""
    scores, wide = np.empty(len(lefts), np.float32), np.empty((2, left.shape[1]))
    a, b = (np.require(index, np.int64, ["C", "W"]) for index in (lefts, rights))
    _cosines(raw(left), left.itemsize, a, raw(right), right.itemsize, b, wide, scores)
    return scores


@compiled
def _cosines(
    left: Array,
    left_kind: int,
    lefts: Array,
    right: Array,
    right_kind: int,
    rights: Array,
    wide: Array,
    scores: Array,
) -> None:
    for i in range(len(scores)):
        ahead = min(i + 2, len(scores) - 1)
        fetch(left.ctypes.data + lefts[ahead] * left.shape[1], left.shape[1])
        fetch(right.ctypes.data + rights[ahead] * right.shape[1], right.shape[1])
        lengths = load_row(left, left_kind, lefts[i], wide[0])
        lengths *= load_row(right, right_kind, rights[i], wide[1])
        scores[i] = dot(wide[0].ctypes.data, wide[1].ctypes.data, 8, wide.shape[1]) / lengths


def project(vectors: Array, index: Array, panels: Array, out: Array, column: int = 0) -> Array:
    """Write the unit rows of `vectors[index]` times packed axes to `out[:, column:]`.

    Returns the rows' lengths.
    """
    width = vectors.shape[1]
    lengths = np.empty(len(index))
    scratch = np.empty(width), aligned(ROWS, width), aligned(ROWS, len(panels) * PANEL)
    starts = np.empty(ROWS, np.int64)
    _project(raw(vectors), vectors.itemsize, index, panels, out, column, lengths, starts, *scratch)
    return lengths


@compiled
def _project(
    stored: Array,
    kind: int,
    index: Array,
    panels: Array,
    out: Array,
    column: int,
    lengths: Array,
    starts: Array,
    wide: Array,
    units: Array,
    products: Array,
) -> None:
    zero = 0 * kind  # A literal would compile `multiply` once more.
    for first in range(0, len(index), ROWS):
        count = min(ROWS, len(index) - first)
        for r in range(count):
            ahead = index[min(first + r + _AHEAD, len(index) - 1)]
            fetch(stored.ctypes.data + ahead * stored.shape[1], stored.shape[1])
            lengths[first + r] = load_row(stored, kind, index[first + r], wide)
            scale = 1 / lengths[first + r]
            for j in range(len(wide) if len(panels) else 0):
                units[r, j] = wide[j] * scale
        if len(panels):
            multiply(units, zero, zero > 0, panels, zero, len(panels), starts, products)
            for r in range(count):
                target, source = out[first + r, column:], products[r]
                for j in range(len(target)):
                    target[j] = source[j]


@compiled
def multiply(
    matrix: Array,
    first: int,
    paired: bool,
    panels: Array,
    start: int,
    stop: int,
    starts: Array,
    products: Array,
) -> None:
    """Fill `products` with ROWS rows of `matrix[first:]` times `panels[start:stop]`.

    If they are `paired`, both hold what `as_pairs` gives, viewed as float32.
    """
    for r in range(ROWS):
        row = min(first + r, len(matrix) - 1)
        starts[r] = matrix.ctypes.data + 4 * row * matrix.shape[1]
    depth = panels.shape[1]
    for p in range(start, stop):
        panel = panels.ctypes.data + 4 * p * depth * PANEL
        out = products.ctypes.data + 4 * (p - start) * PANEL
        if paired:
            pair_tile(starts.ctypes.data, panel, depth, out, products.shape[1])
        else:
            # The verdict is unused, so any readable address serves as the floors.
            tile(starts.ctypes.data, panel, depth, out, products.shape[1], out)
