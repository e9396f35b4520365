"""The array types that kernels exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

#: The precisions in which vectors are stored and searched.
STORED_TYPES = tuple(np.dtype(name) for name in ("int8", "float16", "float32", "float64"))

#: The largest relative error of one float32 operation.
ROUNDING = 2.0**-24

_CACHE_LINE = 64


def raw(vectors: Array) -> Array:
    """Vectors as read-only bytes, so that one compiled function serves every precision."""
    if vectors.dtype not in STORED_TYPES:
        raise TypeError(f"vectors of type {vectors.dtype} are not in a stored precision")
    view = np.ascontiguousarray(vectors).view(np.uint8)
    view.flags.writeable = False
    return view


def aligned(*shape: int) -> Array:
    """Float32 zeros that start on a cache line; a load that straddles two costs double."""
    size = 4 * int(np.prod(shape))
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + size].view(np.float32).reshape(shape)


def threshold(eps: float) -> np.float32:
    """The largest score that is not a duplicate at `eps`. A score of 1 always is one."""
    return min(np.float32(1 - eps), np.nextafter(np.float32(1), np.float32(0)))
