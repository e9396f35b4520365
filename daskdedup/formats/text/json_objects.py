"""Records that are JSON objects, as columns. A record that is a bare list is a vector."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from types import NoneType
from typing import Any, Self

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.tables.nesting import Keys
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import content, if_cut_short
from daskdedup.formats.text.scanning import Record, Syntax, Types
from daskdedup.formats.text.spelling import json_objects

_SCALARS = {NoneType: pa.null(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
# Objects that lie deeper in a record are text, with no fields of their own.
_DEEPEST = 8
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


@dataclass(frozen=True)
class JsonObjects(Syntax):
    name: str = field(compare=False)
    #: The nested fields that are read as columns, by their dotted names.
    paths: Mapping[str, Keys] = field(default_factory=dict, compare=False)
    nests = True

    @abstractmethod
    def parsed(self, record: Record) -> Any:
        """A record's JSON value."""

    def reaching(self, keys: Keys) -> Self:
        return replace(self, paths={**self.paths, ".".join(keys): keys})

    def _values(self, objects: list[Any], name: str) -> list[Any]:
        for key in self.paths.get(name, (name,)):
            objects = [one.get(key) if type(one) is dict else None for one in objects]
        return objects

    def _object(self, record: Record) -> dict[str, Any]:
        value = self.parsed(record)
        if type(value) is dict:
            return value
        if type(value) is list and not any(isinstance(item, dict | list) for item in value[:1]):
            return {"embedding": value}
        raise InputError(
            f"{self.name}: line {record[0]} is {record[2].strip()!r:.40}, not one JSON object: "
            "write one record a line"
        )

    def tolerantly(self, record: Record, **options: Any) -> Any:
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
                f"write one whole record a line{if_cut_short(record[2])}"
            ) from None

    def types(self, batch: Sequence[Record], skipped: frozenset[str]) -> Types:
        found = _members(list(map(self._object, batch)))
        return {name: _type_of(values) for name, values in found.items() if name not in skipped}

    def columns(self, batch: Sequence[Record], schema: pa.Schema) -> list[pa.Array]:
        objects, columns = list(map(self._object, batch)), []
        for name, kind in zip(schema.names, schema.types, strict=True):
            values = self._values(objects, name)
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
                typed = self.tolerantly(batch[at], parse_float=str, parse_int=str)
                (values[at],) = self._values([typed], name)
            if type(values[at]) not in (str, NoneType):
                values[at] = _ENCODER.encode(value)
        try:
            return pa.array(values, cells.TEXT)
        except UnicodeError:
            return pa.array([v and v.encode(errors="backslashreplace") for v in values], cells.TEXT)

    def numbers(self, batch: Sequence[Record], names: Sequence[str]) -> list[Sequence[Any]]:
        objects = list(map(self._object, batch))
        if len(names) > 1:
            return list(zip(*(self._values(objects, name) for name in names), strict=True))
        return list(map(_vector, self._values(objects, names[0])))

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


def _members(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for one in objects:
        for name, value in one.items():
            found.setdefault(name, []).append(value)
    return found


def _type_of(values: list[Any], depth: int = 0) -> pa.DataType:
    kinds, found = set(map(type, values)), pa.null()
    if dict in kinds and depth < _DEEPEST:
        members = _members([value for value in values if type(value) is dict]).items()
        # Arrow takes no name with half a surrogate pair in it.
        named = islice((pair for pair in members if pair[0].isprintable()), cells.MOST_FIELDS)
        return pa.struct({name: _type_of(inner, depth + 1) for name, inner in named})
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
