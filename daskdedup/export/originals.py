"""The records that a run's rows stand for: the ones it recorded, or the ones that are named."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.export.image_changes import first_edited, modified_since
from daskdedup.export.skipped import unskipped
from daskdedup.formats import changes, files, tars
from daskdedup.formats.files import Found
from daskdedup.formats.folders import data_files
from daskdedup.formats.images.listing import Listing, list_images
from daskdedup.formats.media.folder import folder_parts
from daskdedup.formats.parts import Chain, Columns
from daskdedup.formats.raw import folder_media
from daskdedup.formats.records import Media, Records, Stamped
from daskdedup.formats.registry import format_of
from daskdedup.formats.table_files import open_tables
from daskdedup.formats.tars import webdataset
from daskdedup.ingest.stored_columns import with_all_stored
from daskdedup.kernels.arrays import Array
from daskdedup.paths import absolute, forget_listings, is_path, is_url, real
from daskdedup.results.matching import find_places
from daskdedup.results.result import Result

_AGAIN = "run dedup again, or name a copy of the records as they were"
ONLY_DATES = ", or only its dates or permissions have, which a run of release 0.1.0 cannot tell"


@dataclass(frozen=True)
class Originals:
    """The files to copy records from. Their `kind` is "table", "tars" or "images".

    `stamps` change whenever the files do. `checksums` are those that the run took, by path.
    `aligned` says that these are the very files that the run read, and are row for row.
    `given` are the named files, folders and globs in which they were found.
    """

    kind: str
    paths: tuple[str, ...]
    stamps: tuple[str, ...]
    aligned: bool = False
    listing: Listing | None = None
    given: tuple[str, ...] = ()
    checksums: Mapping[str, str | None] = field(default_factory=dict)

    @property
    def files(self) -> list[Stamped]:
        return list(map(Stamped, self.paths, self.stamps, map(self.checksums.get, self.paths)))

    def require_unchanged(self) -> None:
        if path := changes.first_changed(self.files):
            raise InputError(f"{path} changed while it was being read: {_AGAIN}")


def _stamps(paths: Sequence[str]) -> tuple[str, ...]:
    forget_listings(paths)
    return tuple(files.each(files.digest, map(Found, paths)))


def recorded(result: Result) -> Records | None:
    """Where the run's own records are: those that it embedded, or else the tables that it read."""
    source = result.manifest.source
    if source.records and source.records.kind == "frame":
        return None
    return source.records or (Records("table", source.tables, None, []) if source.tables else None)


def find_originals(result: Result, named: Any = None) -> Originals:
    """The run's own records, or those in the paths `named`. A changed source is refused."""
    record = recorded(result)
    if named is not None:
        originals = named_originals(named, record.content if record else None)
    elif record is None and result.manifest.source.records:
        raise InputError(
            f"the run in {result.root.path} was made from a frame: give that to Selection.apply, "
            "or name a file of its records, as in --dataset SOURCE (dataset=SOURCE)"
        )
    elif record is None:
        raise InputError(
            f"the run in {result.root.path} was made from vectors alone: name the records that "
            "they stand for, as in --dataset SOURCE (dataset=SOURCE)"
        )
    elif record.root is not None:
        originals = image_folder(record.root, record.content)
    else:
        paths = tuple(one.path for one in record.files)
        try:
            kind = "tars" if paths and tars.is_tar(paths[0]) else "table"
            originals = Originals(kind, paths, _stamps(paths))
        except InputError as error:
            raise InputError(f"{error}, though the run read it: {_AGAIN}") from None
    if record is None:
        return originals
    then = {real(one.path): one for one in record.files}
    now = dict(zip(originals.paths, originals.stamps, strict=True))
    # A stamp holds the path as the run spelled it.
    read = {path: one for path in originals.paths if (one := then.get(real(path)))}
    doubtful = [one for one in read.values() if now.get(one.path) != one.stamp]
    if changed := changes.first_changed(doubtful):
        by_dates = not is_url(changed) and then[real(changed)].checksum is None
        raise InputError(
            f"{changed} has changed since the run read it{ONLY_DATES * by_dates}: {_AGAIN}"
        )
    originals = replace(originals, checksums={path: one.checksum for path, one in read.items()})
    same = list(map(real, originals.paths)) == [real(one.path) for one in record.files]
    listing, root = originals.listing, record.root
    own = listing is not None and root is not None and real(listing.root) == real(root)
    if listing and own and modified_since(result, map(listing.path, range(len(listing)))):
        places = image_places(result, listing)
        in_order = range(len(listing)) if places is None else places.tolist()
        if changed := first_edited(result, map(listing.path, in_order)):
            raise InputError(f"{changed} has changed since the run read it: {_AGAIN}")
    return replace(originals, aligned=same and result.manifest.source.aligned is not False)


def source_columns(result: Result) -> Columns | None:
    """The columns of a run's records, row for row, with those that the run holds itself."""
    table, path = None, result.root.path
    if recorded(result):
        try:
            originals = find_originals(result)
        except InputError as error:
            raise InputError(
                f"the columns of the run in {path} are out of reach: {error}"
            ) from None
        if (listing := originals.listing) is not None:
            aligned, table = True, _folder_columns(listing, image_places(result, listing))
        else:
            aligned, table = originals.aligned, open_tables(originals.paths)[1]
            if not aligned and (picks := unskipped(result, originals.paths, table.chain.rows)):
                own = picks.narrow(table.chain)
                aligned, table = True, Columns(own, [table.identity, picks.digest])
        if not aligned or table.chain.rows != result.layout.rows:
            raise InputError(
                f"the records of the run in {path} do not match it row for row, so their columns "
                "cannot be used: give the records as the input"
            )
    return with_all_stored(table, result.root, result.manifest.columns)


def _folder_columns(listing: Listing, places: Array | None) -> Columns:
    """A folder's columns in a run's order, in which each extension's files follow the others."""
    runs = [] if places is None else np.split(places, np.flatnonzero(np.diff(places) < 0) + 1)
    parts = (
        part for one in list(map(listing.take, runs)) or [listing] for part in folder_parts(one)
    )
    return Columns(Chain(tuple(parts)), listing.fingerprint)


def image_folder(root: str, like: Media | None) -> Originals:
    """A folder, listed as the run's own was."""
    media = like if like and like.column is None else Media(folder_media(root) or "image")
    return Originals("images", (), (), listing=list_images(root, allow_empty=True, media=media))


def named_originals(named: Any, like: Media | None = None) -> Originals:
    """Tars, one image folder or tables, whichever the paths hold."""
    given = [named] if is_path(named) else named
    if not isinstance(given, list | tuple) or not given or not all(map(is_path, given)):
        raise InputError(f"the source is {named!r}: give a file, folder or glob, or a list of them")
    paths = [
        one
        for path in map(absolute, given)
        for one in ([path] if os.path.exists(path) else webdataset.expand_ranges(path))
    ]
    forget_listings(paths)
    return replace(_found(paths, like), given=tuple(paths))


def _found(paths: Sequence[str], like: Media | None) -> Originals:
    # Tars first: img2dataset leaves a Parquet file beside each.
    with contextlib.suppress(InputError):
        shards = [one.path for path in paths for one in files.expand(path, tars.SUFFIXES)]
        if all(map(tars.is_tar, shards)):
            return Originals("tars", tuple(shards), _stamps(shards))
    if len(paths) == 1 and os.path.isdir(paths[0]):
        # Images next: their folder may hold a table of labels.
        with contextlib.suppress(InputError):
            return image_folder(paths[0], like)
    found = [one.path for path in paths for one in data_files(path)]
    if other := next((path for path in found if not format_of(path)), None):
        raise InputError(
            f"{other} is not a table (Parquet, Arrow, JSON Lines, CSV, text): give tables only, "
            "WebDataset tars only, or one image folder"
        )
    return Originals("table", tuple(found), _stamps(found))


def image_places(result: Result, listing: Listing) -> Array | None:
    """Each row's place in the listing; None if that is the row's own number.

    Ids that are text must be the images' paths. Otherwise rows are in the listing's order.
    """
    layout = result.layout
    if pa.types.is_integer(result.ids.kind):
        if len(listing) != layout.rows:
            raise InputError(
                f"{listing.root} has {len(listing):,} images, and the run {layout.rows:,} rows: "
                "name the folder that it was made from"
            )
        return None
    try:
        return find_places(result, len(listing), listing.ids)
    except InputError as error:
        raise InputError(f"{listing.root}: {error}") from None
