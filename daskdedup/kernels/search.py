"""Find each query's best duplicate among the keys, on whichever device is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdedup.kernels import centroids, codes, leaves, triangle
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.pairs import Best, Keys, Pairs, arrange, home_pairs, place
from daskdedup.kernels.sketch import (
    MOST_AXES,
    Sketched,
    cheapest_width,
    pass_rates,
    principal_axes,
    sketch,
)

_AXES_ROWS = 1024
# With fewer rows than this, finding every axis would take longer than the search.
_MANY_ROWS = 1 << 15


@dataclass(frozen=True)
class Backend:
    """The search kernels of one device. All give the same answers as the CPU's, bit for bit."""

    name: str
    scan: Callable[[Keys, Sketched, Pairs, Best], None]
    assign: Callable[[Array, Array, centroids.Centroids], tuple[Array, Array]]
    encode: Callable[[Array, Array, Array, Array], tuple[Array, Array]]
    route: Callable[[Array, Sequence[Array]], Array]
    nominate: Callable[
        [Array, Iterable[leaves.Bin], leaves.Reach, str | None], Iterator[tuple[Array, Array]]
    ]


CPU = Backend("cpu", triangle.scan, centroids.assign, codes.encode, leaves.route, leaves.nominate)


class Matches(NamedTuple):
    """The duplicates that a search found.

    Query `queries[i]` has the score `scores[i]`, from the key of rank `ranks[i]`.
    """

    queries: Array
    scores: Array
    ranks: Array


def match(
    keys: Keys, queries: Sketched, pairs: Iterable[Pairs], eps: float, kernels: Backend = CPU
) -> Matches:
    """The queries that are duplicates at `eps` over `pairs`, each with its best key."""
    best = Best(np.full(len(queries), threshold(eps)), np.full(len(queries), -1))
    for some in pairs:
        kernels.scan(keys, queries, some, best)
    found = np.flatnonzero(best.partners >= 0)
    return Matches(found, best.scores[found], best.partners[found])


def triangular_max(
    vectors: Array, eps: float, against: Array | None = None, kernels: Backend = CPU
) -> tuple[Array, Array]:
    """Score each row against the rows before it, or against every row of `against`.

    Returns float32 scores and the rows that gave them: NaN and -1 for a row that is no duplicate
    at `eps`. Equals `reference.triangular_max`.
    """
    earlier = vectors if against is None else against
    scores, partners = np.full(len(vectors), np.nan, np.float32), np.full(len(vectors), -1)
    if len(earlier) and len(vectors):
        sample = earlier[:: -(-len(earlier) // _AXES_ROWS)]
        axes, _ = principal_axes(sample, 64 if len(earlier) < _MANY_ROWS else MOST_AXES)
        rates = pass_rates(sample, axes, eps)
        width, _ = cheapest_width(rates, vectors.shape[1], partners=len(earlier) / 2)
        rows = sketch(earlier, axes, width)
        queries = rows if against is None else sketch(vectors, axes, width)
        keys = arrange(rows, np.arange(len(earlier), dtype=np.uint64)[:, None])
        first = 0 if against is None else len(earlier)
        places = place(keys, np.arange(first, first + len(vectors), dtype=np.uint64)[:, None])
        found = match(keys, queries, [home_pairs(keys, places)], eps, kernels)
        scores[found.queries], partners[found.queries] = found.scores, found.ranks
    return scores, partners
