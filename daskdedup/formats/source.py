"""An input, opened: its vectors, its other columns and its ids."""

import os
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from daskdedup.errors import InputError
from daskdedup.formats import arrays, files, npy
from daskdedup.formats.files import Found
from daskdedup.formats.parts import WIDEST, Chain, TablePart, VectorPart
from daskdedup.formats.parts import Columns as Columns

SUFFIXES = (".npy", ".parquet", ".pq")
_OPENING_THREADS = 8

Parts = tuple[VectorPart, TablePart | None]


@dataclass(frozen=True)
class Source:
    """`identity` is equal for two sources only if their content is.

    `here` says that only this process can read the vectors; `lazy` is a Dask array that holds
    them. `ids` are the column `id_column` of some table.
    """

    vectors: Chain[VectorPart]
    width: int
    dtype: str
    identity: Any
    found: tuple[Found, ...] = ()
    here: bool = False
    lazy: Any = None
    table: Columns | None = None
    ids: Columns | None = None
    id_column: str | None = None

    @property
    def rows(self) -> int:
        return self.vectors.rows

    def require_unchanged(self) -> None:
        for found, before in zip(self.found, self.identity["stamps"], strict=True):
            if _stamp(found) != before:
                raise InputError(f"{found.path} changed while it was being read: run again")


def _stamp(found: Found) -> str:
    return xxhash.xxh3_128_hexdigest(repr(files.stamp(found)).encode())


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def open_source(
    given: Any, vectors: str | None = None, ids: Any = None, ids_file: str | None = None
) -> Source:
    """Open a tuple of absolute paths, folders and globs, or an array. No rows are read yet."""
    if isinstance(given, Source):
        source = given
    elif callable(getattr(given, "open", None)) and not hasattr(given, "shape"):
        source = given.open()
    else:
        source = _open_files(given, vectors) if isinstance(given, tuple) else _open_array(given)
    if ids is None and ids_file is None and source.ids is not None:
        return source
    if ids_file is None and (ids is None or isinstance(ids, str)):
        return _with_id_column(source, ids)
    from daskdedup.formats.ids import COLUMN, open_ids, sequence_ids

    if ids_file is None:
        columns = Columns(Chain((sequence_ids(ids),)), uuid.uuid4().hex, here=True)
    else:
        columns = Columns(Chain((open_ids(ids_file),)), _stamp(Found(ids_file)))
    if columns.chain.rows != source.rows:
        raise InputError(
            f"{columns.chain.parts[0].name} has {columns.chain.rows:,} ids, "
            f"and there are {source.rows:,} vectors"
        )
    return replace(source, ids=columns, id_column=COLUMN)


def _with_id_column(source: Source, wanted: str | None) -> Source:
    if source.table is None:
        if wanted is not None and source.rows:
            raise InputError(
                f'the input has no columns, so none is "{wanted}": give the ids in a file'
            )
        return source
    from daskdedup.formats import naming

    first = source.table.chain.parts[0]
    column = naming.id_column(first.schema.names, first.name) if wanted is None else wanted
    return source if column is None else replace(source, ids=source.table, id_column=column)


def _open_part(found: Found, vectors: str | None) -> Parts:
    name = found.path.lower()
    if found.zarr:
        return arrays.open_zarr(found.path, vectors)
    if name.endswith(".npy"):
        return npy.open_vectors(found.path), None
    if name.endswith((".parquet", ".pq")):
        from daskdedup.formats import tables

        part = tables.open_vectors(found.path, vectors)
        return part, part
    raise InputError(f"{found.path} is not of a known format ({', '.join(SUFFIXES)}, Zarr)")


def _open_files(paths: Sequence[str], vectors: str | None) -> Source:
    found = tuple(one for path in paths for one in files.expand(path, SUFFIXES))
    with ThreadPoolExecutor(_OPENING_THREADS) as pool:
        identity = {"stamps": list(pool.map(_stamp, found)), "vectors": vectors}
        opened = list(pool.map(lambda one: _open_part(one, vectors), found))
    source = replace(_join([part for part, _ in opened], identity), found=found)
    tables = [table for part, table in opened if part.rows]
    if tables and None not in tables:
        return replace(source, table=Columns(Chain(tuple(filter(None, tables))), identity))
    return source


def _join(parts: Sequence[VectorPart], identity: Any) -> Source:
    filled = tuple(part for part in parts if part.rows)
    telling = [part for part in filled or parts[:1] if part.width is not None]
    width = telling[0].width or 0 if telling else 1
    for part in telling:
        if part.width != width:
            raise InputError(
                f"{part.name} has {part.width} values a row, earlier files have {width}"
            )
    if filled and not 0 < width <= WIDEST:
        raise InputError(f"{filled[0].name} has {width:,} values a row: give 1 to {WIDEST:,}")
    dtype = np.result_type(*{part.dtype for part in telling} or {"float32"}).name
    return Source(Chain(filled), max(width, 1), dtype, identity)


def _open_array(array: Any) -> Source:
    # Nothing tells whether a lazy array has changed, so it is read again on every run.
    unique = {"stamps": [], "content": uuid.uuid4().hex}
    if hasattr(array, "__dask_graph__") and hasattr(array, "chunks"):
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        return replace(_join([arrays.array_vectors(array, "the Dask array")], unique), lazy=array)
    if (zarr := sys.modules.get("zarr")) and isinstance(array, zarr.Array):
        if isinstance(array.store, zarr.storage.LocalStore):
            return _open_files((files.resolve(array.store.root / array.path),), None)
        part = arrays.array_vectors(array, "the Zarr array", *array.chunks[:1])
        remote = isinstance(array.store, zarr.storage.FsspecStore)
        return replace(_join([part], unique), here=not remote)
    try:
        array = np.asanyarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the input is not a 2-D array of numbers: {error}") from None
    part = arrays.array_vectors(array, "the array")
    content = xxhash.xxh3_128(f"{array.shape} {array.dtype.str}".encode())
    for batch in part.vectors(0, part.rows):
        content.update(np.ascontiguousarray(batch).view(np.uint8).data)
    return replace(_join([part], {"stamps": [], "content": content.hexdigest()}), here=True)
