"""Turning a search's matches with a reference into removed rows, and a record of each match."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import to_builtins

from daskdedup.dedup.search.merge import best_matches, merge_spans
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Facts, Runner, counting
from daskdedup.results.manifest import Arrays
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import REFERENCE_BLANKS, Dataset, State
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output


def remove_matched(
    runner: Runner,
    name: str,
    key: str,
    dataset: Dataset,
    search: Callable[[], Sequence[Shuffled]],
    number: int,
    before: Arrays | None,
    scored: bool = True,
) -> tuple[Dataset, dict[str, StoredArray]]:
    """The rows that are left, and the arrays of `REFERENCE_BLANKS` for all references so far.

    `search` is called unless the stage is finished. `number` counts the references from 0, and
    `before` has the arrays of the earlier ones. Scores that are no cosines are not kept.
    """
    layout = dataset.layout
    stage, spans = runner.stage(name, key, number, to_builtins(before)), merge_spans(layout)
    earlier = {name: entry.open(runner.root) for name, entry in (before or {}).items()}
    arrays = {n: stage.array(n, layout, blank.dtype.name) for n, blank in REFERENCE_BLANKS.items()}
    state = stage.array("state", layout, "uint8")
    if (done := stage.reuse(len(spans))) is None:
        targets = {**arrays, "state": state}
        work = partial(_decide, dataset, search(), number, scored, earlier, targets)
        done = stage.run([partial(work, span) for span in spans], tally=counting(matched="removed"))
    alive, key = dataset.alive - done.total("removed"), fingerprint(dataset.key, done.digest)
    return replace(dataset, state=state, alive=alive, key=key), arrays


def _decide(
    dataset: Dataset,
    found: Sequence[Shuffled],
    number: int,
    scored: bool,
    before: dict[str, StoredArray],
    arrays: dict[str, StoredArray],
    span: range,
    output: Output,
) -> Facts:
    layout = dataset.layout
    score, partner = best_matches(found, layout, 1, output.unit)
    for block in span:
        part = slice(*(row - layout.bounds(span)[0] for row in layout.bounds(block)))
        matched = partner[part] >= 0
        values = np.array(number), partner[part], score[part] if scored else np.array(np.nan)
        for (name, blank), new in zip(REFERENCE_BLANKS.items(), values, strict=True):
            old = before[name].read(block) if before else blank
            output.block(arrays[name], block, np.where(matched, new, old))
        state = np.where(matched, State.REFERENCE, dataset.state.read(block))
        output.block(arrays["state"], block, state)
    return {"removed": int(np.count_nonzero(partner >= 0))}
