"""Text files of records as parts: one pass counts and types them, then any range can be read."""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.files import stop_if_unwanted
from daskdedup.formats.naming import NoVectorsError, folded
from daskdedup.formats.parts import WIDEST, TablePart, View, reading, require_width
from daskdedup.formats.tables import nesting
from daskdedup.formats.tables.choosing import vector_columns
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import Block, Line, Text, is_blank
from daskdedup.kernels.arrays import Array

#: A record's first line number, its offset, its text with the line end, and the syntax's own value.
Record = tuple[int, int, str, Any]
Types = dict[str, pa.DataType]

MOST_COLUMNS = 2 * WIDEST
#: Consecutive records that are `[]`. A few kB can hold millions, and each is parsed alone.
MOST_EMPTY_LISTS = 100_000
_BATCH_CHARACTERS = 1 << 20
_BATCH_ROWS = 1 << 13
# Every unit carries its file's cuts, so they are thinned as the file grows.
_MOST_CUTS = 1024
# Fewer rows or columns than this could hold whole numbers by chance.
_TELLING = 8
_Item = TypeVar("_Item")
_Whole = TypeVar("_Whole", bound=Sized)


class QuoteError(InputError):
    """A quote that does not close, or has text after it."""


class Syntax(ABC):
    """What differs between JSON, CSV and plain lines. Equal ones can share a file."""

    #: Whether each line that is not blank is a record. If not, `split` is overridden.
    by_line = True
    #: False if a quote is a character like any other, as in many TSV files.
    quoted = True
    #: Whether `count` and `reader` are overridden, to take many lines at once.
    by_block = False
    #: Whether a value can be an object. If so, `reaching` is overridden.
    nests = False

    def count(self, block: bytes, types: Types) -> int | None:
        """The records in a block of UTF-8, if it is sound and changes none of the types."""
        return None

    def reader(self, schema: pa.Schema) -> Callable[[bytes], pa.Table | None]:
        """A function that gives those columns of a block of UTF-8, or None if it cannot."""
        return lambda block: None

    def reaching(self, keys: nesting.Keys) -> Self:
        """The syntax with a nested field as a column."""
        raise NotImplementedError

    def records(self, text: Text, block: Block) -> Iterator[Record]:
        return self.split(text.lines(*block))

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

    def is_totals(self, record: Record) -> bool:
        """Whether a file's last record is labelled as a spreadsheet's row of sums is."""
        return False

    def before(self, written: str) -> str:
        """What a copy puts before more records. A file's last line may lack its end."""
        return "" if written.endswith(("\n", "\r")) else "\n"

    def footer(self) -> str:
        """What a copy puts after its last record."""
        return ""


@dataclass(frozen=True)
class TextPart:
    """One file of JSON, CSV or plain lines, as a table and perhaps as vectors."""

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
    #: The columns that hold objects, each as a struct of the fields that were seen in it.
    objects: tuple[pa.Field, ...] = ()
    #: The line of the last record, if that seems to hold the totals of the others.
    totals_line: int | None = None

    @property
    def name(self) -> str:
        return self.text.name

    @property
    def legacy_encoding(self) -> str | None:
        return self.text.legacy_encoding

    def with_field(self, wanted: str) -> "TextPart":
        """The part with the nested field that a dotted path names as a column."""
        known = {field.name: field.type for field in (*self.schema, *self.objects)}
        keys, kind = nesting.find_field(pa.schema(known), wanted, self.name)
        schema = self.schema.append(pa.field(".".join(keys), cells.as_read(kind)))
        return replace(self, syntax=self.syntax.reaching(keys), schema=schema)

    def _records(self, start: int, stop: int) -> Iterator[Record]:
        if start >= stop:
            return iter(())
        at = bisect.bisect_right(self.cuts, start) - 1
        records = self.syntax.records(self.text, Block(*self.places[at]))
        return islice(records, start - self.cuts[at], stop - self.cuts[at])

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        if start >= stop:
            return
        schema = pa.schema([self.schema.field(name) for name in columns])
        at = bisect.bisect_right(self.cuts, start) - 1
        row, read = self.cuts[at], self.syntax.reader(schema)
        for _, batch in _taken(self.text, self.syntax, self.places[at], read):
            wanted = batch[max(start - row, 0) : stop - row] if row + len(batch) > start else []
            if isinstance(wanted, pa.Table):
                yield wanted
            elif wanted:
                with reading(self.name, "table"):
                    table = pa.table(self.syntax.columns(wanted, schema), schema=schema)
                yield table
            if (row := row + len(batch)) >= stop:
                return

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


def _read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same blocks, each read and decompressed while the one before it is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _taken(
    text: Text,
    syntax: Syntax,
    place: tuple[int, int],
    take: Callable[[bytes], _Whole | None],
    ahead: bool = False,
) -> Iterator[tuple[tuple[int, int], _Whole | list[Record]]]:
    """What `take` makes of each block, or else the block's records in batches; and their places."""
    number, start = place
    blocks = text.blocks(start) if syntax.by_block else iter([(start, None)])
    for offset, data in _read_ahead(blocks) if ahead else blocks:
        stop_if_unwanted()
        whole = take(data) if data and (data.isascii() or text.encoding == "utf-8") else None
        if whole is not None:
            yield (number, offset), whole
            number += len(whole)
        else:
            records = syntax.records(text, Block(number, offset, data))
            yield from ((batch[0][:2], batch) for batch in batches(records))
            number += len((data or b"").splitlines())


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
        return batches(self.syntax.records(self.text, Block(self.first, self.offset)))


def scan(opened: Opened, skipped: Iterable[str] = (), typed: bool = True) -> TextPart:
    """Read a file through, so that a fault or a wider type on its last line is known at once."""
    text, syntax, start = opened.text, opened.syntax, (opened.first, opened.offset)
    left_out = dict.fromkeys(skipped, cells.TEXT)
    types: Types = {name: pa.null() for name in opened.names if name not in left_out}
    marks: list[tuple[int, tuple[int, int]]] = []
    rows, step, hollow, totals = 0, 1, 0, None

    def counted(block: bytes) -> range | None:
        count = syntax.count(block, types | left_out) if typed else None
        return None if count is None else range(count)

    ahead = text.compression is not None  # Plain reading costs less than handing blocks over.
    for number, (place, batch) in enumerate(_taken(text, syntax, start, counted, ahead)):
        if number == 0 or (number % step == 0 and text.compression is None):
            marks.append((rows, place if number else start))
            if len(marks) > _MOST_CUTS:
                marks, step = marks[::2], 2 * step
        if typed and isinstance(batch, list):
            settled = [name for name, kind in (types | left_out).items() if kind == cells.TEXT]
            for name, kind in syntax.types(batch, frozenset(settled)).items():
                types[name] = cells.widen(types.get(name, pa.null()), kind)
        if len(types) > MOST_COLUMNS:
            raise InputError(f"{text.name} has over {MOST_COLUMNS:,} columns")
        empty = isinstance(batch, list) and all(record[2].strip() == "[]" for record in batch)
        if (hollow := hollow + len(batch) if empty else 0) > MOST_EMPTY_LISTS:
            raise InputError(
                f"{text.name} has over {MOST_EMPTY_LISTS:,} records in a row that are only [], "
                f"around line {place[0]}: delete them"
            )
        totals = batch[-1][0] if isinstance(batch, list) and syntax.is_totals(batch[-1]) else None
        rows += len(batch)
    cuts, places = tuple(row for row, _ in marks), tuple(place for _, place in marks)
    schema = pa.schema({name: cells.as_read(kind) for name, kind in types.items()})
    objects = tuple(pa.field(*pair) for pair in types.items() if pa.types.is_struct(pair[1]))
    return TextPart(text, syntax, rows, cuts, places, schema, objects=objects, totals_line=totals)


def scan_vectors(opened: Opened, wanted: str | None) -> TextPart:
    """The file with its vectors found, and left out of its schema."""
    name, syntax = opened.text.name, opened.syntax
    if (first := next(opened.batches(), None)) is None:
        return scan(opened)
    try:
        chosen = vector_columns(_telling(syntax, first), wanted, name, loose=True)
        if widest := max(map(len, syntax.numbers(first[:1], chosen))):
            require_width(widest, name)
        part = scan(opened, chosen)
    except NoVectorsError:
        # The first records may all be null, and a nested field is known only after a pass.
        whole = nesting.with_fields(part := scan(opened), wanted)
        chosen, syntax = vector_columns(whole.schema, wanted, name, loose=True), whole.syntax
    left_out = frozenset(chosen)
    rest = pa.schema([field for field in part.schema if field.name not in left_out])
    part = replace(part, syntax=syntax, schema=rest, chosen=chosen)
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
    types = {name: cells.as_read(kind) for name, kind in syntax.types(batch, frozenset()).items()}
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
    for name in names:
        if isinstance(part, View):
            part = part.through(name, partial(as_text, names=[name]))
        else:
            part = retyped(part, {name: cells.TEXT})
    return part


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
    holding = [part for part in parts if isinstance(part, TextPart) and part.objects]
    objects = tuple(reduce(cells.widen, (pa.struct(one.objects) for one in holding), pa.struct([])))

    def like_the_rest(part: TablePart) -> TablePart:
        if isinstance(part, TextPart) and part.syntax.nests:
            part = replace(part, objects=objects)
        return retyped(part, types)

    return tuple(map(like_the_rest, parts)) if len(parts) > 1 else tuple(parts)
