"""The rows' columns, as the functions of `filter` and `assign` are given them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, Work
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.parts import Chain, Stretch, TablePart
from daskdedup.ingest.columns import table_blocks
from daskdedup.ingest.vectors import reading_spans
from daskdedup.kernels.arrays import Array
from daskdedup.store.dataset import Dataset, is_kept
from daskdedup.store.ids import Ids
from daskdedup.store.units import Output
from daskdedup.verbs.base import Underway


class _NoColumnError(InputError, KeyError):
    __str__ = InputError.__str__


@dataclass(frozen=True)
class Span:
    """The columns of one unit's blocks. A column is read from the first time that it is wanted."""

    verb: str
    dataset: Dataset
    ids: Ids
    keep_invalid: bool
    #: The type of each column that any file has. Where a file lacks one, it is null.
    types: Mapping[str, pa.DataType]
    stretches: Sequence[Stretch[TablePart]]
    blocks: range
    _open: dict[str, Iterator[tuple[int, pa.Table]]] = field(default_factory=dict)

    def __iter__(self) -> Iterator["Metadata"]:
        self._open.clear()
        for block in self.blocks:
            kept = is_kept(self.dataset.state.read(block), self.keep_invalid)
            yield Metadata(self, block, np.flatnonzero(kept))
        self._open.clear()

    def column(self, name: str, block: int) -> pa.ChunkedArray | pa.Array:
        layout = self.dataset.layout
        if name in ("row", "id") and name not in self.types:
            return self.ids.block(block) if name == "id" else pa.array(layout.numbers(block))
        if name not in self._open:
            left = range(block, self.blocks.stop)
            skipped = layout.bounds(block)[0] - layout.bounds(self.blocks)[0]
            tables = table_blocks(self._tables(name, skipped), layout, left)
            self._open[name] = zip(left, tables, strict=True)
        return next(table for own, table in self._open[name] if own == block).column(0)

    def _tables(self, name: str, skipped: int) -> Iterator[pa.Table]:
        for stretch in self.stretches:
            start, skipped = stretch.start + skipped, max(skipped - stretch.stop + stretch.start, 0)
            if start >= stretch.stop:
                continue
            if name in self.types and name not in stretch.part.schema.names:
                yield pa.table({name: pa.nulls(stretch.stop - start, self.types[name])})
                continue
            part, found = with_column(stretch.part, name)
            for table in part.records(start, stretch.stop, [found]):
                yield table.rename_columns([name])

    def require(self, name: Any) -> None:
        """Refuse a name that is neither a column nor a path into one."""
        if name in self.names:
            return
        if not isinstance(name, str) or not any(name.startswith(f"{n}.") for n in self.types):
            raise _NoColumnError(f'the {self.verb} asks for "{name}"; the columns are {self.names}')

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(["row", "id", *self.types]))


@dataclass(frozen=True, eq=False)
class Metadata(Mapping[str, Array]):
    """The columns of a block's kept `rows`, each turned to NumPy when it is asked for."""

    span: Span
    block: int
    rows: Array
    _read: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            self.span.require(name)
            self._read[name] = self.span.column(name, self.block).take(self.rows)
        values: Array = self._read[name].to_numpy(zero_copy_only=False)
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self.span.names)

    def __len__(self) -> int:
        return len(self.span.names)


def works(verb: str, run: Underway, work: Callable[[Span, Output], Facts]) -> list[Work]:
    """A stage's units, which between them give `work` every block."""
    layout, table = run.dataset.layout, run.source.table
    chain = table.chain if table else Chain(())
    types = {one.name: one.type for part in chain.parts for one in part.schema}
    span = partial(Span, verb, run.dataset, run.ids, run.keep_invalid, types)
    return [
        partial(work, span(chain.stretches(*layout.bounds(own)) if table else (), own))
        for own in (reading_spans(chain, layout) if table else layout.spans())
    ]
