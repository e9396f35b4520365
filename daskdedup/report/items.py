"""What rows look like: their ids, their texts and where their images are."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.export.join import unclear_records
from daskdedup.export.originals import Originals, find_originals, image_places, recorded
from daskdedup.formats import chats, lists, naming, table_files, tars
from daskdedup.formats.images.listing import Listing
from daskdedup.formats.media.columns import as_media
from daskdedup.formats.media.encoded import Encoded
from daskdedup.formats.media_names import kind_of
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.parts import Chain, TablePart
from daskdedup.formats.records import Media, Records
from daskdedup.formats.tables.picks import Cells, between, pick_rows
from daskdedup.ingest.stored_columns import stored_names, with_all_stored
from daskdedup.kernels.arrays import Array
from daskdedup.report.thumbnails import Missing, preview
from daskdedup.results.result import Result
from daskdedup.results.stories import rows_by_id

# Where nothing was embedded, the first of these that a table has is shown.
_TEXT_NAMES = (
    "text",
    *chats.NAMES,
    "caption",
    "content",
    "sentence",
    "prompt",
    "question",
    "title",
    "txt",
)


@dataclass(frozen=True)
class Item:
    row: int
    id: str | None = None
    cells: Cells = field(default_factory=dict)
    image: Encoded | Missing | None = None


@dataclass(frozen=True)
class Items:
    """The rows to show, notes on why something is not shown, and the files that were read.

    `advice` says which flag would show more of them.
    """

    by_row: dict[int, Item]
    notes: list[str]
    inputs: tuple[str, ...] = ()
    advice: str | None = None

    @classmethod
    def of(cls, items: list[Item], notes: list[str]) -> "Items":
        return cls({item.row: item for item in items}, notes)


def find_items(
    result: Result, wanted: Collection[int], show: Sequence[str] = (), named: Any = None
) -> Items:
    """Look the rows up. Records out of reach are an error if `show` or `named` is given."""
    rows, record = np.array(sorted(wanted), np.int64), recorded(result)
    items = [Item(row, own) for row, own in zip(rows.tolist(), _ids(result, rows), strict=True)]
    media = record.content if record else None
    # Sizes are the run's own columns, and are shown beside whatever the records give.
    stored = {name for entry in result.manifest.columns for name in stored_names(entry)}
    sizes = [name for name in show if media and name in stored]
    show, sized = (
        [name for name in show if name not in sizes],
        _with_stored_cells(result, items, sizes) if sizes else [],
    )
    if named is None and not media and (held := _with_stored_cells(result, items, show)):
        frame = result.manifest.source.records
        return Items.of(_with_frame_images(result, held, frame), [])
    originals, notes = None, []
    try:
        if named is not None or show or (record and record.kind == "table"):
            originals = find_originals(result, named)
        if originals is not None and originals.listing is None:
            items = _with_cells(result, items, originals, show)
    except InputError as error:
        if named is not None or show:
            raise
        notes.append(f"{'Images' if media else 'Texts'} are not shown: {error}.")
    if originals is not None and (listing := originals.listing) is not None:
        places = image_places(result, listing)
        items = [
            listed_item(item, listing, item.row if places is None else int(places[item.row]), show)
            for item in items
        ]
    else:
        items = _with_frame_images(result, items, result.manifest.source.records)
    for at, own in enumerate(sized):
        items[at] = replace(items[at], cells=items[at].cells | own.cells)
    beside = [*map(os.path.dirname, result.manifest.inputs[:1]), os.getcwd()]
    found = with_named_images(items, [record.root] if record and record.root else beside)
    advice, seen = None, (one.cells or one.image for one in found.by_row.values())
    if found.notes and not notes:
        advice = "To see the images, name their folder with --dataset SOURCE."
    elif items and not notes and not any(seen):
        remedy = "columns with --show" if originals else "their records with --dataset SOURCE"
        advice = f"To see what these rows hold, name {remedy}."
    return Items(found.by_row, notes or found.notes, originals.paths if originals else (), advice)


def _ids(result: Result, rows: Array) -> list[str | None]:
    if not result.manifest.ids:
        return [None] * len(rows)
    blocks, at = np.divmod(rows, result.layout.block)
    return [
        str(own)
        for block in np.unique(blocks).tolist()
        for own in result.ids.block(block).take(at[blocks == block]).to_pylist()
    ]


def listed_item(item: Item, listing: Listing, place: int, show: Sequence[str]) -> Item:
    known = {"id": listing.ids(place, place + 1)[0].as_py()}
    if listing.classes:
        target = int(listing.labels(place, place + 1)[0])
        known |= {"label": listing.classes[target], "target": str(target)}
    names = [naming.find_column(list(known), name, listing.root) for name in show]
    return Item(
        item.row, item.id or known["id"], {n: known[n] for n in names}, _file(listing.path(place))
    )


def _with_stored_cells(result: Result, items: list[Item], show: Sequence[str]) -> list[Item]:
    """The items with their cells, if the run itself holds all the columns that are to be shown."""
    manifest, way = result.manifest, result.manifest.source.way
    if not items or (table := with_all_stored(None, result.root, manifest.columns)) is None:
        return []
    names, records = table.chain.parts[0].schema.names, manifest.source.records
    shown = show or (records and records.text) or usual_columns(names)
    if not shown or not all(name in names or name.partition(".")[0] in names for name in shown):
        return []
    rows, found = np.array([item.row for item in items]), []
    for part in table.chain.parts:
        for name in shown:
            part, _ = with_column(part, name)
        found += pick_rows(part, rows[rows >= 0], shown)[0]
        rows = rows - part.rows
    roles = (way and way.roles) or ()
    return [
        replace(item, cells={name: chats.shown(cell, roles) for name, cell in cells.items()})
        for item, cells in zip(items, found, strict=True)
    ]


def _with_cells(
    result: Result, items: list[Item], originals: Originals, show: Sequence[str]
) -> list[Item]:
    paths, record = originals.paths, recorded(result)
    names, id_column = table_files.column_names(paths), result.manifest.source.ids or ""
    if not names:
        return items
    embedded = [name for name in (record.text if record else ()) if name in names]
    shown = [naming.find_column(names, name, paths[0]) for name in show]
    # The names are the first file's, and a whole tar may have no image.
    held = [*names, *("image", "video") * (originals.kind == "tars" and originals.aligned)]
    media = record.media if record and record.media and record.media.column in held else None
    if originals.kind == "tars" and media is None:
        media = next((Media(kind, kind) for kind in ("video", "image") if kind in names), None)
    usual = [] if id_column == lists.PATH and media else usual_columns(names)
    if not ((shown := shown or embedded or usual) or media) or not items:
        return items
    id_column = tars.KEY if originals.kind == "tars" and id_column not in names else id_column
    keyed = not originals.aligned and id_column in filter(None, names) and items[0].id is not None
    places, way = [item.row for item in items], result.manifest.source.way
    pick = partial(table_files.pick, paths, roles=(way and way.roles) or ())
    found, count = pick(np.array(places), [*shown, *[id_column] * keyed] or names[:1])
    moved = any(found.get(item.row, {}).get(id_column) != item.id for item in items)
    if keyed and (moved or result.manifest.source.ids_reused):
        places = _places_by_id(result, items, paths, id_column)
        found, _ = pick(np.unique(places), shown or names[:1])
    elif not keyed and count != result.layout.rows:
        raise InputError(
            f"{paths[0]}: the source has {count:,} records, and the run {result.layout.rows:,} "
            "rows: name the records that it was made from"
        )
    items = [
        replace(item, cells={name: found[at].get(name, "") for name in shown})
        for item, at in zip(items, places, strict=True)
    ]
    if media is None:
        return items
    return with_previews(items, table_files.open_tables(paths)[1].chain, media, places)


def _with_frame_images(result: Result, items: list[Item], record: Records | None) -> list[Item]:
    """The items with the images of a frame, which the run holds itself."""
    if record is None or record.kind != "frame" or record.media is None:
        return items
    table = with_all_stored(None, result.root, result.manifest.columns)
    rows = [item.row for item in items]
    return with_previews(items, table.chain, record.media, rows) if table else items


def with_previews(
    items: list[Item], table: Chain[TablePart], media: Media, places: Sequence[int]
) -> list[Item]:
    """The items with the images or clips at their places in a table, shrunk as they are read."""
    rows, found = np.unique(np.array(places, np.int64)), dict[int, Encoded | Missing]()
    for part, first in zip(
        table.parts, accumulate((p.rows for p in table.parts), initial=0), strict=False
    ):
        if own := between(rows, first, part.rows):
            read = zip(own, as_media(part, media).items(np.array(own)), strict=True)
            found |= {first + at: preview(item, media.kind) for at, (item,) in read if item}
    empty = Missing(f"its record has no {media.kind}")
    return [replace(i, image=found.get(at, empty)) for i, at in zip(items, places, strict=True)]


def _file(path: str) -> Encoded:
    return Encoded(path, path)


def usual_columns(names: Sequence[str]) -> list[str]:
    return [name for usual in _TEXT_NAMES for name in names if naming.folded(name) == usual][:1]


def _places_by_id(
    result: Result, items: list[Item], paths: Sequence[str], column: str
) -> list[int]:
    """As in an export, the nth row with an id has the nth record with it."""
    rows = rows_by_id(result, ids := [item.id or "" for item in items])
    places = table_files.find(paths, column, rows)
    for own, some in rows.items():
        if not (count := len(places.get(own, ()))):
            raise InputError(
                f"{paths[0]}: no record has the id {own!r}: "
                "name the records that the run was made from"
            )
        if count < len(some) or (1 < len(some) < count and result.manifest.source.ids_reused):
            raise InputError(unclear_records(own, len(some), count))
    return [places[own][rows[own].index(item.row)] for own, item in zip(ids, items, strict=True)]


def with_named_images(items: list[Item], roots: Sequence[str]) -> Items:
    """The items with the files that their ids name in those folders, unless they have images."""
    named = {item.row: item.id for item in items if item.id and kind_of(item.id)}
    if any(item.image for item in items):
        return Items.of(items, [])

    def image(name: str) -> Encoded | Missing:
        found = filter(os.path.isfile, (os.path.join(root, name) for root in roots))
        return next(map(_file, found), Missing("the file was not found"))

    images = {row: image(name) for row, name in named.items()}
    if any(isinstance(one, Encoded) for one in images.values()):
        return Items.of([replace(item, image=images.get(item.row)) for item in items], [])
    # Among texts, a few ids may only happen to end like an image's name.
    if 2 * len(named) <= len(items):
        return Items.of(items, [])
    name, places = next(iter(named.values())), " or ".join(dict.fromkeys(roots))
    return Items.of(items, [f"Images are not shown: none was found, such as {name} in {places}."])
