"""Parquet files, streamed page by page however large their row groups."""

import base64
import contextlib
import io
import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.errors import InputError
from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.formats.tables import int96
from daskdedup.formats.tables.columnar import ColumnarFormat, ColumnarPart, described
from daskdedup.formats.tables.copying import Metadata, Sink, Whole
from daskdedup.formats.tables.logical_types import (
    Logical,
    is_shape,
    logical_types,
    spelled,
    with_shapes,
)
from daskdedup.formats.tables.nesting import Keys
from daskdedup.formats.tables.picks import Loss
from daskdedup.paths import is_url

_BUFFER_BYTES = 1 << 20
_COPIED_ROWS = 1024
# A batch of images or clips has only as many rows as make about this much.
_BATCH_BYTES = 1 << 24
_WRITTEN_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZO": "SNAPPY", "UNKNOWN": "SNAPPY"}
_ARROW_SCHEMA = b"ARROW:schema"


class _File(pq.ParquetFile):  # type: ignore[misc]
    """Reads INT96 times in microseconds, unless it is given another unit."""

    def __init__(self, source: Any, unit: str = "us", metadata: Any = None):
        self._source = source
        super().__init__(
            source,
            metadata=metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit=unit,
            page_checksum_verification=True,
        )

    def in_nanoseconds(self) -> "_File":
        return _File(self._source, "ns", self.metadata)

    def schema_with(self, nanoseconds: frozenset[str]) -> pa.Schema:
        """The schema if those columns are read in nanoseconds."""
        schema = self.schema_arrow
        for at, field in enumerate(self.in_nanoseconds().schema_arrow if nanoseconds else ()):
            schema = schema.set(at, field) if field.name in nanoseconds else schema
        return schema


@contextlib.contextmanager
def _opened(path: str) -> Iterator[_File]:
    with reading(path, "Parquet file"), open_file(path) if is_url(path) else pa.OSFile(path) as f:
        yield _File(f)


def _read(
    nanoseconds: frozenset[str],
    path: str,
    groups: range | None = None,
    keys: Sequence[Keys] | None = None,
    size: int = _COPIED_ROWS,
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Batches of some groups and fields, or of all; and whether each ends its group."""
    names = None if keys is None else list(map(".".join, keys))
    with _opened(path) as file:
        wanted = [(name,) for name in file.schema_arrow.names] if keys is None else keys
        finer = [".".join(one) for one in wanted if one[0] in nanoseconds]
        other = file.in_nanoseconds() if finer else file
        # One group at a time: a reader of several keeps the pages of those that it has passed.
        for group in range(file.num_row_groups) if groups is None else groups:
            facts = file.metadata.row_group(group)
            rows = left = facts.num_rows
            most = max(1, min(size, _BATCH_BYTES * rows // max(1, facts.total_byte_size)))
            # A reader has one unit for all its columns.
            times = other.read_row_group(group, finer, use_threads=False) if finer else None
            for batch in file.iter_batches(most, [group], names, use_threads=False):
                if times is not None:
                    batch = _overlaid(batch, times.slice(rows - left, len(batch)))
                if (left := left - len(batch)) < 0:
                    break
                yield batch, not left
            if left:
                raise ValueError(f"row group {group} does not hold the rows that the footer says")


def _overlaid(batch: pa.RecordBatch, table: pa.Table) -> pa.RecordBatch:
    for field, column in zip(table.schema, table.columns, strict=True):
        batch = batch.set_column(
            batch.schema.names.index(field.name), field, column.combine_chunks()
        )
    return batch


def _batches(
    nanoseconds: frozenset[str], path: str, groups: range, keys: Sequence[Keys], size: int
) -> Iterator[pa.RecordBatch]:
    return (batch for batch, _ in _read(nanoseconds, path, groups, keys, size))


def _open_part(path: str) -> ColumnarPart:
    with _opened(path) as file:
        sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
        cuts = (0, *accumulate(sizes))
        if min(sizes, default=0) < 0 or cuts[-1] != file.metadata.num_rows:
            raise ValueError("its row groups do not add up to its rows")
        nanoseconds = int96.survey(file, file.in_nanoseconds).in_nanoseconds
        schema, reader = file.schema_with(nanoseconds), partial(_batches, nanoseconds)
        return described(path, cuts[-1], cuts[:-1], schema, reader)


def _open_whole(paths: Sequence[str]) -> list[Whole]:
    """The files with one unit for each column of INT96 times."""
    each, declared = [], set[str]()
    for path in paths:
        with _opened(path) as file:
            each.append(int96.survey(file, file.in_nanoseconds))
            declared |= {one.name for one in file.schema_arrow if one.type == pa.timestamp("ns")}
    times = reduce(operator.or_, each, int96.Times(finer=frozenset(declared)))
    wholes = []
    for path, own in zip(paths, each, strict=True):
        if skewed := own.skewed & times.far:
            raise InputError(
                f'{path}: column "{min(skewed)}" has INT96 times before 1970 that an early Arrow '
                "wrote wrongly, and that cannot be copied with years outside 1677 to 2262: "
                "write the source again, without INT96"
            )
        losses = [
            Loss(path, f'column "{name}" has years outside 1677 to 2262, so it loses nanoseconds')
            for name in sorted(own.finer & times.far)
        ]
        with _opened(path) as file:
            footer = {k: v for k, v in (file.metadata.metadata or {}).items() if k != _ARROW_SCHEMA}
            nanoseconds = times.in_nanoseconds.intersection(int96.int96_leaves(file).values())
            rows, schema = file.metadata.num_rows, file.schema_with(nanoseconds)
        wholes.append(Whole(path, rows, schema, partial(_read, nanoseconds, path), footer, losses))
    return wholes


@contextlib.contextmanager
def _writer(
    paths: Sequence[str], out: IO[bytes], schema: pa.Schema, footer: Metadata
) -> Iterator[Sink]:
    """A writer with the files' compression, metadata and logical types."""
    each, stores_schema = {}, False
    for path in paths:
        with _opened(path) as file:
            each[path] = logical_types(file)
            stores_schema |= _ARROW_SCHEMA in (file.metadata.metadata or {})
    kinds = _common_types(each)
    times = [kind["isAdjustedToUTC"] for kind in kinds.values() if kind["Type"] == "Time"]
    stamps = {kind["Type"] for own in each.values() for kind in own.values()}
    stamps &= {"INT96", "Timestamp"}
    marked = with_shapes(schema, kinds)
    new = partial(
        pq.ParquetWriter,
        schema=marked,
        compression=_codec(paths[0]),
        # Arrow takes these two for all columns or for none.
        use_deprecated_int96_timestamps=stamps == {"INT96"},
        write_time_adjusted_to_utc=bool(times) and all(times),
        write_page_checksum=True,
        # Arrow would store the marked schema, and even where the files have none.
        store_schema=False,
    )
    metadata = {**(schema.metadata or {}), **footer}
    if notes := (schema.metadata or {}).get(b"pandas"):
        metadata[b"pandas"] = notes
    if stores_schema:
        metadata[_ARROW_SCHEMA] = base64.b64encode(schema.serialize())
    new(trial := io.BytesIO()).close()
    losses = list(_changed(each, logical_types(_File(trial))))
    with new(out) as writer:
        if metadata:
            writer.add_key_value_metadata(metadata)
        shaped = any(map(is_shape, kinds.values()))
        yield Sink(
            lambda table: writer.write_table(table.cast(marked) if shaped else table), losses
        )


def _common_types(each: dict[str, dict[Keys, Logical]]) -> dict[Keys, Logical]:
    """Each leaf's type in the first file that gives it one. Shapes must agree on their meaning."""
    found: dict[Keys, Logical] = {}
    for path, kinds in each.items():
        for keys, kind in kinds.items():
            if kind["Type"] == "None":
                continue
            if (first := found.setdefault(keys, kind)) != kind and is_shape(kind):
                raise InputError(
                    f'{path}: column "{".".join(keys)}" is {spelled(kind)}, and {spelled(first)} '
                    "in other files, so they cannot be one file: export to a folder"
                )
    return found


def _changed(each: dict[str, dict[Keys, Logical]], written: dict[Keys, Logical]) -> Iterator[Loss]:
    for path, kinds in each.items():
        for keys, kind in kinds.items():
            if kind["Type"] != "None" and (now := written.get(keys, {"Type": "None"})) != kind:
                yield Loss(
                    path,
                    f'column "{".".join(keys)}" keeps its values but not its Parquet type: '
                    f"{spelled(kind)} is written as {spelled(now)}",
                )


def _codec(path: str) -> str:
    """That of a file's largest column."""
    with _opened(path) as file:
        if not file.num_row_groups or not file.metadata.num_columns:
            return "SNAPPY"
        first = file.metadata.row_group(0)
        chunks = map(first.column, range(first.num_columns))
        codec: str = max(chunks, key=lambda chunk: chunk.total_uncompressed_size).compression
    return _WRITTEN_CODECS.get(codec, codec)


FORMAT = ColumnarFormat(_open_part, _open_whole, _writer)
