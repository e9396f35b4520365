"""Search: a unit holds some of a bucket's rows as keys, and streams queries past them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import QUERY, Corpus, acting
from daskdedup.dedup.estimate.budget import Shape
from daskdedup.dedup.recall.calibrate import Calibration, visit_floors
from daskdedup.dedup.search.buckets import Bucket, pack, read_buckets
from daskdedup.dedup.search.feeds import Feed
from daskdedup.dedup.search.merge import Merge, Prior, merge_spans, send_matches
from daskdedup.dedup.search.regroup import regroup, regroup_bytes
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.kernels.centroids import visits
from daskdedup.kernels.pairs import Keys, Pairs, arrange, home_pairs, place, visit_pairs
from daskdedup.kernels.products import pack as panels
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import Sketched, sketch
from daskdedup.store.chunks import Record, join
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import fingerprint
from daskdedup.store.mapping import can_map
from daskdedup.store.units import Output

# Cells whose visits are worked out together: 64 bytes of bits a query.
_CELLS_AT_ONCE = 512
_OWN_BATCH = 1 << 16


@dataclass(frozen=True)
class Search:
    """Which pairs of a corpus to compare, and how.

    In an "exact" search all rows share one cell. In "probe" and "cluster" the cells are clusters,
    and a row visits those within the calibration's margin of its own, or else only its own.
    """

    name: str
    corpus: Corpus
    eps: float
    calibration: Calibration | None
    #: How many values a sketch has.
    width: int
    device: str

    @property
    def exact(self) -> bool:
        return self.calibration is None

    @property
    def margin(self) -> float | None:
        return None if self.calibration is None else self.calibration.margin

    @property
    def key(self) -> str:
        """A fingerprint of the pairs that it compares."""
        return fingerprint(self.corpus.key, *self.pairing)

    @property
    def pairing(self) -> tuple[object, ...]:
        """All but the corpus that decides which pairs match."""
        return self.eps, self.exact, self.margin

    def merge(self, runner: Runner, prior: Prior = None) -> Merge:
        """The stage that will turn its matches into scores."""
        stage = runner.stage("merge", self.key, self.calibration and self.calibration.digest)
        return Merge(stage, self.corpus, self.eps, self.calibration, prior)

    def run(self, runner: Runner) -> list[Shuffled]:
        return _run(runner, self)


def capacity_for(runner: Runner, task: Search) -> int:
    """How many keys a unit has room for."""
    return _shape(task).capacity(runner.cluster.resources)


def _shape(task: Search) -> Shape:
    corpus, dataset, model = task.corpus, task.corpus.dataset, task.corpus.clustering.model
    sizes = dataset.width, dataset.vectors.row_bytes, model.clusters, corpus.order.shape[1]
    return Shape(dataset.layout, *sizes, task.width, model.rank)


def _run(runner: Runner, task: Search) -> list[Shuffled]:
    """Pack, regroup if that pays, and compare. The matches are left for a merge to receive."""
    corpus, dataset, capacity = task.corpus, task.corpus.dataset, capacity_for(runner, task)
    if not corpus.keys or not corpus.queries:
        return []
    key, calibration = task.key, task.calibration
    packing = pack(runner, key, corpus, calibration, capacity)
    mapped = packing.direct and dataset.layout.rows <= capacity and can_map(dataset.vectors)
    found, waves = [], 1 if packing.direct else packing.waves
    for wave in range(waves):
        stage = runner.stage("search", key, packing.digest, wave, scratch=True)
        copies = runner.stage("regroup", key, packing.digest, wave, scratch=True)
        units, regrouped = _units(packing.buckets[wave::waves]), None
        found.append(Shuffled(stage.folder, len(units), len(merge_spans(dataset.layout))))
        if not units:
            continue
        if calibration is not None and not packing.direct:
            if stage.reuse(len(units)) is not None:
                copies.discard()
                continue
            count = len(packing.buckets)
            size = regroup_bytes(corpus.queries, _shape(task), count, calibration.visits)
            size += 0 if corpus.roles is None else corpus.keys * dataset.vectors.row_bytes
            copies.folder.require_room(size // waves)
            regrouped = regroup(copies, corpus, packing, range(wave, count, waves), task.margin)
        feeds = [Feed(corpus, regrouped, mapped, *unit) for unit in units]
        stage.run([partial(_search, task, packing.folder, feed) for feed in feeds])
        copies.discard()
    return found


def _units(buckets: Sequence[Bucket]) -> list[tuple[Bucket, int, int]]:
    """Each part with each slice. Large buckets come first, so that small ones fill the gaps."""
    return [
        (bucket, part, cut)
        for bucket in sorted(buckets, key=lambda bucket: -bucket.rows / bucket.parts)
        for cut in range(bucket.slices if bucket.rows else 0)
        for part in range(bucket.parts)
    ]


@dataclass(frozen=True)
class Resident:
    """The keys that one search unit holds in memory, arranged for comparing."""

    task: Search
    keys: Keys
    rows: Array
    #: Each cluster's cell, or -1 if the unit lacks it. The last entry stands for cluster -1.
    cell_of: Array
    #: For each `_CELLS_AT_ONCE` cells: their centroids' panels, and how many they are.
    centroids: list[tuple[Array, int]]

    def compare(self, queries: Sketched, record: Record) -> Record:
        """The duplicates among the queries. `record` holds their rows at `queries.index`."""
        pairs = self._pairs(queries, record)
        found = match(self.keys, queries, pairs, self.task.eps, backend(self.task.device))
        return {
            "row": record["row"][queries.index[found.queries]],
            "score": found.scores,
            "partner": self.rows[self.keys.index[found.ranks]],
            "order": self.keys.order[found.ranks],
        }

    def _pairs(self, queries: Sketched, record: Record) -> Iterator[Pairs]:
        task, index = self.task, queries.index
        places = place(self.keys, record["order"].take(index, axis=0))
        cells = self.cell_of[record["cluster"][index]]
        if task.margin is None:
            yield home_pairs(self.keys, places, None if task.exact else cells)
            return
        floors = visit_floors(record["distance"][index], task.margin)
        rank = task.corpus.clustering.model.rank
        for number, (packed, count) in enumerate(self.centroids):
            first = number * _CELLS_AT_ONCE
            bits = visits(queries, rank, packed, count, floors, cells - first)
            yield from visit_pairs(self.keys, places, bits, first)


def sketched(task: Search, record: Record, index: Array, visiting: bool = True) -> Sketched:
    """Sketch some rows. Those `visiting` also get the coordinates that say where they go."""
    model = task.corpus.clustering.model
    rank = model.rank if visiting and task.margin is not None else 0
    return sketch(record["vectors"], model.load()[0], task.width, index, rank)


def hold(task: Search, record: Record, rows: Sketched, clusters: Array) -> Resident:
    """Lay out some of a record's rows, which all lie in `clusters`, as keys."""
    model, index = task.corpus.clustering.model, rows.index
    cell_of = np.full(model.clusters + 1, -1)
    cell_of[clusters] = 0 if task.exact else np.arange(len(clusters))
    cells = cell_of[record["cluster"][index]], int(cell_of.max()) + 1
    keys = arrange(rows, record["order"][index], *cells, task.corpus.label_words)
    groups = np.split(clusters, range(_CELLS_AT_ONCE, len(clusters), _CELLS_AT_ONCE))
    coordinates = model.load()[1].coordinates
    packed = [(panels(coordinates[g]), len(g)) for g in groups if task.margin is not None]
    return Resident(task, keys, record["row"], cell_of, packed)


def _matches(task: Search, packing: Folder, feed: Feed) -> Iterator[Record]:
    inside = np.append(read_buckets(packing) == feed.bucket.number, False)
    probing, plain, given = task.margin is not None, task.corpus.roles is None, feed.open(inside)
    own, index = given.record, given.index
    rows = sketched(task, own, index, visiting=plain)
    resident = hold(task, own, rows, np.flatnonzero(inside))
    # In batches, whose lists of visits reuse one another's memory. There is always a first.
    count = len(rows) if plain and feed.cut == 0 else 0
    for start in range(0, max(count, 1), _OWN_BATCH):
        yield resident.compare(rows.take(slice(start, min(start + _OWN_BATCH, count))), own)
    held = own["row"][index]
    for record in given.passing if probing or feed.bucket.parts > 1 or not plain else ():
        home = inside[record["cluster"]]
        wanted = acting(record, QUERY) & (home | probing)
        if plain:
            # The keys have already been compared with each other.
            numbers = record["row"][home]
            places = np.minimum(np.searchsorted(held, numbers), len(held) - 1)
            wanted[home] = held[places] != numbers
        if wanted.any():
            yield resident.compare(sketched(task, record, np.flatnonzero(wanted)), record)


def _search(task: Search, packing: Folder, feed: Feed, output: Output) -> None:
    send_matches(join(_matches(task, packing, feed)), task.corpus.dataset.layout, output)
