"""Arrays as parts: those in memory, Dask's, Zarr's and those that lie in a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.arrays import strided
from daskdedup.formats.arrays.strided import Strided
from daskdedup.formats.files import Found
from daskdedup.formats.parts import LONGEST_ID, reading, require_matrix, stored_type
from daskdedup.kernels.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_BYTES = 1 << 25
# A batch grows to a whole row of chunks only up to this; beyond it, chunks are decoded again.
_LARGEST_BATCH = 1 << 28
_BATCH_ROWS = 1 << 16
# A Zarr chunk is decoded whole.
_LARGEST_CHUNK = 1 << 32


def _batches(array: Any, name: str, start: int, stop: int, step: int) -> Iterator[Any]:
    """Rows of an array that can be sliced, or of one that streams its own `batches`."""
    if hasattr(array, "batches"):
        yield from array.batches(start, stop, step)
        return
    for first in range(start, stop, step):
        with reading(name, "array"):
            batch = array[first : min(first + step, stop)]
        yield batch


def _is_sequential(array: Any) -> bool:
    return isinstance(array, Strided) and array.member is not None


@dataclass(frozen=True, eq=False)
class ArrayVectors:
    array: Any
    name: str
    rows: int
    width: int | None
    dtype: str
    #: Rows a stored chunk; reading any of them costs as much as reading all.
    chunk: int = 1
    warnings: tuple[str, ...] = ()

    @property
    def cuts(self) -> Sequence[int] | None:
        if _is_sequential(self.array):
            return (0,)
        return range(0, self.rows, self.chunk) if self.chunk > 1 else None

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        size = getattr(self.array, "row_bytes", (self.width or 0) * self.array.dtype.itemsize) or 1
        step = max(1, _BATCH_BYTES // size // self.chunk) * self.chunk
        step = max(1, min(step, _LARGEST_BATCH // size))
        # The first batch ends with a chunk, so that no later one starts inside one.
        aligned = min(stop, start + -start % self.chunk)
        for bounds in ((start, aligned), (aligned, stop)):
            for batch in (
                _batches(self.array, self.name, *bounds, step) if bounds[0] < bounds[1] else ()
            ):
                if np.ma.is_masked(batch):
                    # A row with a masked value is null, like one that holds a null.
                    batch = np.where(batch.mask.any(axis=1, keepdims=True), 0, batch.data)
                yield strided.widened(np.asarray(batch))


def array_vectors(array: Any, name: str, chunk: int = 1) -> ArrayVectors:
    if array.dtype.hasobject and isinstance(array, Strided):
        raise strided.pickled(name)
    if tuple(array.shape) == (0,):
        return ArrayVectors(array, name, 0, None, "float32")
    require_matrix(array.shape, name)
    rows, width = map(int, array.shape)
    dtype = "float32" if strided.is_bfloat16(array.dtype) else stored_type(array.dtype, name)
    return ArrayVectors(array, name, rows, width, dtype, chunk)


@dataclass(frozen=True, eq=False)
class ArrayTable:
    """Columns that are each a one-dimensional array."""

    columns: Mapping[str, Any]
    name: str
    rows: int

    @property
    def cuts(self) -> Sequence[int] | None:
        return (0,) if any(map(_is_sequential, self.columns.values())) else None

    @cached_property
    def schema(self) -> "pa.Schema":
        import pyarrow as pa

        def kind(column: Any) -> "pa.DataType":
            if not hasattr(column, "dtype"):
                return to_arrow(column[:1]).type
            text = column.dtype.kind in "SUTO"
            return pa.large_string() if text else to_arrow(np.empty(0, column.dtype)).type

        with reading(self.name, "array"):
            return pa.schema({name: kind(column) for name, column in self.columns.items()})

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator["pa.Table"]:
        import pyarrow as pa

        arrays = [self.columns[name] for name in columns]
        widest = max((a.dtype.itemsize for a in arrays if hasattr(a, "dtype")), default=1)
        # NumPy's text takes four bytes a character.
        if widest > 4 * LONGEST_ID:
            raise InputError(
                f"{self.name} has strings of {widest:,} bytes: the limit is {LONGEST_ID:,}"
            )
        step = min(_BATCH_ROWS, _BATCH_BYTES // max(1, widest))
        for batch in zip(*(_batches(a, self.name, start, stop, step) for a in arrays), strict=True):
            with reading(self.name, "array"):
                table = pa.table(list(map(to_arrow, batch)), names=list(columns))
            yield table


def to_arrow(values: Any) -> "pa.Array":
    """A column as Arrow. Fixed-width byte strings are taken to be UTF-8 text."""
    import pyarrow as pa

    if not isinstance(values, np.ndarray):
        return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    if values.dtype.kind in "SUT":
        return pa.array(values.tolist(), pa.large_string())
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def from_arrays(
    arrays: Mapping[str, Any], wanted: str | None, path: str
) -> tuple[ArrayVectors, ArrayTable | None]:
    """Named arrays: one that is 2-D as the vectors, and those as long and 1-D as columns."""
    if list(arrays) == [""]:
        return array_vectors(arrays[""], path), None
    if wanted is None:
        found = [name for name, array in arrays.items() if len(array.shape) == 2]
        # Failing those, one that says why it will not do.
        found = found or [name for name in arrays if naming.folded(name) in naming.VECTOR_NAMES]
        likely = [name for name in found if _could_be_vectors(arrays[name])]
        named = [name for name in found if naming.folded(name) in naming.VECTOR_NAMES]
        candidates = list(arrays) if len(arrays) == 1 else named or likely or found
        wanted = naming.one_of(candidates, list(arrays), path, "array")
    array = arrays[name := naming.find_column(list(arrays), wanted, path)]
    part = array_vectors(array, f'{path}: "{name}"', *getattr(array, "chunks", ())[:1])
    columns = {}
    for key, column in arrays.items():
        if isinstance(column, Strided) and key != name:
            column = column.squeezed()
        if column.shape == (part.rows,) and column.dtype.kind in "biufSUTOM":
            columns[key] = column
        # Ids of another length, passed over, would leave each row with its number as its id.
        elif len(column.shape) == 1 and naming.folded(key) in ("id", "ids"):
            raise InputError(
                f'{path} has {column.shape[0]:,} values of {column.dtype} in "{key}", '
                f"and {part.rows:,} vectors"
            )
        elif column.shape[1:] == (1,) and key != name and naming.folded(key) in ("id", "ids"):
            raise InputError(f'{path}: "{key}" has shape {column.shape}: ids are a 1-D array')
    return part, ArrayTable(columns, path, part.rows)


def _could_be_vectors(array: Any) -> bool:
    """Floats or quantised values, and more than one a row: not their scales, nor tokens."""
    quantised = array.dtype.kind in "iu" and array.dtype.itemsize == 1
    return bool(array.shape[1:] != (1,) and (array.dtype.kind == "f" or quantised))


def zarr_vectors(array: Any, name: str) -> ArrayVectors:
    return array_vectors(_checked(array, name), name, *array.chunks[:1])


def open_zarr(path: str, vectors: str | None) -> tuple[ArrayVectors, ArrayTable | None]:
    """A Zarr array, or a group's one 2-D array with its 1-D arrays as columns."""
    import zarr

    from daskdedup.formats.arrays.remote_zarr import readable_store

    with reading(path, "Zarr store"):
        node = zarr.open(readable_store(path), mode="r")
        if isinstance(node, zarr.Array):
            return replace(zarr_vectors(node, path), warnings=_lost(path, {path: node})), None
        if "daskdedup_format" in node.attrs:
            raise InputError(f"{path} is a run folder: give the embeddings themselves")
        # Consolidated metadata is not updated when an array grows. It is needed only where
        # folders cannot be listed, as on a web server.
        listed = list(zarr.open_group(path, mode="r", use_consolidated=False).arrays())
        arrays = {name: _checked(a, f"{path}/{name}") for name, a in listed or node.arrays()}
    part, table = from_arrays(dict(sorted(arrays.items())), vectors, path)
    # In other columns, such as labels, a whole chunk of the fill value is usual.
    needed = {f"{path}/{n}": a for n, a in arrays.items() if a is part.array or naming.is_id(n)}
    return replace(part, warnings=_lost(path, needed)), table


def _lost(path: str, arrays: Mapping[str, Any]) -> tuple[str, ...]:
    """A warning for each array that lacks a chunk. Zarr itself leaves out one of fill values."""
    with reading(path, "Zarr store"):
        stored = set(files.members(Found(path, zarr=True)))
    warnings = []
    for name, array in arrays.items():
        # Where the folder cannot be listed, nothing can be told.
        if not any(f"{name}/{marker}" in stored for marker in files.ZARR_MARKERS):
            continue
        shape = array.shards or array.chunks
        grid = [-(-size // max(step, 1)) for size, step in zip(array.shape, shape, strict=True)]
        keys = ((at, array.metadata.encode_chunk_key(at)) for at in product(*map(range, grid)))
        if lost := next(((at, key) for at, key in keys if f"{name}/{key}" not in stored), None):
            warnings.append(
                f"{name} lacks the chunk {lost[1]}, from row {lost[0][0] * shape[0]:,}, which was "
                f"read as the fill value {array.fill_value}: if it was lost, write the array again"
            )
    return tuple(warnings)


def _checked(array: Any, name: str) -> Any:
    """A Zarr array that can be read safely: its metadata may name pickle as a codec."""
    described = array.metadata.to_dict()
    codecs = [described.get(key) for key in ("codecs", "filters", "compressor")]
    if "pickle" in repr(codecs).lower():
        raise strided.pickled(name)
    if (size := int(np.prod(array.chunks, dtype=object)) * array.dtype.itemsize) > _LARGEST_CHUNK:
        raise InputError(
            f"{name} has chunks of {size:,} bytes, and the limit is {_LARGEST_CHUNK:,}: "
            "save it with smaller chunks"
        )
    return array
