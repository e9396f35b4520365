"""A few scattered records of tables, fetched without parsing the others."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.formats import files, text
from daskdedup.formats.tables import cells
from daskdedup.formats.tables import opening as tables
from daskdedup.formats.tables.copy_tables import census
from daskdedup.formats.tables.copy_text import open_text
from daskdedup.formats.tables.delimited import QuoteError
from daskdedup.formats.tables.textual import Opened, Record
from daskdedup.kernels.arrays import Array

#: A record's cells as text, by column.
Cells = dict[str, str]

_CHUNK_BYTES = 1 << 22
_LF, _CR = b"\n\r"


def column_names(paths: Iterable[str]) -> list[str]:
    """The columns of the first file with records; of a text file, those of its first records."""
    for path in filter(files.size, paths):
        if not _is_text(path):
            if (part := tables.open_table(path)).rows:
                return list(part.schema.names)
            continue
        opened = open_text(path)
        if names := opened.names or opened.syntax.types(next(opened.batches(), []), frozenset()):
            return list(names)
    return []


def pick(paths: Sequence[str], rows: Array, columns: Sequence[str]) -> tuple[dict[int, Cells], int]:
    """The records at `rows`, which ascend and count through the files; and how many there are."""
    found: dict[int, Cells] = {}
    first, columns = 0, list(dict.fromkeys(columns))
    for path in filter(files.size, paths):
        own = rows[np.searchsorted(rows, first) :] - first
        records, count = (_from_text if _is_text(path) else _from_columns)(path, own, columns)
        found.update(zip((own + first).tolist(), records, strict=False))
        first += count
    return found, first


def find(paths: Sequence[str], column: str, ids: Collection[str]) -> dict[str, int]:
    """The first record with each of those ids. Slower than `pick`, since it parses them all."""
    found: dict[str, int] = {}
    wanted, first = pa.array(list(ids), pa.large_string()), 0
    for held in (census(path, column, named=False) for path in paths):
        start = first
        for table in held.ids or ():
            own = table.column(0).cast(pa.large_string())
            for at in pc.indices_nonzero(pc.is_in(own, value_set=wanted)).to_pylist():
                found.setdefault(own[at].as_py(), start + at)
            start += len(own)
        first += held.rows
    return found


def _is_text(path: str) -> bool:
    return tables.format_of(path) not in ("parquet", "arrow")


def _between(rows: Array, start: int, count: int) -> list[int]:
    low, high = np.searchsorted(rows, [start, start + count])
    inside: list[int] = (rows[low:high] - start).tolist()
    return inside


def _spelled(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    return str(value)


def _value(cell: pa.Scalar) -> str:
    try:
        return _spelled(cell.as_py())
    except UnicodeError:  # Parquet does not check that its strings are UTF-8.
        return str(cell.as_buffer().to_pybytes().decode(errors="replace"))


def _from_columns(path: str, rows: Array, columns: Sequence[str]) -> tuple[list[Cells], int]:
    part = tables.open_table(path)
    names, cuts = [n for n in columns if n in part.schema.names], [*(part.cuts or [0]), part.rows]

    def group(number: int) -> list[Cells]:
        start, found = cuts[number], list[Cells]()
        stop = start + _between(rows, start, cuts[number + 1] - start)[-1] + 1
        for table in part.records(start, stop, names):
            inside = _between(rows, start, len(table))
            found += [{name: _value(table[name][at]) for name in names} for at in inside]
            start += len(table)
        return found

    groups = np.unique(np.searchsorted(cuts, rows[rows < part.rows], "right") - 1)
    return [record for some in files.each(group, groups.tolist()) for record in some], part.rows


def _from_text(path: str, rows: Array, columns: Sequence[str]) -> tuple[list[Cells], int]:
    opened = open_text(path)
    plainly = opened.text.encoding == "utf-8" and opened.text.compression is None
    try:
        by_line = plainly and tables.format_of(path) != "csv"
        records, count = (_by_line_ends if by_line else _by_records)(opened, rows)
    except QuoteError:
        records, count = _by_records(opened := open_text(path, quoted=False), rows)
    names = [name for name in columns if not opened.names or name in opened.names]
    schema = pa.schema(dict.fromkeys(names, cells.TEXT))
    values = [list(map(_value, column)) for column in opened.syntax.columns(records, schema)]
    return [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)], count


def _by_records(opened: Opened, rows: Array) -> tuple[list[Record], int]:
    found, count = [], 0
    for batch in opened.batches():
        found += [batch[at] for at in _between(rows, count, len(batch))]
        count += len(batch)
    return found, count


def _by_line_ends(opened: Opened, rows: Array) -> tuple[list[Record], int]:
    """`_by_records` for files with a record a line, at the speed of finding line ends."""
    found: list[Record] = []
    count = 0
    for chunk in _whole_lines(opened):
        data = np.frombuffer(chunk, np.uint8)
        ends = np.flatnonzero((data == _LF) | (data == _CR) if _CR in chunk else data == _LF)
        starts = np.concatenate([[0], ends[:-1] + 1])
        filled = ends > starts
        # A line that starts with a visible ASCII character is not blank.
        for at in np.flatnonzero(filled & ((data[starts] <= 32) | (data[starts] > 126))).tolist():
            filled[at] = not text.is_blank(chunk[starts[at] : ends[at]].decode(errors="replace"))
        starts, ends = starts[filled], ends[filled]
        for at in _between(rows, count, len(starts)):
            line = chunk[starts[at] : ends[at]].decode(errors="replace")
            found.append((count + at + 1, 0, line, None))
        count += len(starts)
    return found, count


def _whole_lines(opened: Opened) -> Iterator[bytes]:
    with files.open_file(opened.text.name) as file:
        file.seek(len(opened.text.mark))
        while chunk := file.read(_CHUNK_BYTES):
            yield b"".join([chunk, file.readline(), b"\n"])
