"""What the rows of a reference look like, where its records can still be reached."""

import contextlib
import os
from collections.abc import Collection, Sequence

import numpy as np

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.export.image_changes import modified_since
from daskdedup.export.originals import Originals, named_originals
from daskdedup.formats import changes, lists, naming, table_files, tars
from daskdedup.formats.parts import LazyColumns
from daskdedup.formats.records import Media
from daskdedup.formats.tables.picks import pick_rows
from daskdedup.ingest.input import Input
from daskdedup.report.items import (
    Item,
    Items,
    find_items,
    listed_item,
    usual_columns,
    with_named_images,
    with_previews,
)
from daskdedup.results.manifest import Reference
from daskdedup.results.result import Result, open_result
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import MANIFEST, is_run
from daskdedup.verbs.read import open_input, with_zarr


def reference_items(
    result: Result, reference: Reference, rows: Collection[int], columns: Sequence[str]
) -> Items:
    """A reference's rows, with those `columns`. A row out of reach has only its number."""
    bare = [Item(row) for row in sorted(rows)]
    if not bare or not reference.paths:
        return Items.of(bare, [])
    # Its own columns of text stand for the input's.
    own = reference.text if columns and not set(reference.text) <= set(columns) else ()
    try:
        return _found(result, reference, bare, own or columns)
    except (DaskdedupError, OSError) as error:
        return Items.of(bare, [f"The reference's rows are shown only by number: {error}."])


def _found(result: Result, reference: Reference, items: list[Item], shown: Sequence[str]) -> Items:
    paths, rows = reference.paths, [item.row for item in items]
    if len(paths) == 1 and is_run(Folder(paths[0])):
        earlier = open_result(paths[0])
        _require_unchanged(result, [earlier.root.locate(MANIFEST)], items, earlier.layout.rows)
        with contextlib.suppress(InputError):
            return find_items(earlier, rows, shown)
        return find_items(earlier, rows)
    if (originals := _records(paths, reference.media)) is None:
        return _beside_vectors(result, reference, items, shown)
    if (listing := originals.listing) is not None:
        # A file that comes or goes changes its folder, and moves the rows after it.
        folders = [listing.root, *(f"{listing.root}/{label}" for label in listing.classes)]
        _require_unchanged(result, folders, items, len(listing))
        return Items.of([listed_item(item, listing, item.row, ()) for item in items], [])
    if not (read := set(result.manifest.inputs)).issuperset(originals.paths):
        # Such as tars beside the tables that were read, or a file that came with an old date.
        other = next(path for path in originals.paths if path not in read)
        raise InputError(f"{other} is not among the files that the run read")
    if changed := changes.first_changed(reference.files):
        raise InputError(f"{changed} has changed since the run read it")
    _require_unchanged(result, [] if reference.files else originals.paths)
    ids = reference.ids or _id_column(result, originals, reference.media)
    items = _in_tables(originals.paths, items, shown, ids, reference.media)
    return with_named_images(items, [os.path.dirname(originals.paths[0]), os.getcwd()])


def _records(paths: list[str], media: Media | None) -> Originals | None:
    """The tables, tars or folder that the paths name; None for stores and arrays."""
    with contextlib.suppress(InputError):
        return None if with_zarr(tuple(paths)) else named_originals(paths, media)
    return None


def _require_unchanged(
    result: Result, paths: Sequence[str], items: Sequence[Item] = (), count: int = 0
) -> None:
    """Refuse files that may no longer hold the rows that the run saw, or that hold too few."""
    changed = modified_since(result, paths)
    if changed or (items and items[-1].row >= count):
        raise InputError(f"{changed or paths[0]} has changed since the run read it")


def _id_column(result: Result, originals: Originals, media: Media | None) -> str | None:
    """The column that is named like the input's ids, or else one with a usual name."""
    names, source = table_files.column_names(originals.paths), result.manifest.source
    if originals.kind == "tars":
        return tars.KEY
    if source.ids in names and not source.ids_apart:
        return source.ids
    with contextlib.suppress(InputError):
        if usual := naming.id_column(names, originals.paths[0]):
            return usual
    return lists.PATH if media and media.column == lists.PATH else None


def _in_tables(
    paths: Sequence[str],
    items: list[Item],
    wanted: Sequence[str],
    ids: str | None,
    media: Media | None,
) -> list[Item]:
    names, rows = table_files.column_names(paths), [item.row for item in items]
    shown = [one for one in wanted if one in names or one.partition(".")[0] in names]
    shown = shown or (usual_columns(names) if wanted else [])
    if columns := [*shown, *filter(None, [ids])]:
        records, _ = table_files.pick(paths, np.array(rows), columns)
        found = [records.get(row, {}) for row in rows]
        items = [
            Item(
                item.row, own.get(ids or "") or item.id, {name: own.get(name, "") for name in shown}
            )
            for item, own in zip(items, found, strict=True)
        ]
    if media is None or media.column is None:
        return items
    return with_previews(items, table_files.open_tables(paths)[1].chain, media, rows)


def _beside_vectors(
    result: Result, reference: Reference, items: list[Item], shown: Sequence[str]
) -> Items:
    """The rows of stores or arrays, with the ids and the records that come with those."""
    if not with_zarr(paths := tuple(reference.paths)) and all(map(os.path.isfile, paths)):
        return Items.of(items, [])
    source = open_input(Input(paths, ids=reference.ids))
    _require_unchanged(result, [one.path for one in source.found], items, source.rows)
    if source.ids and (column := source.id_column):
        places = (source.ids.chain.locate(item.row) for item in items)
        cells = (pick_rows(part, np.array([row]), [column])[0][0] for part, row in places)
        items = [Item(item.row, own.get(column)) for item, own in zip(items, cells, strict=True)]
    records = source.records
    # A store's table is lazy only where its records are as they were when it was made.
    if records and records.kind == "table" and isinstance(source.table, LazyColumns):
        files, wanted = [one.path for one in records.files], shown and (records.text or shown)
        items = _in_tables(files, items, wanted, None, records.media)
    beside = [paths[0], os.path.dirname(paths[0]), os.getcwd()]
    return with_named_images(items, [records.root] if records and records.root else beside)
