"""Parquet files, streamed page by page however large their row groups."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.formats.tables.columnar import ColumnarFormat, ColumnarPart, described
from daskdedup.formats.tables.nesting import Keys
from daskdedup.paths import is_url

_BUFFER_BYTES = 1 << 20
# Few enough that a batch of images stays small.
_COPIED_ROWS = 1024
_WRITTEN_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "LZO": "SNAPPY", "UNKNOWN": "SNAPPY"}


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    with reading(path, "Parquet file"), open_file(path) if is_url(path) else pa.OSFile(path) as f:
        yield pq.ParquetFile(
            f, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


def _read(
    path: str, groups: range | None = None, names: list[str] | None = None, size: int = _COPIED_ROWS
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Batches of some groups and columns, or of all; and whether each ends its group."""
    with _opened(path) as file:
        # One group at a time: a reader of several keeps the pages of those that it has passed.
        for group in range(file.num_row_groups) if groups is None else groups:
            left = file.metadata.row_group(group).num_rows
            for batch in file.iter_batches(size, [group], names, use_threads=False):
                if (left := left - len(batch)) < 0:
                    break
                yield batch, not left
            if left:
                raise ValueError(f"row group {group} does not hold the rows that the footer says")


def _batches(path: str, groups: range, keys: Sequence[Keys], size: int) -> Iterator[pa.RecordBatch]:
    return (batch for batch, _ in _read(path, groups, list(map(".".join, keys)), size))


def _open_part(path: str) -> ColumnarPart:
    with _opened(path) as file:
        sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
        cuts = (0, *accumulate(sizes))
        if min(sizes, default=0) < 0 or cuts[-1] != file.metadata.num_rows:
            raise ValueError("its row groups do not add up to its rows")
        return described(path, cuts[-1], cuts[:-1], file.schema_arrow, _batches)


def _writer(path: str, out: IO[bytes], added: Sequence[pa.Field]) -> tuple[Any, pa.Schema]:
    """A writer with a file's compression, and its way of storing times."""
    with _opened(path) as file:
        schema = pa.schema([*file.schema_arrow, *added], file.schema_arrow.metadata)
        int96 = any(column.physical_type == "INT96" for column in file.schema)
        codec = "SNAPPY"
        if file.num_row_groups:
            first = file.metadata.row_group(0)
            chunks = map(first.column, range(first.num_columns))
            codec = max(chunks, key=lambda chunk: chunk.total_uncompressed_size).compression
    codec = _WRITTEN_CODECS.get(codec, codec)
    options = {"compression": codec, "use_deprecated_int96_timestamps": int96}
    return pq.ParquetWriter(out, schema, **options), schema


FORMAT = ColumnarFormat(_open_part, _read, _writer)
