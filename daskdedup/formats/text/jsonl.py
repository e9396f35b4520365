"""JSON Lines: one object a line. A line that is a bare list is a vector."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from types import NoneType
from typing import Any

import orjson
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import content, examine
from daskdedup.formats.text.format import TextFormat
from daskdedup.formats.text.scanning import Opened, Record, Syntax, Types
from daskdedup.formats.text.spelling import json_objects

_SCALARS = {NoneType: pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


@dataclass(frozen=True)
class JsonLines(Syntax):
    name: str = field(compare=False)

    def _object(self, record: Record) -> dict[str, Any]:
        try:
            value = orjson.loads(record[2])
        except orjson.JSONDecodeError:
            value = self._tolerantly(record)
        if type(value) is dict:
            return value
        if type(value) is list and not any(isinstance(item, dict | list) for item in value[:1]):
            return {"embedding": value}
        raise InputError(
            f"{self.name}: line {record[0]} is {record[2].strip()!r:.40}, not one JSON object: "
            "write one record a line"
        )

    def _tolerantly(self, record: Record, **options: Any) -> Any:
        """Parse as Python does, which writes NaN, Infinity and half a surrogate pair."""
        try:
            return json.loads(content(record[2]), strict=False, **options)
        except (ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"{error.msg} at character {error.pos + 1}"
            if record[2].strip() in ("[", "{"):
                cause = "a value spread over several lines"
            raise InputError(
                f"{self.name}: line {record[0]} is not JSON Lines ({cause}): "
                "write one whole record a line"
            ) from None

    def types(self, batch: Sequence[Record], skipped: frozenset[str]) -> Types:
        found: dict[str, list[Any]] = {}
        for record in batch:
            for name, value in self._object(record).items():
                if name not in skipped:
                    found.setdefault(name, []).append(value)
        return {name: _type_of(values) for name, values in found.items()}

    def columns(self, batch: Sequence[Record], schema: pa.Schema) -> list[pa.Array]:
        objects, columns = list(map(self._object, batch)), []
        for name, kind in zip(schema.names, schema.types, strict=True):
            values = [one.get(name) for one in objects]
            if kind == cells.TEXT:
                columns.append(self._texts(values, batch, name))
            elif kind == pa.float64():
                columns.append(pa.array([v if v is None else float(v) for v in values], kind))
            else:
                columns.append(pa.array(values, kind))
        return columns

    def _texts(self, values: list[Any], batch: Sequence[Record], name: str) -> pa.Array:
        """Strings as they are, numbers as they were typed, and anything else as JSON."""
        for at, value in enumerate(values):
            if type(value) is float:
                values[at] = self._tolerantly(batch[at], parse_float=str, parse_int=str)[name]
            if type(values[at]) not in (str, NoneType):
                values[at] = json.dumps(value, ensure_ascii=False)
        try:
            return pa.array(values, cells.TEXT)
        except UnicodeError:
            return pa.array([v and v.encode(errors="backslashreplace") for v in values], cells.TEXT)

    def numbers(self, batch: Sequence[Record], names: Sequence[str]) -> list[Sequence[Any]]:
        objects = map(self._object, batch)
        if len(names) > 1:
            return [[one.get(name) for name in names] for one in objects]
        return [_vector(one.get(names[0])) for one in objects]

    def extended(self, batch: Sequence[Record], added: pa.Table) -> list[str]:
        pairs = zip(batch, json_objects(added), strict=True)
        return [_with_members(record[2], members.decode()[1:]) for record, members in pairs]


def _with_members(line: str, members: str) -> str:
    """A line with more members, given as a JSON object without its opening brace."""
    body = line.rstrip()
    if body.endswith("]"):
        return f'{{"embedding":{content(body)},{members}{line[len(body) :]}'
    comma = "" if body[:-1].rstrip().endswith("{") else ","
    return f"{body[:-1]}{comma}{members}{line[len(body) :]}"


def _vector(value: Any) -> Sequence[Any]:
    if isinstance(value, list):
        return value
    # pandas writes a missing list as NaN.
    return () if value is None else cells.listed(str(value))


def _type_of(values: list[Any]) -> pa.DataType:
    kinds, found = set(map(type, values)), pa.null()
    if int in kinds and not cells.fits_int64([v for v in values if type(v) is int]):
        return cells.TEXT
    for kind in kinds:
        if kind is list:
            inner = set(map(type, chain.from_iterable(v for v in values if type(v) is list)))
            numbers = cells.FLOATS if float in inner else cells.INTEGERS
            found = cells.widen(found, numbers if inner <= {int, float, NoneType} else cells.TEXT)
        else:
            found = cells.widen(found, _SCALARS.get(kind, cells.TEXT))
    return found


FORMAT = TextFormat(lambda path: Opened(examine(path), JsonLines(path)))
