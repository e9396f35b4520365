"""A selection applied to the user's own object: the same kind of object, with the kept rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array
from daskdedup.results.matching import as_text, column_of, find_places, warn_of_order
from daskdedup.results.selected import Selected

_KINDS = "a pandas, Dask, Polars or Arrow frame, a Hugging Face dataset, an array or a list"


def apply(selected: Selected, data: Any) -> Any:
    if hasattr(data, "to_delayed") and hasattr(data, "divisions"):
        return _lazily(selected, data)
    if isinstance(data, str | bytes | dict) or not hasattr(data, "__len__"):
        raise InputError(f"apply was given a {type(data).__name__}: give {_KINDS}")
    rows = _kept(selected, data)
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if hasattr(data, "with_format"):
        return data.select(rows)
    if isinstance(data, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        return data.take(rows)
    if isinstance(data, list | tuple):
        return (list if isinstance(data, list) else tuple)(data[row] for row in rows.tolist())
    if hasattr(data, "shape"):
        return data[rows]
    raise InputError(
        f"apply was given a {type(data).__name__}: give {_KINDS}, or sample it with stream()"
    )


def _ids(selected: Selected, data: Any) -> pa.Array | None:
    """The column from which the run took its ids, if the object has it."""
    origin = selected.result.manifest.source
    if (name := origin.ids) is None or origin.ids_apart:
        return None
    values = column_of(data, name)
    return None if values is None else as_text(values)


def _kept(selected: Selected, data: Any) -> Array:
    """The kept rows' places in the object, ascending."""
    result, ids = selected.result, _ids(selected, data)
    kept = np.concatenate([np.empty(0, bool), *(own for _, _, own in selected.blocks())])
    if ids is not None:
        places = find_places(result, len(ids), lambda start, stop: ids[start:stop])
        return np.flatnonzero(kept) if places is None else np.sort(places[kept])
    if len(data) != len(kept):
        raise _other_length(data, f"{len(data):,}", selected)
    warn_of_order(result, stacklevel=5)
    return np.flatnonzero(kept)


def _other_length(data: Any, rows: str, selected: Selected) -> InputError:
    return InputError(
        f"the {type(data).__name__} has {rows} rows, and the run {selected.result.layout.rows:,}: "
        "give the one that the run was made from"
    )


def _lazily(selected: Selected, frame: Any) -> Any:
    """Each partition learns where it starts from the lengths of those before it."""
    import dask.dataframe
    from dask.dataframe.dispatch import make_meta
    from dask.delayed import delayed

    parts, start, run = [], 0, delayed(selected, traverse=False)
    for number, part in enumerate(frame.to_delayed(), 1):
        parts.append(delayed(_partition)(run, part, start, number == frame.npartitions))
        start = start + delayed(len)(part)
    options = {"meta": make_meta(frame), "divisions": frame.divisions, "verify_meta": False}
    return dask.dataframe.from_delayed(parts, **options)


def _partition(selected: Selected, part: Any, start: int, last: bool) -> Any:
    result, stop = selected.result, start + len(part)
    if stop > result.layout.rows or (last and stop < result.layout.rows):
        raise _other_length(part, "at least " * (not last) + f"{stop:,}", selected)
    covering, ids = list(result.layout.covering(start, stop)), _ids(selected, part)
    with result.reading():
        kept = np.concatenate([np.empty(0, bool), *(selected.keeps(b)[own] for b, own in covering)])
        ours = [as_text(result.ids.block(block)[own]) for block, own in covering if ids is not None]
    if ours and not pa.concat_arrays(ours).equals(ids):
        raise InputError(
            f"the frame's ids in rows {start:,} to {stop - 1:,} are not the run's: "
            "give the frame in the order in which the run read it"
        )
    return part.iloc[np.flatnonzero(kept)]
