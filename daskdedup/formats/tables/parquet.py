"""Parquet files, streamed page by page however large their row groups."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.files import open_file
from daskdedup.formats.parts import reading
from daskdedup.formats.tables.columnar import ColumnarPart, described
from daskdedup.paths import is_url

_BUFFER_BYTES = 1 << 20


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    with reading(path, "Parquet file"), open_file(path) if is_url(path) else pa.OSFile(path) as f:
        yield pq.ParquetFile(
            f, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


def _batches(path: str, groups: range, names: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
    with _opened(path) as file:
        # One group at a time: a reader of several keeps the pages of those that it has passed.
        for group in groups:
            left = file.metadata.row_group(group).num_rows
            for batch in file.iter_batches(size, [group], list(names), use_threads=False):
                if (left := left - len(batch)) < 0:
                    break
                yield batch
            if left:
                raise ValueError(f"row group {group} does not hold the rows that the footer says")


def open_table(path: str) -> ColumnarPart:
    with _opened(path) as file:
        sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
        cuts = (0, *accumulate(sizes))
        if min(sizes, default=0) < 0 or cuts[-1] != file.metadata.num_rows:
            raise ValueError("its row groups do not add up to its rows")
        return described(path, cuts[-1], cuts[:-1], file.schema_arrow, _batches)
