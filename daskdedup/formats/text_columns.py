"""The columns of a table that hold its texts."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import chats, naming
from daskdedup.formats.derived import Derived
from daskdedup.formats.locations import is_location
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.partitions import stored_fields
from daskdedup.formats.parts import TablePart
from daskdedup.formats.tables import arrow
from daskdedup.formats.tables.picks import spelled
from daskdedup.formats.text.scanning import as_text

# The first rows, by which a column is judged when none is named.
_SAMPLE_ROWS = 200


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
        part = as_text(part, [name])
        kind = part.schema.field(name).type
        if roles is not None and (_holds_text(kind) or _is_chats(kind)):
            made = partial(chats.texts, name, roles)
            part = Derived(part, pa.field(name, pa.large_string()), (name,), made)
        elif not _holds_text(kind) and kind != pa.null():
            raise InputError(f'{part.name}: column "{name}" holds {kind}, not text')
    return part, tuple(names)


def column_doubts(part: TablePart, wanted: Sequence[str], by_roles: bool) -> list[str]:
    """Warnings of columns that can be read as text, but do not hold what the user expects."""
    found, talks = [], False
    for one in wanted:
        part, name = with_column(part, one)
        kind = part.schema.field(name).type
        if arrow.is_number(kind) or kind == pa.bool_():
            found.append(
                f'column "{name}" holds {"booleans" if kind == pa.bool_() else "numbers"}, which '
                "are compared as text: if that is a slip, name the column of texts (--text)"
            )
        elif by_roles and _holds_text(kind):
            talks |= any(map(chats.parsed, _sample(part, [name])[name]))
        talks |= _is_chats(kind)
    if by_roles and not talks:
        found.append(
            f"roles (--roles) chooses the turns of chats, and the first rows of "
            f"{naming.shown(wanted)} hold none: other texts count in full"
        )
    return found


def _is_chats(kind: pa.DataType) -> bool:
    return chats.is_chat_type(kind) or arrow.is_void(kind)


def _holds_text(kind: pa.DataType) -> bool:
    return arrow.is_text(arrow.plain_type(kind))


def _sample(part: TablePart, names: Sequence[str]) -> dict[str, list[str]]:
    """The texts in the first rows of some columns, but for null and empty ones."""
    tables = list(part.records(0, min(part.rows, _SAMPLE_ROWS), names)) if names else []
    return {n: [text for t in tables for text in map(spelled, t[n]) if text] for n in names}


def _text_column(part: TablePart) -> str:
    """The column named `text`, or else the one of chats, or else the one of strings."""
    fields = stored_fields(part.schema)
    strings = [field.name for field in fields if _holds_text(field.type)]
    named = [field.name for field in fields if naming.folded(field.name) == "text"]
    others = [name for name in strings if not naming.is_familiar(name)]
    sample = _sample(part, [name for name in named or others if strings.count(name) == 1])
    talks = [field.name for field in fields if chats.is_chat_type(field.type)]
    talks += [name for name, texts in sample.items() if any(map(chats.parsed, texts))]
    found = named or list(filter(chats.is_usual, talks)) or talks or others
    if len(found) != 1:
        raise InputError(
            f"{part.name} has no one clear column of text: "
            f"choose with text= (--text) from {naming.shown(part.schema.names)}"
        )
    _require_prose(part, found[0], sample.get(found[0], []))
    return str(found[0])


def _require_prose(part: TablePart, name: str, texts: Sequence[str]) -> None:
    """Refuse paths and URLs: those of different files look alike to a model of text."""
    if 2 * len(locations := list(filter(is_location, texts))) > len(texts):
        raise InputError(
            f'{part.name}: column "{name}" holds file paths or URLs, such as '
            f"{locations[0][:80]!r}, and their names say little of their content. To compare the "
            f"files, name the column with image= or video= (--image, --video); to compare the "
            f'names themselves, give text="{name}" (--text {name})'
        )
