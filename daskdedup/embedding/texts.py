"""Reading the texts of chosen rows, from a table's columns or from a dataset's items.

Besides `items`, each part here has `tables`, which gives the same rows as Arrow tables of UTF-8.
"""

from daskdedup.formats.parts import Over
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
from daskdedup.kernels.arrays import Array

_BATCH_ITEMS = 256




@dataclass(frozen=True)
class _Columns(Over):
    table: TablePart
    columns: tuple[str, ...]

    def tables(self, rows: Array) -> Iterator[pa.Table]:
        at = int(rows[0])
        # As bytes, since Parquet does not check that its strings are UTF-8.
        schema = pa.schema(dict.fromkeys(self.columns, pa.large_binary()))
        for table in self.table.records(at, int(rows[-1]) + 1, self.columns):
            low, high = np.searchsorted(rows, [at, at + len(table)])
            own = table.select(self.columns).cast(schema)
            yield own if high - low == len(table) else own.take(rows[low:high] - at)
            at += len(table)

    def items(self, rows: Array) -> Iterator[Row]:
        for table in self.tables(rows):
            yield from zip(*map(_strings, table.columns), strict=True)


def _strings(column: pa.ChunkedArray) -> list[str | None]:
    cells = column.to_numpy().tolist()
    return [None if cell is None else cell.decode(errors="replace") for cell in cells]


def column_texts(
    table: Columns | None, names: Sequence[str], roles: tuple[str, ...] | None
) -> Chain[ItemPart]:
    """Those columns of a table, as items."""
    parts = table.chain.parts if table else ()
    return Chain(tuple(_Columns(part, *as_texts(part, names, roles)) for part in parts))


@dataclass(frozen=True)
class DatasetTexts(Over):
    """A dataset's texts: those under `keys` in each of its dicts, or else the items themselves."""

    keys: tuple[str, ...]

    def items(self, rows: Array) -> Iterator[Row]:
        for row, item in zip(rows.tolist(), self.part.items(rows), strict=False):
            if isinstance(item, Unreadable):
                yield item
            else:
                cells = self._named(item[0], row) if self.keys else [first_field(item[0])]
                yield list(map(_as_text, cells))

    def tables(self, rows: Array) -> Iterator[pa.Table]:
        items, nothing = self.items(rows), [None] * max(1, len(self.keys))
        while batch := list(islice(items, _BATCH_ITEMS)):
            cells = zip(*(nothing if isinstance(r, Unreadable) else r for r in batch), strict=True)
            yield pa.table(
                {str(n): pa.array(own, pa.large_binary()) for n, own in enumerate(cells)}
            )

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
