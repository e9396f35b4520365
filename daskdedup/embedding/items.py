"""Records, opened: the tables, images or datasets that a model may embed, with their columns.

Each is a `Source` with no vectors. Its identity is None where nothing tells if it has changed.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import xxhash

from daskdedup.embedding.media_choice import choose_media, media_items
from daskdedup.embedding.models import IMAGE_COPIES, MINHASH
from daskdedup.errors import InputError
from daskdedup.formats import files, lists, tars
from daskdedup.formats.arrays.parts import ArrayTable
from daskdedup.formats.files import Found
from daskdedup.formats.folders import data_files
from daskdedup.formats.images.listing import list_images
from daskdedup.formats.media.finding import media_in, media_of, tars_in
from daskdedup.formats.media.folder import (
    LABEL,
    PATH,
    TARGET,
    folder_parts,
    labels,
    stamp,
    uncompared,
)
from daskdedup.formats.media.headers import WithSizes
from daskdedup.formats.parts import Chain, Columns, Part, TablePart
from daskdedup.formats.raw import folder_media
from daskdedup.formats.records import Media, Records
from daskdedup.formats.registry import ARRAY_SUFFIXES
from daskdedup.formats.table_files import column_names, open_tables, rows_by_file
from daskdedup.ingest.frames import open_frame
from daskdedup.ingest.input import Input, Recipe
from daskdedup.ingest.source import Source, with_ids
from daskdedup.kernels.arrays import Array

_PACKED = (".zip", ".7z", ".rar")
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
    opened = replace(
        _open(given, given.sought or given.recipe or Recipe()), width=1, dtype="int8", kind="none"
    )
    if given.numbered and given.ids is None and given.ids_file is None:
        return opened
    return with_ids(
        opened, _own_ids(opened, given) if given.ids is None else given.ids, given.ids_file
    )


def _own_ids(source: Source, given: Input) -> str | None:
    """A sample goes by its key, whatever fields it has, and a list's entry by its path."""
    if given.ids_file or not given.paths or source.table is None or not source.rows:
        return None
    recipe = given.sought or given.recipe or Recipe()
    if tars.is_tar(source.found[0].path):
        return tars.KEY
    part = source.table.chain.parts[0]
    listed = not recipe.text and lists.is_listed(part)
    return lists.PATH if listed and (lists.names_files(part) or media_of(part)) else None


def _open(given: Input, recipe: Recipe) -> Source:
    if given.frame:
        # A Hugging Face dataset's images are copied only if they may be embedded.
        texts = (
            recipe.text or recipe.model == MINHASH or "text" in getattr(given.data, "features", ())
        )
        return open_frame(given.data, media=bool(recipe.media) or not texts)
    if not (paths := given.paths):
        return _open_dataset(given.data)
    if paths[0].lower().endswith(_PACKED):
        raise InputError(
            f"{paths[0]} is an archive that cannot be read in place: unpack it, and give the folder"
        )
    kind = next(filter(None, map(folder_media, paths)), None)
    if (given.recipe and given.recipe.text) or not kind or _has_column(paths, recipe):
        try:
            return _with_sizes(_open_tables(_files(paths, recipe)), given, recipe)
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
    kind = recipe.media.kind if recipe.media else kind
    folder = open_folder(paths[0], Media(kind, every=recipe.every and kind == "image"))
    return _with_sizes(folder, given, recipe)


def _has_column(paths: Sequence[str], recipe: Recipe) -> bool:
    """Whether a column is named of a table that lies in a folder beside its images."""
    if recipe.media is None or recipe.media.column == PATH:
        return False
    with contextlib.suppress(InputError):
        return recipe.media.column in column_names(one.path for one in data_files(paths[0]))
    return False


def _files(paths: Sequence[str], recipe: Recipe) -> Sequence[str]:
    """The tars among the paths, unless a text is to come from the tables beside them."""
    if not (shards := tars_in(paths)):
        return paths
    if recipe.media or not (wanted := recipe.text or ["text"] * (recipe.model != IMAGE_COPIES)):
        return shards
    with contextlib.suppress(InputError):
        beside = [one.path for path in paths for one in data_files(path)]
        # Plain lines beside tars of images are a list of classes, or the like.
        meant = recipe.text or beside[0].endswith(".parquet") or not media_in(shards)
        if meant and set(wanted) <= set(column_names(beside)):
            return paths
    return shards


def _with_sizes(source: Source, given: Input, recipe: Recipe) -> Source:
    """The source with its files' sizes as columns, for the steps that come before `embed`."""
    if given.recipe or source.table is None or not source.rows:
        return source
    try:
        media = choose_media(source, recipe, None)
        items = media_items(source, media) if media else None
    except InputError:  # The column may be one that a step assigns.
        return source
    if media is None or items is None:
        return source
    pairs = zip(source.table.chain.parts, items.parts, strict=True)
    chain: Chain[TablePart] = Chain(tuple(WithSizes(*pair, media.kind) for pair in pairs))
    identity = [
        source.identity,
        media.column,
        files.each(stamp, items.parts) if media.column else 0,
    ]
    return replace(source, table=Columns(chain, identity))


def open_folder(root: str, media: Media) -> Source:
    """A folder of images or clips, in `ImageFolder`'s order."""
    own = files.digest(Found(root))
    listing = list_images(root, allow_empty=True, media=media)
    chain: Chain[Any] = Chain(folder_parts(listing))
    return Source(
        chain,
        [root, listing.fingerprint, files.each(stamp, chain.parts)],
        found=(Found(root),),
        stamps=(own,),
        file_rows=[(root, len(listing))],
        table=Columns(chain, listing.fingerprint),
        warnings=tuple(uncompared(listing, media)),
        records=Records("images", [], root, [], None if media == Media("image") else media),
        itemised=True,
    )


def _open_tables(paths: Sequence[str]) -> Source:
    found, table = open_tables(paths)
    stamps = tuple(table.identity["stamps"])
    source = Source(table.chain, stamps, found=found, stamps=stamps, table=table)
    records = Records("table", source.files, None, [])
    return replace(source, records=records, file_rows=rows_by_file(found, table.chain))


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
    columns = labels(targets, classes) if named else dict.fromkeys((LABEL, TARGET), targets)
    identity = [xxhash.xxh3_128_hexdigest(targets.tobytes()), list(map(str, classes))]
    return Columns(Chain((ArrayTable(columns, "the dataset", len(targets)),)), identity, here=True)
