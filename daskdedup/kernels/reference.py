"""The triangular maximum, written to be obviously right. Tests hold every fast path to it."""

import numpy as np

from daskdedup.kernels.arrays import Array


def triangular_max(vectors: Array, eps: float, against: Array | None = None) -> tuple[Array, Array]:
    """Score each row against the rows before it, or against every row of `against`.

    >>> triangular_max(np.array([[1.0, 0], [0, 1], [2, 0]]), eps=0.1)[1]
    array([-1, -1,  0])
    """
    queries = vectors.astype(np.float64)
    keys = queries if against is None else against.astype(np.float64)
    lengths = np.linalg.norm(keys, axis=1)
    scores, partners = np.full(len(queries), np.nan, np.float32), np.full(len(queries), -1)
    for row, query in enumerate(queries):
        if count := row if against is None else len(keys):
            cosines = keys[:count] @ query / (lengths[:count] * np.linalg.norm(query))
            rounded = cosines.astype(np.float32)
            best = rounded.argmax()
            if rounded[best] > np.float32(1 - eps) or rounded[best] == 1:
                scores[row], partners[row] = rounded[best], best
    return scores, partners
