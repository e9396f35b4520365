"""Writing a selection's decisions, block by block."""

import io
from collections.abc import Callable, Iterable
from csv import writer as csv_writer
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.text.spelling import as_cells, inert, json_objects

_ROW_GROUP_ROWS = 1 << 18
_ROW_GROUP_BYTES = 1 << 26
_FEW_VALUES = ("cluster", "reason", "reference")


@dataclass(frozen=True)
class Writer:
    """Writes decisions in one format, which holds only the `columns` named, or else any.

    `write(file, tables, count)` gets at least one table, and `count()` gives the rows of them all.
    """

    write: Callable[[IO[bytes], Iterable[pa.Table], Callable[[], int]], None]
    columns: tuple[str, ...] | None = None


def _parquet(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    import pyarrow.parquet as pq

    remaining = iter(tables)
    held = next(remaining)
    with pq.ParquetWriter(file, held.schema, use_dictionary=list(_FEW_VALUES)) as writer:
        for table in remaining:
            if len(held) >= _ROW_GROUP_ROWS or held.nbytes >= _ROW_GROUP_BYTES:
                writer.write_table(held)
                held = held.schema.empty_table()
            held = pa.concat_tables([held, table])
        writer.write_table(held)


def _delimited(
    separator: str, file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]
) -> None:
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, delimiter=separator)
    for number, table in enumerate(tables):
        if not number:
            names = inert(pa.table({"": table.column_names}))[0].to_pylist()
            csv_writer(line := io.StringIO(), delimiter=separator).writerow(names)
            file.write(line.getvalue().removesuffix("\r\n").encode() + b"\n")
        sink, safe = pa.BufferOutputStream(), inert(as_cells(table))
        if safe.num_columns == 1 and safe[0].null_count:
            # A lone null would be a blank line, which readers skip.
            safe = pa.table([safe[0].cast(pa.string()).fill_null("")], safe.column_names)
        csv.write_csv(safe, sink, options)
        file.write(sink.getvalue())


def _json_lines(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    for table in tables:
        file.write(b"\n".join([*json_objects(table), b""]))


def _ids(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    for table in tables:
        ids = [str(value) for value in table["id"].to_pylist()]
        text = "\n".join([*ids, ""])
        if text.count("\n") != len(ids) or "\r" in text:
            broken = next(value for value in ids if "\n" in value or "\r" in value)
            raise InputError(f"the id {broken!r} holds a line break: export to .parquet instead")
        file.write(text.encode())


def _rows(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    header = {"descr": "<i8", "fortran_order": False, "shape": (count(),)}
    np.lib.format.write_array_header_1_0(file, header)
    for table in tables:
        file.write(table["row"].to_numpy().tobytes())


_WRITERS = {
    ".parquet": Writer(_parquet),
    ".csv": Writer(partial(_delimited, ",")),
    ".tsv": Writer(partial(_delimited, "\t")),
    ".jsonl": Writer(_json_lines),
    ".txt": Writer(_ids, ("id",)),
    ".npy": Writer(_rows, ("row",)),
}
#: The suffixes of the formats that hold any columns.
TABLES = tuple(suffix for suffix, writer in _WRITERS.items() if writer.columns is None)


def writer_for(path: str) -> Writer:
    for suffix, writer in _WRITERS.items():
        if path.lower().endswith(suffix):
            return writer
    raise InputError(
        f"{path}: the suffix says the format, and must be {', '.join(_WRITERS)}; "
        "for the original records, add dataset=True (--dataset)"
    )
