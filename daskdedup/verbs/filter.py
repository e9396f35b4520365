"""`filter`: remove the rows that a function of their metadata rejects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.dedup.plan import Plan, with_work
from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, counting
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import State
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output
from daskdedup.verbs.base import Outlook, Step, Underway
from daskdedup.verbs.function import FunctionVerb

if TYPE_CHECKING:
    from daskdedup.verbs.metadata import Span


class Filter(FunctionVerb):
    needs_vectors = False

    def check(self, outlook: Outlook) -> Outlook:
        late = outlook.recipe is not None and len(outlook.steps) == 1 and outlook.kind != "signs"
        return outlook.then(Step(self._effect, _advise) if late else Step(self._effect))

    def _effect(self, run: Underway) -> Underway:
        from daskdedup.verbs.metadata import works  # It needs Arrow, which plain arrays do not.

        dataset, stage = run.dataset, self.stage(run)
        state = stage.array("state", dataset.layout, "uint8")
        done = stage.run(
            works("filter", run, partial(_filter, self.function, state)),
            tally=counting(filtered="removed"),
        )
        key = fingerprint(dataset.key, done.digest)
        left = replace(dataset, state=state, alive=done.total("alive"), key=key)
        return run.leaving(left, filtered=done.total("removed"))


def _advise(plan: Plan, plain: Plan) -> Plan:
    note = "filter   after embed: with records(...).filter(...).embed(...), fewer rows are embedded"
    return with_work(plan, plain, units=0, disk=0, note=note)


def _filter(
    function: Callable[[Any], Any], target: StoredArray, span: "Span", output: Output
) -> Facts:
    alive = removed = 0
    for table in span:
        state, rows = span.dataset.state.read(table.block).copy(), table.rows
        if len(rows):
            verdict = np.asarray(function(table))
            if verdict.shape != rows.shape or verdict.dtype != bool:
                raise InputError(
                    f"the filter function returned {verdict.dtype} of shape {verdict.shape} for "
                    f"{len(rows)} rows: it must return one boolean for each row"
                )
            state[rows[~verdict]] = State.FILTER
            removed += int(np.count_nonzero(~verdict))
        alive += int(np.count_nonzero(state == State.ALIVE))
        output.block(target, table.block, state)
    return {"alive": alive, "removed": removed}
