"""NumPy's files, read in ranges: .npy, and memmaps that have no header."""

import io
from typing import IO

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.arrays import strided
from daskdedup.formats.arrays.parts import ArrayVectors, array_vectors
from daskdedup.formats.arrays.strided import BFLOAT16, Strided
from daskdedup.formats.parts import reading, require_width

_MAGIC = b"\x93NUMPY"
# NumPy itself refuses a header of over 10,000 bytes, but only after it has read it.
_HEADER_BYTES = 1 << 14


def has_header(path: str) -> bool:
    with reading(path, "file"), files.open_file(path) as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_header(file: IO[bytes], path: str, name: str, size: int) -> Strided:
    """The array of the `size` bytes that a .npy header starts. Objects are never loaded."""
    header, formats = io.BytesIO(file.read(_HEADER_BYTES)), np.lib.format
    major, _ = formats.read_magic(header)
    read = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    shape, fortran, dtype = read(header)
    strides = strided.row_major(shape[::-1])[::-1] if fortran else strided.row_major(shape)
    if dtype.names and not dtype.hasobject:
        raise InputError(f"{name} holds records with fields {dtype.names}: save each as an array")
    descr = "|O" if dtype.hasobject else dtype.str
    array = Strided(path, name, shape, descr, strides, header.tell())
    return array if dtype.hasobject else strided.within(array, array.offset, size)


def open_array(path: str) -> Strided:
    with reading(path, ".npy file"), files.open_file(path) as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(
                f"{path} is not a readable .npy file: it has no header. "
                "If it is a raw memmap, give its width with dim= (--dim)"
            )
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        array = read_header(file, path, path, size)
    if array.dtype.hasobject:
        raise strided.pickled(path)
    # NumPy loads the first array alone, and says nothing of the others.
    if array.shape and size - array.end >= array.row_bytes > 0:
        raise InputError(
            f"{path} has {size - array.end:,} bytes after its array of {array.shape}, as when "
            "numpy.save is called twice on an open file: save one array in each file"
        )
    return array


def open_vectors(path: str) -> ArrayVectors:
    return array_vectors(open_array(path), path)


def described_type(dtype: str) -> str:
    """The NumPy description of a type of vector that the user names."""
    if dtype == "bfloat16":
        return BFLOAT16
    try:
        if (found := np.dtype(dtype)).kind in "fiu" and found.itemsize <= 8:
            return found.str
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"dtype is {dtype!r}: give float16, bfloat16, float32, float64 or int8")


def open_memmap(path: str, dim: int, dtype: str) -> ArrayVectors:
    """Bare values, row after row, as `numpy.memmap` leaves them."""
    require_width(dim, path)
    descr = described_type(dtype)
    size, row_bytes = files.size(path), dim * np.dtype(descr).itemsize
    if size % row_bytes:
        raise InputError(
            f"{path} has {size:,} bytes, which is no whole number of rows of {dim} {dtype} values "
            f"({row_bytes:,} bytes each): check dim= and dtype= (--dim, --dtype)"
        )
    return array_vectors(Strided(path, path, (size // row_bytes, dim), descr, (dim, 1), 0), path)
