"""Search: a unit holds some of a bucket's rows as keys, and streams queries past them."""

from collections.abc import Iterable, Iterator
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
from daskdedup.stages.buckets import Bucket, Packing, read_buckets
from daskdedup.stages.calibrate import visit_floors
from daskdedup.stages.merge import Found, merge_spans
from daskdedup.stages.priority import Corpus
from daskdedup.stages.regroup import Regrouped
from daskdedup.stages.stage import Facts, Runner
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.folder import Folder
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
    runner: Runner, key: str, task: Search, packing: Packing, regrouped: Regrouped | None
) -> Found:
    stage = runner.stage("search", key, packing.digest, scratch=True)
    works = [
        partial(_search, task, packing.folder, _Feed(task.corpus, regrouped, bucket), part, cut)
        # Large buckets first, so that small ones fill the gaps at the end.
        for bucket in sorted(packing.buckets, key=lambda bucket: -bucket.rows / bucket.parts)
        for cut in range(bucket.slices if bucket.rows else 0)
        for part in range(bucket.parts)
    ]
    stage.run(works)
    return Found(stage.folder, len(works))


@dataclass(frozen=True)
class _Feed:
    """Records that hold a bucket's rows and its visitors, and perhaps other rows too."""

    corpus: Corpus
    regrouped: Regrouped | None
    bucket: Bucket

    def own(self) -> Iterator[Record]:
        """In row order."""
        if self.regrouped is None:
            return map(self.corpus.read, range(self.corpus.dataset.layout.blocks))
        return self.regrouped.read(self.bucket.number, range(self.regrouped.units), True, False)

    def others(self, cut: int) -> Iterator[Record]:
        """One slice of the rows that a part must meet besides its own keys."""
        layout, bucket = self.corpus.dataset.layout, self.bucket
        if self.regrouped is None:
            return map(self.corpus.read, range(cut, layout.blocks, bucket.slices))
        units = range(cut, self.regrouped.units, bucket.slices)
        pieces = self.regrouped.read(bucket.number, units, bucket.parts > 1, True)
        return _batches(pieces, layout.block)


def _batches(records: Iterable[Record], size: int) -> Iterator[Record]:
    """Small records joined and large ones cut, to at most `size` rows."""
    held: list[Record] = []
    for record in records:
        for start in range(0, len(record["row"]), size):
            part = take(record, slice(start, start + size))
            if sum(len(r["row"]) for r in held) + len(part["row"]) > size:
                yield join(held)
                held = []
            held.append(part)
    if held:
        yield join(held)


def _load_keys(feed: _Feed, cell_of: Array, part: int) -> Record:
    """Every `parts`-th of the bucket's rows, which gives each part the same mix of priorities."""
    parts, seen, filled = feed.bucket.parts, 0, 0
    count, keys = len(range(part, feed.bucket.rows, parts)), {}
    for record in feed.own():
        own = np.flatnonzero(cell_of[record["cluster"]] >= 0)
        mine = own[(part - seen) % parts :: parts]
        for name, values in record.items():
            if name not in keys:
                keys[name] = np.empty((count, *values.shape[1:]), values.dtype)
            # Unlike the default mode, "clip" writes straight into `out`.
            values.take(mine, axis=0, out=keys[name][filled : filled + len(mine)], mode="clip")
        seen, filled = seen + len(own), filled + len(mine)
    assert filled == count
    return keys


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


def _matches(task: Search, packing: Folder, feed: _Feed, part: int, cut: int) -> Iterator[Record]:
    model = task.corpus.clustering.model
    axes, centroids = model.load()
    clusters = np.flatnonzero(read_buckets(packing) == feed.bucket.number)
    cell_of = np.full(model.clusters + 1, -1)
    cell_of[clusters] = 0 if task.exact else np.arange(len(clusters))
    probing = task.margin is not None
    sketched = partial(sketch, axes=axes, width=task.width, rank=model.rank if probing else 0)
    own = _load_keys(feed, cell_of, part)
    rows = sketched(own["vectors"])
    cells = cell_of[own["cluster"]], int(cell_of.max()) + 1
    keys = arrange(rows, own["order"], *cells, task.corpus.label_words)
    groups = np.split(clusters, range(_CELLS_AT_ONCE, len(clusters), _CELLS_AT_ONCE))
    packed = [(pack(centroids.coordinates[group]), len(group)) for group in groups if probing]
    resident = _Resident(task, keys, own["row"], cell_of, packed)
    yield resident.compare(rows if cut == 0 else sketched(own["vectors"][:0]), own)
    del rows
    for record in feed.others(cut) if probing or feed.bucket.parts > 1 else ():
        wanted = record["cluster"] >= 0 if probing else cell_of[record["cluster"]] >= 0
        home = np.flatnonzero(cell_of[record["cluster"]] >= 0)
        at = np.minimum(np.searchsorted(own["row"], record["row"][home]), len(own["row"]) - 1)
        wanted[home[own["row"][at] == record["row"][home]]] = False
        yield resident.compare(sketched(record["vectors"], index=np.flatnonzero(wanted)), record)


def _search(
    task: Search, packing: Folder, feed: _Feed, part: int, cut: int, output: Output
) -> Facts:
    found = join(_matches(task, packing, feed, part, cut))
    by_row = np.argsort(found["row"])
    layout = task.corpus.dataset.layout
    edges = np.searchsorted(
        found["row"][by_row], [layout.bounds(s)[1] for s in merge_spans(layout)]
    )
    output.pieces(take(found, index) for index in np.split(by_row, edges[:-1]))
    return {}
