"""Each row's nearest centroid."""

from dataclasses import dataclass

import numpy as np

from daskdedup.kernels.arrays import ROUNDING, Array, aligned, raw
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import (
    CODE_SCALE,
    as_pairs,
    fetch,
    load_row,
    multiply,
    norms,
    pack,
    unit_rows,
)
from daskdedup.kernels.simd import PANEL, ROWS, at_least, dot, largest, lowest_bit
from daskdedup.kernels.sketch import Sketched, allowance, sketch

# The centroids of one chunk stay in a core's second-level cache while the rows pass.
_CHUNK_BYTES = 1 << 19
# Rows normalised at once, where centroids span the full width.
_SLICE_BYTES = 1 << 22


@dataclass(frozen=True)
class Centroids:
    """Centroids, with their unit coordinates on the `rank` axes that span them.

    With `rank` 0 they lie anywhere, and `coordinates` are the unit vectors themselves.
    """

    vectors: Array
    norms: Array
    rank: int
    coordinates: Array
    #: The coordinates as int16.
    panels: Array

    def __len__(self) -> int:
        return len(self.vectors)


def prepare(vectors: Array, axes: Array, rank: int) -> Centroids:
    """Get centroids ready for products."""
    coordinates = (
        sketch(vectors, axes, 0, rank=rank).coordinates[:, 1:] if rank else unit_rows(vectors)
    )
    return Centroids(vectors, norms(vectors), rank, coordinates, pack(as_pairs(coordinates)))


def _slices(rows: Sketched, rank: int) -> list[slice]:
    step = max(ROWS, _SLICE_BYTES // (4 * (rank or rows.vectors.shape[1])))
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def _operand(rows: Sketched, rank: int, part: slice) -> tuple[Array, int]:
    """The matrix to multiply by the centroids' panels, and the column where it starts."""
    return (rows.coordinates[part], 1) if rank else (unit_rows(rows.vectors, rows.index[part]), 0)


def _scratch(panels: Array) -> tuple[Array, Array]:
    words = max(1, _CHUNK_BYTES // (4 * 64 * panels.shape[1]))
    return np.empty(ROWS, np.int64), aligned(ROWS, 64 * words)


def assign(rows: Sketched, centroids: Centroids) -> tuple[Array, Array]:
    """Each row's nearest centroid by float64 cosine, ties to the lower, and its cosine distance."""
    width, rank = rows.vectors.shape[1], centroids.rank
    # Twice the error of one product; the last term is what float32 storage leaves off the axes.
    tolerance = 2 * (allowance(width, rank) if rank else 1.1 * (width + 4) * ROUNDING) + 1e-6
    # Each value is rounded to int16 by up to half a step.
    tolerance += 2.4 * np.sqrt(rank or width) / CODE_SCALE
    labels, cosines = np.empty(len(rows), np.int32), np.empty(len(rows))
    exact = raw(centroids.vectors), centroids.vectors.itemsize, centroids.norms
    for part in _slices(rows, rank):
        stored = raw(rows.vectors), rows.vectors.itemsize, rows.index[part]
        _nearest(
            as_pairs(*_operand(rows, rank, part)).view(np.float32),
            centroids.panels,
            len(centroids),
            tolerance * CODE_SCALE**2,
            stored,
            exact,
            labels[part],
            cosines[part],
            np.empty(width),
            *_scratch(centroids.panels),
        )
    return labels, np.maximum(1 - cosines, 0)


def nearest(points: Array, means: Array) -> tuple[Array, Array]:
    """Each float32 point's largest product with `means`, in float32: enough for training."""
    labels, products = np.empty(len(points), np.int32), np.empty(len(points))
    panels, none = pack(means), raw(points[:0])
    unused = (none, 4, np.empty(0, np.int64)), (none, 4, np.empty(0))
    _nearest(
        points,
        panels,
        len(means),
        0.0,
        *unused,
        labels,
        products,
        np.empty(0),
        *_scratch(panels),
    )
    return labels, products


@compiled
def _nearest(
    matrix: Array,
    panels: Array,
    count: int,
    tolerance: float,
    rows: tuple[Array, int, Array],
    centroids: tuple[Array, int, Array],
    labels: Array,
    cosines: Array,
    wide: Array,
    starts: Array,
    products: Array,
) -> None:
    """Find each row's nearest centroid.

    Those within `tolerance` of a row's best product are compared in float64. With none, the
    operands are float32, and otherwise pairs of int16.
    """
    stored, kind, index = rows
    exact, exact_kind, lengths = centroids
    tops = np.full(len(matrix), -np.inf, np.float32)
    cosines[:] = -np.inf
    chunk = products.shape[1] // PANEL
    for start in range(0, len(panels), chunk):
        stop = min(start + chunk, len(panels))
        for first in range(0, len(matrix), ROWS):
            for row in index[first : first + ROWS]:
                fetch(stored.ctypes.data + row * stored.shape[1], stored.shape[1])
            multiply(matrix, first, tolerance > 0, panels, start, stop, starts, products)
            for r in range(min(ROWS, len(matrix) - first)):
                i, values = first + r, products.ctypes.data + 4 * r * products.shape[1]
                for padding in range(count - start * PANEL, (stop - start) * PANEL):
                    products[r, padding] = -np.inf
                top = largest(values, stop - start)
                if top < tops[i] - tolerance:
                    continue
                tops[i] = max(tops[i], top)
                length = load_row(stored, kind, index[i], wide) if tolerance else 1.0
                for p in range(stop - start):
                    bits = at_least(values + 4 * p * PANEL, tops[i] - tolerance)
                    while bits:
                        label = (start + p) * PANEL + lowest_bit(bits)
                        bits &= bits - 1
                        cosine = np.float64(top)
                        if tolerance:
                            at = exact.ctypes.data + label * exact.shape[1]
                            cosine = dot(wide.ctypes.data, at, exact_kind, len(wide))
                            cosine /= length * lengths[label]
                        if cosine > cosines[i]:
                            labels[i], cosines[i] = label, cosine
