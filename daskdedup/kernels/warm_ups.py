"""Calls that make numba compile a deduplication's kernels before their stages need them.

    python -m daskdedup.kernels.warm_ups SEARCH

A call must pass the very types that a run does, or it compiles code that nothing uses.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskdedup.kernels import centroids, leaves, pairs, triangle
from daskdedup.kernels.compiling import awaits_compiling
from daskdedup.kernels.search import triangular_max
from daskdedup.kernels.sketch import Sketched

_ROWS = np.eye(2, dtype=np.float32)


class WarmUp(NamedTuple):
    """A call that compiles a kernel, and perhaps others, and the searches that need it."""

    kernel: Callable[..., Any]
    call: Callable[[], object]
    searches: tuple[str, ...] = ("exact", "probe", "cluster")


def _scan() -> None:
    """Scan no pairs. The arrays are made by hand, since the usual way calls other kernels."""
    none, norms, scores = np.empty(0, np.int64), np.empty(0), np.empty(0, np.float32)
    keys = pairs.Keys(_ROWS, none, none, norms, none, 0, none, _ROWS[None], none, none)
    queries = Sketched(_ROWS, none, norms, _ROWS, 1, _ROWS.view(np.int32))
    nothing = pairs.Pairs(none, none, none, np.zeros(1, np.int64))
    triangle.scan(keys, queries, nothing, pairs.Best(scores, none))


def _cut() -> None:
    rows = leaves.Bin(np.arange(2), np.full(2, 3, np.uint8), np.array([0, 2]), np.arange(2))
    next(leaves.nominate(np.zeros((2, 16), np.uint8), [rows], leaves.reach(1, 0)))


# From the last stage to the first, so as to meet the run, which compiles from the other end.
WARM_UPS = (
    WarmUp(leaves._cut, _cut, ("probe",)),
    WarmUp(triangle._scan, _scan),
    WarmUp(centroids._nearest, lambda: centroids.nearest(_ROWS, _ROWS)),
    WarmUp(pairs._find_ranges, lambda: triangular_max(_ROWS, 0.1)),
)


def due(search: str | None) -> list[WarmUp]:
    """The warm-ups of that search whose kernels have not been compiled yet."""
    return [one for one in WARM_UPS if search in one.searches and awaits_compiling(one.kernel)]


if __name__ == "__main__":
    for warm_up in due(sys.argv[1]):
        warm_up.call()
