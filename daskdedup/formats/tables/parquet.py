"""Parquet files, streamed page by page however large their row groups."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.files import open_file
from daskdedup.formats.parts import WIDEST, reading
from daskdedup.formats.tables import arrow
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
            for batch in _group(path, file, group, names, size):
                if (left := left - len(batch)) < 0:
                    break
                yield batch
            if left:
                raise ValueError(f"row group {group} does not hold the rows that the footer says")


def _group(
    path: str, file: pq.ParquetFile, group: int, names: Sequence[str], size: int
) -> Iterator[pa.RecordBatch]:
    done = 0
    for batch in _halves(path, file, group, names[0], size) if len(names) == 1 else ():
        done += len(batch)
        yield batch
    if done and done == file.metadata.row_group(group).num_rows:
        return
    for batch in file.iter_batches(size, [group], list(names), use_threads=False):
        if done < len(batch):
            yield batch.slice(done)
        done = max(done - len(batch), 0)


def _halves(
    path: str, file: pq.ParquetFile, group: int, name: str, size: int
) -> Iterator[pa.RecordBatch]:
    """As many of a group's first rows as `halves` can decode: of most columns, none."""
    about, schema = file.metadata.row_group(group), file.schema_arrow
    if (at := schema.get_field_index(name)) < 0:
        return
    kind = schema.field(at).type
    if not (arrow.is_vector(kind) and arrow.value_type(kind) == pa.float16()):
        return
    leaves = [n for n, leaf in enumerate(file.reader.column_paths) if leaf[0] == name]
    chunk, deepest = about.column(leaves[0]), file.schema.column(leaves[0]).max_definition_level
    width, rest = divmod(chunk.num_values, max(about.num_rows, 1))
    if rest or not 0 < width <= WIDEST or not chunk.has_dictionary_page:
        return
    from daskdedup.formats.tables.halves import regular_rows

    with open_file(path) as pages:
        for rows in regular_rows(pages, chunk, width, deepest):
            lists = pa.FixedSizeListArray.from_arrays(rows.reshape(-1), width).cast(kind)
            for start in range(0, len(rows), size):
                yield pa.record_batch([lists.slice(start, size)], [name])


def open_table(path: str) -> ColumnarPart:
    with _opened(path) as file:
        sizes = [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
        cuts = (0, *accumulate(sizes))
        if min(sizes, default=0) < 0 or cuts[-1] != file.metadata.num_rows:
            raise ValueError("its row groups do not add up to its rows")
        return described(path, cuts[-1], cuts[:-1], file.schema_arrow, _batches)
