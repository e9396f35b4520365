"""Copying some records of text files, byte for byte, and perhaps with columns added."""

import contextlib
import gzip
import lzma
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import IO, Any

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.export.writers import inert, json_objects
from daskdedup.formats import text
from daskdedup.formats.tables import dialect, jsonl, plain
from daskdedup.formats.tables import opening as tables
from daskdedup.formats.tables.delimited import Delimited
from daskdedup.formats.tables.textual import Opened, Record

#: Given a range of a file's records: those to copy, as `at` (from the range's start), then the
#: columns to add to them.
Picks = Callable[[int, int], pa.Table]

_CODECS = {"bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
_GZIP_LEVEL = 6  # gzip's own default; Python's 9 takes far longer for a little less.


@dataclass(frozen=True)
class Original:
    """A file to copy from. `quoted` is how a CSV file was found to split."""

    path: str
    picks: Picks
    quoted: bool = True


def open_text(path: str, quoted: bool = True) -> Opened:
    kind = tables.format_of(path)
    if kind == "csv":
        return dialect.open_records(path, quoted)
    return jsonl.open_records(path) if kind == "jsonl" else plain.open_records(path)


def copy_text(originals: Sequence[Original], file: IO[bytes], name: str) -> None:
    """Write one file, compressed as its `name` says, with the header of the first original."""
    first, ending = None, b""
    with _compressed(file, name) as stream:
        for original in originals:
            opened = open_text(original.path, original.quoted)
            encoding, added = opened.text.encoding, original.picks(0, 0).column_names[1:]
            if first is None:
                first = opened
                stream.write(_header(opened, added))
            elif _manner(opened) != _manner(first):
                raise InputError(
                    f"{original.path} and {first.text.name} differ in encoding or columns, so "
                    "they cannot be one file: export to a folder"
                )
            for lines in _chosen(opened, original.picks):
                stream.write(ending + "".join(lines).encode(encoding))
                # A file's last line may lack its end, which it needs if another follows.
                ending = b"" if lines[-1].endswith(("\n", "\r")) else "\n".encode(encoding)


def _manner(opened: Opened) -> tuple[Any, ...]:
    if isinstance(syntax := opened.syntax, Delimited):
        return opened.text.encoding, syntax.names, syntax.splitter.separator, syntax.point
    return (opened.text.encoding,)


def _compressed(file: IO[bytes], name: str) -> contextlib.AbstractContextManager[Any]:
    suffix = name.lower().rpartition(".")[2]
    if suffix in ("gz", "gzip"):
        return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
    if suffix == "xz":
        return lzma.LZMAFile(file, "wb")
    if suffix in _CODECS:
        stream: Any = pa.CompressedOutputStream(file, _CODECS[suffix])
        return contextlib.closing(stream)
    return contextlib.nullcontext(file)


def _chosen(opened: Opened, picks: Picks) -> Iterator[list[str]]:
    start = 0
    for batch in opened.batches():
        picked, start = picks(start, start + len(batch)), start + len(batch)
        if records := [batch[at] for at in picked["at"].to_pylist()]:
            yield _lines(opened, records, picked.drop_columns("at"))


def _lines(opened: Opened, records: Sequence[Record], added: pa.Table) -> list[str]:
    if not added.num_columns:
        return [record[2] for record in records]
    if isinstance(opened.syntax, jsonl.JsonLines):
        pairs = zip(records, json_objects(added), strict=True)
        return [_with_members(record[2], members.decode()[1:]) for record, members in pairs]
    point = opened.syntax.point if isinstance(opened.syntax, Delimited) else "."
    rows = zip(*(_cells(column, point) for column in inert(added).columns), strict=True)
    return [_with_cells(opened, record, row) for record, row in zip(records, rows, strict=True)]


def _cells(column: pa.ChunkedArray, point: str) -> list[str]:
    cells: list[str] = column.cast(pa.string()).fill_null("").to_pylist()
    return [c.replace(".", point) for c in cells] if pa.types.is_floating(column.type) else cells


def _with_members(line: str, members: str) -> str:
    """`members` is a JSON object without its opening brace."""
    body = line.rstrip()
    if body.endswith("]"):
        return f'{{"embedding":{text.content(body)},{members}{line[len(body) :]}'
    comma = "" if body[:-1].rstrip().endswith("{") else ","
    return f"{body[:-1]}{comma}{members}{line[len(body) :]}"


def _with_cells(opened: Opened, record: Record, cells: Sequence[str]) -> str:
    body, separator = record[2].rstrip("\r\n"), "\t"
    ending = record[2][len(body) :]
    if isinstance(syntax := opened.syntax, Delimited):
        # Empty cells after the last column would push the new ones out of line.
        separator, spare = syntax.splitter.separator, len(record[3]) - len(syntax.names)
        body = body.rsplit(separator, max(spare, 0))[0]
    return separator.join([body, *(_quoted(cell, separator) for cell in cells)]) + ending


def _quoted(cell: str, separator: str) -> str:
    plainly = separator not in cell and not re.search(r'["\r\n]|^[ \[]| $', cell)
    return cell if plainly else '"' + cell.replace('"', '""') + '"'


def _header(opened: Opened, added: Sequence[str]) -> bytes:
    if not added or not isinstance(syntax := opened.syntax, Delimited):
        return opened.header
    above = takewhile(lambda line: line[1] < opened.offset, opened.text.lines())
    rows = list(syntax.splitter.rows(above))
    # What stands above the records of a table with no header is a title.
    if not rows or set(filter(None, syntax.names)).isdisjoint(rows[-1][3]):
        return opened.header
    names = _with_cells(opened, rows[-1], added).encode(opened.text.encoding)
    return opened.header[: rows[-1][1]] + names
