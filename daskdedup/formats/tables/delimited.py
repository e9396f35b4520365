"""CSV and TSV: splitting lines into cells, and cells into columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import naming, text
from daskdedup.formats.tables import cells
from daskdedup.formats.tables.textual import MOST_COLUMNS, Record, Types

#: Rows of bare separators are held until it is known whether a record follows them.
MOST_NULL_RECORDS = 100_000


class QuoteError(InputError):
    """A quote that does not close, or has text after it."""


@dataclass(frozen=True)
class Splitter:
    """Python's csv module has one size limit for the whole process, and either refuses a space
    after a quote or lets a stray quote swallow the lines after it. Hence this."""

    name: str
    separator: str
    #: False if a quote is a character like any other, as in many TSV files.
    quoted: bool = True

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        """A quoted cell, a list of numbers in brackets or a bare cell; and what ends it."""
        s = re.escape(self.separator)
        quoted, numbers = r'"((?:[^"]++|"")*+)" *+', r"\[[-+0-9.,;eEnaNif ]*+\] *+"
        return re.compile(rf' *+(?:{quoted}|({numbers}|(?!")[^{s}]*+))({s}|\Z)')

    def rows(self, lines: Iterator[text.Line]) -> Iterator[Record]:
        """Every row with its cells, blank ones too. Spaces around bare cells are dropped."""
        for number, offset, line in lines:
            row = text.content(line)
            if not self.quoted or ('"' not in row and "[" not in row):
                found = row.split(self.separator, MOST_COLUMNS)
                yield number, offset, line, [c.strip() for c in found] if " " in row else found
                continue
            while (parsed := self._cells(row, number)) is None:
                line += self._rest_of_quote(lines, number, len(line))
                row = text.content(line)
            yield number, offset, line, parsed

    def _cells(self, row: str, number: int) -> list[str] | None:
        """None if the row ends inside quotes."""
        found: list[str] = []
        at = 0
        while match := self._cell.match(row, at):
            quoted, bare, end = match.groups()
            found.append(bare.strip() if quoted is None else quoted.replace('""', '"'))
            if not end or len(found) > MOST_COLUMNS:
                return found
            at = match.end()
        if '"' not in row[at:].lstrip(" ")[1:].replace('""', ""):
            return None
        raise QuoteError(
            f"{self.name}: line {number} has text after a closing quote: "
            'write a quote inside a quoted cell as ""'
        )

    def _rest_of_quote(self, lines: Iterator[text.Line], number: int, size: int) -> str:
        more = []
        for _, _, line in lines:
            more.append(line)
            if (size := size + len(line)) > text.LONGEST_LINE:
                break
            if '"' in line.replace('""', ""):
                return "".join(more)
        raise QuoteError(f"{self.name}: line {number} opens a quote that is never closed")


@dataclass(frozen=True)
class Delimited:
    splitter: Splitter
    #: By position. A column with an empty name is not read.
    names: tuple[str, ...]
    #: The decimal mark.
    point: str = "."
    #: The header's cells, if a row that repeats them can be no record.
    header: tuple[str, ...] = ()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names) if name}

    def split(self, lines: Iterator[text.Line]) -> Iterator[Record]:
        """Where rows are known by number alone, a row of bare separators is a null record.

        pandas writes one so, and passing over it would shift the rest. In a table with ids, or
        after the last record, it is a spreadsheet's padding. Joining files, or appending to one,
        repeats the header.
        """
        count, name, header = len(self.names), self.splitter.name, list(self.header)
        numbered = not any(map(naming.is_id, self.names))
        held: list[Record] = []
        for record in self.splitter.rows(lines):
            number, offset, line, row = record
            if not any(row):
                # Writers quote the empty cell of a table with one column.
                if not (count == 1 and '"' in line):
                    if numbered and len(row) >= count > 1 and len(held) <= MOST_NULL_RECORDS:
                        # Equal rows share their cells.
                        like = held[-1] if held and held[-1][2] == line else record
                        held.append((number, offset, like[2], like[3]))
                    continue
            elif text.is_blank(line) or row[:count] == header:
                continue
            elif len(row) < count or (len(row) > count and any(row[count:])):
                raise InputError(
                    f"{name}: line {number} has {len(row):,} cells separated by "
                    f"{self.splitter.separator!r}, and the table has {count:,} columns; "
                    f"it starts {text.content(line)[:40]!r}"
                )
            if held:
                if len(held) > MOST_NULL_RECORDS:
                    raise InputError(
                        f"{name}: line {held[0][0]} starts over {MOST_NULL_RECORDS:,} rows of bare "
                        f"separators, and line {number} follows them: delete the one or the others"
                    )
                yield from held
                held = []
            yield record

    def types(self, batch: Sequence[Record], skipped: frozenset[str]) -> Types:
        names = [name for name in self._positions if name not in skipped]
        return {name: cells.type_of(self._column(batch, name), self.point) for name in names}

    def _column(self, batch: Sequence[Record], name: str) -> list[str]:
        at = self._positions[name]
        return [record[3][at] for record in batch]

    def columns(self, batch: Sequence[Record], schema: pa.Schema) -> list[pa.Array]:
        return [cells.column(self._column(batch, f.name), f.type, self.point) for f in schema]

    def numbers(self, batch: Sequence[Record], names: Sequence[str]) -> list[Sequence[Any]]:
        if len(names) == 1:
            return list(map(cells.listed, self._column(batch, names[0])))
        pick = itemgetter(*(self._positions[name] for name in names))
        if self.point == ".":
            return [pick(record[3]) for record in batch]
        return [[cells.pointed(cell, ",") for cell in pick(record[3])] for record in batch]
