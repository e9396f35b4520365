"""Map: replace the living rows' vectors with a function of them."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, Runner
from daskdedup.formats.parts import WIDEST, stored_type
from daskdedup.ingest.vectors import first_invalid, invalid_rows, store_vectors
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.units import Output

_TRIAL_ROWS = 64


def function_key(
    runner: Runner, verb: str, function: Callable[..., Any], version: str | None
) -> str:
    """A function cannot be fingerprinted, so without a version it is new every time.

    Two steps may share a version and, if the first changes nothing, their input too.
    """
    if version is None:
        return uuid.uuid4().hex
    earlier = sum(stage["name"] == verb for stage in runner.stages.values())
    return f"{earlier} {getattr(function, '__qualname__', '')} {version}"


def transform(
    runner: Runner,
    dataset: Dataset,
    function: Callable[[Array], Any],
    version: str | None,
    refuse_invalid: bool,
) -> tuple[Dataset, int]:
    """The mapped dataset, and how many rows the function made invalid."""
    if not dataset.alive:
        return dataset, 0
    key, layout = (dataset.key, function_key(runner, "map", function, version)), dataset.layout
    shape = runner.stage("map-shape", *key).run([partial(_trial, dataset, function)]).facts[0]
    stage = runner.stage("map", *key)
    vectors = stage.array("vectors", layout, shape["dtype"], shape["width"])
    state = stage.array("state", layout, "uint8")
    done = stage.run([partial(_map, dataset, function, vectors, state, s) for s in layout.spans()])
    invalid = done.total("invalid")
    if refuse_invalid and invalid:
        raise invalid_rows(f"after map, row {first_invalid(done)}", invalid)
    return Dataset(layout, vectors, state, dataset.alive - invalid, done.digest), invalid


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
