"""Spherical k-means on float32 points, in steps that can be spread over workers."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.centroids import nearest
from daskdedup.kernels.compiling import compiled

# k-means++ finds small, well-separated clusters, but costs a pass over the points for each mean.
_MOST_SPREAD = 128
_TRIALS = 4
# Points that a tally offers as seeds for empty clusters.
_MOST_SPARES = 1024
# A point this close to its mean's direction would only seed a second copy of that mean.
_SAME = 1 - 1e-5


class Tally(NamedTuple):
    """Some points' sums by nearest mean, and the points that their means suit worst."""

    clusters: Array
    sums: Array
    spares: Array
    spare_cosines: Array


def _unit(points: Array) -> Array:
    """Rows scaled to length one; a row of zeros becomes the first axis."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    units = (points / np.where(lengths > 0, lengths, 1)[:, None]).astype(np.float32)
    units[lengths == 0, 0] = 1
    return units


def _distinct(points: Array) -> Array:
    """The positions of first occurrences, ascending."""
    whole = np.ascontiguousarray(points).view(f"V{points.shape[1] * points.itemsize}")
    return np.sort(np.unique(whole.ravel(), return_index=True)[1])


def seed(points: Array, k: int, draws: Array) -> Array:
    """Choose the `k` first means, from points in random order. `draws` are uniform, (k, 4).

    With too few distinct points some means repeat, and `update` reseeds them if it can.
    """
    if k > _MOST_SPREAD:
        units = _unit(points[: 2 * k])
        return np.resize(units[_distinct(units)], (k, points.shape[1]))
    units = _unit(points)
    chosen, gaps = [0], np.maximum(1 - units @ units[0], 0)
    for draw in draws[1:k, :_TRIALS]:
        weights = np.cumsum(gaps, dtype=np.float64)
        trials = np.searchsorted(weights, draw * weights[-1])
        after = np.minimum(gaps, np.maximum(1 - units[trials] @ units.T, 0))
        best = after.sum(axis=1).argmin()
        chosen.append(trials[best])
        gaps = after[best]
    return units[chosen]


def tally(points: Array, means: Array, threads: int = 1) -> Tally:
    """Assign points to means. The result does not depend on `threads`."""
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(partial(nearest, means=means), np.array_split(points, threads))
        labels, products = map(np.concatenate, zip(*parts, strict=True))
    clusters, slots = np.unique(labels, return_inverse=True)
    sums, squares = np.zeros((len(clusters), points.shape[1])), np.empty(len(points))
    _add_up(points, slots, sums, squares)
    cosines = products / np.sqrt(np.maximum(squares, 1e-30))
    worst = np.argsort(cosines)[: min(_MOST_SPARES, len(means))]
    worst = worst[(cosines[worst] < _SAME) & (squares[worst] > 0)]
    return Tally(clusters, sums.astype(np.float32), points[worst], cosines[worst])


@compiled
def _add_up(points: Array, slots: Array, sums: Array, squares: Array) -> None:
    for i in range(len(points)):
        total, square = sums[slots[i]], 0.0
        for j in range(points.shape[1]):
            total[j] += points[i, j]
        for j in range(points.shape[1]):
            square += points[i, j] * points[i, j]
        squares[i] = square


def update(means: Array, tallies: Iterable[Tally]) -> Array:
    """The next means. An empty cluster moves to a badly served point; with none left, it goes."""
    sums, used = np.zeros(means.shape), np.zeros(len(means), bool)
    spares, cosines = means[:0], np.empty(0)
    for part in tallies:
        sums[part.clusters] += part.sums
        used[part.clusters] = True
        spares = np.concatenate([spares, part.spares])
        cosines = np.concatenate([cosines, part.spare_cosines])
        worst = np.argsort(cosines, kind="stable")[: len(means)]
        spares, cosines = spares[worst], cosines[worst]
    empty = np.flatnonzero(~used)
    if len(empty) and len(spares):
        seeds = spares[_distinct(_unit(spares))[: len(empty)]]
        sums[empty[: len(seeds)]] = seeds
        used[empty[: len(seeds)]] = True
        # Where spares ran short only because tallies offer few, the rest wait for the next round.
        if len(spares) >= _MOST_SPARES:
            sums[~used], used[:] = means[~used], True
    return _unit(sums[used])


def train(points: Array, means: Array, rounds: int, threads: int = 1) -> Array:
    """Improve the means for `rounds` rounds, or until they stop moving."""
    for _ in range(rounds):
        means, before = update(means, [tally(points, means, threads)]), means
        if np.array_equal(means, before):
            break
    return means
