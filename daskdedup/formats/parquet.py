"""Parquet files, streamed page by page however large their row groups."""

import bisect
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.arrow import to_matrix, vector_column
from daskdedup.formats.files import is_local, open_file
from daskdedup.formats.parts import reading, stored_type
from daskdedup.kernels.arrays import Array

# Small batches stay in cache while their lists are decoded.
_BATCH_VALUES = 1 << 18
_BATCH_ROWS = 4096
_BUFFER_BYTES = 1 << 20


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    with reading(path, "Parquet file"), pa.OSFile(path) if is_local(path) else open_file(path) as f:
        yield pq.ParquetFile(f, buffer_size=_BUFFER_BYTES, pre_buffer=False)


@dataclass(frozen=True)
class ParquetPart:
    """One file, as both vectors and a table."""

    name: str
    rows: int
    cuts: tuple[int, ...]
    schema: pa.Schema
    column: str = ""
    width: int | None = None
    dtype: str = "float32"

    def _batches(
        self, start: int, stop: int, columns: Sequence[str], size: int
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        groups = range(
            bisect.bisect_right(self.cuts, start) - 1, bisect.bisect_left(self.cuts, stop)
        )
        with _opened(self.name) as file:
            for group in groups:
                row = self.cuts[group]
                for batch in file.iter_batches(size, [group], list(columns), use_threads=False):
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
        size, where = max(1, _BATCH_VALUES // self.width), f'{self.name}: column "{self.column}"'
        for row, batch in self._batches(start, stop, [self.column], size):
            yield to_matrix(batch.column(self.column), self.width, where, row)

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        for _, batch in self._batches(start, stop, columns, _BATCH_ROWS):
            yield pa.Table.from_batches([batch]).select(list(columns))


def open_table(path: str) -> ParquetPart:
    with _opened(path) as file:
        sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
        cuts = (0, *accumulate(sizes))
        return ParquetPart(path, cuts[-1], cuts[:-1], file.schema_arrow.remove_metadata())


def open_vectors(path: str, vectors: str | None) -> ParquetPart:
    part = open_table(path)
    # Writers give a shard with no rows any schema, or none.
    if part.rows == 0:
        return part
    column = vector_column(part.schema, vectors, path)
    kind = part.schema.field(column).type
    width = kind.list_size if pa.types.is_fixed_size_list(kind) else _first_width(part, column)
    dtype = stored_type(pa.array([], kind.value_type).to_numpy().dtype, path)
    schema = part.schema.remove(part.schema.get_field_index(column))
    return replace(part, schema=schema, column=column, width=width, dtype=dtype)


def _first_width(part: ParquetPart, column: str) -> int | None:
    for _, batch in part._batches(0, part.rows, [column], 64):
        for vector in batch.column(column):
            if vector.is_valid and len(vector):
                return len(vector)
    return None
