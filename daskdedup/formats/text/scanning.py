"""Text files of records as parts: one pass counts and types them, then any range can be read."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.naming import NoVectorsError, folded
from daskdedup.formats.parts import WIDEST, TablePart, reading, require_width
from daskdedup.formats.tables.choosing import vector_columns
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import Line, Text, is_blank
from daskdedup.kernels.arrays import Array

#: A record's first line number, its offset, its text with the line end, and the syntax's own value.
Record = tuple[int, int, str, Any]
Types = dict[str, pa.DataType]

MOST_COLUMNS = 2 * WIDEST
_BATCH_CHARACTERS = 1 << 20
_BATCH_ROWS = 1 << 13
# Every unit carries its file's cuts, so they are thinned as the file grows.
_MOST_CUTS = 1024
# Fewer rows or columns than this could hold whole numbers by chance.
_TELLING = 8


class QuoteError(InputError):
    """A quote that does not close, or has text after it."""


class Syntax(ABC):
    """What differs between JSON Lines, CSV and plain lines. Equal ones can share a file."""

    #: Whether each line that is not blank is a record. If not, `split` is overridden.
    by_line = True
    #: False if a quote is a character like any other, as in many TSV files.
    quoted = True

    def split(self, lines: Iterator[Line]) -> Iterator[Record]:
        """The records in some lines, the first of which starts one."""
        return ((n, offset, line, None) for n, offset, line in lines if not is_blank(line))

    @abstractmethod
    def types(self, batch: Sequence[Record], skipped: frozenset[str]) -> Types:
        """The narrowest type of each column, but for the skipped ones."""

    @abstractmethod
    def columns(self, batch: Sequence[Record], schema: pa.Schema) -> list[pa.Array]: ...

    @abstractmethod
    def numbers(self, batch: Sequence[Record], names: Sequence[str]) -> list[Sequence[Any]]:
        """Each record's vector, as numbers or their text; empty if it is null."""

    @abstractmethod
    def extended(self, batch: Sequence[Record], added: pa.Table) -> list[str]:
        """Each record's text with a row of more columns, and otherwise as it was."""

    def extended_header(self, header: str, added: Sequence[str]) -> str:
        """What stands above the records, once they have more columns."""
        return header


@dataclass(frozen=True)
class TextPart:
    """One file of JSON Lines, CSV or plain lines, as a table and perhaps as vectors."""

    text: Text
    syntax: Syntax
    rows: int
    cuts: tuple[int, ...]
    #: The line number and offset of the record at each cut.
    places: tuple[tuple[int, int], ...]
    schema: pa.Schema
    chosen: tuple[str, ...] = ()
    width: int | None = None
    dtype: str = "float32"

    @property
    def name(self) -> str:
        return self.text.name

    @property
    def legacy_encoding(self) -> str | None:
        return self.text.legacy_encoding

    def _records(self, start: int, stop: int) -> Iterator[Record]:
        if start >= stop:
            return iter(())
        at = bisect.bisect_right(self.cuts, start) - 1
        records = self.syntax.split(self.text.lines(*self.places[at]))
        return islice(records, start - self.cuts[at], stop - self.cuts[at])

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        schema = pa.schema([self.schema.field(name) for name in columns])
        for batch in batches(self._records(start, stop)):
            with reading(self.name, "table"):
                table = pa.table(self.syntax.columns(batch, schema), schema=schema)
            yield table

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        for batch in batches(self._records(start, stop)):
            rows, numbers = self.syntax.numbers(batch, self.chosen), [r[0] for r in batch]
            yield cells.matrix(rows, self.width or 1, self.name, numbers)


def batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record[2])
        if size >= _BATCH_CHARACTERS or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class Opened:
    """A file whose records start at line `first`, which is at `offset`."""

    text: Text
    syntax: Syntax
    #: The lines above the records: a CSV file's title and header.
    header: str = ""
    first: int = 1
    offset: int = 0
    names: tuple[str, ...] = ()
    #: Whether the names are ours, since the file gives none.
    bare: bool = False

    def batches(self) -> Iterator[list[Record]]:
        return batches(self.syntax.split(self.text.lines(self.first, self.offset)))


def scan(opened: Opened, skipped: Iterable[str] = (), typed: bool = True) -> TextPart:
    """Read a file through, so that a fault or a wider type on its last line is known at once."""
    text, rows, step = opened.text, 0, 1
    left_out = frozenset(skipped)
    types: Types = {name: pa.null() for name in opened.names if name not in left_out}
    marks: list[tuple[int, tuple[int, int]]] = []
    for count, batch in enumerate(opened.batches()):
        if count == 0 or (count % step == 0 and text.compression is None):
            marks.append((rows, batch[0][:2] if count else (opened.first, opened.offset)))
            if len(marks) > _MOST_CUTS:
                marks, step = marks[::2], 2 * step
        settled = left_out.union(name for name, kind in types.items() if kind == cells.TEXT)
        for name, kind in opened.syntax.types(batch, settled).items() if typed else ():
            types[name] = cells.widen(types.get(name, pa.null()), kind)
        if len(types) > MOST_COLUMNS:
            raise InputError(f"{text.name} has over {MOST_COLUMNS:,} columns")
        rows += len(batch)
    cuts, places = tuple(row for row, _ in marks), tuple(place for _, place in marks)
    return TextPart(text, opened.syntax, rows, cuts, places, pa.schema(types))


def scan_vectors(opened: Opened, wanted: str | None) -> TextPart:
    """The file with its vectors found, and left out of its schema."""
    name, syntax = opened.text.name, opened.syntax
    if (first := next(opened.batches(), None)) is None:
        return scan(opened)
    try:
        chosen = vector_columns(_telling(syntax, first), wanted, name, loose=True)
    except NoVectorsError:
        # The first records may all be null.
        chosen = vector_columns(scan(opened).schema, wanted, name, loose=True)
    part = replace(scan(opened, chosen), chosen=chosen)
    filled = (
        (record[0], row)
        for batch in chain([first], islice(opened.batches(), 1, None))
        for record, row in zip(batch, syntax.numbers(batch, chosen), strict=True)
        if len(row)
    )
    if not (sample := list(islice(filled, 16))):
        return part
    numbers, rows = zip(*sample, strict=True)
    require_width(width := len(rows[0]), name)
    values = cells.matrix(rows, width, name, numbers)
    if opened.bare and (wanted is None or len(chosen) == 1):
        _require_only_vectors(values, name, numbers[0])
    return replace(part, width=width, dtype=cells.precision(values[np.isfinite(values)]))


def _require_only_vectors(values: Array, name: str, line: int) -> None:
    """Refuse column numbers, ids or labels among unnamed floats, which they would outweigh."""
    whole, width = values == np.rint(values), values.shape[1]
    if len(values) < 2 or width < _TELLING or whole[1:, 1:-1].mean() > 0.5:
        return
    remedy = "save it as a .csv or .tsv file with a header, such as id,dim_0,dim_1"
    if values[0, 0] in (0, 1) and (np.diff(values[0]) == 1).all():
        raise InputError(f"{name}: line {line} seems to number the columns: delete it, or {remedy}")
    for at, place in ((0, "first"), (-1, "last")):
        if len(values) >= _TELLING and whole[:, at].all() and np.ptp(values[:, at]):
            raise InputError(
                f"{name} has no header, and the whole numbers in its {place} column could be ids, "
                f"labels or values: {remedy}"
            )


def _telling(syntax: Syntax, batch: Sequence[Record]) -> pa.Schema:
    """A batch's types, with each column of text as what it seems to hold."""
    types = syntax.types(batch, frozenset())
    texts = pa.schema({name: kind for name, kind in types.items() if kind == cells.TEXT})
    for name, column in zip(texts.names, syntax.columns(batch[:256], texts), strict=True):
        types[name] = cells.seeming_type(column.to_pylist())
    return pa.schema(types)


def retyped(part: TablePart, types: Mapping[str, pa.DataType]) -> TablePart:
    """A text file with other types for some columns, named in any case. Others are unchanged."""
    if not isinstance(part, TextPart):
        return part
    wanted = {folded(name): kind for name, kind in types.items()}
    fields = [(field.name, wanted.get(folded(field.name), field.type)) for field in part.schema]
    return replace(part, schema=pa.schema(fields))


def as_text(part: TablePart, names: Iterable[str]) -> TablePart:
    """A part whose named columns come as they were typed, even if they look like numbers."""
    return retyped(part, dict.fromkeys(names, cells.TEXT))


def with_typed_ids(part: TablePart, name: str) -> TablePart:
    """A part whose ids are strings, unless all are plain integers: `1.10` is not `1.1`."""
    kinds = [field.type for field in part.schema if folded(field.name) == folded(name)]
    return part if kinds == [pa.int64()] else as_text(part, [name])


def harmonised(parts: Sequence[TablePart]) -> tuple[TablePart, ...]:
    """Text files with the types that they would have as one file."""
    types: Types = {}
    for part in parts:
        for field in part.schema if isinstance(part, TextPart) else ():
            name = folded(field.name)
            types[name] = cells.widen(types.get(name, pa.null()), field.type)
    return tuple(retyped(part, types) for part in parts) if len(parts) > 1 else tuple(parts)
