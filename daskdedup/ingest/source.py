"""An input, opened: its vectors, its other columns and its ids."""

import sys
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import xxhash

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.arrays import npy
from daskdedup.formats.arrays import parts as arrays
from daskdedup.formats.files import Found
from daskdedup.formats.parts import WIDEST, Chain, VectorPart, require_width
from daskdedup.formats.parts import Columns as Columns
from daskdedup.formats.shards import Hints, list_shards, open_shards
from daskdedup.paths import absolute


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
        stamps = files.each(files.digest, self.found)
        for found, now, before in zip(self.found, stamps, self.identity["stamps"], strict=True):
            if now != before:
                raise InputError(f"{found.path} changed while it was being read: run again")


def open_source(
    given: Any,
    vectors: str | None = None,
    ids: Any = None,
    ids_file: str | None = None,
    *,
    dim: int | None = None,
    dtype: Any = None,
) -> Source:
    """Open a tuple of absolute paths, folders and globs, an array, or what has `open()`.

    No vectors are read yet, but text files are passed over to count their records. `dim` and
    `dtype` (float32 if not given) describe memmaps that have no header.
    """
    hints = _hints(vectors, dim, dtype)
    if isinstance(given, Source):
        source = given
    elif callable(getattr(given, "open", None)) and not hasattr(given, "shape"):
        source = given.open()
    elif isinstance(given, tuple):
        source = _open_files(given, hints, ids_file)
    else:
        source = _open_array(given, hints)
    if source.rows and dim not in (None, source.width):
        name = source.vectors.parts[0].name
        raise InputError(f"{name} has {source.width} values a row, and dim is {dim}")
    if ids_file is not None or not isinstance(ids, str | None):
        return _with_ids(source, ids, ids_file)
    return source if ids is None and source.ids is not None else _with_id_column(source, ids)


def _hints(vectors: str | None, dim: int | None, dtype: Any) -> Hints:
    if dim is not None and not (isinstance(dim, Integral) and 0 < dim <= WIDEST):
        raise InputError(f"dim is {dim!r}: give a whole number from 1 to {WIDEST:,}")
    if dtype is not None:
        dtype = getattr(dtype, "__name__", str(dtype))
        npy.described_type(dtype)
    return Hints(vectors, dim and int(dim), dtype)


def _with_ids(source: Source, values: Any, path: str | None) -> Source:
    from daskdedup.formats import ids

    if path is None:
        columns, name = (
            Columns(Chain((ids.sequence_ids(values),)), uuid.uuid4().hex, True),
            ids.COLUMN,
        )
    else:
        identity = [files.digest(Found(path)), source.rows]
        part, name = ids.open_ids(path, source.rows)
        columns = Columns(Chain((part,)), identity)
    if columns.chain.rows != source.rows:
        raise InputError(
            f"{columns.chain.parts[0].name} has {columns.chain.rows:,} ids, "
            f"and there are {source.rows:,} vectors"
        )
    return replace(source, ids=_as_typed(columns, name), id_column=name)


def _with_id_column(source: Source, wanted: str | None) -> Source:
    if source.table is None:
        if wanted is not None and source.rows:
            raise InputError(
                f'the input has no columns, so none is "{wanted}": give the ids in a file'
            )
        return source
    from daskdedup.formats.tables import arrow

    for part in source.table.chain.parts:
        if wanted is None:
            usable = [field.name for field in part.schema if arrow.could_be_id(field.type)]
            wanted = naming.id_column(usable, part.name)
    if wanted is None:
        return source
    return replace(source, ids=_as_typed(source.table, wanted), id_column=wanted)


def _as_typed(columns: Columns, name: str) -> Columns:
    from daskdedup.formats.tables.textual import with_ids

    parts = [with_ids(part, name) for part in columns.chain.parts]
    return replace(columns, chain=Chain(tuple(parts)))


def _open_files(paths: Sequence[str], hints: Hints, ids_file: str | None = None) -> Source:
    shards = [shard for path in paths for shard in list_shards(path, hints, ids_file)]
    every = [one for shard in shards for one in (shard.found, shard.metadata) if one]
    # Stamped first, so that a change while they are being opened shows later.
    stamps = dict(zip(every, files.each(files.digest, every), strict=True))
    opened = open_shards(shards, hints)
    found = tuple(one for shard, _ in opened for one in (shard.found, shard.metadata) if one)
    identity = {"stamps": [stamps[one] for one in found], **asdict(hints)}
    pairs = [parts for _, parts in opened if parts is not None]
    source = replace(_join([part for part, _ in pairs], identity), found=found)
    tables = [table for part, table in pairs if part.rows]
    if not tables or any(table is None for table in tables):
        return source
    from daskdedup.formats.tables.textual import harmonised

    return replace(source, table=Columns(Chain(harmonised(list(filter(None, tables)))), identity))


def _join(parts: Sequence[VectorPart], identity: Any) -> Source:
    filled = tuple(part for part in parts if part.rows)
    telling = [part for part in filled or parts[:1] if part.width is not None]
    width = telling[0].width or 0 if telling else 1
    for part in telling:
        if part.width != width:
            raise InputError(
                f"{part.name} has {part.width} values a row, earlier files have {width} "
                f"({telling[0].name})"
            )
    if filled:
        require_width(width, filled[0].name)
    dtype = np.result_type(*{part.dtype for part in telling} or {"float32"}).name
    return Source(Chain(filled), min(max(width, 1), WIDEST), dtype, identity)


def _open_array(array: Any, hints: Hints) -> Source:
    # Nothing tells whether a lazy array has changed, so it is read again on every run.
    unique = {"stamps": [], "content": uuid.uuid4().hex}
    if hasattr(array, "__dask_graph__") and hasattr(array, "chunks"):
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        return replace(_join([arrays.array_vectors(array, "the Dask array")], unique), lazy=array)
    if (zarr := sys.modules.get("zarr")) and isinstance(array, zarr.Array):
        if isinstance(array.store, zarr.storage.LocalStore):
            return _open_files((absolute(array.store.root / array.path),), hints)
        remote = isinstance(array.store, zarr.storage.FsspecStore)
        return replace(
            _join([arrays.zarr_vectors(array, "the Zarr array")], unique), here=not remote
        )
    try:
        if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
            array = array.detach().cpu()
            array = (
                array.view(torch.int16).numpy().view("V2")
                if array.dtype == torch.bfloat16
                else array.numpy()
            )
        array = np.asanyarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the input is not a 2-D array of numbers: {error}") from None
    part = arrays.array_vectors(array, "the array")
    content = xxhash.xxh3_128(f"{array.shape} {array.dtype.str}".encode())
    for batch in part.vectors(0, part.rows):
        content.update(np.ascontiguousarray(batch).reshape(-1).view(np.uint8).data)
    return replace(_join([part], {"stamps": [], "content": content.hexdigest()}), here=True)
