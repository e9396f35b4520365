"""The columns of a table that hold its texts."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import naming
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.parts import TablePart, View
from daskdedup.formats.tables import arrow
from daskdedup.formats.text.scanning import as_text


def text_columns(part: TablePart, wanted: Sequence[str]) -> tuple[str, ...]:
    """The columns that are named, as the part spells them, or else its one clear column of text."""
    return tuple(with_column(part, name)[1] for name in wanted) or (_text_column(part),)


def as_texts(
    part: TablePart, wanted: Sequence[str], roles: tuple[str, ...] | None
) -> tuple[TablePart, tuple[str, ...]]:
    """A part that gives those columns as text, and its names for them. `Way` explains `roles`."""
    names = []
    for one in wanted:
        part, name = with_column(part, one)
        if name in names:
            raise InputError(f"a column is named twice in {naming.shown(wanted)}: give each once")
        names.append(name)
        part = _as_text(name, part)
        kind = part.schema.field(name).type
        if not _holds_text(kind) and kind != pa.null():
            raise InputError(f'{part.name}: column "{name}" holds {kind}, not text')
    return part, tuple(names)


def _as_text(name: str, part: TablePart) -> TablePart:
    if isinstance(part, View):
        return part.through(name, partial(_as_text, name))
    return as_text(part, [name])


def _holds_text(kind: pa.DataType) -> bool:
    return arrow.is_text(arrow.plain_type(kind))


def _text_column(part: TablePart) -> str:
    strings = [field.name for field in part.schema if _holds_text(field.type)]
    named = [name for name in part.schema.names if naming.folded(name) == "text"]
    found = named or [name for name in strings if not naming.is_familiar(name)]
    if len(found) != 1:
        raise InputError(
            f"{part.name} has no one clear column of text: "
            f"choose with text= (--text) from {naming.shown(part.schema.names)}"
        )
    return str(found[0])
