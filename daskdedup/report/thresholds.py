"""The rows kept at each stop of the slider, and the pairs on either side of each stop."""

from bisect import bisect_right
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array, threshold
from daskdedup.results.result import Result
from daskdedup.store.dataset import State

#: How many pairs are shown above a threshold, and below it.
REMOVED_SHOWN, KEPT_SHOWN = 4, 2
_MOST_STOPS = 100
_FINEST_STEP = 1e-7  # About that of float32 below 1.


class Pair(NamedTuple):
    row: int
    partner: int
    score: float


@dataclass(frozen=True)
class Slider:
    """The selections that the page offers. Each removes all the rows that the one before does.

    Each is that of an eps among `values`, except the run's `own`. That is read from its states,
    since a run to a size removes only some of the rows that lie exactly on its threshold.
    """

    result: Result
    values: list[float]
    own: int

    @classmethod
    def of(cls, result: Result) -> "Slider":
        dedup = result.manifest.dedups[-1]
        values = sorted({*round_steps(dedup.eps, _MOST_STOPS), dedup.eps})
        if dedup.size is None:
            return cls(result, values, len(values) - 1)
        own = sum(bool(threshold(eps) >= np.float32(1 - dedup.own_eps)) for eps in values)
        return cls(result, [*values[:own], dedup.own_eps, *values[own:]], own)

    @classmethod
    def fixed(cls, result: Result) -> "Slider":
        """With the run's own selection alone."""
        return cls(result, [result.dedup.own_eps if result.dedup else 0], 0)

    def levels(self, block: int) -> Array:
        """For each row, the first stop that removes it as a duplicate; if none, their number."""
        result, own = self.result, self.own
        scores = result.column("score", block, last_only=True)
        gone = result.array(result.manifest.state).read(block) == State.DUPLICATE
        # A duplicate with no score is an earlier step's.
        levels, at = np.where(gone, 0, len(self.values)), np.flatnonzero(~np.isnan(scores))
        limits = [-threshold(eps) for stop, eps in enumerate(self.values) if stop != own]
        first = np.searchsorted(limits, -scores[at], "right")
        levels[at] = np.where(gone[at], np.minimum(first, own), first + (first >= own))
        return levels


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

    def showing(self, pair: int) -> range:
        """The stops at which the pair in that place is among the nearest."""
        cuts = [stop.cut for stop in self.stops]
        return range(
            bisect_right(cuts, pair - KEPT_SHOWN), bisect_right(cuts, pair + REMOVED_SHOWN)
        )


def round_steps(top: float, most: int) -> list[float]:
    """The multiples from 0 to `top` of the finest round step that gives at most `most` steps.

    >>> round_steps(0.07, 4)
    [0.0, 0.02, 0.04, 0.06]
    """
    least, limit = Decimal(repr(max(top / most, _FINEST_STEP))), Decimal(repr(top))
    steps = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    step = next(step for step in steps if step >= least)
    return [float(step * count) for count in range(int(limit / step) + 1)]


def sweep(slider: Slider) -> Sweep:
    """Find the slider's stops in one pass over the last dedup's scores. Counts are exact."""
    result, count = slider.result, len(slider.values)
    # Pairs sort by the stop that removes them, and then with the highest score first.
    limits, removed = np.arange(1.0, count + 1), np.zeros(count + 1, np.int64)
    near: list[Array] = [np.empty(0, kind) for kind in ("float64", "int64", "int64", "float32")]
    for block in range(result.layout.blocks):
        scores, partners = (result.column(name, block, True) for name in ("score", "duplicate_of"))
        at = np.flatnonzero(~np.isnan(scores))
        levels = slider.levels(block)[at]
        removed += np.bincount(levels, minlength=count + 1)
        keys = levels + (1 - scores[at].astype(float)) / 2
        own = keys, at + result.layout.bounds(block)[0], partners[at], scores[at]
        both = [np.concatenate([old, new]) for old, new in zip(near, own, strict=True)]
        at = _near(both[0], limits)
        near = [column[at] for column in both]
    most = result.manifest.summary.kept + result.manifest.dedups[-1].duplicates
    counts = (most - removed.cumsum()).tolist(), np.searchsorted(near[0], limits).tolist()
    pairs = map(Pair, *(column.tolist() for column in near[1:]))
    return Sweep(list(map(Stop, slider.values, *counts)), list(pairs))


def _near(keys: Array, limits: Array) -> Array:
    """The positions of the keys next to any limit, by ascending key."""
    order = np.argsort(keys, kind="stable")
    around = np.searchsorted(keys[order], limits)[:, None] + np.arange(-REMOVED_SHOWN, KEPT_SHOWN)
    near: Array = order[np.unique(around[(around >= 0) & (around < len(keys))])]
    return near
