"""Reading and picking from files of Arrow batches, such as Parquet and Arrow IPC."""

import bisect
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.naming import NoVectorsError
from daskdedup.formats.parts import require_width, stored_type
from daskdedup.formats.tables import arrow, copying, nesting, pandas_index
from daskdedup.formats.tables.choosing import vector_columns
from daskdedup.formats.tables.picks import Loss, Original, Picked, pick_rows
from daskdedup.kernels.arrays import Array

# Small batches stay in cache while their lists are decoded.
_BATCH_VALUES = 1 << 18
_BATCH_ROWS = 4096

#: Given a file, a range of its groups, fields and a size: batches up to that size that hold them.
Reader = Callable[[str, range, Sequence[nesting.Keys], int], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class ColumnarPart:
    """One file, as a table and perhaps as vectors. Each cut starts a group of rows."""

    name: str
    rows: int
    cuts: tuple[int, ...]
    schema: pa.Schema
    reader: Reader
    #: Columns that are in the schema and not in the file: see `described`.
    counters: Mapping[str, range] = field(default_factory=dict)
    #: A pandas index that has no name, and is not in the file either.
    labels: range | None = None
    chosen: tuple[str, ...] = ()
    width: int | None = None
    dtype: str = "float32"
    #: The nested fields that are read as columns, by their dotted names.
    paths: Mapping[str, nesting.Keys] = field(default_factory=dict)

    def with_field(self, wanted: str) -> "ColumnarPart":
        """The part with the nested field that a dotted path names as a column."""
        keys, kind = nesting.find_field(self.schema, wanted, self.name)
        name, paths = ".".join(keys), dict(self.paths)
        paths[name] = (*paths.get(keys[0], keys[:1]), *keys[1:])
        schema = self.schema.append(pa.field(name, pa.string() if _is_uuid(kind) else kind))
        return replace(self, schema=schema, paths=paths)

    def batches(
        self, start: int, stop: int, columns: Sequence[str], size: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        if start >= stop:
            return
        at = bisect.bisect_right(self.cuts, start) - 1
        groups, row = range(at, bisect.bisect_left(self.cuts, stop)), self.cuts[at]
        keys = [self.paths.get(name, (name,)) for name in columns]
        for batch in self.reader(self.name, groups, keys, size):
            if self.paths and columns:
                batch = pa.record_batch([nesting.inside(one, batch) for one in keys], list(columns))
            first, last = max(row, start), min(row + len(batch), stop)
            if first < last:
                yield first, batch.slice(first - row, last - first)
            row += len(batch)
            if row >= stop:
                return

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        if self.width is None:
            # Every row is null; one column of zeros broadcasts to any width.
            yield np.zeros((stop - start, 1), self.dtype)
            return
        size = max(1, _BATCH_VALUES // self.width)
        where = f'{self.name}: column "{self.chosen[0]}"'
        for row, batch in self.batches(start, stop, self.chosen, size):
            columns = [batch.column(name) for name in self.chosen]
            if len(columns) == 1:
                yield arrow.to_matrix(columns[0], self.width, where, row)
            else:
                values = np.stack([column.to_numpy(zero_copy_only=False) for column in columns], 1)
                yield arrow.without_nulls(values, sum(column.null_count for column in columns))

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        stored = [name for name in columns if name not in self.counters]
        for row, batch in self.batches(start, stop, stored, _BATCH_ROWS):
            found = [
                _uuids_as_text(batch.column(name))
                if name in stored
                else pa.array(self.counters[name][row : row + len(batch)], pa.int64())
                for name in columns
            ]
            yield pa.table(found, list(columns))


def _is_uuid(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.uuid"


def _uuids_as_text(column: pa.Array) -> pa.Array:
    if not _is_uuid(column.type):
        return column
    values = column.storage.to_pylist()
    return pa.array([one and str(uuid.UUID(bytes=one)) for one in values], pa.string())


def described(
    name: str, rows: int, cuts: tuple[int, ...], stored: pa.Schema, reader: Reader
) -> ColumnarPart:
    """A file's part, with UUIDs as text.

    pandas saves an index of evenly spaced integers as a note in the schema, and not as a column.
    """
    # Names are decoded only when asked for, and a damaged one must fail while the file is opened.
    names, noted = stored.names, pandas_index.noted(stored, rows)
    counters = {key: own for key, own in noted if isinstance(key, str) and key not in names}
    labels = next((own for key, own in noted if key is None), None)
    fields = [one.with_type(pa.string()) if _is_uuid(one.type) else one for one in stored]
    schema = pa.schema([*fields, *(pa.field(key, pa.int64()) for key in counters)])
    return ColumnarPart(name, rows, cuts, schema, reader, counters, labels)


def _with_vectors(part: ColumnarPart, wanted: str | None) -> ColumnarPart:
    """The part with its vectors found, and left out of its schema."""
    # Writers give a shard with no rows any schema, or none.
    if part.rows == 0:
        return part
    try:
        chosen = vector_columns(part.schema, wanted, part.name)
    except NoVectorsError:
        part = nesting.with_fields(part, wanted)
        chosen = vector_columns(part.schema, wanted, part.name)
    if repeated := [name for name in chosen if part.schema.get_field_index(name) < 0]:
        raise InputError(f'{part.name} has more than one column "{repeated[0]}": rename them')
    kinds, left_out = [part.schema.field(name).type for name in chosen], set(chosen)
    rest = pa.schema([one for one in part.schema if one.name not in left_out])
    if arrow.is_void(kinds[0]):
        return replace(part, schema=rest, chosen=chosen)
    width: int | None = len(chosen)
    if width == 1:
        width = arrow.list_size(kinds[0]) or _first_width(part, chosen[0])
        kinds = [arrow.value_type(kinds[0])]
    require_width(width or 1, part.name)
    dtypes = {pa.array([], kind).to_numpy(zero_copy_only=False).dtype for kind in set(kinds)}
    dtype = np.result_type(*(stored_type(dtype, part.name) for dtype in dtypes)).name
    return replace(part, schema=rest, chosen=chosen, width=width, dtype=dtype)


def _first_width(part: ColumnarPart, column: str) -> int | None:
    for _, batch in part.batches(0, part.rows, [column], 64):
        if (lengths := arrow.list_lengths(batch.column(column))).any():
            return int(lengths[lengths > 0][0])
    return None


@dataclass(frozen=True)
class ColumnarFormat:
    """A format whose files hold Arrow batches. Its module supplies three functions."""

    #: A file as a part: see `described`.
    open_part: Callable[[str], ColumnarPart]
    #: Files that are to be copied into one.
    open_whole: Callable[[Sequence[str]], list[copying.Whole]]
    writer: copying.Writer

    def open_table(self, path: str, typed: bool = True) -> ColumnarPart:
        return self.open_part(path)

    def open_vectors(self, path: str, wanted: str | None, dtype: str | None) -> ColumnarPart:
        return _with_vectors(self.open_part(path), wanted)

    def column_names(self, path: str) -> list[str]:
        part = self.open_part(path)
        return list(nesting.paths(part.schema)) if part.rows else []

    def pick(self, path: str, rows: Array, columns: Sequence[str]) -> Picked:
        return pick_rows(self.open_part(path), rows, columns)

    def copy(self, originals: Sequence[Original], file: IO[bytes], name: str) -> list[Loss]:
        wholes = self.open_whole([one.path for one in originals])
        return copying.copy(originals, wholes, self.writer, file)
