"""Search: a unit holds some of a bucket's rows as keys, and streams queries past them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.kernels.centroids import visits
from daskdedup.kernels.pairs import Keys, Pairs, arrange, home_pairs, place, visit_pairs
from daskdedup.kernels.products import pack
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import Sketched, sketch
from daskdedup.stages.buckets import Packing, read_buckets
from daskdedup.stages.calibrate import visit_floors
from daskdedup.stages.feeds import Feed
from daskdedup.stages.merge import Found, merge_spans
from daskdedup.stages.priority import Corpus
from daskdedup.stages.regroup import Regrouped
from daskdedup.stages.stage import Facts, Runner
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.folder import Folder
from daskdedup.store.mapping import can_map
from daskdedup.store.units import Output

# Cells whose visits are worked out together: 64 bytes of bits a query.
_CELLS_AT_ONCE = 512


@dataclass(frozen=True)
class Search:
    """With `exact` all rows share one cell. Else cells are clusters, and a row visits those
    within `margin` of its own, or only its own if that is None. `width` is the sketches'.
    """

    corpus: Corpus
    eps: float
    exact: bool
    margin: float | None
    width: int
    device: str


def search(
    runner: Runner,
    key: str,
    task: Search,
    packing: Packing,
    regrouped: Regrouped | None,
    capacity: int,
) -> Found:
    """`capacity` is how many rows a unit has room for."""
    stage, dataset = runner.stage("search", key, packing.digest, scratch=True), task.corpus.dataset
    mapped = regrouped is None and dataset.layout.rows <= capacity and can_map(dataset.vectors)
    feeds = [
        Feed(task.corpus, regrouped, mapped, bucket, part, cut)
        # Large buckets first, so that small ones fill the gaps at the end.
        for bucket in sorted(packing.buckets, key=lambda bucket: -bucket.rows / bucket.parts)
        for cut in range(bucket.slices if bucket.rows else 0)
        for part in range(bucket.parts)
    ]
    stage.run([partial(_search, task, packing.folder, feed) for feed in feeds])
    return Found(stage.folder, len(feeds))


@dataclass(frozen=True)
class _Resident:
    """A unit's keys. `cell_of` maps a cluster to its cell or to -1, as it does cluster -1."""

    task: Search
    keys: Keys
    rows: Array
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
        for number, (panels, count) in enumerate(self.centroids):
            first = number * _CELLS_AT_ONCE
            bits = visits(queries, rank, panels, count, floors, cells - first)
            yield from visit_pairs(self.keys, places, bits, first)


def _matches(task: Search, packing: Folder, feed: Feed) -> Iterator[Record]:
    model = task.corpus.clustering.model
    axes, centroids = model.load()
    clusters = np.flatnonzero(read_buckets(packing) == feed.bucket.number)
    cell_of = np.full(model.clusters + 1, -1)
    cell_of[clusters] = 0 if task.exact else np.arange(len(clusters))
    probing = task.margin is not None
    sketched = partial(sketch, axes=axes, width=task.width, rank=model.rank if probing else 0)
    given = feed.open(cell_of >= 0)
    own, index = given.record, given.index
    rows = sketched(own["vectors"], index=index)
    cells = cell_of[own["cluster"][index]], int(cell_of.max()) + 1
    keys = arrange(rows, own["order"][index], *cells, task.corpus.label_words)
    groups = np.split(clusters, range(_CELLS_AT_ONCE, len(clusters), _CELLS_AT_ONCE))
    packed = [(pack(centroids.coordinates[group]), len(group)) for group in groups if probing]
    resident = _Resident(task, keys, own["row"], cell_of, packed)
    yield resident.compare(rows if feed.cut == 0 else sketched(own["vectors"][:0]), own)
    held = own["row"][index]
    for record in given.passing if probing or feed.bucket.parts > 1 else ():
        home = cell_of[record["cluster"]] >= 0
        wanted = record["cluster"] >= 0 if probing else home.copy()
        # The keys have already been compared with each other.
        numbers = record["row"][home]
        wanted[home] = held[np.minimum(np.searchsorted(held, numbers), len(held) - 1)] != numbers
        yield resident.compare(sketched(record["vectors"], index=np.flatnonzero(wanted)), record)


def _search(task: Search, packing: Folder, feed: Feed, output: Output) -> Facts:
    found = join(_matches(task, packing, feed))
    by_row = np.argsort(found["row"])
    layout = task.corpus.dataset.layout
    edges = np.searchsorted(
        found["row"][by_row], [layout.bounds(s)[1] for s in merge_spans(layout)]
    )
    output.pieces(take(found, index) for index in np.split(by_row, edges[:-1]))
    return {}
