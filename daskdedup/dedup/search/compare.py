"""Search: a unit holds some of a bucket's rows as keys, and streams queries past them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import QUERY, Corpus, acting
from daskdedup.dedup.estimate.budget import Shape
from daskdedup.dedup.recall.audit import Audit
from daskdedup.dedup.search.buckets import Bucket, pack, read_buckets
from daskdedup.dedup.search.feeds import Feed
from daskdedup.dedup.search.merge import Merge, Prior, merge_spans, send_matches
from daskdedup.dedup.search.regroup import regroup, regroup_bytes
from daskdedup.execute.progress.meter import reached
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.kernels.pairs import Keys, arrange, home_pairs, place
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import Sketched, sketch
from daskdedup.store.chunks import Record, join
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import fingerprint
from daskdedup.store.mapping import can_map
from daskdedup.store.units import Output

_OWN_BATCH = 1 << 16


@dataclass(frozen=True)
class Search:
    """A search of all pairs, or with an `audit` of those within each cluster."""

    corpus: Corpus
    eps: float
    audit: Audit | None
    #: How many values a sketch has.
    width: int
    device: str

    @property
    def name(self) -> str:
        return "cluster" if self.audit else "exact"

    @property
    def key(self) -> str:
        """A fingerprint of the pairs that it compares."""
        return fingerprint(self.corpus.key, *self.pairing)

    @property
    def pairing(self) -> tuple[object, ...]:
        """All but the corpus that decides which pairs match."""
        return self.eps, self.name

    def over(self, corpus: Corpus) -> "Search":
        """The same search, with other roles."""
        return replace(self, corpus=corpus)

    def merge(self, runner: Runner, prior: Prior = None) -> Merge:
        """The stage that will turn its matches into scores."""
        stage = runner.stage("merge", self.key, self.audit and self.audit.digest)
        return Merge(stage, self.corpus, self.eps, self.audit, prior)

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
    packing = pack(runner, task.key, corpus, task.name == "cluster", capacity)
    stage = runner.stage("search", task.key, packing.digest, scratch=True)
    copies = runner.stage("regroup", task.key, packing.digest, scratch=True)
    units, regrouped = _units(packing.buckets), None
    if (done := stage.reuse(len(units))) is None:
        if not packing.direct:
            copies.folder.require_room(regroup_bytes(corpus.acting, _shape(task)))
            regrouped = regroup(copies, corpus, packing)
        mapped = packing.direct and dataset.layout.rows <= capacity and can_map(dataset.vectors)
        feeds = [Feed(corpus, regrouped, mapped, *unit) for unit in units]
        works = [partial(_search, task, packing.folder, feed) for feed in feeds]
        done = stage.run(works, rows=_shares(corpus.queries, units))
    copies.discard()
    return [Shuffled.of(done, len(merge_spans(dataset.layout)))]


def _units(buckets: Sequence[Bucket]) -> list[tuple[Bucket, int, int]]:
    """Each part with each slice. Large buckets come first, so that small ones fill the gaps."""
    return [
        (bucket, part, cut)
        for bucket in sorted(buckets, key=lambda bucket: -bucket.rows / bucket.parts)
        for cut in range(bucket.slices if bucket.rows else 0)
        for part in range(bucket.parts)
    ]


def _shares(queries: int, units: Sequence[tuple[Bucket, int, int]]) -> list[float]:
    """The queries, divided among the units as the buckets' rows are."""
    rows = [bucket.rows / bucket.parts / bucket.slices for bucket, _, _ in units]
    scale = queries / (sum(rows) or 1)
    return [own * scale for own in rows]


@dataclass(frozen=True)
class Resident:
    """The keys that one search unit holds in memory, arranged for comparing."""

    task: Search
    keys: Keys
    rows: Array
    #: Each cluster's cell, or -1 if the unit lacks it. The last entry stands for cluster -1.
    cell_of: Array

    def compare(self, queries: Sketched, record: Record) -> Record:
        """The duplicates among the queries. `record` holds their rows at `queries.index`."""
        places = place(self.keys, record["order"].take(queries.index, axis=0))
        cells = self.cell_of[record["cluster"][queries.index]] if self.task.audit else None
        pairs = home_pairs(self.keys, places, cells)
        found = match(self.keys, queries, [pairs], self.task.eps, backend(self.task.device))
        return {
            "row": record["row"][queries.index[found.queries]],
            "score": found.scores,
            "partner": self.rows[self.keys.index[found.ranks]],
            "order": self.keys.order[found.ranks],
        }


def sketched(task: Search, record: Record, index: Array) -> Sketched:
    return sketch(record["vectors"], task.corpus.clustering.model.load()[0], task.width, index)


def hold(task: Search, record: Record, rows: Sketched, clusters: Array) -> Resident:
    """Lay out some of a record's rows, which all lie in `clusters`, as keys."""
    model, index = task.corpus.clustering.model, rows.index
    cell_of = np.full(model.clusters + 1, -1)
    cell_of[clusters] = np.arange(len(clusters)) if task.audit else 0
    cells = cell_of[record["cluster"][index]], int(cell_of.max()) + 1
    keys = arrange(rows, record["order"][index], *cells, task.corpus.label_words)
    return Resident(task, keys, record["row"], cell_of)


def _matches(task: Search, packing: Folder, feed: Feed) -> Iterator[Record]:
    inside = np.append(read_buckets(packing) == feed.bucket.number, False)
    plain, given = task.corpus.roles is None, feed.open(inside)
    own, index = given.record, given.index
    rows = sketched(task, own, index)
    resident = hold(task, own, rows, np.flatnonzero(inside))
    # In batches, whose lists of pairs reuse one another's memory. There is always a first.
    count = len(rows) if plain and feed.cut == 0 else 0
    # A slice has about its share of the bucket's other queries.
    others = feed.bucket.rows - len(rows) if plain else task.corpus.queries
    total, compared = count + others / feed.bucket.slices, count
    for start in range(0, max(count, 1), _OWN_BATCH):
        yield resident.compare(rows.take(slice(start, stop := min(start + _OWN_BATCH, count))), own)
        reached(stop, total)
    held = own["row"][index]
    for record in given.passing if feed.bucket.parts > 1 or not plain else ():
        home = inside[record["cluster"]]
        wanted = acting(record, QUERY) & home
        if plain:
            # The keys have already been compared with each other.
            numbers = record["row"][home]
            places = np.minimum(np.searchsorted(held, numbers), len(held) - 1)
            wanted[home] = held[places] != numbers
        if wanted.any():
            yield resident.compare(sketched(task, record, np.flatnonzero(wanted)), record)
            reached(compared := compared + int(wanted.sum()), total)


def _search(task: Search, packing: Folder, feed: Feed, output: Output) -> None:
    send_matches(join(_matches(task, packing, feed)), task.corpus.dataset.layout, output)
