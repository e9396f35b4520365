"""Writing a selection's decisions, block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError

_ROW_GROUP_ROWS = 1 << 18
_FEW_VALUES = ("cluster", "reason", "reference")
# What a spreadsheet would run, also behind apostrophes, so that adding one can be undone.
_FORMULA = r"^'*(?:[\t\r\n]|[\s\p{Z}]*[=+\-@＝＋－＠])"  # noqa: RUF001
_NEGATIVE_NUMBER = r"^-[0-9]+(?:\.[0-9]+)?$"


@dataclass(frozen=True)
class Writer:
    """Writes decisions in one format, which holds only the `columns` named, or else any.

    `write(file, tables, count)` gets at least one table, and `count()` gives the rows of them all.
    """

    write: Callable[[IO[bytes], Iterable[pa.Table], Callable[[], int]], None]
    columns: tuple[str, ...] | None = None


def inert(table: pa.Table) -> pa.Table:
    """The table with an apostrophe before each text that a spreadsheet would run as a formula.

    >>> inert(pa.table({"id": ["=1+1", "a=1", "-7"]}))["id"].to_pylist()
    ["'=1+1", 'a=1', '-7']
    """
    for at, column in enumerate(table.columns):
        if column.type in (pa.string(), pa.large_string()):
            runs = pc.match_substring_regex(column, _FORMULA)
            if pc.any(runs).as_py():
                runs = pc.and_not(runs, pc.match_substring_regex(column, _NEGATIVE_NUMBER))
                safe = pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)
                table = table.set_column(at, table.field(at), safe)
    return table


def json_objects(table: pa.Table) -> list[bytes]:
    """Each row as a JSON object. A float32 gets the fewest digits that give it back."""
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in table.columns
    ]
    names, rows = table.column_names, zip(*(column.to_pylist() for column in columns), strict=True)
    return [orjson.dumps(dict(zip(names, row, strict=True))) for row in rows]


def _parquet(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    import pyarrow.parquet as pq

    remaining = iter(tables)
    held = next(remaining)
    with pq.ParquetWriter(file, held.schema, use_dictionary=list(_FEW_VALUES)) as writer:
        for table in remaining:
            if len(held) >= _ROW_GROUP_ROWS:
                writer.write_table(held)
                held = held.slice(0, 0)
            held = pa.concat_tables([held, table])
        writer.write_table(held)


def _delimited(
    separator: str, file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]
) -> None:
    from pyarrow import csv

    options = csv.WriteOptions(include_header=False, delimiter=separator)
    for number, table in enumerate(tables):
        if not number:
            file.write(f"{separator.join(table.column_names)}\n".encode())
        sink, safe = pa.BufferOutputStream(), inert(table)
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


def writer_for(path: str) -> Writer:
    for suffix, writer in _WRITERS.items():
        if path.lower().endswith(suffix):
            return writer
    raise InputError(
        f"{path}: the suffix says the format, and must be {', '.join(_WRITERS)}; "
        "for the original records, add dataset=True (--dataset)"
    )
