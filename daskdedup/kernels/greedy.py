"""The greedy rule, row after row, for a few rows."""

import numpy as np

from daskdedup.kernels.arrays import Array, raw, threshold
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import norms
from daskdedup.kernels.simd import dot, widen


def survive(vectors: Array, compared: Array, eps: float) -> Array:
    """Which rows, taken in turn, are within `eps` of no kept row that they are compared with.

    Row `q` is compared with an earlier row `k` where `compared[q, k]`. Cosines are rounded as the
    search's are.

    >>> angles = np.radians([0, 20, 40])
    >>> survive(np.column_stack([np.cos(angles), np.sin(angles)]), np.ones((3, 3), bool), 0.1)
    array([ True, False,  True])
    """
    kept, wide = np.ones(len(vectors), bool), np.empty(vectors.shape[1])
    bar = float(threshold(eps))
    _survive(raw(vectors), vectors.itemsize, norms(vectors), compared, bar, wide, kept)
    return kept


@compiled
def _survive(
    stored: Array, kind: int, lengths: Array, compared: Array, bar: float, wide: Array, kept: Array
) -> None:
    for q in range(len(kept)):
        widen(stored.ctypes.data + q * stored.shape[1], kind, len(wide), wide.ctypes.data)
        for k in range(q):
            if kept[k] and compared[q, k]:
                row = stored.ctypes.data + k * stored.shape[1]
                product = dot(wide.ctypes.data, row, kind, len(wide))
                if np.float32(product / (lengths[q] * lengths[k])) > bar:
                    kept[q] = False
                    break
