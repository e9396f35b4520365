"""Codes: up to 128 bytes that stand in for a row, so that the `probe` search need not move it.

A code holds a unit row's coordinates on the first principal axes, each as a number from 0 to 127.
What those axes leave out is folded onto the later half of them by a random projection. So the
distance between two codes estimates that between their rows without bias, whatever the axes are.

A *gap* is half the squared distance of two codes: 1 - cosine, times the square of their scale.
"""

from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, raw
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes, uniform
from daskdedup.kernels.products import pack, project, unit_rows

CODE_BYTES = 128
#: The value that stands for the middle of a coordinate's range.
MIDDLE = 64
_FOLDED = 64
# Rows that are a full eps apart lie at most this many steps apart. A sample that is one flood
# would otherwise give a scale that clips all the other rows.
_MOST_STEPS = 100
_SLICE_ROWS = 1536


class Lens(NamedTuple):
    """Turns a unit row into a code: its products with `axes`, plus `offsets`."""

    axes: Array
    offsets: Array
    scale: float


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


def encode(vectors: Array, index: Array, axes: Array, offsets: Array) -> tuple[Array, Array]:
    """Each row's code through a lens, and a 128-bit hash of it. Rows outside `index` get zeros."""
    codes = np.zeros((len(vectors), len(axes)), np.uint8)
    marks, stored = np.zeros((len(vectors), 2), np.uint64), raw(vectors)
    words = np.zeros(-(-stored.shape[1] // 8), np.uint64)
    keys = hashes(np.arange(2 * len(words)), 0, "copies").reshape(2, -1)
    panels, coordinates = pack(axes), np.empty((_SLICE_ROWS, len(axes)), np.float32)
    for start in range(0, len(index), len(coordinates)):
        part = index[start : start + len(coordinates)]
        project(vectors, part, panels, coordinates)
        _round(coordinates, offsets, part, codes)
        _hash(stored, part, keys, words, marks)
    return codes, marks


@compiled
def _round(coordinates: Array, offsets: Array, index: Array, codes: Array) -> None:
    top = np.float32(2 * MIDDLE - 1)
    for i in range(len(index)):
        row, code = coordinates[i], codes[index[i]]
        for j in range(len(offsets)):
            code[j] = np.int32(np.rint(min(max(row[j] + offsets[j], np.float32(0)), top)))


@compiled
def _hash(stored: Array, index: Array, keys: Array, words: Array, marks: Array) -> None:
    """UMAC's NH hash under two keys: the sum of products of the keyed halves of each word."""
    octets, low, half = words.view(np.uint8), np.uint64(0xFFFFFFFF), np.uint64(32)
    for i in index:
        row = stored[i]
        for j in range(len(row)):
            octets[j] = row[j]
        for k in range(2):
            key, total = keys[k], np.uint64(0)
            for j in range(len(words)):
                keyed = words[j] + key[j]
                total += (keyed & low) * (keyed >> half)
            marks[i, k] = total


def gaps(left: Array, right: Array) -> Array:
    """The gap of each code on the left to its own on the right: the plain form of the kernels'."""
    a, b = left.astype(np.int64), right.astype(np.int64)
    halves = [(np.square(side).sum(axis=-1) + 1) // 2 for side in (a, b)]
    found: Array = halves[0] + halves[1] - (a * b).sum(axis=-1)
    return found


def twins(codes: Array, gap: float) -> Array:
    """A made-up code for each, about that gap away in a direction in which the codes differ."""
    steps = np.roll(codes, 1, axis=0) - np.roll(codes, 2, axis=0).astype(np.float64)
    steps *= np.sqrt(2 * gap / np.maximum(np.square(steps).sum(axis=1, keepdims=True), 1))
    moved: Array = np.clip(np.rint(codes + steps), 0, 2 * MIDDLE - 1).astype(np.uint8)
    return moved
