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

from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.arrays import StoredArray
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout, choose_layout
from daskdedup.store.records import encode_table, read_table, table_name
from daskdedup.store.units import Output
from daskdedup.verbs.extend.unseen import Ids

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


def union_layout(earlier: Layout, rows: int, row_bytes: int, earlier_bytes: int) -> Layout:
    """The layout of `rows` rows in all. The sizes are of one row, now and in the earlier run."""
    fresh = choose_layout(rows, row_bytes)
    keeps = row_bytes == earlier_bytes and earlier.block * _OUTGROWN > fresh.block
    return Layout(rows, earlier.block) if keeps and earlier.rows > earlier.block else fresh


def _link(source: Folder, name: str, output: Output, target: str) -> None:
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


def _covering(layout: Layout, start: int, stop: int) -> Iterator[tuple[int, slice]]:
    """The blocks that hold those rows, each with its part of them."""
    for block in range(start // layout.block, -(-stop // layout.block)) if start < stop else ():
        first = block * layout.block
        yield block, slice(max(start - first, 0), stop - first)


def _sides(layout: Layout, first: int, block: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """A block's rows among the earlier run's `first`, and among the new ones."""
    start, stop = layout.bounds(block)
    return (min(start, first), min(stop, first)), (max(start - first, 0), max(stop - first, 0))


def _is_unchanged(layout: Layout, first: int, block: int, earlier_block: int) -> bool:
    return earlier_block == layout.block and (block + 1) * layout.block <= first


def append_arrays(
    runner: Runner, key: Any, layout: Layout, first: int, joins: Mapping[str, Joined]
) -> tuple[dict[str, StoredArray], Done]:
    """`first` is the first new row."""
    stage = runner.stage("append", key)
    arrays = {name: stage.array(name, layout, j.dtype, *j.tail) for name, j in joins.items()}
    work = partial(_append, layout, first, joins, arrays)
    spans = layout.spans(max(_UNIT_ROWS // layout.block, len(layout.spans()[0])))
    return arrays, stage.run([partial(work, span) for span in spans])


def _values(side: Side, target: StoredArray, start: int, stop: int) -> Iterator[Array]:
    if (array := side.array) is None:
        yield np.full((stop - start, *target.shape[1:]), side.blank, target.dtype)
        return
    for block, part in _covering(Layout(array.shape[0], array.block), start, stop):
        values = array.read(block)[part]
        yield values if side.change is None else side.change(values)


def _append(
    layout: Layout,
    first: int,
    joins: Mapping[str, Joined],
    arrays: Mapping[str, StoredArray],
    span: range,
    output: Output,
) -> Facts:
    for block in span:
        old, new = _sides(layout, first, block)
        for name, target in arrays.items():
            join, source = joins[name], joins[name].earlier.array
            alike = join.earlier.change is None and source and source.dtype == target.dtype
            if source and alike and _is_unchanged(layout, first, block, source.block):
                _link(source.folder, source.chunk_name(block), output, target.chunk_name(block))
            else:
                parts = [*_values(join.earlier, target, *old), *_values(join.new, target, *new)]
                output.block(target, block, np.concatenate(parts))
    return {}


def append_ids(
    runner: Runner, layout: Layout, earlier: Ids, new: Ids | None, kind: "pa.DataType"
) -> Done:
    stage = runner.stage("append-ids", earlier.key, new and new.key, layout.block, str(kind))
    work = partial(_append_ids, layout, earlier, new, kind)
    spans = layout.spans(_OUTGROWN * _UNIT_ROWS // layout.block)
    return stage.run([partial(work, span) for span in spans])


def _append_ids(
    layout: Layout, earlier: Ids, new: Ids | None, kind: "pa.DataType", span: range, output: Output
) -> Facts:
    import pyarrow as pa

    first, field = earlier.layout.rows, read_table(earlier.folder, 0).schema.field(0)
    for block in span:
        if field.type == kind and _is_unchanged(layout, first, block, earlier.layout.block):
            _link(earlier.folder, table_name(block), output, table_name(block))
            continue
        parts = [
            ids.read(range(own, own + 1), kind)[part].combine_chunks()
            for ids, rows in zip((earlier, new), _sides(layout, first, block), strict=True)
            if ids is not None
            for own, part in _covering(ids.layout, *rows)
        ]
        table = pa.table({field.name: pa.concat_arrays(parts)})
        output.file(table_name(block), encode_table(table))
    return {}
