"""A store of embeddings: a Zarr group with `vectors`, `id`, and for images their classes and sizes.

Its attributes say which model made it and where the records are. Chunks are read and written
here, with their checksums, as a run's are.
"""

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numcodecs import VLenUTF8

from daskdedup.errors import DamageError, InputError, newer_format
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.arrays import METADATA, StoredArray, group_metadata
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.records import read_table
from daskdedup.store.units import Output

FORMAT = 1
#: The attribute that marks a store, and holds its format.
MARK = "daskdedup_store"
VECTORS, IDS = "vectors", "id"
_STRING = "string"


@dataclass(frozen=True)
class Store:
    """A finished store. `columns` gives each 1-D array's type."""

    root: Folder
    rows: int
    block: int
    width: int
    dtype: str
    columns: dict[str, str]

    @property
    def name(self) -> str:
        return self.root.path

    @property
    def cuts(self) -> range:
        return range(0, self.rows, self.block)

    @property
    def layout(self) -> Layout:
        return Layout(self.rows, self.block)

    def array(self, name: str) -> StoredArray:
        if name == VECTORS:
            return StoredArray(self.root, name, (self.rows, self.width), self.dtype, self.block)
        kind = _Strings if self.columns[name] == _STRING else StoredArray
        return kind(self.root, name, (self.rows,), self.columns[name], self.block)

    @property
    def arrays(self) -> list[StoredArray]:
        return [self.array(name) for name in (VECTORS, *self.columns)]

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        with self._reading():
            yield from self.array(VECTORS).rows(start, stop)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except DamageError as error:
            fault = str(error).removesuffix(chunks.REMEDY)
            raise InputError(f"{fault}; run the store's embed command again to mend it") from None


@dataclass(frozen=True)
class StoreColumns:
    """A store's 1-D arrays as a table. `names` gives the array behind each column."""

    store: Store
    names: dict[str, str]
    name: str

    @property
    def rows(self) -> int:
        return self.store.rows

    @property
    def cuts(self) -> range:
        return self.store.cuts

    @property
    def schema(self) -> pa.Schema:
        kinds = {name: self.store.columns[array] for name, array in self.names.items()}
        return pa.schema({n: "large_string" if k == _STRING else k for n, k in kinds.items()})

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        schema = pa.schema([self.schema.field(name) for name in columns])
        parts = [self.store.array(self.names[name]).rows(start, stop) for name in columns]
        with self.store._reading():
            for values in zip(*parts, strict=True):
                yield pa.table(list(values), schema=schema)


class _Strings(StoredArray):
    """An array of strings, in Zarr's codec `vlen-utf8`."""

    def metadata(self) -> dict[str, Any]:
        codecs = [{"name": "vlen-utf8", "configuration": {}}, {"name": "crc32c"}]
        return {**super().metadata(), "fill_value": "", "codecs": codecs}

    def encode(self, values: Array) -> list[Any]:
        return [VLenUTF8().encode(np.array([*values, *[""] * (self.block - len(values))], object))]

    def read(self, block: int = 0) -> Array:
        values: Array = VLenUTF8().decode(chunks.read(self.folder, self.chunk_name(block)))
        return values[: self.shape[0] - block * self.block]


def attributes(root: Folder) -> dict[str, Any] | None:
    """A store's attributes, finished or not; None for any other folder."""
    metadata = root.read_json(METADATA)
    found = metadata.get("attributes") if isinstance(metadata, dict) else None
    if not isinstance(found, dict) or not isinstance(found.get(MARK), int):
        return None
    if found[MARK] > FORMAT:
        raise newer_format(root.path, found[MARK], FORMAT)
    return found


def describe(root: Folder, **facts: Any) -> None:
    """Set the attributes. Those of a finished store hold its `arrays`."""
    root.write_json(METADATA, group_metadata(**{MARK: FORMAT}, **facts))


def stored_type(kind: pa.DataType) -> str:
    return str(kind) if pa.types.is_integer(kind) else _STRING


def write(
    runner: Runner, store: Store, vectors: StoredArray, tables: Mapping[str, Folder | None]
) -> None:
    """Fill the arrays from the embedded vectors and, by column, from the stored tables."""
    for array in store.arrays:
        store.root.remove(array.name)
        store.root.write_json(f"{array.name}/{METADATA}", array.metadata())
    works = [partial(_write, store, vectors, tables, span) for span in store.layout.spans()]
    # Quick beside embedding, and so done anew by each attempt.
    runner.stage("store", uuid.uuid4().hex, scratch=True).run(works)


def _write(
    store: Store,
    vectors: StoredArray,
    tables: Mapping[str, Folder | None],
    span: range,
    output: Output,
) -> None:
    for block in span:
        for array in store.arrays:
            if array.name == VECTORS:
                values = vectors.read(block)
            elif folder := tables.get(array.name):
                column = read_table(folder, block).column(0)
                values = (column.fill_null(0) if column.null_count else column).to_numpy()
            else:
                values = store.layout.numbers(block)
            chunks.write(store.root, array.chunk_name(block), array.encode(values))


def is_whole(runner: Runner, store: Store) -> bool:
    if any(store.root.read_json(f"{a.name}/{METADATA}") != a.metadata() for a in store.arrays):
        return False
    works = [partial(_check, store, span) for span in store.layout.spans()]
    return not runner.stage("verify", uuid.uuid4().hex, scratch=True).run(works).total("damaged")


def _check(store: Store, span: range, output: Output) -> Facts:
    try:
        for block in span:
            for array in store.arrays:
                chunks.read(store.root, array.chunk_name(block))
    except DamageError:
        return {"damaged": 1}
    return {"damaged": 0}
