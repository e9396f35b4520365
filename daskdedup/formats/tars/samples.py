"""A WebDataset tar as a table, with a row for each sample.

Its columns are the key, the sample's `image` or `video`, each of its files by extension, and the
fields of its `.json` file.
"""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import naming
from daskdedup.formats.media_names import kind_of
from daskdedup.formats.parts import TablePart
from daskdedup.formats.tables import nesting
from daskdedup.formats.tables.picks import Picked, pick_rows
from daskdedup.formats.tars import KEY
from daskdedup.formats.tars.webdataset import Sample, read_samples
from daskdedup.kernels.arrays import Array

# Reading can start at every so many samples.
_CUT_ROWS = 256
_BATCH_BYTES = 1 << 22
_TEXT, _BYTES = pa.large_string(), pa.large_binary()
_TEXTS = ("txt", "text", "caption", "cls")
_FIELDS = "json"
_MOST_COLUMNS = 1000
_UNFIT = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


@dataclass(frozen=True)
class TarPart:
    """One tar. `offsets` says where among its bytes each of the `cuts` lies."""

    name: str
    rows: int
    cuts: tuple[int, ...]
    offsets: tuple[int, ...]
    schema: pa.Schema
    #: The columns that are fields of the `.json` files.
    fields: frozenset[str]

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        cut = int(np.searchsorted(self.cuts, start, "right")) - 1
        schema = pa.schema([self.schema.field(name) for name in columns])
        wanted = {_FIELDS if name in self.fields else name for name in columns}

        def needed(extension: str) -> bool:
            return extension in wanted or kind_of(f".{extension}") in wanted

        held, size, skipped = [], 0, start - self.cuts[cut]
        with contextlib.closing(read_samples(self.name, needed, self.offsets[cut])) as samples:
            for sample in islice(samples, skipped, skipped + stop - start):
                fields = _fields(self.name, sample)
                held.append([self._cell(sample, fields, name) for name in columns])
                size += sample.stop - sample.start
                if size >= _BATCH_BYTES:
                    yield _table(held, schema)
                    held, size = [], 0
        if held:
            yield _table(held, schema)

    def _cell(self, sample: Sample, fields: dict[str, Any], name: str) -> Any:
        if name == KEY:
            return sample.key
        if name in self.fields:
            return fields.get(name)
        own = [e for e in sample.files if e == name or kind_of(f".{e}") == name]
        if len(own) > 1:
            raise InputError(
                f"{self.name}: sample {sample.key} has several {name}s, {naming.shown(own)}: "
                f"choose one by its extension, as in --{name} {own[0]} ({name}=). If they are no "
                "sample but separate files, unpack the tar and give the folder"
            )
        content = sample.files[own[0]] if own else None
        text = content is not None and self.schema.field(name).type == _TEXT
        return _text(content) if content is not None and text else content


def as_record(path: str, key: str, files: dict[str, bytes]) -> dict[str, Any]:
    """A sample's columns as Python's values, and all of its `.json` file too.

    >>> as_record("0.tar", "a", {"png": b"?", "cls": b"7", "json": b'{"w": 3}'})
    {'__key__': 'a', 'png': b'?', 'cls': '7', 'json': {'w': 3}, 'image': b'?', 'w': 3}
    """
    record: dict[str, Any] = {KEY: key}
    media: dict[str, bytes | None] = {}
    for extension, content in files.items():
        record[extension] = _text(content) if _is_text(extension) else content
        if kind := kind_of(f".{extension}"):
            media[kind] = None if kind in media else content
    if _FIELDS in files:
        record[_FIELDS] = _parsed(path, key, files[_FIELDS])
    for more in {kind: one for kind, one in media.items() if one is not None}, record.get(_FIELDS):
        for name, value in more.items() if isinstance(more, dict) else ():
            record.setdefault(name, value)
    return record


def _is_text(extension: str) -> bool:
    return extension.rpartition(".")[2] in _TEXTS


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def _parsed(path: str, key: str, content: bytes | None) -> Any:
    try:
        return json.loads(content or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {key}.json is not JSON ({error!s:.200})") from None


def _fields(path: str, sample: Sample) -> dict[str, Any]:
    found = _parsed(path, sample.key, sample.files.get(_FIELDS))
    return found if isinstance(found, dict) else {}


def _table(rows: list[list[Any]], schema: pa.Schema) -> pa.Table:
    if not len(schema):  # The report counts its rows all the same.
        return pa.table({"": pa.nulls(len(rows))}).select([])
    columns = zip(zip(*rows, strict=True), schema.types, strict=True)
    return pa.table([_column(*column) for column in columns], schema=schema)


def _column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """A field whose values are of several types is text, with the others spelt as JSON."""
    if kind == _TEXT:
        texts = (one if isinstance(one, str | None) else json.dumps(one) for one in values)
        values = [text and text.encode(errors="replace") for text in texts]
    return pa.array(values, kind)


def _widened(kind: pa.DataType, values: list[Any]) -> pa.DataType:
    try:
        both = [pa.schema([("", one)]) for one in (kind, pa.array(values).type)]
        kind = pa.unify_schemas(both, promote_options="permissive").types[0]
        pa.array(values, kind)
    except _UNFIT:
        return _TEXT
    return _TEXT if kind == pa.string() else kind


def _open_part(path: str) -> TarPart:
    """Pass over the tar's headers and its JSON."""
    files: dict[str, pa.DataType] = {KEY: _TEXT}
    fields: dict[str, pa.DataType] = {}
    rows, offsets, samples = 0, list[int](), read_samples(path, _FIELDS.__eq__)
    while batch := list(islice(samples, _CUT_ROWS)):
        offsets += [batch[0].start] if batch[0].seekable or not offsets else []
        rows += len(batch)
        for extension in dict.fromkeys(one for sample in batch for one in sample.files):
            files |= {kind: _BYTES} if (kind := kind_of(f".{extension}")) else {}
            if extension != _FIELDS and len(files) < _MOST_COLUMNS:
                files[extension] = _TEXT if _is_text(extension) else _BYTES
        each = [_fields(path, sample) for sample in batch]
        for name in dict.fromkeys(name for own in each for name in own):
            if name in fields or len(fields) < _MOST_COLUMNS:
                values = [own.get(name) for own in each]
                fields[name] = _widened(fields.get(name, pa.null()), values)
    fields = {name: kind for name, kind in fields.items() if name not in files}
    cuts = tuple(range(0, len(offsets) * _CUT_ROWS, _CUT_ROWS))
    return TarPart(path, rows, cuts, tuple(offsets), pa.schema(files | fields), frozenset(fields))


def with_all_columns(parts: Sequence[TablePart]) -> list[TablePart]:
    """Each tar with the others' columns too. They are null, as in any sample that lacks them."""
    tars = [part for part in parts if isinstance(part, TarPart)]
    known = {one.name: one for part in tars for one in part.schema}
    fields = frozenset(name for part in tars for name in part.fields)

    def completed(part: TablePart) -> TablePart:
        if not isinstance(part, TarPart) or len(part.schema) == len(known):
            return part
        own = set(part.schema.names)
        more = (one for name, one in known.items() if name not in own)
        schema = pa.schema([*part.schema, *more])
        return replace(part, schema=schema, fields=part.fields | (fields - own))

    return list(map(completed, parts))


class TarFormat:
    """Reads and picks. `daskdedup.export.tars` copies samples, since it deals them out anew."""

    def open_table(self, path: str, typed: bool = True) -> TarPart:
        return _open_part(path)

    def column_names(self, path: str) -> list[str]:
        return list(nesting.paths(_open_part(path).schema))

    def pick(self, path: str, rows: Array, columns: Sequence[str]) -> Picked:
        return pick_rows(_open_part(path), rows, columns)


FORMAT = TarFormat()
