"""A whole stored array as one NumPy array, with no copy."""

import ctypes
import mmap
import os

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray

# The same on Linux, macOS and the BSDs; Python's mmap module does not take an address.
_MAP_FIXED = 0x10


def can_map(array: StoredArray) -> bool:
    whole_pages = array.block * array.row_bytes % mmap.PAGESIZE == 0
    return os.name == "posix" and array.folder.local and whole_pages and array.shape[0] > 0


def map_whole(array: StoredArray) -> Array:
    """Map the chunk files side by side, each checked first. They are unmapped with the result."""
    size, blocks = array.block * array.row_bytes, array.layout.blocks
    region = mmap.mmap(-1, blocks * size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    values: Array = np.ndarray(array.shape, array.dtype, region)
    place = ctypes.CDLL(None, use_errno=True).mmap
    place.restype = ctypes.c_void_p
    place.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    for block in range(blocks):
        array.read(block)
        path = array.folder.locate(array.chunk_name(block))
        address = values.ctypes.data + block * size
        with open(path, "rb") as file:
            flags = mmap.MAP_SHARED | _MAP_FIXED
            if place(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return values
