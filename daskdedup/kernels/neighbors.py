"""Each query's nearest rows, among the clusters that it probes.

Nothing here uses BLAS, so no result depends on the number of threads or on how work is divided.
"""

import numpy as np

from daskdedup.kernels import kmeans
from daskdedup.kernels.arrays import Array, aligned
from daskdedup.kernels.centroids import nearest
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import pack, project, unit_rows
from daskdedup.kernels.simd import PANEL, ROWS, at_least, lowest_bit, tile

# Rows are normalised and packed this many bytes at a time, and stay in the second-level cache.
_SLICE_BYTES = 1 << 19


def cosines(vectors: Array, rows: Array, means: Array) -> Array:
    """The unit rows of `vectors[rows]` times `means`: float32, (rows, means)."""
    out = np.empty((len(rows), len(means)), np.float32)
    project(vectors, rows, pack(means), out)
    return out


def label_rows(vectors: Array, rows: Array, means: Array) -> Array:
    """The nearest mean of each of `vectors[rows]`."""
    step = max(len(means), 4096)
    parts = (unit_rows(vectors, rows[at : at + step]) for at in range(0, len(rows), step))
    return np.concatenate([nearest(points, means)[0] for points in parts])


def tally_rows(vectors: Array, rows: Array, means: Array) -> kmeans.Tally:
    """One part of a round of k-means."""
    return kmeans.tally(unit_rows(vectors, rows), means)


@compiled
def chain(similarities: Array) -> Array:
    """An order in which each item is followed by the most similar of those left."""
    order = np.arange(len(similarities))
    for at in range(1, len(order)):
        scores, best = similarities[order[at - 1]], at
        for other in range(at + 1, len(order)):
            if scores[order[other]] > scores[order[best]]:
                best = other
        order[at], order[best] = order[best], order[at]
    return order


def probed(scores: Array, counts: Array, probes: int, k: int) -> Array:
    """Flag each query's `probes` best clusters by `scores`, in shape (clusters, queries).

    A query goes on to further clusters until their `counts` add up to `k`.
    """
    order = np.argsort(-scores, axis=1, kind="stable")
    sizes = counts[order]
    wanted = (np.cumsum(sizes, axis=1) - sizes < k) | (np.arange(len(counts)) < probes)
    flags = np.empty(scores.shape, np.bool_)
    np.put_along_axis(flags, order, wanted, axis=1)
    return flags.T


def top_k(
    vectors: Array, queries: Array, members: Array, starts: Array, flags: Array, k: int, sets: Array
) -> Array:
    """The `k` rows nearest to each of `vectors[queries]`, best first and ties to the lower row.

    Cluster c holds `members[starts[c]:starts[c + 1]]`, and `flags[c]` says which queries probe
    it. Unless `sets` is empty it labels each row, and a list has only the best row of a set. A
    list that cannot be filled ends in -1.
    """
    units = unit_rows(vectors, queries)
    step = PANEL * max(1, _SLICE_BYTES // (4 * vectors.shape[1] * PANEL))
    found = np.full((len(queries), k), -1, np.int64)
    scores = np.full((len(queries), k), -np.inf, np.float32)
    scratch = np.empty(ROWS, np.int64), np.empty(ROWS, np.float32), aligned(ROWS, PANEL)
    sets = np.asarray(sets, np.int64).view()
    sets.flags.writeable = False  # Mapped or not, one compiled version serves.
    for cluster in np.flatnonzero(flags.any(axis=1)):
        asking = np.flatnonzero(flags[cluster])
        for start in range(starts[cluster], starts[cluster + 1], step):
            rows = np.array(members[start : min(start + step, starts[cluster + 1])])
            panels = pack(unit_rows(vectors, rows))
            _scan(units, asking, panels, rows, sets, found, scores, *scratch)
    return found


@compiled
def _scan(
    units: Array,
    asking: Array,
    panels: Array,
    rows: Array,
    sets: Array,
    found: Array,
    scores: Array,
    starts: Array,
    floors: Array,
    products: Array,
) -> None:
    depth, out = panels.shape[1], products.ctypes.data
    for first in range(0, len(asking), ROWS):
        for r in range(ROWS):
            query = asking[min(first + r, len(asking) - 1)]
            starts[r], floors[r] = units.ctypes.data + 4 * query * depth, scores[query, -1]
        for p in range(len(panels)):
            panel = panels.ctypes.data + 4 * p * depth * PANEL
            if not tile(starts.ctypes.data, panel, depth, out, PANEL, floors.ctypes.data):
                continue
            for r in range(min(ROWS, len(asking) - first)):
                query, bits = asking[first + r], at_least(out + 4 * r * PANEL, floors[r])
                while bits:
                    lane = lowest_bit(bits)
                    bits &= bits - 1
                    if p * PANEL + lane < len(rows):
                        row = rows[p * PANEL + lane]
                        _offer(found, scores, query, row, products[r, lane], sets)
                floors[r] = scores[query, -1]


@compiled
def _offer(found: Array, scores: Array, query: int, row: int, score: float, sets: Array) -> None:
    """Put a row in its place in a sorted list. It ousts the row of its set, else the last."""
    at = found.shape[1] - 1
    if len(sets):
        for place in range(found.shape[1]):
            if found[query, place] < 0 or sets[found[query, place]] == sets[row]:
                at = place
                break
    if score < scores[query, at] or (score == scores[query, at] and row > found[query, at]):
        return
    while at and (
        score > scores[query, at - 1]
        or (score == scores[query, at - 1] and row < found[query, at - 1])
    ):
        found[query, at], scores[query, at] = found[query, at - 1], scores[query, at - 1]
        at -= 1
    found[query, at], scores[query, at] = row, score
