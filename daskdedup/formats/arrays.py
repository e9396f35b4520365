"""Arrays that can be sliced: NumPy, Dask and Zarr."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats.parts import reading, require_matrix, stored_type
from daskdedup.kernels.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_BYTES = 1 << 25
_BATCH_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class ArrayVectors:
    array: Any
    name: str
    rows: int
    width: int | None
    dtype: str
    #: Rows a stored chunk; reading any of them costs as much as reading all.
    chunk: int = 1

    @property
    def cuts(self) -> range | None:
        return range(0, self.rows, self.chunk) if self.chunk > 1 else None

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        step = _BATCH_BYTES // max(1, (self.width or 0) * self.array.dtype.itemsize)
        step = max(1, step // self.chunk) * self.chunk
        for first in range(start - start % self.chunk, stop, step):
            with reading(self.name, "array"):
                batch = self.array[max(first, start) : min(first + step, stop)]
            yield np.asarray(np.ma.filled(batch, 0))


def array_vectors(array: Any, name: str, chunk: int = 1) -> ArrayVectors:
    require_matrix(array.shape, name)
    rows, width = map(int, array.shape)
    return ArrayVectors(array, name, rows, width, stored_type(array.dtype, name), chunk)


@dataclass(frozen=True, eq=False)
class ArrayTable:
    """Columns that are each a one-dimensional array."""

    columns: Mapping[str, Any]
    name: str
    rows: int
    cuts: None = None

    @property
    def schema(self) -> "pa.Schema":
        return self._table(0, min(self.rows, 1), list(self.columns)).schema

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator["pa.Table"]:
        for first in range(start, stop, _BATCH_ROWS):
            yield self._table(first, min(first + _BATCH_ROWS, stop), columns)

    def _table(self, start: int, stop: int, columns: Sequence[str]) -> "pa.Table":
        import pyarrow as pa

        with reading(self.name, "array"):
            return pa.table({name: to_arrow(self.columns[name][start:stop]) for name in columns})


def to_arrow(values: Any) -> "pa.Array":
    """A column as Arrow. Fixed-width byte strings are taken to be UTF-8 text."""
    import pyarrow as pa

    if not isinstance(values, np.ndarray):
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if values.dtype.kind in "SUT":
        return pa.array(values.tolist(), pa.large_string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def open_zarr(path: str, vectors: str | None) -> tuple[ArrayVectors, ArrayTable | None]:
    """A Zarr array, or a group's one 2-D array with its 1-D arrays as columns."""
    import zarr

    with reading(path, "Zarr store"):
        node = zarr.open(path, mode="r")
        if isinstance(node, zarr.Array):
            return array_vectors(node, path, *node.chunks[:1]), None
        if "daskdedup_format" in node.attrs:
            raise InputError(f"{path} is a run folder: give the embeddings themselves")
        arrays = dict(sorted(node.arrays()))
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    if vectors is None and len(matrices) == 1:
        vectors = matrices[0]
    if vectors not in arrays:
        problem = "no one clear array of vectors" if vectors is None else f'no array "{vectors}"'
        raise InputError(f"{path} has {problem}: choose with vectors= from {list(arrays)}")
    part = array_vectors(arrays[vectors], f"{path}/{vectors}", *arrays[vectors].chunks[:1])
    columns = {name: array for name, array in arrays.items() if array.shape == (part.rows,)}
    return part, ArrayTable(columns, path, part.rows)
