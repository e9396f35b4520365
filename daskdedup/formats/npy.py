"""NumPy's .npy files, read in ranges."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats.files import is_local, open_file
from daskdedup.formats.parts import reading, require_matrix, stored_type
from daskdedup.kernels.arrays import Array

_BATCH_BYTES = 1 << 25


@dataclass(frozen=True)
class NpyArray:
    """An array of one or two dimensions whose values start `offset` bytes into a file."""

    name: str
    shape: tuple[int, ...]
    descr: str
    fortran: bool
    offset: int

    def read(self, start: int, stop: int) -> Array:
        """Rows `start` to `stop`, in the file's own type."""
        dtype, tail = np.dtype(self.descr), self.shape[1:]
        with reading(self.name, ".npy file"):
            if is_local(self.name) and (stop - start) * math.prod(tail):
                # Mapped, so that the values go from the page cache to their chunk in one copy.
                order = "F" if self.fortran else "C"
                mapped = np.memmap(self.name, dtype, "r", self.offset, self.shape, order)  # type: ignore[call-overload]
                return np.asarray(mapped[start:stop])
            with open_file(self.name) as file:

                def values(first: int, count: int) -> Array:
                    file.seek(self.offset + first * dtype.itemsize)
                    return np.frombuffer(file.read(count * dtype.itemsize), dtype, count)

                width, rows = math.prod(tail), stop - start
                if not self.fortran or not tail:
                    return values(start * width, rows * width).reshape(rows, *tail)
                return np.stack([values(j * self.shape[0] + start, rows) for j in range(width)], 1)


def open_array(path: str) -> NpyArray:
    """Read a header, and check that the file holds what it claims. Objects are never loaded."""
    with reading(path, ".npy file"), open_file(path) as file:
        major, _ = np.lib.format.read_magic(file)
        formats = np.lib.format
        read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        shape, fortran, dtype = read(file)
        offset, size = file.tell(), file.seek(0, 2)
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which are never loaded: save plain values")
    if min(shape, default=0) < 0 or size - offset < math.prod(shape) * dtype.itemsize:
        raise InputError(f"{path} is cut short: {size:,} bytes cannot hold {shape} of {dtype}")
    return NpyArray(path, shape, dtype.str, fortran, offset)


@dataclass(frozen=True)
class NpyVectors:
    array: NpyArray
    name: str
    rows: int
    width: int | None
    dtype: str
    cuts: None = None

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        step = _BATCH_BYTES // max(1, (self.width or 0) * np.dtype(self.array.descr).itemsize)
        for first in range(start, stop, step):
            yield self.array.read(first, min(first + step, stop))


def open_vectors(path: str) -> NpyVectors:
    array = open_array(path)
    if array.shape == (0,):
        return NpyVectors(array, path, 0, None, "float32")
    require_matrix(array.shape, path)
    rows, width = array.shape
    return NpyVectors(array, path, rows, width, stored_type(np.dtype(array.descr), path))
