"""Columns in the names of folders, such as `lang=en`, as Hive, Spark and pyarrow write them."""

from collections.abc import Iterable, Sequence
from functools import partial
from urllib.parse import unquote

import pyarrow as pa

from daskdedup.formats.derived import Derived
from daskdedup.formats.naming import folded
from daskdedup.formats.parts import TablePart
from daskdedup.formats.text import cells

_NULL = "__HIVE_DEFAULT_PARTITION__"
_MARK = {b"daskdedup": b"partition"}


def named_by(path: str) -> dict[str, str | None]:
    """The columns that the folders above a file name, with their values as text.

    >>> named_by("data/lang=pt%20BR/year=__HIVE_DEFAULT_PARTITION__/a=1.parquet")
    {'lang': 'pt BR', 'year': None}
    """
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if folder.isprintable())
    return {
        unquote(name): None if value == _NULL else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def values(paths: Iterable[str]) -> list[dict[str, pa.Scalar]]:
    """Each file's value of every column: an integer if all are, and null if it has no folder."""
    each = list(map(named_by, paths))
    kinds = {}
    for name in dict.fromkeys(name for own in each for name in own):
        spelled = [own[name] for own in each if own.get(name) is not None]
        whole = all(spelled) and cells.type_of(list(filter(None, spelled)), ".") == pa.int64()
        kinds[name] = pa.int64() if whole else cells.TEXT
    return [
        {name: pa.scalar(own.get(name), cells.TEXT).cast(kind) for name, kind in kinds.items()}
        for own in each
    ]


def with_partitions(parts: Sequence[TablePart]) -> tuple[TablePart, ...]:
    """Files with their folders' columns. A column in the file itself wins."""

    def extended(part: TablePart, own: dict[str, pa.Scalar]) -> TablePart:
        for name, value in own.items():
            if folded(name) not in map(folded, part.schema.names):
                field = pa.field(name, value.type, metadata=_MARK)
                part = Derived(part, field, (), partial(_repeated, value))
        return part

    return tuple(map(extended, parts, values(part.name for part in parts)))


def _repeated(value: pa.Scalar, table: pa.Table) -> pa.Array:
    return pa.repeat(value, len(table))


def stored_fields(schema: pa.Schema) -> list[pa.Field]:
    """The columns in the file itself: a folder's is never guessed to be the ids or the text."""
    return [field for field in schema if field.metadata != _MARK]
