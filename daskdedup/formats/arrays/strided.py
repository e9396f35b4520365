"""Arrays whose values lie in a file as they would in memory: the core of every tensor format."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.parts import REPLACE_IT, reading
from daskdedup.kernels.arrays import Array
from daskdedup.paths import is_url

#: NumPy has no bfloat16. It saves one as two raw bytes, and so do we describe it.
BFLOAT16 = "|V2"


@dataclass(frozen=True)
class Strided:
    """An array that starts `offset` bytes into a file, or into its compressed zip `member`."""

    path: str
    name: str
    shape: tuple[int, ...]
    descr: str
    #: In values, not bytes.
    strides: tuple[int, ...]
    offset: int
    member: str | None = None

    @property
    def dtype(self) -> "np.dtype[Any]":
        """The type of the batches."""
        return np.dtype("float32" if self.descr == BFLOAT16 else self.descr)

    @property
    def end(self) -> int:
        """The offset after the last value."""
        return self.offset + self._extent(self.shape) * np.dtype(self.descr).itemsize

    @property
    def row_bytes(self) -> int:
        """How many bytes are fetched for each row that is read."""
        return max(math.prod(self.shape[1:]), self.strides[0]) * self.dtype.itemsize

    def squeezed(self) -> "Strided":
        """One value a row as a 1-D array. Any other array is unchanged."""
        if self.shape[1:] != (1,):
            return self
        return replace(self, shape=self.shape[:1], strides=self.strides[:1])

    def _extent(self, shape: tuple[int, ...]) -> int:
        steps = zip(shape, self.strides, strict=True)
        return 1 + sum((count - 1) * stride for count, stride in steps) if all(shape) else 0

    def batches(self, start: int, stop: int, step: int) -> Iterator[Array]:
        """Rows `start` to `stop` of a 1-D or 2-D array, `step` at a time."""
        if self.dtype.hasobject:
            raise pickled(self.name)
        with reading(self.name, "array"):
            for batch in (self._read if self.member is None else self._inflate)(start, stop, step):
                yield widened(batch)

    def _read(self, start: int, stop: int, step: int) -> Iterator[Array]:
        size = np.dtype(self.descr).itemsize
        strides = tuple(stride * size for stride in self.strides)
        for first in range(start, stop, step):
            shape = (min(step, stop - first), *self.shape[1:])
            offset = self.offset + first * strides[0]
            if not is_url(self.path) or strides[-1] <= strides[0]:
                (data,) = files.read_ranges(self.path, [offset], self._extent(shape) * size)
                yield np.ndarray(shape, self.descr, data, 0, strides)
            else:
                starts = range(offset, offset + shape[1] * strides[1], strides[1])
                columns = files.read_ranges(self.path, starts, (shape[0] - 1) * strides[0] + size)
                yield np.stack(
                    [np.ndarray(shape[:1], self.descr, c, 0, strides[:1]) for c in columns], 1
                )

    def _inflate(self, start: int, stop: int, step: int) -> Iterator[Array]:
        assert self.member is not None
        with files.open_file(self.path) as file, zipfile.ZipFile(file).open(self.member) as member:
            if self.strides != row_major(self.shape):
                # Every row has a value near the end, so the whole member is needed at once.
                with tempfile.NamedTemporaryFile() as spool:
                    shutil.copyfileobj(member, spool)
                    spool.flush()
                    yield from replace(self, path=spool.name)._read(start, stop, step)
                return
            size = math.prod(self.shape[1:]) * np.dtype(self.descr).itemsize
            member.seek(self.offset + start * size)
            for first in range(start, stop, step):
                rows = min(step, stop - first)
                yield np.ndarray((rows, *self.shape[1:]), self.descr, member.read(rows * size))


def widened(values: Array) -> Array:
    """bfloat16 as float32, of which it is the upper half. Other types are unchanged."""
    if not is_bfloat16(values.dtype):
        return values
    bits: Array = np.left_shift(values.view("<u2"), 16, dtype=np.uint32)
    return bits.view(np.float32)


def is_bfloat16(dtype: "np.dtype[Any]") -> bool:
    return dtype.kind == "V" and dtype.itemsize == 2 and dtype.names is None


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def within(array: Strided, start: int, stop: int) -> Strided:
    """The array, if bytes `start` to `stop` hold all that its header claims."""
    numbers = (*array.shape, *array.strides)
    if any(type(n) is not int or n < 0 for n in numbers) or len(array.shape) != len(array.strides):
        raise InputError(f"{array.name} is damaged: its header gives the shape {array.shape}")
    claimed = math.prod(array.shape) * np.dtype(array.descr).itemsize
    if array.offset < start or array.end > stop or claimed > stop - start:
        kind = "bfloat16" if array.descr == BFLOAT16 else array.dtype
        raise InputError(
            f"{array.name} is cut short: {max(0, stop - start):,} bytes cannot hold "
            f"{array.shape} of {kind}; {REPLACE_IT}"
        )
    return array


def pickled(name: str) -> InputError:
    return InputError(
        f"{name} holds pickled objects, which are never loaded: "
        "save plain values, as with array.astype(str) or numpy.stack(array)"
    )


def member_offset(file: Any, entry: zipfile.ZipInfo) -> int:
    """Where a zip member's bytes start, after a header whose length only it records."""
    file.seek(entry.header_offset)
    header = file.read(30)
    if header[:4] != b"PK\3\4" or entry.flag_bits & 1:
        raise ValueError(f"{entry.filename} is damaged or encrypted")
    lengths = (int.from_bytes(header[at : at + 2], "little") for at in (26, 28))
    return entry.header_offset + len(header) + sum(lengths)
