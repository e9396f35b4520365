"""Fields inside a table's columns, which a dotted path such as `meta.score` names."""

from collections.abc import Iterable, Iterator
from typing import Protocol, Self, TypeVar

import pyarrow as pa

from daskdedup.formats.naming import NoColumnError, find_column, folded, shown

#: The names that lead from a column to a field inside it.
Keys = tuple[str, ...]


class _Nesting(Protocol):
    @property
    def schema(self) -> pa.Schema: ...

    def with_field(self, wanted: str) -> Self: ...


_Part = TypeVar("_Part", bound=_Nesting)


def walk(fields: Iterable[pa.Field], above: Keys = ()) -> Iterator[tuple[Keys, pa.DataType]]:
    """The keys and the type of every field, at any depth."""
    for field in fields:
        yield (keys := (*above, field.name)), field.type
        if pa.types.is_struct(field.type):
            yield from walk(field.type, keys)


def paths(schema: pa.Schema) -> dict[str, tuple[Keys, pa.DataType]]:
    """The columns, then the fields inside them. A name with a dot wins over a path.

    >>> list(paths(pa.schema({"meta": pa.struct({"score": pa.int64()}), "id": pa.int64()})))
    ['meta', 'id', 'meta.score']
    """
    found: dict[str, tuple[Keys, pa.DataType]] = {}
    for keys, kind in sorted(walk(schema), key=lambda pair: len(pair[0])):
        found.setdefault(".".join(keys), (keys, kind))
    return found


def holders(names: Iterable[str], wanted: str) -> list[str]:
    """The names that a path may lie inside, longest first. None, if it is itself one of them."""
    names = list(names)
    if folded(wanted) in map(folded, names):
        return []
    above = (name for name in names if folded(wanted).startswith(f"{folded(name)}."))
    return sorted(above, key=len, reverse=True)


def find_field(schema: pa.Schema, wanted: str, file: str) -> tuple[Keys, pa.DataType]:
    """The keys and the type of the field that a path names, in any case if only one is."""
    known = paths(schema)
    for holder in holders(known, wanted):
        if pa.types.is_struct(kind := known[holder][1]):
            raise NoColumnError(
                f'{file} has no column "{wanted}"; the fields of "{holder}" are '
                f"{shown([field.name for field in kind])}"
            )
    return known[find_column(list(known), wanted, file)]


def with_fields(part: _Part, wanted: str | None) -> _Part:
    """A file's part with those of some names, given between commas, that are paths."""
    for name in (wanted or "").split(","):
        if holders(part.schema.names, name):
            part = part.with_field(name)
    return part


def inside(keys: Keys, table: pa.Table | pa.RecordBatch) -> pa.Array | pa.ChunkedArray:
    """A field's values. They are null wherever a struct around the field is."""
    column = table.column(keys[0])
    for key in keys[1:]:
        column = column.flatten()[[field.name for field in column.type].index(key)]
    return column
