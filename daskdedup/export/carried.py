"""The columns of a run's source that a table of decisions carries, block by block."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.export.originals import find_originals, recorded, source_columns
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.naming import NoColumnError
from daskdedup.formats.parts import TablePart
from daskdedup.formats.tables import arrow
from daskdedup.ingest.columns import table_blocks
from daskdedup.ingest.stored_columns import stored_names, with_all_stored
from daskdedup.results.result import Result
from daskdedup.store.layout import Layout

#: Before a name, it asks for the source's column and not for the decision of that name.
PREFIX = "source."
#: A file, and its own name for each of the wanted columns that it has.
_Having = tuple[TablePart, dict[str, str]]


@dataclass(frozen=True)
class Carried:
    """Columns of the source. They are null in the rows of a file that lacks them."""

    schema: pa.Schema
    files: Sequence[_Having]
    #: The run, if the columns are read from its source's files.
    reading: Result | None

    def require_unchanged(self) -> None:
        if self.reading is not None and recorded(self.reading):
            find_originals(self.reading)

    def blocks(self, layout: Layout) -> Iterator[pa.Table]:
        return table_blocks(self._tables(), layout, range(layout.blocks))

    def _tables(self) -> Iterator[pa.Table]:
        for part, names in self.files:
            read = list(dict.fromkeys(names.values()))
            for table in part.records(0, part.rows, read) if read else [_rows(part.rows)]:
                own = {name: table[found] for name, found in names.items()}
                columns = [_as(one, own.get(one.name), len(table), part) for one in self.schema]
                yield pa.table(columns, schema=self.schema)


def find_carried(result: Result, names: Sequence[str]) -> Carried:
    """Those columns of a run's source. Its files are not needed if the run holds them all."""
    entries = result.manifest.columns
    held = {name for entry in entries for name in stored_names(entry)}
    bare = [name.removeprefix(PREFIX) for name in names]
    stored = all(name in held or name.partition(".")[0] in held for name in bare)
    table = with_all_stored(None, result.root, entries) if stored else source_columns(result)
    if table is None:
        raise NoColumnError(f"the run was made from vectors alone, and has no column {names[0]!r}")
    files: list[_Having] = [(part, {}) for part in table.chain.parts]
    for name in names:
        files = _with(files, name)
    schema = pa.schema([(name, _common_type(files, name)) for name in names])
    return Carried(schema, files, None if stored else result)


def _with(files: Sequence[_Having], name: str) -> list[_Having]:
    errors: list[NoColumnError] = []
    for wanted in dict.fromkeys([name, name.removeprefix(PREFIX)]):
        found, errors = list(files), []
        for at, (part, names) in enumerate(files):
            try:
                part, own = with_column(part, wanted)
                found[at] = part, names | {name: own}
            except NoColumnError as error:
                errors.append(error)
        if not errors or len(errors) < len(files):
            return found
    raise errors[0]


def _common_type(files: Sequence[_Having], name: str) -> pa.DataType:
    """The type that holds every file's values. A file that has only nulls may give any type."""
    having = [(part, names[name]) for part, names in files if name in names]
    kinds = [_plain(part.schema.field(own).type) for part, own in having]
    if (common := _unified(kinds)) is None:
        kinds = [kind for kind, one in zip(kinds, having, strict=True) if _has_values(*one)]
        if (common := _unified(kinds)) is None:
            spelled = " and ".join(dict.fromkeys(map(str, kinds)))
            raise InputError(
                f'column "{name}" holds {spelled} in different files: leave it out, or export the '
                "records to a folder with dataset= (--dataset)"
            )
    return common


def _unified(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    schemas = [pa.schema([("", kind)]) for kind in (pa.null(), *kinds)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _has_values(part: TablePart, name: str) -> bool:
    return any(one[name].null_count < len(one) for one in part.records(0, part.rows, [name]))


def _plain(kind: pa.DataType) -> pa.DataType:
    """Labels and views as the values that they stand for, which every format can hold."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.large_string() if arrow.is_text(kind) else kind


def _rows(count: int) -> pa.Table:
    return pa.table({"": pa.nulls(count)})


def _as(field: pa.Field, column: pa.ChunkedArray | None, rows: int, part: TablePart) -> pa.Array:
    if column is None or column.null_count == rows:
        return pa.nulls(rows, field.type)
    try:
        column.validate(full=True)
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f'{part.name}: column "{field.name}" cannot be read as {field.type} ({error}): '
            "leave it out, or export the records with dataset= (--dataset)"
        ) from None
