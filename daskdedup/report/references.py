"""What the rows of a reference look like, where its records can still be reached."""

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.export.originals import modified_since, named_originals
from daskdedup.formats import table_files
from daskdedup.report.items import Item, find_items, listed_item, usual_columns
from daskdedup.results.manifest import Reference
from daskdedup.results.result import Result, open_result
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import MANIFEST, is_run


def reference_items(
    result: Result, reference: Reference, rows: Collection[int], columns: Sequence[str]
) -> dict[int, Item]:
    """A reference's rows, with those `columns`. A row out of reach has only its number."""
    found: dict[int, Item] = {}
    # Its own columns of text stand for the input's.
    own = reference.text if columns and not set(reference.text) <= set(columns) else ()
    if rows and reference.paths:
        with contextlib.suppress(DaskdedupError, OSError):
            found = _found(result, reference.paths, sorted(rows), own or columns)
    return {row: found.get(row, Item(row)) for row in rows}


def _found(
    result: Result, paths: list[str], rows: list[int], columns: Sequence[str]
) -> dict[int, Item]:
    if len(paths) > 1 or not is_run(Folder(paths[0])):
        return _in_files(result, paths, rows, columns)
    earlier = open_result(paths[0])
    if modified_since(result, [earlier.root.locate(MANIFEST)]) or rows[-1] >= earlier.layout.rows:
        return {}
    with contextlib.suppress(InputError):
        return find_items(earlier, rows, columns).by_row
    return find_items(earlier, rows).by_row


def _in_files(
    result: Result, paths: list[str], rows: list[int], wanted: Sequence[str]
) -> dict[int, Item]:
    originals = named_originals(paths)
    if (listing := originals.listing) is not None:
        # A file that comes or goes changes its folder, and moves the rows after it.
        folders = [listing.root, *(f"{listing.root}/{label}" for label in listing.classes)]
        if rows[-1] >= len(listing) or modified_since(result, folders):
            return {}
        return {row: listed_item(Item(row), listing, row, ()) for row in rows}
    if originals.kind != "table" or modified_since(result, originals.paths):
        return {}
    names = table_files.column_names(originals.paths)
    shown = [one for one in wanted if one in names or one.partition(".")[0] in names] or usual_columns(names)
    if not shown or not wanted:
        return {}
    records, _ = table_files.pick(originals.paths, np.array(rows), shown)
    return {row: Item(row, cells=cells) for row, cells in records.items()}
