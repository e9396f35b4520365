"""JSON Lines, a block at a time. A block that these cannot take is left to the reader of lines."""

import io
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice, starmap
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from daskdedup.formats.tables import nesting
from daskdedup.formats.text import cells

_INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_VALUES: dict[pa.DataType, Any] = {
    pa.null(): None,
    pa.bool_(): bool | None,
    pa.int64(): _INT64 | None,
    pa.float64(): _INT64 | float | None,
    cells.INTEGERS: list[_INT64 | None] | None,
    cells.FLOATS: list[float | None] | None,
    cells.TEXT: str | None,
}
# msgspec's and Arrow's complaints are all of these kinds.
_REFUSALS = ValueError, RecursionError, msgspec.MsgspecError, pa.ArrowException
# Columns that take less than this share of a block are few enough to make Python objects of.
_NARROW = 0.125
# msgspec takes longer to make a type with more fields than this than a block takes line by line.
_MOST_FIELDS = 1024


def _record(kinds: pa.StructType, whole: bool, inner: bool = False) -> Any:
    """A type for objects with those fields. If `whole`, they have no others, and text is unread."""

    def value(kind: pa.DataType) -> Any:
        if pa.types.is_struct(kind):
            return _record(kind, whole, inner=True) | str | None
        return msgspec.Raw if whole and kind == cells.TEXT else _VALUES[kind]

    return msgspec.defstruct(
        "Record",
        [(f"_{at}", value(field.type), None) for at, field in enumerate(kinds)],
        rename={f"_{at}": field.name for at, field in enumerate(kinds)},
        forbid_unknown_fields=whole and not (inner and len(kinds) >= cells.MOST_FIELDS),
        gc=False,
    )


@lru_cache(maxsize=64)
def _decoder(kinds: pa.StructType, whole: bool) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(_record(kinds, whole))


def count(block: bytes, types: Mapping[str, pa.DataType]) -> int | None:
    """The lines of a block, if each is one object that has only those columns and fits them."""
    if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
        return None
    if any(islice(nesting.walk(starmap(pa.field, types.items())), _MOST_FIELDS, None)):
        return None
    with suppress(*_REFUSALS):
        # msgspec does not check that the strings which it passes over are UTF-8.
        ends = pa.array([0, len(block)], pa.int64()).buffers()[1]
        pa.Array.from_buffers(cells.TEXT, 1, [None, ends, pa.py_buffer(block)]).validate(full=True)
        return sum(map(bool, map(_decoder(pa.struct(types), True).decode, io.BytesIO(block))))
    return None


def reader(
    schema: pa.Schema, paths: Mapping[str, nesting.Keys]
) -> Callable[[bytes], pa.Table | None]:
    """A function that reads those columns from blocks whose lines are known to be sound.

    Arrow frees the GIL, and is as fast as msgspec on what it keeps. msgspec passes over the rest
    three times as fast, so it reads columns that prove to be a small share of the bytes.
    """
    keys = [paths.get(name, (name,)) for name in schema.names]
    flat, narrow = all(len(one) == 1 for one in keys), False

    def read(block: bytes) -> pa.Table | None:
        nonlocal narrow
        with suppress(*_REFUSALS):
            columns = _by_msgspec(block, schema) if narrow else _by_arrow(block, schema, keys)
            table = pa.table(columns, schema=schema)
            table.validate(full=True)  # Arrow lets half a surrogate pair through.
            narrow = flat and table.nbytes < _NARROW * len(block)
            return table
        return None

    return read


def _by_msgspec(block: bytes, schema: pa.Schema) -> list[pa.Array]:
    rows = _decoder(pa.struct(schema), False).decode_lines(block)
    return [
        pa.array(list(map(attrgetter(f"_{at}"), rows)), kind)
        for at, kind in enumerate(schema.types)
    ]


def _by_arrow(block: bytes, schema: pa.Schema, keys: list[nesting.Keys]) -> list[pa.Array]:
    from pyarrow import json

    def around(path: nesting.Keys, kind: pa.DataType) -> pa.Field:
        return pa.field(path[0], pa.struct([around(path[1:], kind)]) if path[1:] else kind)

    each = [pa.schema([around(*pair)]) for pair in zip(keys, schema.types, strict=True)]
    table = json.read_json(
        pa.BufferReader(block),
        json.ReadOptions(use_threads=False, block_size=len(block) + 1),
        json.ParseOptions(pa.unify_schemas(each), unexpected_field_behavior="ignore"),
    )
    return [nesting.inside(path, table) for path in keys]
