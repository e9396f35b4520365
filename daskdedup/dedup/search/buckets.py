"""Pack: divide the clusters among search units. This never changes which pairs are compared."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus
from daskdedup.dedup.estimate.budget import QUERIES_A_KEY
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record

#: With up to this many units, each reads the stored vectors itself: cheaper than regrouping.
MOST_DIRECT = 4
# Buckets are cut for this share of the capacity, so that few overflow into a second part.
_FILL = 0.9
_FEWEST_KEYS = 2048
# Handling a row costs about as much as comparing this many pairs.
_PAIRS_A_ROW = 1500
# Pairs in a unit: a few minutes of one core.
_MOST_PAIRS = 2e11
# Regrouped rows on disk at once: this many copies of the vectors, or this many bytes if more.
_MOST_COPIES, _SMALL_BYTES = 2, 2e9


@dataclass(frozen=True)
class Bucket:
    """Clusters with `rows` rows. Its keys are dealt to `parts` and its queries cut
    into `slices`; each part with each slice is a unit.
    """

    number: int
    rows: int
    parts: int
    slices: int


@dataclass(frozen=True)
class Packing:
    """How a search is divided among units, none of which holds more than `capacity` keys.

    With `direct`, units read the stored vectors. Otherwise the rows are regrouped first.
    """

    folder: Folder
    buckets: tuple[Bucket, ...]
    capacity: int
    direct: bool
    digest: str


def read_buckets(packing: Folder) -> Array:
    """Each cluster's bucket."""
    return read_record(packing)["bucket"].copy()


def part_count(rows: int, capacity: int, slots: int) -> int:
    """Enough parts for each to fit, and a whole number for each core if they are few."""
    parts = max(math.ceil(rows / capacity), min(slots, rows // _FEWEST_KEYS), 1)
    return parts if parts < slots else slots * math.ceil(parts / slots)


def slice_count(queries: float, pairs: float, capacity: int) -> int:
    return max(1, math.ceil(max(queries / (QUERIES_A_KEY * capacity), pairs / _MOST_PAIRS)))


def scratch_room(size: int) -> float:
    """How many bytes a wave may write, for `size` bytes of vectors."""
    return max(_MOST_COPIES * size, _SMALL_BYTES)


def balanced_edges(sizes: Array, count: int, most: float = math.inf) -> list[int]:
    """Edges that cut some sizes into `count` even runs, or into more if one would exceed `most`.

    >>> balanced_edges(np.array([5, 1, 1, 3, 9, 1]), 2), balanced_edges(np.array([4, 4, 4]), 1, 9)
    ([0, 4, 6], [0, 2, 3])
    """
    totals, edges = np.append(0, np.cumsum(sizes)), [0]
    while (start := edges[-1]) < len(sizes):
        ahead = totals[start + 1 :] - totals[start]
        share = ahead[-1] / max(count + 1 - len(edges), 1)
        stop = len(ahead) if share == ahead[-1] else int(np.abs(ahead - share).argmin()) + 1
        edges.append(start + max(1, min(stop, int(np.searchsorted(ahead, most, "right")))))
    return edges


def pack(runner: Runner, key: str, corpus: Corpus, clustered: bool, capacity: int) -> Packing:
    """Divide the clusters into buckets. An exact search is not `clustered`, and has one bucket.

    An interrupted run's packing is kept, with its finished units, whenever it still fits.
    """
    slots = runner.cluster.resources.slots
    stage = runner.stage("pack", key, scratch=True)
    works = [partial(_pack, corpus, clustered, capacity, slots)]
    done = stage.run(works)
    if done.facts[0]["largest"] > capacity:
        stage.discard()
        done = stage.run(works)
    facts = done.facts[0]
    buckets = tuple(Bucket(number, *sizes) for number, sizes in enumerate(facts["buckets"]))
    direct = not clustered or sum(b.parts * b.slices for b in buckets) <= MOST_DIRECT
    return Packing(done.folder, buckets, facts["largest"], direct, done.digest)


def _pack(corpus: Corpus, clustered: bool, capacity: int, slots: int, output: Output) -> Facts:
    model, rows = corpus.clustering.model, corpus.keys
    bucket = np.zeros(model.clusters, np.int64)
    if not clustered:
        parts = part_count(rows, capacity, slots)
        pairs = rows * corpus.queries / parts / 2
        buckets = [(rows, parts, slice_count(corpus.queries, pairs, capacity))]
    else:
        sizes, visitors = corpus.sizes(KEY), corpus.sizes(QUERY)
        work = (sizes / 2 + _PAIRS_A_ROW) * visitors
        count = part_count(rows, int(_FILL * capacity), slots)
        # Memory rules where it is tight; otherwise buckets are cut for equal work.
        tight = min(1.0, rows / (count * _FILL * capacity))
        weights = tight * sizes / rows + (1 - tight) * work / work.sum() + 1e-12
        buckets = []
        edges = balanced_edges(weights, count)
        for number, members in enumerate(map(slice, edges, edges[1:])):
            bucket[members] = number
            size, pairs = int(sizes[members].sum()), work[members].sum()
            # A bucket with over two cores' share of the work is split, or the others would wait.
            share = round(min(slots * pairs / work.sum(), size / _FEWEST_KEYS))
            parts = max(math.ceil(size / capacity), share if share > 2 else 1)
            queries = visitors[members].sum()
            buckets.append((size, parts, slice_count(queries, pairs / parts, capacity)))
    # The sizes are in the record too, so that the stage's digest covers them.
    output.record({"bucket": bucket, "sizes": np.array(buckets)})
    largest = max(math.ceil(size / parts) for size, parts, _ in buckets)
    return {"buckets": buckets, "largest": largest}
