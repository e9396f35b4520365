"""`map`: replace the living rows' vectors with a function of them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, counting
from daskdedup.formats.parts import WIDEST, stored_type
from daskdedup.ingest.vectors import first_invalid, invalid_rows, store_vectors
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.units import Output
from daskdedup.verbs.base import Outlook, Step, Underway
from daskdedup.verbs.function import FunctionVerb

_TRIAL_ROWS = 64


class Map(FunctionVerb):
    def check(self, outlook: Outlook) -> Outlook:
        return outlook.then(Step(self._effect), width=None, model=None, kind="dense")

    def _effect(self, run: Underway) -> Underway:
        runner, dataset, layout = run.runner, run.dataset, run.dataset.layout
        if not dataset.alive:
            return run
        key = dataset.key, self.key(runner)
        trial = runner.stage("map-shape", *key).run([partial(_trial, dataset, self.function)])
        stage = runner.stage("map", *key)
        vectors = stage.array("vectors", layout, trial.facts[0]["dtype"], trial.facts[0]["width"])
        state = stage.array("state", layout, "uint8")
        work = partial(_map, dataset, self.function, vectors, state)
        done = stage.run(
            [partial(work, span) for span in layout.spans()], tally=counting(invalid="invalid")
        )
        if (invalid := done.total("invalid")) and run.manifest.on_invalid == "error":
            raise invalid_rows(f"after map, row {first_invalid(done)}", invalid)
        mapped = Dataset(layout, vectors, state, dataset.alive - invalid, done.digest)
        return run.leaving(mapped, invalid=invalid)


def _apply(function: Callable[[Array], Any], values: Array) -> Array:
    result = np.asarray(function(values))
    if result.ndim != 2 or len(result) != len(values) or not 0 < result.shape[1] <= WIDEST:
        raise InputError(
            f"the map function turned a block of shape {values.shape} into {result.shape}: "
            "it must return one vector for each row"
        )
    return result.astype(stored_type(result.dtype, "the map function's result"), copy=False)


def _trial(dataset: Dataset, function: Callable[[Array], Any], output: Output) -> Facts:
    block = next(b for b in range(dataset.layout.blocks) if len(dataset.living(b)))
    result = _apply(function, dataset.vectors.read(block)[dataset.living(block)[:_TRIAL_ROWS]])
    return {"dtype": result.dtype.name, "width": result.shape[1]}


def _map(
    dataset: Dataset,
    function: Callable[[Array], Any],
    vectors: StoredArray,
    state: StoredArray,
    span: range,
    output: Output,
) -> Facts:
    def blocks() -> Iterator[tuple[Array, Array]]:
        for block in span:
            before = dataset.state.read(block)
            living = before == State.ALIVE
            values = np.zeros((len(before), vectors.shape[1]), vectors.dtype)
            if living.any():
                result = _apply(function, dataset.vectors.read(block)[living])
                if (result.shape[1], result.dtype) != (values.shape[1], values.dtype):
                    raise InputError(
                        f"the map function returned {result.shape[1]} {result.dtype} values a row "
                        f"for one block, and {values.shape[1]} {values.dtype} for another"
                    )
                values[living] = result
            yield values, before

    return store_vectors(blocks(), vectors, state, span, output)
