"""A selection's rows as the indices of a dataset, matched by id."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError
from daskdedup.export.columns import id_block
from daskdedup.kernels.arrays import Array
from daskdedup.results.kept_rows import kept_table
from daskdedup.results.result import Result
from daskdedup.streams import Stream, of

_BY_NUMBER = "or call stream() with no dataset to use the run's row numbers unchecked"


def dataset_stream(result: Result, masks: Callable[[], Iterable[Array]], dataset: Any) -> Stream:
    """The kept rows' indices in `dataset`, in the run's order. `masks()` gives each block's.

    `dataset.ids` must hold the run's ids, no more and no fewer, in any order. Where neither has
    ids, only the lengths can be compared.
    """
    layout, ids = result.layout, getattr(dataset, "ids", None)
    if not hasattr(dataset, "__len__") or isinstance(dataset, str):
        raise InputError(f"dataset is a {type(dataset).__name__}: give a dataset with a length")
    if ids is None:
        if result.manifest["ids"]:
            raise InputError(
                f"the run has ids, and a {type(dataset).__name__} has no `ids` to match them with: "
                f"give it that attribute, with one id an item, {_BY_NUMBER}"
            )
        if len(dataset) != layout.rows:
            raise InputError(
                f"the dataset has {len(dataset):,} items and the run {layout.rows:,} rows: "
                "give the dataset that the run was made from"
            )
        return of(kept_table(result, masks))
    if len(ids) != len(dataset):
        raise InputError(f"the dataset has {len(dataset):,} items and {len(ids):,} ids")

    def unmoved(block: int) -> bool:
        theirs = _as_text(ids[slice(*layout.bounds(block))])
        return bool(_as_text(id_block(result, block)).equals(theirs))

    if len(ids) == layout.rows and all(map(unmoved, range(layout.blocks))):
        return of(kept_table(result, masks))
    return of(dataset_indices(result, _as_text(ids))[np.concatenate(list(masks()))])


def _as_text(ids: Any) -> pa.Array:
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


def dataset_indices(result: Result, theirs: pa.Array) -> Array:
    """The dataset's index for each row of the run."""
    blocks = [_as_text(id_block(result, block)) for block in range(result.layout.blocks)]
    ours = pa.chunked_array(blocks, pa.large_string())
    indices = pc.index_in(ours, value_set=theirs)
    gone = ours.filter(indices.is_null())
    new = theirs.filter(pc.invert(pc.is_in(theirs, value_set=ours)))
    if (len(gone) or len(new)) and not result.manifest["ids"]:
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
        counts = pc.value_counts(ids)
        if len(counts) < len(ids):
            repeated = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"].as_py()
            raise InputError(
                f"the {owner} has the id {repeated!r} more than once, so its items cannot be told "
                "apart: give the dataset in the run's order"
            )
    return np.array(indices, np.int64)
