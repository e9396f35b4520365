"""The sampler that gives every rank the same amount of work."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.streams.balance import BalancedBatches, deal
from daskdedup.streams.checks import amounts, vector, whole
from daskdedup.streams.nodes import Listed, Node
from daskdedup.streams.tables import HeldTable
from daskdedup.streams.weights import Floats
from daskdedup.training.sampler import StreamSampler


class CostBalancedSampler(StreamSampler):
    """Gives every rank an equal count of rows (within one), of near-equal total cost.

    Costs are numbers, or the column `key` of a table or of `dataset.indices_list` (a table, or a
    list of tables that each give their first value). They are raised to `power`: 2 for attention.

    For evaluation each row comes exactly once, in the same plan each epoch; `seed` breaks ties.
    Given the loader's `batch_size` this is the training form: it reads `stream` (by default all
    rows, shuffled each epoch), balances within each global batch, and pads by default.

    The plan depends on the number of ranks, so a checkpoint resumes on no other number.

    >>> costs = [9, 1, 5, 5]
    >>> [sorted(CostBalancedSampler(costs, num_replicas=2, rank=rank)) for rank in (0, 1)]
    [[0, 1], [2, 3]]
    """

    _depends_on_ranks = True

    def __init__(
        self,
        costs_or_dataset: Any,
        key: str | None = None,
        power: float = 1,
        *,
        batch_size: int | None = None,
        stream: streams.Stream | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int | None = 0,
        remainder: str | None = None,
    ) -> None:
        self._costs = HeldTable(_raised(_costs(costs_or_dataset, key), power))
        self._batch_size = None if batch_size is None else whole("batch_size", batch_size, 1)
        self.shuffle = batch_size is not None
        if remainder is None:
            remainder = "uneven" if batch_size is None else "pad"
        if stream is not None and batch_size is None:
            raise InputError("stream= is for the training form: also give the loader's batch_size=")
        if stream is None:
            stream = streams.arange(len(self._costs.values)).shuffle()
        super().__init__(
            stream, num_replicas=num_replicas, rank=rank, seed=seed or 0, remainder=remainder
        )
        if self._source.width:
            raise InputError(f"{stream!r} is batched: give the stream of rows, and batch_size=")
        self._plans: dict[int, Node] = {}

    def __repr__(self) -> str:
        options = f"batch_size={self._batch_size}, remainder={self.remainder!r}"
        return f"{type(self).__name__}(<{len(self._costs.values):,} costs>, {options})"

    def _node_for(self, world: int) -> Node:
        if world not in self._plans:
            self._plans[world] = self._plan(world)
        return self._plans[world]

    def _plan(self, world: int) -> Node:
        if self._batch_size is not None:
            return BalancedBatches(self._source, self._costs, self._batch_size, world)
        rows = streams.Stream(self._source).to_numpy()
        order = rows[deal(self._costs.values[rows], world)]
        if self.remainder == "pad":  # padding repeats the first positions: make those the cheapest
            for rank in range(min(world, len(order))):
                order[rank::world] = order[rank::world][::-1]
        return Listed(HeldTable(order))


def _costs(source: Any, key: str | None) -> Floats:
    table = getattr(source, "indices_list", source)
    if key is None:
        if table is not source or isinstance(table, Mapping) or hasattr(table, "columns"):
            raise InputError(f"costs are in a {type(source).__name__}: name their column with key=")
        return amounts("costs", source)
    if isinstance(table, list | tuple):
        columns = [np.ravel(_column(part, key)) for part in table]
        for number, column in enumerate(columns):
            if not len(column):
                raise InputError(f"table {number} has no rows, so no {key!r}: leave it out")
        values = np.array([column[0] for column in columns])
    else:
        values = vector("costs", _column(table, key))
    if values.dtype.kind in "USTO":  # a CSV read as text
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"column {key!r} is not numeric ({error}): name another") from None
    if table is not source and hasattr(source, "__len__") and len(source) != len(values):
        raise InputError(
            f"indices_list has {len(values):,} rows and the dataset {len(source):,}: "
            "give one cost for each row of the dataset"
        )
    return amounts("costs", values)


def _column(table: Any, key: str) -> Any:
    try:
        return table[key]
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"a {type(table).__name__} has no column {key!r}: name a column of a table or of "
            "dataset.indices_list, or give the costs as numbers"
        ) from None


def _raised(costs: Floats, power: float) -> Floats:
    if not isinstance(power, numbers.Real) or not 0 <= power < math.inf:
        raise InputError(f"power is {power!r}: give a finite number that is not negative")
    with np.errstate(over="ignore"):
        if power in (1, 2):
            raised = costs * costs if power == 2 else costs
        else:  # CPUs differ in a power's last bits, and all ranks must make one plan
            mantissas, exponents = np.frexp(costs ** float(power))
            raised = np.ldexp(np.round(mantissas * 2**24) / 2**24, exponents)
        if not np.isfinite(raised.sum()):
            raise InputError(f"costs to the power {power} overflow: divide them by a constant")
    return raised
