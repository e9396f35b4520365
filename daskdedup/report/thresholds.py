"""The rows kept at each stop of the slider, and the pairs on either side of each stop."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, threshold
from daskdedup.results.result import Result

#: How many pairs are shown above a threshold, and below it.
REMOVED_SHOWN, KEPT_SHOWN = 4, 2
_MOST_STOPS = 100
_FINEST_STEP = 1e-7  # About that of float32 below 1.


class Pair(NamedTuple):
    row: int
    partner: int
    score: float


@dataclass(frozen=True)
class Stop:
    """A place of the slider. At `eps`, the first `cut` of the sweep's pairs are removed."""

    eps: float
    kept: int
    cut: int


@dataclass(frozen=True)
class Sweep:
    """The slider's stops, and the pairs nearest to each, in descending order of score."""

    stops: list[Stop]
    pairs: list[Pair]


def round_steps(top: float, most: int) -> list[float]:
    """The multiples from 0 to `top` of the finest round step that gives at most `most` steps.

    >>> round_steps(0.07, 4)
    [0.0, 0.02, 0.04, 0.06]
    """
    least, limit = Decimal(repr(max(top / most, _FINEST_STEP))), Decimal(repr(top))
    steps = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    step = next(step for step in steps if step >= least)
    return [float(step * count) for count in range(int(limit / step) + 1)]


def sweep(result: Result) -> Sweep:
    """Find the slider's stops in one pass over the last dedup's scores. Counts are exact."""
    dedup = result.manifest.dedups[-1]
    values = sorted({*round_steps(dedup.eps, _MOST_STOPS), dedup.eps})
    # Negated, so that the highest score sorts first.
    limits = -np.array([threshold(eps) for eps in values])
    removed = np.zeros(len(values), np.int64)
    keys, rows, partners = np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.int64)
    for block in range(result.layout.blocks):
        own = -result.column("score", block, last_only=True)
        at = np.flatnonzero(~np.isnan(own))
        removed += np.searchsorted(np.sort(own[at]), limits)
        keys = np.concatenate([keys, own[at]])
        rows = np.concatenate([rows, at + result.layout.bounds(block)[0]])
        partners = np.concatenate([partners, result.column("duplicate_of", block, True)[at]])
        near = _near(keys, limits)
        keys, rows, partners = keys[near], rows[near], partners[near]
    most = result.manifest.summary.kept + dedup.duplicates
    counts = (most - removed).tolist(), np.searchsorted(keys, limits).tolist()
    pairs = map(Pair, rows.tolist(), partners.tolist(), (-keys).tolist())
    return Sweep(list(map(Stop, values, *counts)), list(pairs))


def _near(keys: Array, limits: Array) -> Array:
    """The positions of the keys next to any limit, by ascending key."""
    order = np.argsort(keys, kind="stable")
    around = np.searchsorted(keys[order], limits)[:, None] + np.arange(-REMOVED_SHOWN, KEPT_SHOWN)
    near: Array = order[np.unique(around[(around >= 0) & (around < len(keys))])]
    return near
