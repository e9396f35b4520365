"""Codes: up to 128 bytes that stand in for a row, so that the `probe` search need not move it.

A code holds a unit row's coordinates on the first principal axes, each as a number from 0 to 127.
What those axes leave out is folded onto the later half of them by a random projection. So the
distance between two codes estimates that between their rows without bias, whatever the axes are.

A *gap* is half the squared distance of two codes: 1 - cosine, times the square of their scale.
"""

from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, aligned, raw
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes, uniform
from daskdedup.kernels.products import (
    CODE_SCALE,
    as_pairs,
    fetch,
    load_row,
    multiply,
    pack,
    unit_rows,
)
from daskdedup.kernels.simd import PANEL, ROWS

CODE_BYTES = 128
#: The value that stands for the middle of a coordinate's range.
MIDDLE = 64
_FOLDED = 64
# Rows that are a full eps apart lie at most this many steps apart. A sample that is one flood
# would otherwise give a scale that clips all the other rows.
_MOST_STEPS = 100


class Lens(NamedTuple):
    """Turns a unit row into a code: its products with `axes`, plus `offsets`."""

    axes: Array
    offsets: Array
    scale: float


class _Scratch(NamedTuple):
    wide: Array
    words: Array
    starts: Array
    units: Array
    products: Array


def code_bytes(width: int) -> int:
    return min(CODE_BYTES, -(-width // 16) * 16)


def focus(sample: Array, axes: Array, eps: float) -> Lens:
    """The lens for rows like the sample, from orthonormal axes in order of their energy."""
    width, kept = axes.shape[1], axes[:CODE_BYTES]
    folded = np.zeros((code_bytes(width), width))
    folded[: len(kept)] = kept
    if count := min(_FOLDED, width - len(kept)):
        spread = uniform(np.arange(count * width), 0, "fold").reshape(count, width) - 0.5
        rest = np.linalg.qr((spread - spread @ kept.T @ kept).T).Q.T
        folded[-count:] += rest * np.sqrt((width - len(kept)) / count)
    coordinates = unit_rows(sample) @ folded.T
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    scale = 1 / max((high - low).max() / (2 * MIDDLE - 1), np.sqrt(2 * eps) / _MOST_STEPS, 1e-4)
    offsets = MIDDLE - scale * (low + high) / 2
    return Lens((scale * folded).astype(np.float32), offsets.astype(np.float32), float(scale))


def hash_keys(words: int) -> Array:
    """The two keys that hash a row of that many 64-bit words."""
    return hashes(np.arange(2 * words), 0, "copies").reshape(2, -1)


def as_steps(axes: Array) -> tuple[Array, Array]:
    """A lens's axes as int16, and the factors that undo the scaling of their products."""
    lengths = np.maximum(np.linalg.norm(axes, axis=1), 1)
    return as_pairs(axes / lengths[:, None]).view(np.int16), lengths / np.float32(CODE_SCALE**2)


def encode(vectors: Array, index: Array, axes: Array, offsets: Array) -> tuple[Array, Array]:
    """Each row's code through a lens, and a 128-bit hash of it. Rows outside `index` get zeros."""
    codes = np.zeros((len(vectors), len(axes)), np.uint8)
    marks, stored = np.zeros((len(vectors), 2), np.uint64), raw(vectors)
    words = np.zeros(-(-stored.shape[1] // 8), np.uint64)
    keys, (steps, factors) = hash_keys(len(words)), as_steps(axes)
    panels = pack(steps.view(np.int32))
    tiles = aligned(ROWS, panels.shape[1]), aligned(ROWS, len(panels) * PANEL)
    scratch = _Scratch(np.empty(vectors.shape[1]), words, np.empty(ROWS, np.int64), *tiles)
    _encode(
        stored,
        vectors.itemsize,
        index,
        panels,
        factors,
        offsets.copy(),
        keys,
        scratch,
        codes,
        marks,
    )
    return codes, marks


@compiled
def _encode(
    stored: Array,
    kind: int,
    index: Array,
    panels: Array,
    factors: Array,
    offsets: Array,
    keys: Array,
    scratch: _Scratch,
    codes: Array,
    marks: Array,
) -> None:
    wide, words, starts, units, products = scratch
    pairs, zero, top = units.view(np.int16), 0 * kind, np.float32(2 * MIDDLE - 1)
    for first in range(0, len(index), ROWS):
        count = min(ROWS, len(index) - first)
        for r in range(count):
            ahead = index[min(first + r + ROWS, len(index) - 1)]
            fetch(stored.ctypes.data + ahead * stored.shape[1], stored.shape[1])
            scale, unit = CODE_SCALE / load_row(stored, kind, index[first + r], wide), pairs[r]
            for j in range(len(wide)):
                unit[j] = np.int32(np.rint(wide[j] * scale))
            _hash(stored[index[first + r]], keys, words, marks[index[first + r]])
        multiply(units, zero, zero == 0, panels, zero, len(panels), starts, products)
        for r in range(count):
            row, code = products[r], codes[index[first + r]]
            for j in range(len(code)):
                value = row[j] * factors[j] + offsets[j]
                code[j] = np.int32(np.rint(min(max(value, np.float32(0)), top)))


@compiled
def _hash(row: Array, keys: Array, words: Array, mark: Array) -> None:
    """UMAC's NH hash under two keys: the sum of products of the keyed halves of each word."""
    octets, low, half = words.view(np.uint8), np.uint64(0xFFFFFFFF), np.uint64(32)
    for j in range(len(row)):
        octets[j] = row[j]
    for k in range(2):
        key, total = keys[k], np.uint64(0)
        for j in range(len(words)):
            keyed = words[j] + key[j]
            total += (keyed & low) * (keyed >> half)
        mark[k] = total


def twins(codes: Array, gap: float) -> Array:
    """A made-up code for each, about that gap away in a direction in which the codes differ."""
    steps = np.roll(codes, 1, axis=0) - np.roll(codes, 2, axis=0).astype(np.float64)
    steps *= np.sqrt(2 * gap / np.maximum(np.square(steps).sum(axis=1, keepdims=True), 1))
    moved: Array = np.clip(np.rint(codes + steps), 0, 2 * MIDDLE - 1).astype(np.uint8)
    return moved
