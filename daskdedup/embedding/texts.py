"""Reading the texts of chosen rows, from a table's columns or from a dataset's items."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.embedding.encoder import first_field
from daskdedup.embedding.items import ItemPart, Row, Unreadable
from daskdedup.errors import InputError
from daskdedup.formats import naming
from daskdedup.formats.parts import Chain, Columns, Part, TablePart
from daskdedup.formats.text_columns import as_texts
from daskdedup.ingest.picks import where
from daskdedup.kernels.arrays import Array

# A batch of rows ends with the one that takes it past this many characters, of which a
# text counts for some more than it has.
_BATCH_CHARACTERS, _ROW_CHARACTERS = 1 << 21, 256

#: A row's text in each column, None where it has none.
Cells = Sequence[str | None]


@dataclass(frozen=True)
class _Over:
    """The rows of another part."""

    part: Any

    @property
    def name(self) -> str:
        return str(self.part.name)

    @property
    def rows(self) -> int:
        return int(self.part.rows)

    @property
    def cuts(self) -> Sequence[int] | None:
        part: Part = self.part
        return part.cuts

    def where(self, row: int) -> str:
        return where(self.part, row)


@dataclass(frozen=True)
class _Columns(_Over):
    table: TablePart
    columns: tuple[str, ...]

    def items(self, rows: Array) -> Iterator[Row]:
        at = int(rows[0])
        for table in self.table.records(at, int(rows[-1]) + 1, self.columns):
            low, high = np.searchsorted(rows, [at, at + len(table)])
            chosen = table if high - low == len(table) else table.take(rows[low:high] - at)
            yield from zip(*(_strings(chosen[name]) for name in self.columns), strict=True)
            at += len(table)


def _strings(column: pa.ChunkedArray) -> list[str | None]:
    # As bytes, since Parquet does not check that its strings are UTF-8.
    cells = column.cast(pa.large_binary()).to_numpy().tolist()
    return [None if cell is None else cell.decode(errors="replace") for cell in cells]


def column_texts(
    table: Columns | None, names: Sequence[str], roles: tuple[str, ...] | None
) -> Chain[ItemPart]:
    """Those columns of a table, as items."""
    parts = table.chain.parts if table else ()
    return Chain(tuple(_Columns(part, *as_texts(part, names, roles)) for part in parts))


@dataclass(frozen=True)
class DatasetTexts(_Over):
    """A dataset's texts: those under `keys` in each of its dicts, or else the items themselves."""

    keys: tuple[str, ...]

    def items(self, rows: Array) -> Iterator[Row]:
        for row, item in zip(rows.tolist(), self.part.items(rows), strict=False):
            if isinstance(item, Unreadable):
                yield item
            else:
                cells = self._named(item[0], row) if self.keys else [first_field(item[0])]
                yield list(map(_as_text, cells))

    def _named(self, item: Any, row: int) -> list[str | None]:
        if not isinstance(item, Mapping):
            raise InputError(
                f"{self.where(row)} is a {type(item).__name__}, and text= names the keys of a dict"
            )
        for key in self.keys:
            if key not in item or not isinstance(item[key], str | None):
                shown = naming.shown([str(name) for name in item])
                raise InputError(
                    f'{self.where(row)} has no text under "{key}"; its keys are {shown}'
                )
        return [item[key] for key in self.keys]


def _as_text(cell: Any) -> str | None:
    if not isinstance(cell, str | None):
        raise InputError(f"the dataset has a {type(cell).__name__} among its texts")
    # JSON can spell half a surrogate pair, which no tokenizer takes.
    return cell if not cell or cell.isascii() else cell.encode(errors="replace").decode()


def present(row: Row, columns: int) -> Cells:
    """A row's texts. A blank beside a text counts as nothing, or all blanks would look alike."""
    if isinstance(row, Unreadable):
        return [None] * columns
    if columns == 1:
        return row
    filled = [cell if cell and not cell.isspace() else None for cell in row]
    return filled if any(filled) else row


def batches(rows: Iterator[Row], places: Array) -> Iterator[tuple[Array, list[Row]]]:
    """The next rows with their `places`, so few at a time that long texts cannot fill memory."""
    batch: list[Row] = []
    size = 0
    for row in islice(rows, len(places)):
        batch.append(row)
        for cell in () if isinstance(row, Unreadable) else row:
            size += len(cell or "") + _ROW_CHARACTERS
        if size > _BATCH_CHARACTERS or len(batch) == len(places):
            yield places[: len(batch)], batch
            places, batch, size = places[len(batch) :], [], 0
