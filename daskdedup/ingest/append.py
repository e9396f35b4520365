"""Append: arrays and ids that hold an earlier run's rows, then new ones.

A block that stays as it was is a hard link where the file system allows. Files in a run folder
are only ever replaced whole, so neither run can change the other's.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.execute.stage import Done, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout, choose_layout
from daskdedup.store.records import encode_table, read_table, table_name
from daskdedup.store.units import Output

if TYPE_CHECKING:
    import pyarrow as pa

# Blocks keep their size, and so can be linked, until they are this much too small or too large.
_OUTGROWN = 4
# Linking is quick, so a unit takes at least this many rows.
_UNIT_ROWS = 1 << 17


@dataclass(frozen=True)
class Side:
    """One side's part of an array: a stored array, perhaps changed, or else `blank` throughout."""

    array: StoredArray | None
    blank: Any = 0
    change: Callable[[Array], Array] | None = None


@dataclass(frozen=True)
class Joined:
    earlier: Side
    new: Side
    dtype: str
    tail: tuple[int, ...] = ()


def union_layout(earlier: Dataset, added: int, dtype: str) -> Layout:
    """The layout of an earlier run's rows with that many more, all stored as `dtype`."""
    old, row_bytes = earlier.layout, earlier.width * np.dtype(dtype).itemsize
    fresh = choose_layout(old.rows + added, row_bytes)
    keeps = row_bytes == earlier.vectors.row_bytes and old.block * _OUTGROWN > fresh.block
    return Layout(fresh.rows, old.block) if keeps and old.rows > old.block else fresh


def id_type(earlier: Ids, new: Ids) -> "pa.DataType":
    """The type that holds the ids of both."""
    import pyarrow as pa

    return earlier.kind if new.folder is None or new.kind == earlier.kind else pa.large_string()


def link(source: Folder, name: str, output: Output, target: str) -> None:
    """Make a chunk, once it is checked, one of the unit's files."""
    data = chunks.read(source, name)
    if source.local and output.folder.local:
        path = output.folder.locate(target)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        # Another file system, one with no links, or a file left by an earlier attempt: copy.
        with contextlib.suppress(OSError):
            os.link(source.locate(name), path)
            output.files[target] = int.from_bytes(source.read(name, -4), "little"), None
            return
    output.file(target, [data])


def _sides(layout: Layout, first: int, block: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """A block's rows among the earlier run's `first`, and among the new ones."""
    start, stop = layout.bounds(block)
    return (min(start, first), min(stop, first)), (max(start - first, 0), max(stop - first, 0))


def _is_unchanged(layout: Layout, first: int, block: int, earlier_block: int) -> bool:
    return earlier_block == layout.block and (block + 1) * layout.block <= first


def append_arrays(
    runner: Runner,
    key: Any,
    layout: Layout,
    first: int,
    joins: Mapping[str, Joined],
    scratch: bool = False,
) -> tuple[dict[str, StoredArray], Done]:
    """Write the union's arrays, whose new rows start at `first`."""
    stage = runner.stage("append", key, scratch=scratch)
    arrays = {name: stage.array(name, layout, j.dtype, *j.tail) for name, j in joins.items()}
    work = partial(_append, layout, first, joins, arrays)
    spans = layout.spans(max(_UNIT_ROWS // layout.block, *map(len, layout.spans()[:1]), 1))
    return arrays, stage.run([partial(work, span) for span in spans])


def _values(side: Side, target: StoredArray, start: int, stop: int) -> Iterator[Array]:
    if (array := side.array) is None:
        yield np.full((stop - start, *target.shape[1:]), side.blank, target.dtype)
        return
    for values in array.rows(start, stop):
        yield values if side.change is None else side.change(values)


def _append(
    layout: Layout,
    first: int,
    joins: Mapping[str, Joined],
    arrays: Mapping[str, StoredArray],
    span: range,
    output: Output,
) -> None:
    for block in span:
        old, new = _sides(layout, first, block)
        for name, target in arrays.items():
            join, source = joins[name], joins[name].earlier.array
            alike = join.earlier.change is None and source and source.dtype == target.dtype
            if source and alike and _is_unchanged(layout, first, block, source.block):
                link(source.folder, source.chunk_name(block), output, target.chunk_name(block))
            else:
                parts = [*_values(join.earlier, target, *old), *_values(join.new, target, *new)]
                output.block(target, block, np.concatenate(parts))


def append_ids(runner: Runner, layout: Layout, earlier: Ids, new: Ids) -> Ids:
    if earlier.folder is None:
        return Ids(None, layout)
    kind = id_type(earlier, new)
    stage = runner.stage("append-ids", earlier.key, new.key, layout.block, str(kind))
    work = partial(_append_ids, layout, earlier.folder, (earlier, new), kind)
    spans = layout.spans(_OUTGROWN * _UNIT_ROWS // layout.block)
    done = stage.run([partial(work, span) for span in spans])
    return Ids(done.folder, layout, done.digest)


def _append_ids(
    layout: Layout,
    folder: Folder,
    both: tuple[Ids, Ids],
    kind: "pa.DataType",
    span: range,
    output: Output,
) -> None:
    import pyarrow as pa

    old, field = both[0].layout, read_table(folder, 0).schema.field(0)
    for block in span:
        if field.type == kind and _is_unchanged(layout, old.rows, block, old.block):
            link(folder, table_name(block), output, table_name(block))
            continue
        parts = [
            ids.block(own)[part].cast(kind)
            for ids, rows in zip(both, _sides(layout, old.rows, block), strict=True)
            for own, part in ids.layout.covering(*rows)
        ]
        output.file(
            table_name(block), encode_table(pa.table({field.name: pa.concat_arrays(parts)}))
        )
