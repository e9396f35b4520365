"""Weighted draws: independent, even, or without replacement."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from daskdedup.arguments import require_choice
from daskdedup.errors import InputError
from daskdedup.streams.checks import seed_number, whole
from daskdedup.streams.hashing import Words, exponential, key, scramble, uniform
from daskdedup.streams.nodes import WINDOW, Indices, Node, fold
from daskdedup.streams.permutation import permute
from daskdedup.streams.stream import Stream
from daskdedup.streams.weights import BLOCK, Floats, Tabulated, tabulate

GUIDE_STEPS = 2**17  # a power of two, so that a fraction's step is exact; the guide takes 1 MiB


def weighted(weights: Any, size: int | None, seed: int = 0, method: str = "independent") -> Stream:
    """Draw `size` rows an epoch, in proportion to their weights. Zero weight is never drawn.

    `weights` is a list, array, tensor or Zarr array, or a table from `daskdedup.weight_table`.

    - "independent" draws with replacement; with `size=None` it is endless.
    - "even" gives each row its expected count, rounded up or down at random, in random order.
    - "distinct" draws without replacement, at the cost of a pass over the weights each epoch.

    >>> sorted(weighted([1, 0, 3], size=4, method="even"))
    [0, 2, 2, 2]
    """
    kinds = {kind.method: kind for kind in (Independent, Even, Distinct)}
    kind = kinds[require_choice("method", method, list(kinds), quoted=True)]
    count = None if size is None and kind is Independent else whole("size", size)
    table = tabulate(weights)
    if kind is Distinct and (count or 0) > table.survey.positives:
        raise InputError(
            f"cannot draw {count:,} rows without replacement from {table.survey.positives:,} "
            "positive weights: draw fewer, or draw with replacement"
        )
    return Stream(kind(table, count, seed_number(seed)))


def search(cumulative: Floats, fractions: Floats, guide: Indices | None = None) -> Indices:
    """The row that holds each fraction of the total weight.

    All searches descend together, so their cache misses overlap; `np.searchsorted` waits for each.
    A `guide`, the answers at GUIDE_STEPS + 1 even fractions, saves the first steps.
    """
    total = cumulative[-1]
    targets = np.minimum(fractions * total, np.nextafter(total, 0))
    if guide is None:
        rows, span = np.zeros(len(targets), dtype=np.int64), len(cumulative)
    else:
        steps = (fractions * GUIDE_STEPS).astype(np.int64)
        rows = guide.take(steps)
        span = int((guide[1:].take(steps) - rows).max(initial=0)) + 1
    while half := span // 2:
        rows += (cumulative[half - 1 :].take(rows, mode="clip") <= targets) * half
        span -= half
    return rows


@dataclass(frozen=True, eq=False)
class Draws(Node):
    method: ClassVar[str]
    table: Tabulated
    count: int | None
    seed: int

    @property
    def size(self) -> int | None:
        return self.count

    @cached_property
    def _key(self) -> Words:
        return key("weighted", self.method, self.seed)

    def reseeded(self, seed: int) -> Self:
        return replace(self, seed=fold(self.seed, seed))

    def identity(self) -> tuple[Any, ...]:
        return "weighted", self.table.survey.fingerprint, self.count, self.seed, self.method

    def describe(self) -> str:
        return (
            f"weighted({self.table}, size={self.count}, seed={self.seed}, method={self.method!r})"
        )


class Independent(Draws):
    method = "independent"

    @cached_property
    def _guide(self) -> Indices:
        return search(self.table.cumulative.values, np.arange(GUIDE_STEPS + 1) / GUIDE_STEPS)

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        fractions = uniform(scramble(scramble(self._key, epochs), positions))
        # Only a long read pays for the guide.
        guide = self._guide if len(positions) >= WINDOW else None
        return search(self.table.cumulative.values, fractions, guide)


class Even(Draws):
    """Systematic sampling: evenly spaced points over the rows' intervals, laid end to end.

    With the rows in a fixed order, half as many draws as equal weights would give all even rows or
    all odd ones. So each node of a binary tree over the rows is mirrored at random. A row is still
    one interval, which is what bounds its count.
    """

    method = "even"

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        cumulative, count = self.table.cumulative.values, self.count or 1
        keys = scramble(self._key, epochs)
        phase = uniform(scramble(keys, np.array([-1])))
        targets = (permute(keys, positions, count) + phase) / count * cumulative[-1]
        first = np.zeros(len(positions), dtype=np.int64)  # the first row under each node
        low, high = np.zeros(len(positions)), np.full(len(positions), cumulative[-1])
        for level in reversed(range((len(cumulative) - 1).bit_length())):
            split = first + (2**level - 1)  # the left child's last row, which names the node
            mirrored = scramble(keys, split).view(np.int64) < 0
            targets = np.where(mirrored, low + (high - targets), targets)
            middle = cumulative.take(split, mode="clip")
            # Whatever rounding does to a target, it never enters a child that has no weight.
            right = ((targets >= middle) | (middle == low)) & (middle < high)
            first += right * 2**level
            low, high = np.where(right, middle, low), np.where(right, high, middle)
        return first


@dataclass(frozen=True, eq=False)
class Distinct(Draws):
    """Rows in order of arrival, where each arrives after an exponential time with its own rate."""

    method = "distinct"
    _latest: dict[int, Indices] = field(default_factory=dict, init=False)

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        if len(epochs) == 1:
            return self._draw(int(epochs[0]))[positions]
        rows = np.empty_like(positions)
        order = np.argsort(epochs)
        for run in np.split(order, np.flatnonzero(np.diff(epochs[order])) + 1):
            if len(run):
                rows[run] = self._draw(int(epochs[run[0]]))[positions[run]]
        return rows

    def _draw(self, epoch: int) -> Indices:
        if (drawn := self._latest.get(epoch)) is None:
            self._latest.clear()
            drawn = self._latest[epoch] = self._earliest(epoch)
        return drawn

    def _earliest(self, epoch: int) -> Indices:
        weights, count = self.table.weights.values, self.count or 1
        keys = scramble(self._key, np.array([epoch], dtype=np.uint64))
        rows: list[Indices] = []
        times: list[Indices] = []
        held, cutoff = 0, np.iinfo(np.int64).max
        for start in range(0, len(weights), BLOCK):
            block = np.flatnonzero(weights[start : start + BLOCK]) + start
            arrival = _quotient_order(exponential(scramble(keys, block)), weights[block])
            early = arrival <= cutoff
            rows.append(block[early])
            times.append(arrival[early])
            held += len(rows[-1])
            if held > 2 * count:  # memory follows the draws, not the weights
                all_rows, all_times = np.concatenate(rows), np.concatenate(times)
                cutoff = np.partition(all_times, count - 1)[count - 1]
                early = all_times <= cutoff
                rows, times, held = [all_rows[early]], [all_times[early]], count
        return np.concatenate(rows)[np.argsort(np.concatenate(times), kind="stable")[:count]]


def _quotient_order(numerators: Floats, denominators: Floats) -> Indices:
    """Integers ordered as the quotients, even where those would overflow a float."""
    mantissas, exponents = np.frexp(denominators)
    # A positive float's bits are its exponent, then its mantissa: give up two bits for more range.
    return ((numerators / mantissas).view(np.int64) >> 2) - (exponents.astype(np.int64) << 50)
