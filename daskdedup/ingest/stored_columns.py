"""Columns that a run holds itself, since no file has them: a frame's, and those of `assign`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import pyarrow as pa

from daskdedup.formats.parts import Chain, Columns, Over, TablePart, View
from daskdedup.store.folder import Folder
from daskdedup.store.records import TableEntry, read_table

_BATCH_ROWS = 4096


def schema_text(schema: pa.Schema) -> str:
    """A schema as a mark or a manifest holds it."""
    return str(schema.remove_metadata().serialize().to_pybytes().hex())


def _schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text)))


def stored_names(entry: TableEntry) -> list[str]:
    return list(_schema(entry.schema).names)


def common_schema(texts: Iterable[str]) -> tuple[pa.Schema, dict[str, list[str]]]:
    """The columns that have one type in all those schemas; and the types of those that do not."""
    schemas, fields, mixed = list(map(_schema, dict.fromkeys(texts))), [], {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        try:
            own = [pa.schema([schema.field(name)]) for schema in schemas]
            fields.append(pa.unify_schemas(own, promote_options="permissive").field(0))
        except (pa.ArrowException, KeyError):
            mixed[name] = sorted({str(s.field(name).type) for s in schemas if name in s.names})
    return pa.schema(fields), mixed


def with_all_stored(
    base: Columns | None, root: Folder, entries: Sequence[TableEntry]
) -> Columns | None:
    """A table with the columns that a finished run holds."""
    for entry in entries:
        base = with_stored(base, root, entry, entry.path, root.path)
    return base


def with_stored(
    base: Columns | None, root: Folder, entry: TableEntry, digest: str, name: str
) -> Columns:
    """A table with the stored columns added. They hide any of its own that have their names."""
    stored = _Stored(root / entry.path, name, _schema(entry.schema), entry.step, 0, 0)
    runs = [(start, stop) for start, stop in pairwise(entry.edges) if start < stop]
    own: Chain[TablePart] = Chain(tuple(replace(stored, first=a, rows=b - a) for a, b in runs))
    if base is None:
        return Columns(own, digest)
    return Columns(beside(base.chain, own), [base.identity, digest], base.here)


def beside(base: Chain[TablePart], more: Chain[TablePart]) -> Chain[TablePart]:
    """A table with the columns of another that has the same rows, in whatever parts."""
    starts = accumulate((part.rows for part in base.parts), initial=0)
    return Chain(
        tuple(
            _Overlaid(part, _Window(more, start, part.rows))
            for part, start in zip(base.parts, starts, strict=False)
        )
    )


@dataclass(frozen=True)
class _Window:
    """The `rows` of a chain from `first` on, as one part."""

    chain: Chain[TablePart]
    first: int
    rows: int
    name: str = "the store"
    cuts: None = None

    @property
    def schema(self) -> pa.Schema:
        return self.chain.parts[0].schema

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        for own in self.chain.stretches(self.first + start, self.first + stop):
            yield from own.part.records(own.start, own.stop, columns)


@dataclass(frozen=True)
class _Stored:
    """The `rows` from `first` on. A table starts there, and at every `step` rows after."""

    folder: Folder
    name: str
    schema: pa.Schema
    step: int
    first: int
    rows: int

    @property
    def cuts(self) -> Sequence[int]:
        return range(0, self.rows, self.step)

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        start, stop = self.first + start, self.first + stop
        schema = pa.schema([self.schema.field(name) for name in columns])
        for at in range(start - (start - self.first) % self.step, stop, self.step):
            table = read_table(self.folder, at)[max(start - at, 0) : stop - at]
            for batch in table.select(list(columns)).cast(schema).to_batches(_BATCH_ROWS):
                yield pa.table(batch)

    def where(self, row: int) -> str:
        return f"{self.name}: row {self.first + row}"


@dataclass(frozen=True)
class _Overlaid(Over, View):
    added: TablePart

    @property
    def schema(self) -> pa.Schema:
        added = self.added.schema
        return pa.schema(
            [*(one for one in self.part.schema if one.name not in added.names), *added]
        )

    def through(self, column: str, change: Callable[[TablePart], TablePart]) -> TablePart:
        nested = column not in self.part.schema.names and column.partition(".")[0]
        if {column, nested}.intersection(self.added.schema.names):
            return replace(self, added=change(self.added))
        return replace(self, part=change(self.part))

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        added = [name for name in columns if name in self.added.schema.names]
        own = [name for name in columns if name not in added]
        if not own or not added:
            yield from (self.added if added else self.part).records(start, stop, columns)
            return
        more = self.added.records(start, stop, added)
        held: list[pa.Table] = []
        for table in self.part.records(start, stop, own):
            while sum(map(len, held)) < len(table):
                held.append(next(more))
            joined = pa.concat_tables(held)
            held = [joined[len(table) :]]
            for name in added:
                table = table.append_column(name, joined[name][: len(table)])
            yield table.select(list(columns))
