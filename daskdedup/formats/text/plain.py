"""Plain text: each line that is not blank is a record of one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import content, examine
from daskdedup.formats.text.delimited import Delimited
from daskdedup.formats.text.format import TextFormat
from daskdedup.formats.text.scanning import Opened, Record, Syntax, Types


@dataclass(frozen=True)
class PlainLines(Syntax):
    column: str
    #: Whether spaces before a line are dropped, as those after it always are.
    trimmed: bool = False

    def types(self, batch: Sequence[Record], skipped: frozenset[str]) -> Types:
        return {self.column: cells.TEXT}

    def columns(self, batch: Sequence[Record], schema: pa.Schema) -> list[pa.Array]:
        values = [content(record[2]).rstrip() for record in batch]
        if self.trimmed:
            values = [value.lstrip() for value in values]
        return [pa.array(values, cells.TEXT)] * len(schema)

    def numbers(self, batch: Sequence[Record], names: Sequence[str]) -> list[Sequence[Any]]:
        return [cells.listed(content(record[2])) for record in batch]

    def extended(self, batch: Sequence[Record], added: pa.Table) -> list[str]:
        return Delimited("", "\t").extended([(*record[:3], ()) for record in batch], added)


def open_records(path: str, column: str = "text", trimmed: bool = False) -> Opened:
    return Opened(examine(path), PlainLines(column, trimmed), names=(column,), bare=True)


FORMAT = TextFormat(open_records, vectors="text")
