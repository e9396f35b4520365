"""Data frames as an input: pandas, Dask, Polars, Arrow and Hugging Face datasets.

A frame is copied into the run folder first. Workers then read it as they would a file, and the
copy's checksums tell whether it is the frame that an earlier attempt embedded.
"""

import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, Runner
from daskdedup.formats import naming
from daskdedup.formats.parts import Chain, Columns, TablePart
from daskdedup.formats.records import Records
from daskdedup.ingest.source import Source
from daskdedup.ingest.stored_columns import common_schema, schema_text, with_stored
from daskdedup.store.records import TableEntry, encode_table, table_name
from daskdedup.store.units import Output

# The rows in one stored table.
_STEP = 1 << 14


@dataclass(frozen=True, eq=False)
class _Slice:
    """Some rows of a frame, which `load` gives. For a Dask frame they are the partition `lazy`."""

    name: str
    schema: pa.Schema
    rows: int
    load: Callable[[], Any]
    lazy: Any = None
    cuts: None = None

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        yield _to_arrow(self.load())[0].select(list(columns))[start:stop]


def _to_arrow(frame: Any) -> tuple[pa.Table, list[str]]:
    """A frame's columns, and the names of those that Arrow cannot hold. A named index is one."""
    if not hasattr(frame, "iloc"):
        table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
        plain = [
            one.with_type(pa.large_string()) if one.type == pa.string_view() else one
            for one in table.schema
        ]
        return table.cast(pa.schema(plain)), []
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    every = [*frame.items(), *((name, frame.index.get_level_values(name)) for name in levels)]
    names, columns, lost = [], [], []
    for name, values in every:
        try:
            columns.append(pa.array(values, from_pandas=True))
            names.append(str(name))
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            lost.append(str(name))
    return pa.table(columns, names), lost


def _name(lost: Sequence[str]) -> str:
    unheld = f" (less {naming.shown(lost)}, whose values are of mixed or unusual types)"
    return "the frame" + unheld * bool(lost)


def open_frame(frame: Any, media: bool = False) -> Source:
    """A Dask frame is computed once here, for the length of each partition.

    A Hugging Face dataset keeps its images and clips only with `media`.
    """
    if hasattr(frame, "npartitions"):
        lengths, lazy = frame.map_partitions(len).compute().tolist(), frame.to_delayed()
        filled = [(rows, one) for rows, one in zip(lengths, lazy, strict=True) if rows]
        table, lost = _to_arrow(filled[0][1].compute() if filled else {})
        parts = [_Slice(_name(lost), table.schema, rows, one.compute, one) for rows, one in filled]
    else:
        hub = hasattr(frame, "with_format")
        table, lost = (_undecoded(frame, media), []) if hub else _to_arrow(frame)
        schema = table[:0].schema
        parts = [
            _Slice(_name(lost), schema, len(rows), partial(table.__getitem__, slice(at, rows.stop)))
            for at in range(0, len(frame), _STEP)
            for rows in [range(at, min(at + _STEP, len(frame)))]
        ]
    if parts and not table.column_names:
        raise InputError(f"{parts[0].name} has no columns")
    if twice := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise InputError(f'the frame has several columns named "{twice[0]}": rename or drop them')
    chain: Chain[Any] = Chain(tuple(parts))
    table, records = Columns(chain, "frame", here=True), Records("frame", [], None, [])
    return Source(chain, "frame", table=table, records=records)


def _undecoded(dataset: Any, media: bool) -> Any:
    """A Hugging Face dataset that gives Arrow tables, without the files that are not wanted."""
    kinds = {n: type(one).__name__ for n, one in dataset.features.items() if hasattr(one, "decode")}
    dropped = [name for name, kind in kinds.items() if not media or kind not in ("Image", "Video")]
    return dataset.remove_columns(dropped).with_format("arrow")


def store_frame(runner: Runner, source: Source) -> tuple[Source, TableEntry]:
    """The source with its columns read from a copy in the run, and that copy's entry."""
    parts = source.chain.parts
    edges = list(accumulate((part.rows for part in parts), initial=0))
    needs = [part.lazy for part in parts if part.lazy is not None]
    stage = runner.stage("frame", uuid.uuid4().hex)
    works = [
        partial(_store, None if needs else part.load, first, part.rows)
        for part, first in zip(parts, edges, strict=False)
    ]
    with contextlib.ExitStack() as failing:
        failing.callback(stage.discard)
        done = stage.run(works, not needs, needs)
        failing.pop_all()
    schema, mixed = common_schema(facts["schema"] for facts in done.facts)
    entry = TableEntry(stage.path, schema_text(schema), _STEP, edges)
    name = _name(list(mixed)) if mixed or not parts else parts[0].name
    table = with_stored(None, runner.root, entry, done.digest, name)
    return replace(source, chain=table.chain, identity=done.digest, table=table), entry


def _store(
    load: Callable[[], Any] | None, first: int, rows: int, output: Output, computed: Any = None
) -> Facts:
    table = _to_arrow(computed if load is None else load())[0]
    if len(table) != rows:
        raise InputError(
            f"a partition of the frame had {rows:,} rows, and now has {len(table):,}: "
            "persist the frame, so that it is the same each time that it is computed"
        )
    for at in range(0, rows, _STEP):
        output.file(table_name(first + at), encode_table(table[at : at + _STEP]))
    return {"schema": schema_text(table.schema)}


def join_stored(runner: Runner, old: Columns, new: Columns | None, key: str) -> list[TableEntry]:
    """Copy a run's stored columns with more rows below them: those columns that all rows have."""
    parts = (*old.chain.parts, *(new.chain.parts if new else ()))
    names = [name for name in parts[0].schema.names if all(name in p.schema.names for p in parts)]
    schema, _ = common_schema(schema_text(pa.schema(map(p.schema.field, names))) for p in parts)
    if not schema.names:
        return []
    edges = list(accumulate((part.rows for part in parts), initial=0))
    stage = runner.stage("join-columns", key, old.identity, new and new.identity)
    stage.run(
        [partial(_copy, part, schema.names, at) for part, at in zip(parts, edges, strict=False)]
    )
    return [TableEntry(stage.path, schema_text(schema), _STEP, edges)]


def _copy(part: TablePart, names: list[str], first: int, output: Output) -> None:
    for at in range(0, part.rows, _STEP):
        table = pa.concat_tables(part.records(at, min(at + _STEP, part.rows), names))
        output.file(table_name(first + at), encode_table(table))
