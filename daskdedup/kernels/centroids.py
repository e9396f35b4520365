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
from daskdedup.kernels.sketch import allowance, sketch

# The centroids of one chunk stay in a core's second-level cache while the rows pass.
_CHUNK_BYTES = 1 << 19
# The coordinates that are worked out at once.
_SLICE_BYTES = 1 << 22


@dataclass(frozen=True)
class Centroids:
    """Centroids, and the `axes` that span them. With no axes they lie anywhere."""

    vectors: Array
    norms: Array
    axes: Array
    #: Their unit coordinates as int16.
    panels: Array

    def __len__(self) -> int:
        return len(self.vectors)


def prepare(vectors: Array, axes: Array, rank: int) -> Centroids:
    """Get centroids ready for products."""
    steps = _steps(vectors, np.arange(len(vectors)), axes[:rank])
    return Centroids(vectors, norms(vectors), axes[:rank], pack(steps))


def _steps(vectors: Array, index: Array, axes: Array) -> Array:
    """Unit rows' coordinates, or with no axes those rows, as pairs of int16."""
    if not len(axes):
        return as_pairs(unit_rows(vectors, index))
    return as_pairs(sketch(vectors, axes, 0, index, len(axes)).coordinates, 1)


def _scratch(panels: Array) -> tuple[Array, Array]:
    words = max(1, _CHUNK_BYTES // (4 * 64 * panels.shape[1]))
    return np.empty(ROWS, np.int64), aligned(ROWS, 64 * words)


def assign(vectors: Array, index: Array, centroids: Centroids) -> tuple[Array, Array]:
    """The nearest centroid of each of `vectors[index]` by float64 cosine, and its cosine distance.

    Ties go to the lower.
    """
    width, rank = vectors.shape[1], len(centroids.axes)
    # Twice the error of one product; the last term is what float32 storage leaves off the axes.
    tolerance = 2 * (allowance(width, rank) if rank else 1.1 * (width + 4) * ROUNDING) + 1e-6
    # Each value is rounded to int16 by up to half a step.
    tolerance += 2.4 * np.sqrt(rank or width) / CODE_SCALE
    labels, cosines = np.empty(len(index), np.int32), np.empty(len(index))
    exact = raw(centroids.vectors), centroids.vectors.itemsize, centroids.norms
    step = max(ROWS, _SLICE_BYTES // (4 * (rank or width)))
    for part in (slice(start, start + step) for start in range(0, len(index), step)):
        stored = raw(vectors), vectors.itemsize, index[part]
        _nearest(
            _steps(vectors, index[part], centroids.axes).view(np.float32),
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
