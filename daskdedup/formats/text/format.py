"""Reading, picking and copying text files of records. A copy is byte for byte."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.compression import compressing
from daskdedup.formats.files import open_file, suffix
from daskdedup.formats.tables import nesting
from daskdedup.formats.tables.picks import Loss, Original, Picked, Picks, between, spelled
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import Text, is_blank
from daskdedup.formats.text.scanning import Opened, QuoteError, Record, TextPart, scan, scan_vectors
from daskdedup.kernels.arrays import Array

_CHUNK_BYTES = 1 << 22
_LF, _CR = b"\n\r"
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class TextFormat:
    """A format whose files are lines of text. Its module supplies the way to open one."""

    open: Callable[[str], Opened]
    #: The way to open a file whose quotes do not pair up, as in the many TSV files with no quoting.
    open_unquoted: Callable[[str], Opened] | None = None
    #: The column of vectors, if there is nothing to choose.
    vectors: str | None = None

    def _read(self, path: str, use: Callable[[Opened], _Result]) -> _Result:
        try:
            return use(self.open(path))
        except QuoteError:
            return use((self.open_unquoted or self.open)(path))

    def open_table(self, path: str, typed: bool = True) -> TextPart:
        return self._read(path, lambda opened: scan(opened, typed=typed))

    def open_vectors(self, path: str, wanted: str | None, dtype: str | None) -> TextPart:
        part = self._read(path, lambda opened: scan_vectors(opened, self.vectors or wanted))
        return replace(part, dtype=dtype) if dtype in ("float16", "float32", "float64") else part

    def column_names(self, path: str) -> list[str]:
        return self._read(path, _first_names)

    def first_cells(self, path: str, rows: int) -> dict[str, list[str]]:
        """Each column's first cells as text, without the pass over the file that opening takes."""
        return self._read(path, lambda opened: _first_cells(opened, rows))

    def pick(self, path: str, rows: Array, columns: Sequence[str]) -> Picked:
        return self._read(path, lambda opened: _pick(opened, rows, columns))

    def copy(self, originals: Sequence[Original], file: IO[bytes], name: str) -> list[Loss]:
        """Write one file, compressed as its name says, with the header of the first original."""
        first, ending, encodings = None, "", set()
        with compressing(file, name) as stream:
            for original in originals:
                unquoted = None if original.quoted else self.open_unquoted
                opened = (unquoted or self.open)(original.path)
                text, first = opened.text, first or opened
                if opened.syntax.footer() and suffix(name) not in (".json", suffix(text.name)):
                    raise InputError(
                        f"{text.name} is a JSON array, whose records are copied as they are: "
                        f"give a name that ends in .json, not {name}"
                    )
                if type(opened.syntax) is not type(first.syntax):
                    raise _unlike(text, first.text, "form (a JSON array, and JSON Lines)")
                if (opened.syntax, text.wide) != (first.syntax, first.text.wide):
                    raise _unlike(text, first.text)
                if opened is first:
                    added = original.picks(0, 0).column_names[1:]
                    above = opened.header
                    above = opened.syntax.extended_header(above, added) if added else above
                    stream.write(text.encode(text.mark + above))
                    encodings = set() if (text.mark + above).isascii() else {text.encoding}
                for records in _chosen(opened, original.picks):
                    lines = first.syntax.before("\n").join(records)
                    # ASCII goes with any encoding in which it stands for itself.
                    if not lines.isascii() and len(encodings := encodings | {text.encoding}) > 1:
                        raise _unlike(text, first.text)
                    stream.write(text.encode(ending + lines))
                    ending = first.syntax.before(lines)
            if first is not None:
                stream.write(first.text.encode(first.syntax.footer()))
        return []


def _unlike(text: Text, first: Text, how: str = "encoding or columns") -> InputError:
    return InputError(
        f"{text.name} and {first.name} differ in {how}, so they cannot be one file: "
        "export to a folder"
    )


def _chosen(opened: Opened, picks: Picks) -> Iterator[list[str]]:
    start = 0
    for batch in opened.batches():
        picked, start = picks(start, start + len(batch)), start + len(batch)
        if records := [batch[at] for at in picked["at"].to_pylist()]:
            if picked.num_columns > 1:
                yield opened.syntax.extended(records, picked.drop_columns("at"))
            else:
                yield [record[2] for record in records]


def _first_names(opened: Opened) -> list[str]:
    if opened.names:
        return list(opened.names)
    types = opened.syntax.types(next(opened.batches(), []), frozenset())
    return list(nesting.paths(pa.schema(types)))


def _first_cells(opened: Opened, rows: int) -> dict[str, list[str]]:
    records = next(opened.batches(), [])[:rows]
    names = list(opened.names or opened.syntax.types(records, frozenset()))
    columns = opened.syntax.columns(records, pa.schema(dict.fromkeys(names, cells.TEXT)))
    return {name: list(map(spelled, own)) for name, own in zip(names, columns, strict=True)}


def _pick(opened: Opened, rows: Array, columns: Sequence[str]) -> Picked:
    quickly = opened.syntax.by_line and not (opened.text.wide or opened.text.compression)
    records, count = _by_line_ends(opened.text, rows) if quickly else _by_records(opened, rows)
    names = [name for name in columns if not opened.names or name in opened.names]
    schema = pa.schema(dict.fromkeys(names, cells.TEXT))
    values = [list(map(spelled, column)) for column in opened.syntax.columns(records, schema)]
    return [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)], count


def _by_records(opened: Opened, rows: Array) -> tuple[list[Record], int]:
    found, count = [], 0
    for batch in opened.batches():
        found += [batch[at] for at in between(rows, count, len(batch))]
        count += len(batch)
    return found, count


def _by_line_ends(text: Text, rows: Array) -> tuple[list[Record], int]:
    """The same records where each is a line, at the speed of finding line ends."""
    found: list[Record] = []
    count = 0
    for chunk in _whole_lines(text):
        data = np.frombuffer(chunk, np.uint8)
        ends = np.flatnonzero((data == _LF) | (data == _CR) if _CR in chunk else data == _LF)
        starts = np.concatenate([[0], ends[:-1] + 1])
        filled = ends > starts
        # A line that starts with a visible ASCII character is not blank.
        for at in np.flatnonzero(filled & ((data[starts] <= 32) | (data[starts] > 126))).tolist():
            filled[at] = not is_blank(text.decode(chunk[starts[at] : ends[at]]))
        starts, ends = starts[filled], ends[filled]
        for at in between(rows, count, len(starts)):
            found.append((count + at + 1, 0, text.decode(chunk[starts[at] : ends[at]]), None))
        count += len(starts)
    return found, count


def _whole_lines(text: Text) -> Iterator[bytes]:
    with open_file(text.name) as file:
        file.seek(len(text.encode(text.mark)))
        while chunk := file.read(_CHUNK_BYTES):
            yield b"".join([chunk, file.readline(), b"\n"])
