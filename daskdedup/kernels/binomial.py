"""Exact (Clopper-Pearson) 95% intervals for a share."""

import bisect
from functools import partial

import numpy as np

_TAIL = 0.025


def _chance_of_at_most(misses: int, trials: int, rate: float) -> float:
    counts = np.arange(misses + 1)
    ways = np.concatenate([[0], np.cumsum(np.log((trials - counts[:-1]) / counts[1:]))])
    return float(np.exp(ways + counts * np.log(rate) + (trials - counts) * np.log1p(-rate)).sum())


def _lower_end(found: int, trials: int) -> float:
    low, high = 0.0, 1.0
    for _ in range(40 if found else 0):
        share = (low + high) / 2
        if _chance_of_at_most(trials - found, trials, 1 - share) < _TAIL:
            low = share
        else:
            high = share
    return low


def interval(found: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a share of which a sample showed `found` in `trials`.

    >>> [round(end, 4) for end in interval(99, 100)]
    [0.9455, 0.9997]
    """
    return _lower_end(found, trials), 1 - _lower_end(trials - found, trials)


def most_misses(trials: int, share: float) -> int:
    """The most misses with which the interval's lower end reaches `share`; -1 if none does."""
    chance = partial(_chance_of_at_most, trials=trials, rate=1 - share)
    return bisect.bisect_right(range(trials), _TAIL, key=chance) - 1
