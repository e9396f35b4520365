"""Copying the picked records of files of Arrow batches into one file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.naming import shown
from daskdedup.formats.tables import pandas_index
from daskdedup.formats.tables.picks import Loss, Original

_GROUP_BYTES = 1 << 26
# These describe the columns, and the copy takes them from a file that has the copy's columns.
_SCHEMA_NOTES = (b"pandas", b"huggingface", b"org.apache.spark.sql.parquet.row.metadata")

Metadata = Mapping[bytes, bytes]


@dataclass(frozen=True)
class Whole:
    """A file with every column as it is stored."""

    path: str
    rows: int
    schema: pa.Schema
    #: Its batches, and whether each ends a group of rows.
    batches: Callable[[], Iterator[tuple[pa.RecordBatch, bool]]]
    #: The metadata that it has apart from its schema.
    footer: Metadata = field(default_factory=dict)
    #: What reading it loses.
    losses: Sequence[Loss] = ()


@dataclass(frozen=True)
class Sink:
    """An open copy. Each table that it is given becomes a group of rows."""

    write: Callable[[pa.Table], None]
    losses: Sequence[Loss] = ()


#: Given the files to resemble, a file to write, its schema and its footer's metadata: the copy.
Writer = Callable[[Sequence[str], IO[bytes], pa.Schema, Metadata], AbstractContextManager[Sink]]


def copy(
    originals: Sequence[Original], wholes: Sequence[Whole], writer: Writer, file: IO[bytes]
) -> list[Loss]:
    """Write the picked records as one file, and say what it could not hold."""
    pairs = [
        (one, _indexed(whole, one.labelled)) for one, whole in zip(originals, wholes, strict=True)
    ]
    # Writers give a shard with no rows any schema, or none.
    pairs = [(one, whole) for one, whole in pairs if whole.rows] or pairs[:1]
    own = _common_schema([whole for _, whole in pairs])
    wholes = sorted((whole for _, whole in pairs), key=lambda whole: whole.schema != own)
    added = list(originals[0].picks(0, 0).schema)[1:]
    schema = pa.schema([*own, *added], _merged([one.schema.metadata or {} for one in wholes]))
    footer = _merged([one.footer for one in wholes])
    with writer([one.path for one in wholes], file, schema, footer) as sink:
        for original, whole in pairs:
            for group in _groups(original, whole, own, schema):
                sink.write(pa.Table.from_batches(group))
    return [*(loss for one in wholes for loss in one.losses), *_overruled(wholes), *sink.losses]


def _indexed(whole: Whole, unnamed: bool) -> Whole:
    """The file with its pandas index as a column."""
    schema, ranges = pandas_index.as_columns(whole.schema, whole.rows, unnamed)

    def batches() -> Iterator[tuple[pa.RecordBatch, bool]]:
        start = 0
        for batch, last in whole.batches():
            labels = [pa.array(one[start : start + len(batch)], pa.int64()) for one in ranges]
            yield pa.record_batch([*batch.columns, *labels], schema=schema), last
            start += len(batch)

    return replace(whole, schema=schema, batches=batches if ranges else whole.batches)


def _merged(each: Sequence[Metadata]) -> Metadata:
    """Every key, with its value in the first that has it."""
    merged: dict[bytes, bytes] = {}
    for metadata in each:
        merged |= {key: value for key, value in metadata.items() if key not in merged}
    return merged


def _overruled(wholes: Sequence[Whole]) -> Iterator[Loss]:
    each = [{**one.footer, **(one.schema.metadata or {})} for one in wholes]
    merged = _merged(each)
    for whole, metadata in zip(wholes, each, strict=True):
        for key, value in metadata.items():
            if value != merged[key] and key not in _SCHEMA_NOTES:
                yield Loss(
                    whole.path,
                    f"the metadata {key.decode(errors='replace')!r:.80} differs from another "
                    "file's, whose value the one output has: export to a folder to keep each",
                )


def _common_schema(wholes: Sequence[Whole]) -> pa.Schema:
    """The columns of the first file, each with the type of the files that have values in it."""
    first = wholes[0]
    if all(one.schema == first.schema for one in wholes):
        return first.schema.remove_metadata()
    names = first.schema.names
    for one in wholes:
        if sorted(one.schema.names) != sorted(set(names)):
            odd = sorted(set(one.schema.names) ^ set(names)) or names
            raise _unlike(one, first, f"in the columns {shown(odd)}")
    return pa.schema([_common_field(wholes, name) for name in names])


def _common_field(wholes: Sequence[Whole], name: str) -> pa.Field:
    if (common := _unified(wholes, name)) is not None:
        return common
    # With no value to go by, pandas makes a column float, and DuckDB an integer.
    filled = [one for one in wholes if _has_values(one, name)] or wholes[:1]
    if (common := _unified(filled, name)) is not None:
        return common.with_nullable(True)
    odd = next(one for at, one in enumerate(filled) if _unified(filled[: at + 1], name) is None)
    kinds = " and ".join(str(one.schema.field(name).type) for one in (odd, filled[0]))
    raise _unlike(odd, filled[0], f'in the type of "{name}" ({kinds})')


def _unified(wholes: Sequence[Whole], name: str) -> pa.Field | None:
    """The field in which nulls of no type, at any depth, take the type of the other files."""
    try:
        return pa.unify_schemas([pa.schema([one.schema.field(name)]) for one in wholes]).field(0)
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None


def _has_values(whole: Whole, name: str) -> bool:
    return any(batch[name].null_count < len(batch) for batch, _ in whole.batches())


def _unlike(one: Whole, other: Whole, how: str) -> InputError:
    return InputError(
        f"{one.path} and {other.path} differ {how}, so they cannot be one file: export to a folder"
    )


def _groups(
    original: Original, whole: Whole, own: pa.Schema, schema: pa.Schema
) -> Iterator[list[pa.RecordBatch]]:
    """The picked rows of each of a file's groups, or of as much of one as can be held."""
    start, held, size, alike = 0, [], 0, whole.schema == own
    for batch, last in whole.batches():
        picked, start = original.picks(start, start + len(batch)), start + len(batch)
        at, *added = (column.combine_chunks() for column in picked.columns)
        if len(at):
            columns = batch.columns if alike else [_as(batch[one.name], one.type) for one in own]
            taken = [_take(column, at) for column in columns]
            held.append(pa.record_batch([*taken, *added], schema=schema))
            size += held[-1].get_total_buffer_size()
        if held and (last or size >= _GROUP_BYTES):
            yield held
            held, size = [], 0


def _as(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return pa.nulls(len(column), kind) if column.null_count == len(column) else column.cast(kind)


def _take(column: pa.Array, at: pa.Array) -> pa.Array:
    try:
        return column.take(at)
    except pa.ArrowNotImplementedError:  # Arrow has no `take` for views of strings.
        return pa.concat_arrays([column.slice(row, 1) for row in at.to_pylist()])
