"""Nearest centroids with a device: it nominates, and the CPU's float64 cosine decides."""

from functools import partial

import numpy as np

from daskdedup.kernels import centroids as on_cpu
from daskdedup.kernels.arrays import Array, raw
from daskdedup.kernels.centroids import Centroids
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.gpu.memory import Engine, Stay
from daskdedup.kernels.gpu.operands import Side
from daskdedup.kernels.gpu.sweep import Sweep
from daskdedup.kernels.pairs import Pairs
from daskdedup.kernels.products import load_row, norms
from daskdedup.kernels.simd import dot

# Raw vectors, their item size, and an array with an entry for each item.
_Stored = tuple[Array, int, Array]


def assign(
    engine: Engine, vectors: Array, index: Array, centroids: Centroids
) -> tuple[Array, Array]:
    """Each row's nearest centroid and its distance, exactly as `centroids.assign` gives them."""
    side = Side(vectors, index, norms(vectors)[index])
    cost = len(index) * len(centroids) * (len(centroids.axes) or vectors.shape[1])
    attempt = partial(_nominate, engine, side, centroids)
    nominated: list[tuple[Array, Array, Array]] = engine.run(centroids, cost, attempt, list)
    labels, cosines = np.zeros(len(index), np.int32), np.full(len(index), -np.inf)
    stored = raw(vectors), vectors.itemsize, index
    exact = raw(centroids.vectors), centroids.vectors.itemsize, centroids.norms
    crowded = np.zeros(len(index), bool)
    for asked, slots, close in nominated:
        crowded[asked[close]] = True
        _compare(stored, exact, asked, slots, (labels, cosines))
    # Where the device did not take the work, every row is left.
    distances, left = np.maximum(1 - cosines, 0), crowded | np.isinf(cosines)
    if left.any():
        labels[left], distances[left] = on_cpu.assign(vectors, index[left], centroids)
    return labels, distances


def _nominate(
    engine: Engine, side: Side, centroids: Centroids, stay: Stay
) -> list[tuple[Array, Array, Array]]:
    """Rows, a centroid that may be the nearest to each, and whether another lies as close."""
    count, k = len(side.rows), len(centroids)
    means, floors = Side(centroids.vectors, np.arange(k), centroids.norms), np.full(count, -np.inf)
    sweep = Sweep(engine.device, engine.scorer, "float16", stay.room, means.at, side, floors.take)
    every = np.arange(count), np.zeros(count, np.int64), np.full(count, k)
    return [
        (peaks.queries[peaks.rows], peaks.slots, peaks.seconds >= peaks.tops - 2 * sweep.allowance)
        for peaks in stay.peaks(sweep, Pairs(*every, np.array([0, count])), k)
    ]


@compiled
def _compare(
    rows: _Stored, centroids: _Stored, asked: Array, nominated: Array, nearest: tuple[Array, Array]
) -> None:
    """Keep the nearest of each row's nominated centroids, by float64 cosine.

    A row's centroids come in ascending order, so a tie stays with the lower.
    """
    stored, kind, index = rows
    exact, exact_kind, lengths = centroids
    labels, cosines = nearest
    wide = np.empty(stored.shape[1] // kind)
    for n in range(len(asked)):
        i, label = asked[n], nominated[n]
        length = load_row(stored, kind, index[i], wide)
        at = exact.ctypes.data + label * exact.shape[1]
        cosine = dot(wide.ctypes.data, at, exact_kind, len(wide)) / (length * lengths[label])
        if cosine > cosines[i]:
            labels[i], cosines[i] = label, cosine
