"""Chats: lists of turns, each with a `role` and a `content`, or a `from` and a `value`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa

from daskdedup.formats.naming import folded
from daskdedup.formats.tables import arrow
from daskdedup.formats.text.json_limits import require_modest

#: The usual names of a column of chats.
NAMES = ("messages", "conversations", "conversation")
_SPEAKER, _SPEECH = {"role", "from"}, {"content", "value"}
_ROLES = {"human": "user", "gpt": "assistant"}
_INSTRUCTING = ("system", "developer")


def is_usual(name: str) -> bool:
    return folded(name).rpartition(".")[2] in NAMES


def is_chat_type(kind: pa.DataType) -> bool:
    item = getattr(kind, "value_type", pa.null())
    return pa.types.is_struct(item) and _is_turn({field.name: None for field in item})


def _is_turn(value: Any) -> bool:
    return type(value) is dict and bool(value.keys() & _SPEAKER and value.keys() & _SPEECH)


def parsed(cell: str | None) -> list[Any] | None:
    """The chat that a text spells in JSON; None if it spells none."""
    if cell and cell[0] == "[":
        with suppress(ValueError, RecursionError):
            require_modest(cell, "a text", 1)  # What is too large to parse is no chat.
            try:
                value = orjson.loads(cell)
            except orjson.JSONDecodeError:  # Python writes NaN and half a surrogate pair.
                value = json.loads(cell, strict=False)
            return list(value) if any(map(_is_turn, value)) else None
    return None


@lru_cache(maxsize=256)
def _role(name: str) -> str:
    return _ROLES.get(name := folded(name), name)


def _words(content: Any) -> str:
    """What a turn says: a text, or the texts among its parts."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(_words, content)))
    if isinstance(content, dict):
        return _words(content.get("text"))
    return "" if content is None else str(content)


def _calls(turn: dict[str, Any]) -> Iterator[str]:
    """The name and the arguments of each tool that a turn calls, without the call's own id."""
    calls = turn.get("tool_calls")
    for call in [*(calls if type(calls) is list else ()), turn.get("function_call")]:
        if type(call) is dict and type(tool := call.get("function") or call) is dict:
            yield f"{tool.get('name') or ''} {tool.get('arguments') or ''}".strip()


def _turns(chat: list[Any], roles: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The role and the words of each turn that counts and says something."""
    wanted = set(map(_role, roles))
    for turn in chat:
        if type(turn) is dict:
            role = _role(str(turn.get("role") or turn.get("from") or ""))
            counts = role in wanted if wanted else role not in _INSTRUCTING
            said = _words(turn.get("content")) or _words(turn.get("value"))
            if counts and (words := "\n".join(filter(None, [said, *_calls(turn)]))):
                yield role, words


def _spoken(chat: list[Any] | None, roles: tuple[str, ...]) -> bytes | None:
    text = "\n".join(words for _, words in _turns(chat or [], roles))
    return text.encode(errors="backslashreplace") or None


def texts(name: str, roles: tuple[str, ...], table: pa.Table) -> pa.Array | pa.ChunkedArray:
    """A column with each chat as its turns' text, or null if none counts. Other texts stay.

    With no `roles`, all turns count but those of the system and the developer.
    """
    import pyarrow.compute as pc

    column, kind = table[name], pa.large_string()
    if not arrow.is_text(arrow.plain_type(column.type)):
        return pa.array([_spoken(chat, roles) for chat in column.to_pylist()], kind)
    column = column.cast(kind)
    # As bytes, since Parquet does not check that its strings are UTF-8.
    cells = column.cast(pa.large_binary())
    listed = pc.starts_with(cells, "[").fill_null(False)
    given = cells.filter(listed).to_pylist()
    read = [_if_chat(cell, is_usual(name), roles) for cell in given]
    if read == given:
        return column
    whole = cells.combine_chunks(), listed.combine_chunks(), pa.array(read, pa.large_binary())
    return pc.replace_with_mask(*whole).view(kind)


def _if_chat(cell: bytes, usual: bool, roles: tuple[str, ...]) -> bytes | None:
    chat = parsed(cell.decode(errors="replace"))
    return _spoken(chat, roles) if chat or (cell == b"[]" and usual) else cell


def shown(cell: str, roles: tuple[str, ...]) -> str:
    """A cell as a person reads it: a chat's turns that count, each after its role.

    >>> shown('[{"from": "system", "value": "Be brief."}, {"from": "human", "value": "Hi"}]', ())
    'user: Hi'
    """
    turns = "\n".join(f"{role}: {words}" for role, words in _turns(parsed(cell) or [], roles))
    return turns.encode(errors="backslashreplace").decode() or cell
