"""Plain text: each line that is not blank is a record of one column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskdedup.formats import text
from daskdedup.formats.tables import cells
from daskdedup.formats.tables.textual import Opened, Record, Types


@dataclass(frozen=True)
class PlainLines:
    column: str
    #: Whether spaces before a line are dropped, as those after it always are.
    trimmed: bool = False

    def split(self, lines: Iterator[text.Line]) -> Iterator[Record]:
        return ((n, offset, line, None) for n, offset, line in lines if not text.is_blank(line))

    def types(self, batch: Sequence[Record], skipped: frozenset[str]) -> Types:
        return {self.column: cells.TEXT}

    def columns(self, batch: Sequence[Record], schema: pa.Schema) -> list[pa.Array]:
        values = [text.content(record[2]).rstrip() for record in batch]
        if self.trimmed:
            values = [value.lstrip() for value in values]
        return [pa.array(values, cells.TEXT)] * len(schema)

    def numbers(self, batch: Sequence[Record], names: Sequence[str]) -> list[Sequence[Any]]:
        return [cells.listed(text.content(record[2])) for record in batch]


def open_records(path: str, column: str = "text", trimmed: bool = False) -> Opened:
    file = text.examine(path)
    return Opened(file, PlainLines(column, trimmed), file.mark, names=(column,), bare=True)
