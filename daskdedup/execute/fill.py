"""The simplest kind of stage: one array, each of whose blocks a function computes alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from daskdedup.execute.stage import Done, Stage
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, light_spans
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output

#: Gives a block's values from its number.
Values = Callable[[int], Array]


def fill(stage: Stage, array: StoredArray, values: Values) -> Done:
    return stage.run([partial(_fill, array, values, span) for span in light_spans(array.layout)])


def restate(stage: Stage, dataset: Dataset, states: Values, alive: int) -> Dataset:
    """The dataset with new states, which leave that many rows alive."""
    state = stage.array("state", dataset.layout, "uint8")
    key = fingerprint(dataset.key, fill(stage, state, states).digest)
    return replace(dataset, state=state, alive=alive, key=key)


def _fill(array: StoredArray, values: Values, span: range, output: Output) -> None:
    for block in span:
        output.block(array, block, values(block))
