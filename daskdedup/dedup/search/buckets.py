"""Pack: divide the clusters among search units. This never changes which pairs are compared."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, Corpus
from daskdedup.dedup.estimate.budget import QUERIES_A_KEY
from daskdedup.dedup.recall.calibrate import Calibration
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.packing import bisect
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
    """Neighbouring clusters with `rows` rows. Its keys are dealt to `parts` and its queries cut
    into `slices`; each part with each slice is a unit.
    """

    number: int
    rows: int
    parts: int
    slices: int


@dataclass(frozen=True)
class Packing:
    """How a search is divided among units, none of which holds more than `capacity` keys.

    With `direct`, units read the stored vectors.
    Otherwise the buckets are regrouped and searched in `waves`, which bounds the scratch data.
    """

    folder: Folder
    buckets: tuple[Bucket, ...]
    capacity: int
    direct: bool
    waves: int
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


def copy_count(buckets: int, visits: float) -> float:
    """About how many buckets a row reaches. Neighbours share buckets, so it grows slowly."""
    return min(buckets, visits, 1 + (math.sqrt(visits) - 1) * math.log2(buckets) / 3)


def scratch_room(size: int) -> float:
    """How many bytes a wave may write, for `size` bytes of vectors."""
    return max(_MOST_COPIES * size, _SMALL_BYTES)


def wave_count(size: int, buckets: int, visits: float, slots: int) -> int:
    """How many waves bound the scratch for `size` bytes of vectors. Each reads them all again."""
    waves = copy_count(buckets, visits) * size / scratch_room(size)
    return max(1, min(math.ceil(waves), buckets // slots))


def pack(
    runner: Runner, key: str, corpus: Corpus, calibration: Calibration | None, capacity: int
) -> Packing:
    """Divide the clusters into buckets. An exact search has no calibration, and one bucket.

    An interrupted run's packing is kept, with its finished units, whenever it still fits.
    """
    slots = runner.cluster.resources.slots
    stage = runner.stage("pack", key, scratch=True)
    works = [partial(_pack, corpus, calibration, capacity, slots)]
    done = stage.run(works)
    if done.facts[0]["largest"] > capacity:
        stage.discard()
        done = stage.run(works)
    facts = done.facts[0]
    buckets = tuple(Bucket(number, *sizes) for number, sizes in enumerate(facts["buckets"]))
    direct = calibration is None or sum(b.parts * b.slices for b in buckets) <= MOST_DIRECT
    return Packing(done.folder, buckets, facts["largest"], direct, facts["waves"], done.digest)


def _pack(
    corpus: Corpus, calibration: Calibration | None, capacity: int, slots: int, output: Output
) -> Facts:
    model, rows = corpus.clustering.model, corpus.keys
    bucket = np.zeros(model.clusters, np.int64)
    if calibration is None:
        parts = part_count(rows, capacity, slots)
        pairs = rows * corpus.queries / parts / 2
        buckets = [(rows, parts, slice_count(corpus.queries, pairs, capacity))]
    else:
        sizes, visitors = corpus.sizes(KEY), calibration.visitors()
        if corpus.roles is not None:
            visitors = visitors * calibration.visits * corpus.queries / visitors.sum()
        work = (sizes / 2 + _PAIRS_A_ROW / calibration.visits) * visitors
        count = part_count(rows, int(_FILL * capacity), slots)
        # Memory rules where it is tight; otherwise buckets are cut for equal work.
        tight = min(1.0, rows / (count * _FILL * capacity))
        weights = tight * sizes / rows + (1 - tight) * work / work.sum() + 1e-12
        buckets = []
        for number, members in enumerate(bisect(model.load()[1].coordinates, weights, count)):
            bucket[members] = number
            size, pairs = int(sizes[members].sum()), work[members].sum()
            # A bucket with over two cores' share of the work is split, or the others would wait.
            share = round(min(slots * pairs / work.sum(), size / _FEWEST_KEYS))
            parts = max(math.ceil(size / capacity), share if share > 2 else 1)
            queries = min(corpus.queries, visitors[members].sum())
            buckets.append((size, parts, slice_count(queries, pairs / parts, capacity)))
    size, visits = (
        corpus.queries * corpus.dataset.vectors.row_bytes,
        calibration and calibration.visits,
    )
    waves = wave_count(size, len(buckets), visits or 1, slots)
    # The sizes are in the record too, so that the stage's digest covers them.
    output.record({"bucket": bucket, "sizes": np.array(buckets), "waves": np.array([waves])})
    largest = max(math.ceil(size / parts) for size, parts, _ in buckets)
    return {"buckets": buckets, "largest": largest, "waves": waves}
