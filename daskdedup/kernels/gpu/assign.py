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
from daskdedup.kernels.products import load_row
from daskdedup.kernels.simd import dot
from daskdedup.kernels.sketch import Sketched

# Raw vectors, their item size, and an array with an entry for each item.
_Stored = tuple[Array, int, Array]


def assign(engine: Engine, rows: Sketched, centroids: Centroids) -> tuple[Array, Array]:
    """Each row's nearest centroid and its distance, exactly as `centroids.assign` gives them."""
    attempt = partial(_assign, engine, rows, centroids)
    return engine.run(centroids, attempt, partial(on_cpu.assign, rows, centroids))


def _assign(
    engine: Engine, rows: Sketched, centroids: Centroids, stay: Stay
) -> tuple[Array, Array]:
    count, k = len(rows), len(centroids)
    labels, cosines = np.zeros(count, np.int32), np.full(count, -np.inf)
    means = Side(centroids.vectors, np.arange(k), centroids.norms)
    side = Side(rows.vectors, rows.index, rows.norms)
    sweep = Sweep(engine.device, engine.scorer, "float16", stay.room, means.at, side, cosines.take)
    every = np.arange(count), np.zeros(count, np.int64), np.full(count, k)
    stored = raw(rows.vectors), rows.vectors.itemsize, rows.index
    exact = raw(centroids.vectors), centroids.vectors.itemsize, centroids.norms
    crowded = np.zeros(count, bool)
    for peaks in stay.peaks(sweep, Pairs(*every, np.array([0, count])), k):
        asked = peaks.queries[peaks.rows]
        crowded[asked[peaks.seconds >= peaks.tops - 2 * sweep.allowance]] = True
        _compare(stored, exact, asked, peaks.slots, (labels, cosines))
    distances = np.maximum(1 - cosines, 0)
    if crowded.any():
        labels[crowded], distances[crowded] = on_cpu.assign(rows.take(crowded), centroids)
    return labels, distances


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
