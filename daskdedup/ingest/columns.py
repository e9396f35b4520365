"""Columns: copy the input's ids, or the columns that order and group rows, into the run folder."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError
from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.parts import LONGEST_ID, Columns, Stretch, TablePart
from daskdedup.formats.tables import arrow
from daskdedup.ingest import sort_keys
from daskdedup.ingest.source import Source
from daskdedup.ingest.vectors import reading_spans, source_layout
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.records import encode_table, table_name
from daskdedup.store.units import Output

# What each type is stored as. Floats must be whole numbers, and bytes UTF-8.
_ID_TYPES = {
    **dict.fromkeys((pa.int64(), pa.float64(), pa.null()), pa.int64()),
    **dict.fromkeys((pa.large_string(), pa.large_binary()), pa.large_string()),
    pa.uint64(): pa.uint64(),
}
_KEEP_HINT = 'keep= takes "hard", "easy", "random", "first" or columns, such as "quality:desc"'
_WITHIN_HINT = "within= (--within) takes a column of labels, such as a class or a language"


def _types(columns: Columns, name: str) -> Iterator[tuple[TablePart, pa.DataType]]:
    for part in columns.chain.parts:
        part, found = with_column(part, name)
        yield part, arrow.plain_type(part.schema.field(found).type)


def _common_type(columns: Columns, name: str) -> pa.DataType:
    kind = pa.null()
    for part, own in _types(columns, name):
        try:
            both = [pa.schema([(name, kind)]), pa.schema([(name, own)])]
            kind = pa.unify_schemas(both, promote_options="permissive").field(0).type
        except pa.ArrowException:
            raise InputError(
                f'{part.name}: column "{name}" holds {own}, earlier files hold {kind}'
            ) from None
    return kind


def find_ids(source: Source) -> pa.Schema | None:
    """The column of ids, with the one type that holds those of every file."""
    if source.ids is None or source.id_column is None or not source.rows:
        return None
    kinds = set()
    for part, kind in _types(source.ids, source.id_column):
        if kind not in _ID_TYPES:
            raise InputError(
                f'{part.name}: column "{source.id_column}" holds {kind}: '
                "ids are integers or strings"
            )
        kinds.add(_ID_TYPES[kind])
    widest = next(kind for kind in (pa.large_string(), pa.uint64(), pa.int64()) if kind in kinds)
    return pa.schema([(source.id_column, widest)])


def find_keys(source: Source, names: Sequence[str], within: str | None = None) -> pa.Schema:
    """The columns that `keep=` and `within=` name. `within` is among `names`, if it is given."""
    hints = {name: _WITHIN_HINT if name == within else _KEEP_HINT for name in names}
    if source.table is None:
        raise InputError(f'the input has no columns, so none is "{names[0]}"; {hints[names[0]]}')
    fields = []
    for name, hint in hints.items():
        try:
            kind = _common_type(source.table, name)
        except InputError as error:
            raise InputError(f"{error}; {hint}") from None
        if not sort_keys.is_sortable(kind):
            raise InputError(f'column "{name}" holds {kind}, which has no order; {hint}')
        fields.append((name, kind))
    return pa.schema(fields)


def store_ids(runner: Runner, source: Source, schema: pa.Schema, name: str = "ids") -> Ids:
    done = _store_columns(runner, name, source.ids, schema, layout := source_layout(source), True)
    rising = _joined_rise([facts["rising"] for facts in done.facts]) is not None
    return Ids(done.folder, layout, done.digest, rising)


def store_keys(runner: Runner, name: str, source: Source, schema: pa.Schema) -> Done:
    """Store what `find_keys` found. Each unit reports every column's `longest` string, in bytes."""
    return _store_columns(runner, name, source.table, schema, source_layout(source), False)


def _store_columns(
    runner: Runner,
    name: str,
    columns: Columns | None,
    schema: pa.Schema,
    layout: Layout,
    required: bool,
) -> Done:
    assert columns is not None
    stage = runner.stage(name, columns.identity, schema.names, layout.block)
    work = partial(_store, schema, required, layout)
    works = [
        partial(work, columns.chain.stretches(*layout.bounds(span)), span)
        for span in reading_spans(columns.chain, layout)
    ]
    try:
        return stage.run(works, columns.here)
    except InputError:
        stage.discard()
        raise


def _store(
    schema: pa.Schema,
    required: bool,
    layout: Layout,
    stretches: Sequence[Stretch[TablePart]],
    span: range,
    output: Output,
) -> Facts:
    longest = dict.fromkeys(schema.names, 0)
    tables, ends = _conformed(stretches, schema, required), []
    for block, table in zip(span, table_blocks(tables, layout, span), strict=True):
        output.file(table_name(block), encode_table(table))
        for name in longest:
            longest[name] = max(longest[name], sort_keys.longest(table[name]))
        ends.append(_rising(table.column(0)) if required else None)
    return {"longest": longest, "rising": _joined_rise(ends)}


def _rising(ids: pa.ChunkedArray) -> list[Any] | None:
    """The first id and the last, if each exceeds the one before."""
    if not pc.all(pc.less(ids[:-1], ids[1:]), min_count=0).as_py():
        return None
    return [ids[0].as_py(), ids[-1].as_py()]


def _joined_rise(ends: Sequence[list[Any] | None]) -> list[Any] | None:
    """The first and last of several rising runs, if they rise as one."""
    runs = [run for run in ends if run is not None]
    if len(runs) < len(ends) or any(one[1] >= other[0] for one, other in pairwise(runs)):
        return None
    return [runs[0][0], runs[-1][1]]


def _conformed(
    stretches: Sequence[Stretch[TablePart]], schema: pa.Schema, required: bool
) -> Iterator[pa.Table]:
    for stretch in stretches:
        part, row, names = stretch.part, stretch.start, []
        for wanted in schema.names:
            part, name = with_column(part, wanted)
            names.append(name)
        for table in part.records(stretch.start, stretch.stop, names):
            where = f'{part.name}: column "{names[0]}"' if required else f"{part.name}: {names}"
            try:
                table = table.rename_columns(schema.names).cast(schema)
                table.validate(full=True)
            except pa.ArrowException as error:
                hint = "; ids are integers or strings" * required
                raise InputError(f"{where}: {error}{hint}") from None
            if required:
                _require_ids(table.column(0), where, row)
            row += len(table)
            yield table


def _require_ids(ids: pa.ChunkedArray, where: str, first_row: int) -> None:
    if ids.null_count:
        raise InputError(f"{where} has no id in row {first_row + ids.to_pylist().index(None)}")
    if sort_keys.longest(ids) > LONGEST_ID:
        row = next(n for n, one in enumerate(ids.to_pylist()) if len(one.encode()) > LONGEST_ID)
        raise InputError(
            f"{where} has an id of over {LONGEST_ID:,} bytes in row {first_row + row}: "
            "choose another column with ids= (--ids)"
        )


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
