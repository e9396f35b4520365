"""Raw input, opened: the texts or images that a model will embed, and their other columns.

Each is a `Source` with no width yet. Its identity is None where nothing tells if it has changed.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.arrays.parts import ArrayTable
from daskdedup.formats.files import Found
from daskdedup.formats.images.decoding import decode, visible
from daskdedup.formats.images.listing import Listing, list_images
from daskdedup.formats.parts import Chain, Columns, Part, TablePart
from daskdedup.formats.records import Records
from daskdedup.formats.table_files import open_tables
from daskdedup.formats.text_columns import as_texts, text_columns
from daskdedup.ingest.source import Source

#: An image's columns: its path from the root, its class's name and that class's number.
PATH, LABEL, TARGET = "id", "label", "target"
# A unit is sent the parts that it reads, so none holds a whole large listing.
_PART_IMAGES = 4096


@dataclass(frozen=True)
class Unreadable:
    """Stands for an item that could not be read. `reason` names it."""

    reason: str


class ItemPart(Part, Protocol):
    def items(self, start: int, stop: int) -> Iterator[Sequence[Any] | Unreadable]:
        """Each of those rows, as one value for each embedded column."""

    def where(self, row: int) -> str:
        """A row, for messages."""


@dataclass(frozen=True)
class _Texts:
    table: TablePart
    columns: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def rows(self) -> int:
        return self.table.rows

    @property
    def cuts(self) -> Sequence[int] | None:
        return self.table.cuts

    @property
    def legacy_encoding(self) -> str | None:
        return getattr(self.table, "legacy_encoding", None)

    def items(self, start: int, stop: int) -> Iterator[Sequence[Any]]:
        for table in self.table.records(start, stop, self.columns):
            # As bytes, since Parquet does not check that its strings are UTF-8.
            cells = [table[name].cast(pa.large_binary()).to_pylist() for name in self.columns]
            for row in zip(*cells, strict=True):
                yield [None if cell is None else cell.decode(errors="replace") for cell in row]

    def where(self, row: int) -> str:
        return f"{self.name}: row {row}"


def open_texts(paths: Sequence[str], text: Sequence[str]) -> Source:
    """Tables or plain lines. With no `text`, their one clear column of text is embedded."""
    found, table = open_tables(paths)
    parts = table.chain.parts
    names = text_columns(parts[0], text) if parts else tuple(text)
    chain: Chain[ItemPart] = Chain(tuple(_Texts(*as_texts(part, names, None)) for part in parts))
    stamps = tuple(table.identity["stamps"])
    source = Source(chain, [stamps, names], found=found, stamps=stamps, table=table)
    return replace(source, records=Records("table", source.files, None, list(names)))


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

    def items(self, start: int, stop: int) -> Iterator[Sequence[Any] | Unreadable]:
        for row in range(start, stop):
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
    )


@dataclass(frozen=True, eq=False)
class _Indexed:
    dataset: Any
    rows: int
    keys: tuple[str, ...]
    name: str = "the dataset"
    cuts: None = None

    def items(self, start: int, stop: int) -> Iterator[Sequence[Any] | Unreadable]:
        for row in range(start, stop):
            try:
                item = self.dataset[row]
            except (InputError, OSError) as error:
                # Pillow's complaints have no number. One with a number may pass.
                if getattr(error, "errno", None) and not isinstance(error, FileNotFoundError):
                    raise
                yield Unreadable(f"{self.where(row)} cannot be read: {error}")
            else:
                yield self._cells(item, row) if self.keys else [item]

    def _cells(self, item: Any, row: int) -> list[str | None]:
        if not isinstance(item, Mapping):
            raise InputError(
                f"{self.where(row)} is a {type(item).__name__}, and text= names the keys of a dict"
            )
        for key in self.keys:
            if key not in item or not isinstance(item[key], str | None):
                shown = naming.shown([str(name) for name in item])
                raise InputError(
                    f'{self.where(row)} has no text under "{key}"; its keys are {shown}'
                )
        return [item[key] for key in self.keys]

    def where(self, row: int) -> str:
        return f"item {row} of the dataset"


def open_dataset(dataset: Any, text: Sequence[str], version: str | None) -> Source:
    """Anything with a length and items by number. Its `targets` and `classes` become columns."""
    rows, table = len(dataset), None
    # Where nothing else tells, the version is the user's word that the items have not changed.
    identity: Any = None if version is None else [version, rows, text]
    if isinstance(dataset, list | tuple) and all(isinstance(one, str | None) for one in dataset):
        digest = xxhash.xxh3_128()
        for one in dataset:
            digest.update(ascii(one).encode())
        identity = digest.hexdigest()
    targets = getattr(dataset, "targets", None)
    if hasattr(targets, "__len__") and rows and len(targets) == rows:  # type: ignore[arg-type]
        table = _target_columns(np.asarray(targets), getattr(dataset, "classes", ()))
    part = _Indexed(dataset, rows, tuple(text))
    return Source(Chain((part,) * bool(rows)), identity, table=table)


def _target_columns(targets: Any, classes: Sequence[str]) -> Columns | None:
    if targets.ndim != 1 or targets.dtype.kind not in "iu":
        return None
    targets = targets.astype(np.int64)
    named = targets.min() >= 0 and targets.max() < len(classes)
    columns = _labels(targets, classes) if named else dict.fromkeys((LABEL, TARGET), targets)
    identity = [xxhash.xxh3_128_hexdigest(targets.tobytes()), list(map(str, classes))]
    return Columns(Chain((ArrayTable(columns, "the dataset", len(targets)),)), identity, here=True)
