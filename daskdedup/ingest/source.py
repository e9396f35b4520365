"""An input, opened: its vectors, its other columns and its ids."""

import sys
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import xxhash

from daskdedup.arguments import require_whole, to_numpy
from daskdedup.errors import InputError
from daskdedup.formats import changes, files, naming
from daskdedup.formats.arrays import npy
from daskdedup.formats.arrays.parts import array_vectors, zarr_vectors
from daskdedup.formats.files import Found
from daskdedup.formats.parts import (
    WIDEST,
    Chain,
    Columns,
    VectorPart,
    encoding_warnings,
    require_width,
    totals_warnings,
)
from daskdedup.formats.records import FileRows, Records, Stamped, Way
from daskdedup.formats.shards import Hints, list_shards, open_shards
from daskdedup.paths import absolute, lies_in
from daskdedup.store.dataset import Kind


@dataclass(frozen=True)
class Source:
    """An opened input: its rows in parts that can be read in ranges, and what is known of them."""

    #: Parts that hold vectors, or items that are yet to be embedded.
    chain: Chain[Any]
    #: Equal for two sources only if their content is.
    identity: Any
    width: int = 0
    dtype: str = "float32"
    #: Its files, and the stamp that each had when it was opened.
    found: tuple[Found, ...] = ()
    stamps: tuple[str, ...] = ()
    #: By stamp, their checksums, once a run has taken them.
    checksums: Mapping[str, str | None] = field(default_factory=dict)
    ids_file: Stamped | None = None
    #: The files of its records, or else of its vectors. Empty where they are not known.
    file_rows: FileRows = field(default_factory=list)
    #: Whether only this process can read the vectors.
    here: bool = False
    #: A Dask array that holds the vectors.
    lazy: Any = None
    #: Its other columns, and the table in which `id_column` holds its ids.
    table: Columns | None = None
    ids: Columns | None = None
    id_column: str | None = None
    warnings: tuple[str, ...] = ()
    #: Where the vectors are a model's: its name, what it embedded, and how many texts it cut.
    model: str | None = None
    records: Records | None = None
    truncated: int = 0
    way: Way | None = None
    kind: Kind = "dense"
    #: How many rows embedding left invalid, and what is wrong with the first.
    invalid: int = 0
    fault: str | None = None
    #: Whether its parts hold images or a dataset's items, and not vectors or a table's rows.
    itemised: bool = False
    #: The bytes in the widest vector that a model will give a row, which its blocks allow for.
    room: int = 0

    @property
    def rows(self) -> int:
        return self.chain.rows

    @property
    def files(self) -> list[Stamped]:
        return [
            Stamped(one.path, stamp, self.checksums.get(stamp))
            for one, stamp in zip(self.found, self.stamps, strict=True)
        ]

    def of_width(self, dim: int | None) -> Self:
        """The source, unless its rows are not as wide as the user said."""
        if self.rows and dim not in (None, self.width):
            name = self.chain.parts[0].name
            raise InputError(f"{name} has {self.width} values a row, and dim is {dim}")
        return self

    def require_outside(self, out: str) -> None:
        """Refuse an output folder inside an image folder, where it would count as a class."""
        root = self.records and self.records.root
        if root and lies_in(out, root):
            raise InputError(f"{out} would be a class of the image folder {root}: put it outside")

    def require_unchanged(self) -> None:
        changes.require_unchanged(self.files, (one.path for one in self.found if one.zarr))


_Source = TypeVar("_Source", bound=Source)


def open_source(
    given: Any,
    vectors: str | None = None,
    ids: Any = None,
    ids_file: str | None = None,
    *,
    dim: int | None = None,
    dtype: Any = None,
) -> Source:
    """Open a tuple of absolute paths, folders and globs, or an array.

    No vectors are read yet, but text files are passed over to count their records. `dim` and
    `dtype` (float32 if not given) describe memmaps that have no header.
    """
    hints = check_hints(vectors, dim, dtype)
    source = (
        _open_files(given, hints, ids_file)
        if isinstance(given, tuple)
        else _open_array(given, hints)
    )
    return with_ids(source.of_width(dim), ids, ids_file)


def with_ids(source: _Source, ids: Any, ids_file: str | None) -> _Source:
    """The source with the ids that the user gave or named, or else with its one clear column."""
    if ids_file is not None or not isinstance(ids, str | None):
        source = _with_given_ids(source, ids, ids_file)
    elif ids is not None or source.ids is None:
        source = _with_id_column(source, ids)
    # Every file has now been opened, so its encoding is known.
    opened = source.chain.parts + (source.ids.chain.parts if source.ids and ids_file else ())
    doubts = *encoding_warnings(opened), *totals_warnings(opened)
    return replace(source, warnings=(*source.warnings, *doubts))


def check_hints(vectors: str | None, dim: int | None, dtype: Any) -> Hints:
    dim = None if dim is None else require_whole("dim", dim, 1, WIDEST, bools=True)
    if dtype is not None:
        dtype = getattr(dtype, "__name__", str(dtype))
        npy.described_type(dtype)
    return Hints(vectors, dim, dtype)


def _with_given_ids(source: _Source, values: Any, path: str | None) -> _Source:
    from daskdedup.formats import ids

    if path is None:
        columns, name = (
            Columns(Chain((ids.sequence_ids(values),)), uuid.uuid4().hex, True),
            ids.COLUMN,
        )
    else:
        source = replace(source, ids_file=Stamped(path, stamp := files.digest(Found(path))))
        identity = [stamp, source.rows]
        part, name = ids.open_ids(path, source.rows)
        columns = Columns(Chain((part,)), identity)
    if columns.chain.rows != source.rows:
        raise InputError(
            f"{columns.chain.parts[0].name} has {columns.chain.rows:,} ids, "
            f"and there are {source.rows:,} vectors"
        )
    return replace(source, ids=_as_typed(columns, name), id_column=name)


def _with_id_column(source: _Source, wanted: str | None) -> _Source:
    if source.table is None:
        if wanted is not None and source.rows:
            raise InputError(
                f'the input has no columns, so none is "{wanted}": give the ids in a file'
            )
        return source
    from daskdedup.formats.partitions import stored_fields
    from daskdedup.formats.tables import arrow

    for part in source.table.chain.parts:
        if wanted is None:
            usable = [f.name for f in stored_fields(part.schema) if arrow.could_be_id(f.type)]
            wanted = naming.id_column(usable, part.name)
    if wanted is None:
        return replace(source, warnings=(*source.warnings, *_unusable_ids(source.table)))
    return replace(source, ids=_as_typed(source.table, wanted), id_column=wanted)


def _unusable_ids(table: Columns) -> list[str]:
    """A warning of the first column that is named like ids, in a table in which none holds any."""
    return [
        f'{part.name}: column "{field.name}" '
        + ("is empty" if empty else f"holds {field.type}, not integers or strings")
        + ", so rows are known by their numbers: name a column of ids with ids= (--ids)"
        for part in table.chain.parts[:1]
        for field in part.schema
        if naming.is_id(field.name)
        and ((empty := str(field.type) == "null") or naming.folded(field.name) == "id")
    ][:1]


def _as_typed(columns: Columns, name: str) -> Columns:
    from daskdedup.formats.named_columns import with_column
    from daskdedup.formats.text.scanning import with_typed_ids

    parts = [with_typed_ids(*with_column(p, name)) if p.rows else p for p in columns.chain.parts]
    return Columns(Chain(tuple(parts)), columns.identity, columns.here)


def _open_files(paths: Sequence[str], hints: Hints, ids_file: str | None = None) -> Source:
    shards = [shard for path in paths for shard in list_shards(path, hints, ids_file)]
    every = [one for shard in shards for one in (shard.found, shard.metadata) if one]
    # Stamped first, so that a change while they are being opened shows later.
    stamps = dict(zip(every, files.each(files.digest, every), strict=True))
    opened = open_shards(shards, hints)
    found = tuple(one for shard, _ in opened for one in (shard.found, shard.metadata) if one)
    own = tuple(stamps[one] for one in found)
    identity = {"stamps": own, **asdict(hints)}
    pairs = [parts for _, parts in opened if parts is not None]
    counts = [((s.metadata or s.found).path, parts[0].rows if parts else 0) for s, parts in opened]
    source = _join([part for part, _ in pairs], identity)
    source = replace(source, found=found, stamps=own, file_rows=counts)
    tables = [table for part, table in pairs if part.rows]
    if not tables or any(table is None for table in tables):
        return source
    from daskdedup.formats.table_files import as_one

    return replace(source, table=Columns(as_one(list(filter(None, tables))), identity))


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
    warnings = tuple(line for part in filled for line in getattr(part, "warnings", ()))
    return Source(Chain(filled), identity, min(max(width, 1), WIDEST), dtype, warnings=warnings)


def _open_array(array: Any, hints: Hints) -> Source:
    # Nothing tells whether a lazy array has changed, so it is read again on every run.
    unique = uuid.uuid4().hex
    if hasattr(array, "__dask_graph__") and hasattr(array, "chunks"):
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        return replace(_join([array_vectors(array, "the Dask array")], unique), lazy=array)
    if (zarr := sys.modules.get("zarr")) and isinstance(array, zarr.Array):
        if isinstance(array.store, zarr.storage.LocalStore):
            return _open_files((absolute(array.store.root / array.path),), hints)
        remote = isinstance(array.store, zarr.storage.FsspecStore)
        return replace(_join([zarr_vectors(array, "the Zarr array")], unique), here=not remote)
    try:
        array = np.asanyarray(to_numpy(array))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the input is not a 2-D array of numbers: {error}") from None
    part = array_vectors(array, "the array")
    content = xxhash.xxh3_128(f"{array.shape} {array.dtype.str}".encode())
    for batch in part.vectors(0, part.rows):
        content.update(np.ascontiguousarray(batch).reshape(-1).view(np.uint8).data)
    return replace(_join([part], content.hexdigest()), here=True)
