"""Copying some records of table files into files of the same kind."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.parts import reading
from daskdedup.formats.tables import opening as tables
from daskdedup.formats.tables.copy_text import Original, copy_text, open_text
from daskdedup.formats.tables.delimited import Delimited
from daskdedup.formats.tables.textual import TextPart, as_text

_COLUMNAR = ("parquet", "arrow")
_GROUP_BYTES = 1 << 26
# Few enough that a batch of images stays small.
_BATCH_ROWS = 1024
_WRITTEN_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZO": "SNAPPY", "UNKNOWN": "SNAPPY"}


@dataclass(frozen=True)
class Census:
    """What a file holds. `ids` are text, and None unless it has the column that was asked for."""

    rows: int
    columns: tuple[str, ...] = ()
    quoted: bool = True
    ids: Iterable[pa.Table] | None = None


def census(path: str, id_column: str | None, named: bool) -> Census:
    """Count a file's records. Columns are sure to be listed only if `named`."""
    if not files.size(path):
        return Census(0)
    if tables.format_of(path) in ("jsonl", "lines") and not named and id_column is None:
        return Census(sum(map(len, open_text(path).batches())))
    part, ids = tables.open_table(path), None
    names = part.schema.names
    if id_column is not None and naming.folded(id_column) in map(naming.folded, names):
        column = [naming.find_column(names, id_column, path)]
        ids = as_text(part, column).records(0, part.rows, column)
    syntax = part.syntax if isinstance(part, TextPart) else None
    quoted = not isinstance(syntax, Delimited) or syntax.splitter.quoted
    return Census(part.rows, tuple(names), quoted, ids)


def copy_tables(originals: Sequence[Original], file: IO[bytes], name: str) -> None:
    """Write the picked records of files of one format as one file, `name`."""
    if not (filled := [original for original in originals if files.size(original.path)]):
        return
    if tables.format_of(filled[0].path) not in _COLUMNAR:
        copy_text(filled, file, name)
        return
    with _opened(filled[0].path) as (reader, _):
        added = list(filled[0].picks(0, 0).schema)[1:]
        schema = pa.schema([*_schema(reader), *added], _schema(reader).metadata)
        with _writer(reader, file, schema) as writer:
            for original in filled:
                for group in _groups(_picked(original, schema)):
                    writer.write_table(group)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Iterable[pa.RecordBatch | None]]]:
    """A file's reader, and its batches with None where a row group ends."""
    with files.open_file(path) as file:
        with reading(path, "table"):
            if tables.format_of(path) == "parquet":
                reader = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            else:
                indexed = file.read(6) == b"ARROW1"
                file.seek(0)
                reader = (pa.ipc.open_file if indexed else pa.ipc.open_stream)(file)
        yield reader, _batches(reader, path)


def _batches(reader: Any, path: str) -> Iterator[pa.RecordBatch | None]:
    with reading(path, "table"):
        if isinstance(reader, pq.ParquetFile):
            for group in range(reader.num_row_groups):
                yield from reader.iter_batches(_BATCH_ROWS, [group], use_threads=False)
                yield None
        elif isinstance(reader, pa.ipc.RecordBatchFileReader):
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from reader


def _schema(reader: Any) -> pa.Schema:
    return reader.schema_arrow if isinstance(reader, pq.ParquetFile) else reader.schema


def _writer(reader: Any, file: IO[bytes], schema: pa.Schema) -> Any:
    """A writer of the reader's kind, with its compression and its way of storing times."""
    if not isinstance(reader, pq.ParquetFile):
        indexed = isinstance(reader, pa.ipc.RecordBatchFileReader)
        return (pa.ipc.new_file if indexed else pa.ipc.new_stream)(file, schema)
    codec = "SNAPPY"
    if reader.num_row_groups:
        first = reader.metadata.row_group(0)
        chunks = map(first.column, range(first.num_columns))
        codec = max(chunks, key=lambda chunk: chunk.total_uncompressed_size).compression
    kinds = {reader.schema.column(at).physical_type for at in range(len(reader.schema))}
    return pq.ParquetWriter(
        file,
        schema,
        compression=_WRITTEN_CODECS.get(codec, codec),
        use_deprecated_int96_timestamps="INT96" in kinds,
    )


def _picked(original: Original, schema: pa.Schema) -> Iterator[pa.RecordBatch | None]:
    start = 0
    with _opened(original.path) as (_, batches):
        for batch in batches:
            if batch is None:
                yield None
                continue
            picked, start = original.picks(start, start + len(batch)), start + len(batch)
            at, *added = (column.combine_chunks() for column in picked.columns)
            if batch.schema.remove_metadata() != pa.schema(
                list(schema)[: len(schema) - len(added)]
            ):
                raise InputError(
                    f"{original.path} has other columns than earlier files, so they cannot be "
                    "one file: export to a folder"
                )
            if len(at):
                taken = [_take(column, at) for column in batch.columns]
                yield pa.record_batch([*taken, *added], schema=schema)


def _take(column: pa.Array, at: pa.Array) -> pa.Array:
    try:
        return column.take(at)
    except pa.ArrowNotImplementedError:  # Arrow has no `take` for views of strings.
        return pa.concat_arrays([column.slice(row, 1) for row in at.to_pylist()])


def _groups(batches: Iterable[pa.RecordBatch | None]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        if batch is not None:
            held.append(batch)
            size += batch.get_total_buffer_size()
        if held and (batch is None or size >= _GROUP_BYTES):
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
