"""The simplest kind of stage: new states for a dataset's rows, worked out block by block."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from daskdedup.execute.stage import Facts, Stage
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, State, light_spans
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output


def restate(stage: Stage, dataset: Dataset, states: Callable[[int], Array]) -> Dataset:
    """The dataset with the states that the workers get from `states(block)`."""
    state = stage.array("state", dataset.layout, "uint8")
    done = stage.run([partial(_store, state, states, s) for s in light_spans(dataset.layout)])
    key = fingerprint(dataset.key, done.digest)
    return replace(dataset, state=state, alive=done.total("alive"), key=key)


def _store(
    state: StoredArray, states: Callable[[int], Array], span: range, output: Output
) -> Facts:
    alive = 0
    for block in span:
        output.block(state, block, values := states(block))
        alive += int(np.count_nonzero(values == State.ALIVE))
    return {"alive": alive}
