"""Records, opened: the tables, images or datasets that a model may embed, with their columns.

Each is a `Source` with no vectors. Its identity is None where nothing tells if it has changed.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.arrays.parts import ArrayTable
from daskdedup.formats.files import Found
from daskdedup.formats.images.decoding import decode, visible
from daskdedup.formats.images.listing import Listing, list_images
from daskdedup.formats.parts import Chain, Columns, Part
from daskdedup.formats.raw import is_image_folder
from daskdedup.formats.records import Records
from daskdedup.formats.registry import ARRAY_SUFFIXES
from daskdedup.formats.table_files import open_tables
from daskdedup.ingest.frames import open_frame
from daskdedup.ingest.input import Input
from daskdedup.ingest.source import Source, with_ids
from daskdedup.kernels.arrays import Array

#: An image's columns: its path from the root, its class's name and that class's number.
PATH, LABEL, TARGET = "id", "label", "target"
# A unit is sent the parts that it reads, so none holds a whole large listing.
_PART_IMAGES = 4096
_ONLY_VECTORS = (".npy", *ARRAY_SUFFIXES, ".zarr")


@dataclass(frozen=True)
class Unreadable:
    """Stands for an item that could not be read. `reason` names it."""

    reason: str


#: A row's item, or its text in each embedded column.
Row = Sequence[Any] | Unreadable


class ItemPart(Part, Protocol):
    def items(self, rows: Array) -> Iterator[Row]:
        """Those rows, which ascend. There is at least one."""

    def where(self, row: int) -> str:
        """A row, for messages."""


def open_records(given: Input) -> Source:
    """Open an input that has no vectors yet."""
    opened = replace(_open(given), width=1, dtype="int8", kind="none")
    if given.numbered and given.ids is None and given.ids_file is None:
        return opened
    return with_ids(opened, given.ids, given.ids_file)


def _open(given: Input) -> Source:
    if given.frame:
        return open_frame(given.data)
    if not (paths := given.paths):
        return _open_dataset(given.data)
    if (given.recipe and given.recipe.text) or not any(map(is_image_folder, paths)):
        try:
            return _open_tables(paths)
        except InputError:
            if not all(path.lower().endswith(_ONLY_VECTORS) for path in paths):
                raise
        raise InputError(
            f"{paths[0]} is of a format for vectors, so there is nothing to embed: "
            "give it to dedup without --text and --model, or in Python to read"
        )
    if len(paths) > 1:
        raise InputError(
            f"{len(paths)} inputs were given, and an image folder comes alone: "
            "give the folder above them, or embed each into its own store"
        )
    return open_images(paths[0])


def _open_tables(paths: Sequence[str]) -> Source:
    found, table = open_tables(paths)
    stamps = tuple(table.identity["stamps"])
    source = Source(table.chain, stamps, found=found, stamps=stamps, table=table)
    return replace(source, records=Records("table", source.files, None, []))


@dataclass(frozen=True)
class _Images:
    listing: Listing
    cuts: None = None

    @property
    def name(self) -> str:
        return self.listing.root

    @property
    def rows(self) -> int:
        return len(self.listing)

    @property
    def schema(self) -> pa.Schema:
        return self._table(0, 0).schema

    def _table(self, start: int, stop: int) -> pa.Table:
        ids = {PATH: self.listing.ids(start, stop)}
        classes = self.listing.classes
        return pa.table(
            ids | (_labels(self.listing.labels(start, stop), classes) if classes else {})
        )

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        yield self._table(start, stop).select(list(columns))

    def items(self, rows: Array) -> Iterator[Row]:
        for row in rows.tolist():
            try:
                yield [decode(self.listing.path(row), visible)]
            except InputError as error:
                yield Unreadable(_spelled(str(error)))

    def where(self, row: int) -> str:
        return _spelled(self.listing.path(row))

    def stamp(self) -> str:
        """What changes whenever one of the images does."""
        digest = xxhash.xxh3_128()
        for row in range(self.rows):
            try:
                state = os.stat(self.listing.path(row))
                digest.update(b"%d %d %d," % (state.st_size, state.st_mtime_ns, state.st_ctime_ns))
            except OSError:
                digest.update(b",")
        return digest.hexdigest()


def _spelled(name: str) -> str:
    """A file name that is not UTF-8, as its id spells it."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _labels(targets: Any, classes: Sequence[str]) -> dict[str, pa.Array]:
    names = pa.array([_spelled(str(name)) for name in classes], pa.large_string())
    return {LABEL: names.take(targets), TARGET: pa.array(targets)}


def open_images(root: str) -> Source:
    """An image folder, in `ImageFolder`'s order."""
    stamp = files.digest(Found(root))
    listing = list_images(root, allow_empty=True)
    parts = tuple(
        _Images(listing.take(np.arange(start, min(start + _PART_IMAGES, len(listing)))))
        for start in range(0, len(listing), _PART_IMAGES)
    )
    identity = [root, listing.fingerprint, files.each(_Images.stamp, parts)]
    loose = f"{listing.loose:,} images in {root} itself are in no class folder, and were left out"
    return Source(
        Chain(parts),
        identity,
        found=(Found(root),),
        stamps=(stamp,),
        table=Columns(Chain(parts), listing.fingerprint),
        warnings=(loose,) * bool(listing.loose),
        records=Records("images", [], root, []),
        itemised=True,
    )


@dataclass(frozen=True, eq=False)
class _Indexed:
    dataset: Any
    rows: int
    name: str = "the dataset"
    cuts: None = None

    def items(self, rows: Array) -> Iterator[Row]:
        for row in rows.tolist():
            try:
                item = self.dataset[row]
            except (InputError, OSError) as error:
                # Pillow's complaints have no number. One with a number may pass.
                if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
                    raise
                yield Unreadable(f"{self.where(row)} cannot be read: {error}")
            else:
                yield [item]

    def where(self, row: int) -> str:
        return f"item {row} of the dataset"


def _open_dataset(dataset: Any) -> Source:
    """Anything with a length and items by number. Its `targets` and `classes` become columns."""
    rows, table, identity = len(dataset), None, None
    if isinstance(dataset, list | tuple) and all(isinstance(one, str | None) for one in dataset):
        digest = xxhash.xxh3_128()
        for one in dataset:
            digest.update(ascii(one).encode())
        identity = digest.hexdigest()
    targets = getattr(dataset, "targets", None)
    if hasattr(targets, "__len__") and rows and len(targets) == rows:  # type: ignore[arg-type]
        table = _target_columns(np.asarray(targets), getattr(dataset, "classes", ()))
    parts = (_Indexed(dataset, rows),) * bool(rows)
    return Source(Chain(parts), identity, table=table, itemised=True)


def _target_columns(targets: Any, classes: Sequence[str]) -> Columns | None:
    if targets.ndim != 1 or targets.dtype.kind not in "iu":
        return None
    targets = targets.astype(np.int64)
    named = targets.min() >= 0 and targets.max() < len(classes)
    columns = _labels(targets, classes) if named else dict.fromkeys((LABEL, TARGET), targets)
    identity = [xxhash.xxh3_128_hexdigest(targets.tobytes()), list(map(str, classes))]
    return Columns(Chain((ArrayTable(columns, "the dataset", len(targets)),)), identity, here=True)
