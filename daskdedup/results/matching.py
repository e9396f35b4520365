"""Finding a run's rows among the items of a dataset or an image folder, by id."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError, warn
from daskdedup.formats.doubts import order_warnings
from daskdedup.formats.media_names import TORCHVISION
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.ids import positions
from daskdedup.results.kept_rows import kept_table
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.streams import Stream, of

_BY_NUMBER = "or call stream() with no dataset to use the run's row numbers unchecked"


def dataset_stream(selected: Selected, dataset: Any) -> Stream:
    """The kept rows' indices in `dataset`, in the run's order.

    `dataset.ids`, or else its column with the name of the run's ids, must hold those ids, no more
    and no fewer, in any order. Where neither has ids, only the lengths can be compared.
    """
    result, ids = selected.result, getattr(dataset, "ids", None)
    if not hasattr(dataset, "__len__") or isinstance(dataset, str):
        raise InputError(f"dataset is a {type(dataset).__name__}: give a dataset with a length")
    if ids is None and result.manifest.ids and (name := result.manifest.source.ids):
        ids = None if (column := column_of(dataset, name)) is None else as_text(column)
    if ids is None:
        if result.manifest.ids:
            raise InputError(
                f"the run has ids, and a {type(dataset).__name__} has no `ids` to match them with: "
                f'give it that attribute or the column "{result.manifest.source.ids}", '
                f"with one id an item, {_BY_NUMBER}"
            )
        if len(dataset) != result.layout.rows:
            raise InputError(
                f"the dataset has {len(dataset):,} items and the run {result.layout.rows:,} rows: "
                "give the dataset that the run was made from"
            )
        warn_of_order(result, stacklevel=4)
        return of(kept_table(selected))
    if len(ids) != len(dataset):
        raise InputError(f"the dataset has {len(dataset):,} items and {len(ids):,} ids")
    places = find_places(result, len(ids), lambda a, b: as_text(ids[a:b]), _unlisted(result))
    if places is None:
        return of(kept_table(selected))
    places = places[np.concatenate([kept for _, _, kept in selected.blocks()])]
    if lacking := int(np.count_nonzero(places < 0)):
        warn(
            f"the dataset lacks {lacking:,} of the kept images, which torchvision does not list: "
            "to train on other formats too, give the selection to ImageFolder as its subset",
            stacklevel=3,
        )
    return of(places[places >= 0])


def _unlisted(result: Result) -> Callable[[str], bool] | None:
    """Tells the ids that only a run of every image has: of other formats, or in no class."""
    records = result.manifest.source.records
    if not (records and records.media and records.media.every):
        return None
    classes = any("/" in one for one in result.ids.block(result.layout.blocks - 1)[-1:].to_pylist())
    return lambda one: not one.lower().endswith(TORCHVISION) or (classes and "/" not in one)


def warn_of_order(result: Result, stacklevel: int) -> None:
    """Before rows are matched by position, warn if other tools order the run's files otherwise."""
    origin = result.manifest.source
    paths = [file.path for file in origin.tables or origin.files]
    for warning in order_warnings(result.manifest.given, paths):
        warn(warning, stacklevel=stacklevel)


def column_of(data: Any, name: str) -> Any:
    """The values under a name or a dotted path; None if the object has none."""
    if isinstance(data, list | tuple):
        if data and all(isinstance(item, Mapping) and name in item for item in data):
            return [item[name] for item in data]
    elif name in getattr(data, "column_names", getattr(data, "columns", ())):
        return (data.with_format("arrow") if hasattr(data, "with_format") else data)[name]
    elif hasattr(data, "iloc") and name in data.index.names:
        return data.index.get_level_values(name)
    above, _, key = name.rpartition(".")
    if not above or (outer := column_of(data, above)) is None:
        return None
    return column_of(outer.to_pylist() if hasattr(outer, "to_pylist") else list(outer), key)


def as_text(ids: Any) -> pa.Array:
    """Ids as strings, since a file of ids gives "7" for a dataset's 7."""
    try:
        if not isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = pa.array(ids.tolist() if hasattr(ids, "tolist") else list(ids))
        ids = ids.cast(pa.large_string())
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(
            f"the dataset's ids are not all integers or all strings: {error}"
        ) from None
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids


def find_places(
    result: Result,
    count: int,
    read: Callable[[int, int], pa.Array],
    optional: Callable[[str], bool] | None = None,
) -> Array | None:
    """Each row's place among `count` items, or None if every row is at its own number.

    `read(start, stop)` gives the ids of those items as text. A row whose id is `optional` may be
    missing, and then has -1.
    """
    layout, text = result.layout, pa.large_string()
    if count == layout.rows and all(
        result.ids.block(block).cast(text).equals(read(*layout.bounds(block)))
        for block in range(layout.blocks)
    ):
        return None
    ours, theirs = result.ids.read(text), read(0, count)
    places = positions(ours, theirs)
    gone, new = ours.filter(places < 0), theirs.filter(positions(theirs, ours) < 0)
    if optional is not None:
        gone = gone.filter(pa.array([not optional(one) for one in gone.to_pylist()], pa.bool_()))
    if (len(gone) or len(new)) and not result.manifest.ids:
        raise InputError(
            f"the run in {result.root.path} has no ids to match the dataset's with: "
            f"run it again with ids=, {_BY_NUMBER}"
        )
    if len(gone) or len(new):
        changes = [
            f"{len(ids):,} {what} (such as {', '.join(map(repr, ids[:3].to_pylist()))})"
            for ids, what in ((gone, "missing"), (new, "new"))
            if len(ids)
        ]
        raise InputError(
            f"the dataset's ids are not those of the run in {result.root.path}: "
            f"{' and '.join(changes)}. Give the dataset as it was, or deduplicate it again"
        )
    for ids, owner in (ours, "run"), (theirs, "dataset"):
        if len(repeated := np.flatnonzero(np.bincount(positions(ids, ids)) > 1)):
            raise InputError(
                f"the {owner} has the id {ids[repeated[0]].as_py()!r} more than once, so its items "
                "cannot be told apart: give the dataset in the run's order"
            )
    return places
