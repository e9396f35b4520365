"""`filter`: remove the rows that a function of their metadata rejects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts
from daskdedup.formats.parts import Stretch, TablePart
from daskdedup.ingest.vectors import reading_spans
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, State, is_kept
from daskdedup.store.ids import Ids
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output
from daskdedup.verbs.base import Outlook, Step, Underway
from daskdedup.verbs.function import FunctionVerb

if TYPE_CHECKING:
    import pyarrow as pa

Predicate = Callable[[Mapping[str, Array]], Any]


class Filter(FunctionVerb):
    def check(self, outlook: Outlook) -> Outlook:
        return outlook.then(Step(self._effect))

    def _effect(self, run: Underway) -> Underway:
        dataset, layout, table = run.dataset, run.dataset.layout, run.source.table
        seen = table and table.identity, run.ids.key, run.keep_invalid
        stage = run.runner.stage("filter", dataset.key, self.key(run.runner), seen)
        state = stage.array("state", layout, "uint8")
        task = _Task(dataset, self.function, run.ids, run.keep_invalid, state)
        works = [
            partial(
                _filter, task, table.chain.stretches(*layout.bounds(span)) if table else (), span
            )
            for span in (reading_spans(table.chain, layout) if table else layout.spans())
        ]
        done = stage.run(works)
        key = fingerprint(dataset.key, done.digest)
        left = replace(dataset, state=state, alive=done.total("alive"), key=key)
        return run.leaving(left, filtered=done.total("removed"))


class _NoColumnError(InputError, KeyError):
    __str__ = InputError.__str__


@dataclass(frozen=True)
class _Metadata(Mapping[str, Array]):
    """Some rows of a block's columns, each turned to NumPy when it is asked for."""

    columns: "Mapping[str, pa.ChunkedArray | pa.Array]"
    rows: Array

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            raise _NoColumnError(f'the filter asks for "{name}"; the columns are {list(self)}')
        values: Array = self.columns[name].take(self.rows).to_numpy(zero_copy_only=False)
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


@dataclass(frozen=True)
class _Task:
    dataset: Dataset
    function: Predicate
    ids: Ids
    keep_invalid: bool
    state: StoredArray


def _filter(
    task: _Task, stretches: Sequence[Stretch[TablePart]], span: range, output: Output
) -> Facts:
    import pyarrow as pa

    from daskdedup.ingest.columns import table_blocks

    layout, alive, removed = task.dataset.layout, 0, 0
    records = (t for s in stretches for t in s.part.records(s.start, s.stop, s.part.schema.names))
    has_columns = stretches and all(s.part.schema.names for s in stretches)
    tables = table_blocks(records, layout, span) if has_columns else (pa.table({}) for _ in span)
    for block, table in zip(span, tables, strict=True):
        state = task.dataset.state.read(block).copy()
        if len(rows := np.flatnonzero(is_kept(state, task.keep_invalid))):
            numbers, ids = pa.array(layout.numbers(block)), task.ids.block(block)
            own = dict(zip(table.column_names, table.columns, strict=True))
            verdict = np.asarray(task.function(_Metadata({"row": numbers, "id": ids, **own}, rows)))
            if verdict.shape != rows.shape or verdict.dtype != bool:
                raise InputError(
                    f"the filter function returned {verdict.dtype} of shape {verdict.shape} for "
                    f"{len(rows)} rows: it must return one boolean for each row"
                )
            state[rows[~verdict]] = State.FILTER
            removed += int(np.count_nonzero(~verdict))
        alive += int(np.count_nonzero(state == State.ALIVE))
        output.block(task.state, block, state)
    return {"alive": alive, "removed": removed}
