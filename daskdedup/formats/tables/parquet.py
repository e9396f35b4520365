"""Parquet files, streamed page by page however large their row groups."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.tables import int96
from daskdedup.formats.tables.columnar import ColumnarFormat, ColumnarPart, described
from daskdedup.formats.tables.copying import Whole
from daskdedup.formats.tables.nesting import Keys
from daskdedup.formats.tables.parquet_file import ARROW_SCHEMA, opened
from daskdedup.formats.tables.parquet_writer import parquet_writer
from daskdedup.formats.tables.picks import Loss

_COPIED_ROWS = 1024
# A batch of images or clips has only as many rows as make about this much.
_BATCH_BYTES = 1 << 24


def _read(
    nanoseconds: frozenset[str],
    path: str,
    groups: range | None = None,
    keys: Sequence[Keys] | None = None,
    size: int = _COPIED_ROWS,
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Batches of some groups and fields, or of all; and whether each ends its group."""
    names = None if keys is None else list(map(".".join, keys))
    with opened(path) as file:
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
    with opened(path) as file:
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
        with opened(path) as file:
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
        with opened(path) as file:
            footer = {k: v for k, v in (file.metadata.metadata or {}).items() if k != ARROW_SCHEMA}
            nanoseconds = times.in_nanoseconds.intersection(int96.int96_leaves(file).values())
            rows, schema = file.metadata.num_rows, file.schema_with(nanoseconds)
        wholes.append(Whole(path, rows, schema, partial(_read, nanoseconds, path), footer, losses))
    return wholes


FORMAT = ColumnarFormat(_open_part, _open_whole, parquet_writer)
