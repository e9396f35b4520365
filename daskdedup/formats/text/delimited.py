"""CSV and TSV: splitting lines into cells, and cells into columns."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import naming
from daskdedup.formats.parts import REPLACE_IT
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import LONGEST_LINE, Line, content, if_cut_short, is_blank
from daskdedup.formats.text.scanning import MOST_COLUMNS, QuoteError, Record, Syntax, Types
from daskdedup.formats.text.spelling import inert

#: Rows of bare separators are held until it is known whether a record follows them.
MOST_NULL_RECORDS = 100_000
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Delimited(Syntax):
    """Rows of cells between separators.

    Python's csv module has one size limit for the whole process, and either refuses a space after
    a quote or lets a stray quote swallow the lines after it. Hence this.
    """

    name: str = field(compare=False)
    separator: str
    quoted: bool = field(default=True, compare=False)
    #: By position. A column with an empty name is not read.
    names: tuple[str, ...] = ()
    #: The decimal mark.
    point: str = "."
    #: The header's cells, if a row that repeats them can be no record.
    header: tuple[str, ...] = field(default=(), compare=False)
    by_line = False

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        """A quoted cell, a list of numbers in brackets or a bare cell; and what ends it."""
        s = re.escape(self.separator)
        quoted, numbers = r'"((?:[^"]++|"")*+)" *+', r"\[[-+0-9.,;eEnaNif ]*+\] *+"
        return re.compile(rf' *+(?:{quoted}|({numbers}|(?!")[^{s}]*+))({s}|\Z)')

    def rows(self, lines: Iterator[Line]) -> Iterator[Record]:
        """Every row with its cells, blank ones too. Spaces around bare cells are dropped."""
        for number, offset, line in lines:
            row = content(line)
            if not self.quoted or ('"' not in row and "[" not in row):
                found = row.split(self.separator, MOST_COLUMNS)
                yield number, offset, line, [c.strip() for c in found] if " " in row else found
                continue
            while (parsed := self._cells(row, number)) is None:
                line += self._rest_of_quote(lines, number, len(line))
                row = content(line)
            yield number, offset, line, parsed

    def _cells(self, row: str, number: int) -> list[str] | None:
        """A row's cells; None if it ends inside quotes."""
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

    def _rest_of_quote(self, lines: Iterator[Line], number: int, size: int) -> str:
        more = []
        for _, _, line in lines:
            more.append(line)
            if (size := size + len(line)) > LONGEST_LINE:
                break
            if '"' in line.replace('""', ""):
                return "".join(more)
        raise QuoteError(
            f"{self.name}: line {number} opens a quote that is never closed: close it, or if the "
            f"file is cut short, {REPLACE_IT}"
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.names) if name}

    def split(self, lines: Iterator[Line]) -> Iterator[Record]:
        """The rows that are records: not the header, which joining or appending files repeats.

        Where rows are known by number alone, a row of bare separators is a null record: pandas
        writes one so, and passing over it would shift the rest. In a table with ids, or after
        the last record, it is a spreadsheet's padding.
        """
        count, name, header = len(self.names), self.name, list(self.header)
        numbered = not any(map(naming.is_id, self.names))
        held: list[Record] = []
        for record in self.rows(lines):
            number, offset, line, row = record
            if not any(row):
                # Writers quote the empty cell of a table with one column.
                if not (count == 1 and '"' in line):
                    if numbered and len(row) >= count > 1 and len(held) <= MOST_NULL_RECORDS:
                        # Equal rows share their cells.
                        like = held[-1] if held and held[-1][2] == line else record
                        held.append((number, offset, like[2], like[3]))
                    continue
            elif is_blank(line) or row[:count] == header:
                continue
            elif len(row) < count or (len(row) > count and any(row[count:])):
                raise InputError(
                    f"{name}: line {number} has {len(row):,} cells separated by "
                    f"{self.separator!r}, and the table has {count:,} columns; "
                    f"it starts {content(line)[:40]!r}{if_cut_short(line)}"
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

    def is_totals(self, record: Record) -> bool:
        label = next(filter(None, record[3]), "")
        return len(self.names) > 1 and naming.folded(label).rstrip(":") in _TOTALS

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

    def extended(self, batch: Sequence[Record], added: pa.Table) -> list[str]:
        rows = zip(*map(self._spelled, inert(added).columns), strict=True)
        return [self._with_cells(record, row) for record, row in zip(batch, rows, strict=True)]

    def extended_header(self, header: str, added: Sequence[str]) -> str:
        rows = list(self.rows((0, 0, line) for line in io.StringIO(header, newline="")))
        # What stands above the records of a table with no header is a title.
        if not rows or set(filter(None, self.names)).isdisjoint(rows[-1][3]):
            return header
        return header.removesuffix(rows[-1][2]) + self._with_cells(rows[-1], added)

    def _spelled(self, column: pa.ChunkedArray) -> list[str]:
        point = self.point if pa.types.is_floating(column.type) else "."
        return [c.replace(".", point) for c in column.cast(pa.string()).fill_null("").to_pylist()]

    def _with_cells(self, record: Record, more: Sequence[str]) -> str:
        body = record[2].rstrip("\r\n")
        # Empty cells after the last column would push the new ones out of line.
        kept = body.rsplit(self.separator, max(len(record[3]) - len(self.names), 0))[0]
        return self.separator.join([kept, *map(self._quoted, more)]) + record[2][len(body) :]

    def _quoted(self, cell: str) -> str:
        plainly = self.separator not in cell and not re.search(r'["\r\n]|^[ \[]| $', cell)
        return cell if plainly else '"' + cell.replace('"', '""') + '"'
