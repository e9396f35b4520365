"""Columns: copy the input's ids, or the columns that order and group rows, into the run folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import arrow, sort_keys
from daskdedup.formats.parts import Stretch, TablePart
from daskdedup.formats.source import Columns, Source
from daskdedup.stages.ingest import reading_spans
from daskdedup.stages.layout import Layout
from daskdedup.stages.stage import Done, Facts, Runner
from daskdedup.store.records import encode_table, table_name
from daskdedup.store.units import Output


@dataclass(frozen=True)
class Wanted:
    """Columns found in every part of a table, each with the one type that it will have."""

    columns: Columns
    schema: pa.Schema
    required: bool = False


def _find(columns: Columns, names: Sequence[str]) -> pa.Schema:
    fields = []
    for name in names:
        kind = pa.null()
        for part in columns.chain.parts:
            found = arrow.find_column(part.schema.names, name, part.name)
            own = arrow.plain_type(part.schema.field(found).type)
            try:
                both = [pa.schema([(name, kind)]), pa.schema([(name, own)])]
                kind = pa.unify_schemas(both, promote_options="permissive").field(0).type
            except pa.ArrowException:
                raise InputError(
                    f'{part.name}: column "{name}" holds {own}, earlier files hold {kind}'
                ) from None
        fields.append((name, kind))
    return pa.schema(fields)


def find_ids(source: Source) -> Wanted | None:
    if source.ids is None or source.id_column is None or not source.rows:
        return None
    schema = _find(source.ids, [source.id_column])
    if not arrow.is_id(kind := schema.field(0).type):
        raise InputError(
            f'{source.ids.chain.parts[0].name}: column "{source.id_column}" holds {kind}: '
            "ids are integers or strings"
        )
    return Wanted(source.ids, schema, required=True)


def find_keys(source: Source, names: Sequence[str]) -> Wanted:
    """The columns that `keep=` and `within=` name."""
    hint = 'keep= takes "hard", "easy", "random", "first" or columns, such as "quality:desc"'
    if source.table is None:
        raise InputError(f'the input has no columns, so none is "{names[0]}"; {hint}')
    try:
        schema = _find(source.table, list(dict.fromkeys(names)))
    except InputError as error:
        raise InputError(f"{error}; {hint}") from None
    for field in schema:
        if not sort_keys.is_sortable(field.type):
            raise InputError(f'column "{field.name}" holds {field.type}, which has no order')
    return Wanted(source.table, schema)


def store(runner: Runner, name: str, wanted: Wanted, layout: Layout) -> Done:
    """Each unit reports `longest`: by column, the bytes in its longest string."""
    columns = wanted.columns
    stage = runner.stage(name, columns.identity, wanted.schema.names, layout.block)
    works = [
        partial(
            _store,
            columns.chain.stretches(*layout.bounds(span)),
            wanted.schema,
            wanted.required,
            layout,
            span,
        )
        for span in reading_spans(columns.chain, layout)
    ]
    try:
        return stage.run(works, columns.here)
    except InputError:
        stage.discard()
        raise


def _store(
    stretches: Sequence[Stretch[TablePart]],
    schema: pa.Schema,
    required: bool,
    layout: Layout,
    span: range,
    output: Output,
) -> Facts:
    longest = dict.fromkeys(schema.names, 0)
    tables = _conformed(stretches, schema, required)
    for block, table in zip(span, table_blocks(tables, layout, span), strict=True):
        output.file(table_name(block), encode_table(table))
        for name in longest:
            longest[name] = max(longest[name], sort_keys.longest(table[name]))
    return {"longest": longest}


def _conformed(
    stretches: Sequence[Stretch[TablePart]], schema: pa.Schema, required: bool
) -> Iterator[pa.Table]:
    for stretch in stretches:
        part, row = stretch.part, stretch.start
        names = [arrow.find_column(part.schema.names, name, part.name) for name in schema.names]
        for table in part.records(stretch.start, stretch.stop, names):
            if required and table.column(0).null_count:
                row += table.column(0).to_pylist().index(None)
                raise InputError(f'{part.name}: column "{names[0]}" has no id in row {row}')
            row += len(table)
            try:
                yield table.rename_columns(schema.names).cast(schema)
            except pa.ArrowException as error:
                raise InputError(f"{part.name}: columns {names}: {error}") from None


def table_blocks(tables: Iterator[pa.Table], layout: Layout, span: range) -> Iterator[pa.Table]:
    """Tables of any size, as the span's blocks."""
    held: list[pa.Table] = []
    for block in span:
        start, stop = layout.bounds(block)
        while sum(map(len, held)) < stop - start:
            if (table := next(tables, None)) is None:
                raise InputError(f"the input's columns end before row {stop - 1}")
            held.append(table)
        joined = pa.concat_tables(held, promote_options="permissive")
        yield joined.slice(0, stop - start)
        held = [joined.slice(stop - start)]
