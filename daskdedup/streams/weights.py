"""Weights: checked, summed in fixed blocks, and fingerprinted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskdedup.errors import InputError
from daskdedup.streams.checks import amounts, vector
from daskdedup.streams.hashing import digest, fingerprint
from daskdedup.streams.tables import HeldTable, Table

Floats = NDArray[np.float64]

# Sums and digests go by blocks of this many rows, so that a table is the same to the last bit
# whether one process or a cluster built it. Checkpoints depend on the number.
BLOCK = 2**16


@dataclass(frozen=True)
class Survey:
    """What one pass learns about some weights."""

    rows: int
    positives: int
    largest: float
    fingerprint: str

    @property
    def exponent(self) -> int:
        """Weights are multiplied by 2**exponent, which is exact, so that no sum overflows."""
        return -math.frexp(self.largest)[1]


@dataclass(frozen=True, eq=False, repr=False)
class Tabulated:
    """Checked weights with their running sum."""

    weights: Table
    cumulative: Table
    survey: Survey

    def __len__(self) -> int:
        return self.survey.rows

    def __repr__(self) -> str:
        return f"<{len(self):,} weights>"

    def probabilities(self) -> Floats:
        """Each row's share of the total weight, as a new array."""
        shares: Floats = np.ldexp(self.weights.values, self.survey.exponent)
        shares /= shares.sum()
        return shares


@dataclass(frozen=True, eq=False, repr=False)
class WeightTable:
    """Weights on disk, from `weight_table` or `open_weight_table`. `len` counts them.

    Give it as the weights of `streams.weighted` or of a sampler. It pickles as its folder's path.
    """

    _table: Tabulated

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return f"<WeightTable: {len(self):,} weights>"


def survey_block(block: Floats) -> Survey:
    """Survey one block of weights that `amounts` has passed."""
    return Survey(len(block), int(np.count_nonzero(block > 0)), float(block.max()), digest(block))


def combine(blocks: Sequence[Survey]) -> Survey:
    """The survey of all blocks. Refuses weights from which nothing can be drawn."""
    rows, positives = sum(b.rows for b in blocks), sum(b.positives for b in blocks)
    if not positives:
        found = f"all {rows:,} weights are zero" if rows else "weights are empty"
        raise InputError(f"{found}: at least one must be positive")
    return Survey(
        rows,
        positives,
        max(block.largest for block in blocks),
        fingerprint("weights", [block.fingerprint for block in blocks]),
    )


def running_sum(weights: Floats, exponent: int, before: float = 0.0) -> Floats:
    """The cumulative table over whole blocks, given the last entry `before` them."""
    sums = np.empty_like(weights)
    for start in range(0, len(weights), BLOCK):
        block = sums[start : start + BLOCK]
        # Two factors, since 2**exponent itself may not be a float.
        np.multiply(weights[start : start + BLOCK], 2.0 ** (exponent // 2), out=block)
        block *= 2.0 ** (exponent - exponent // 2)
        np.cumsum(block, out=block)
        block += before
        before = block[-1]
    return sums


def tabulate(weights: Any) -> Tabulated:
    """The table of a list, array, tensor or Zarr array, in memory. A table is not copied."""
    if isinstance(weights, WeightTable):
        return weights._table
    if isinstance(weights, Tabulated):
        return weights
    given = vector("weights", weights)
    values, blocks = np.empty(len(given)), []
    for start in range(0, len(given), BLOCK):  # one trip through memory to copy, check and survey
        block = values[start : start + BLOCK]
        blocks.append(survey_block(amounts("weights", given[start : start + BLOCK], start, block)))
    survey = combine(blocks)
    return Tabulated(HeldTable(values), HeldTable(running_sum(values, survey.exponent)), survey)


def class_weights(labels: Any) -> Floats:
    """A weight for each row, one over the size of its class, so that classes are drawn equally.

    >>> class_weights(["cat", "dog", "cat"])
    array([0.5, 1. , 0.5])
    """
    array = vector("labels", labels)
    try:
        _, classes, counts = np.unique(array, return_inverse=True, return_counts=True)
    except TypeError as error:
        raise InputError(
            f"labels cannot be compared ({error}): give all numbers or all strings, with no nulls"
        ) from None
    return 1 / counts[classes]
