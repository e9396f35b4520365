"""Regroup: send each row, through storage, to its own bucket and once to each that it visits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting
from daskdedup.dedup.estimate.budget import REGROUP_SHARE, Shape
from daskdedup.dedup.recall.calibrate import visit_floors
from daskdedup.dedup.search.buckets import Packing, copy_count, read_buckets
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Stage
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.centroids import gather_visits, visits
from daskdedup.kernels.products import pack
from daskdedup.kernels.sketch import sketch
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

# Visit bits and bucket flags held at once.
_ROUTING_BYTES = 1 << 23


@dataclass(frozen=True)
class Regrouped:
    """The rows of one wave's buckets. Each bucket has two pieces: its own rows, then its visitors.

    Where rows have roles, its own are its keys, and its queries are all among the visitors.
    """

    rows: Shuffled
    buckets: range

    def read(self, bucket: int, senders: range, own: bool, visitors: bool) -> Iterator[Record]:
        first = 2 * self.buckets.index(bucket)
        return self.rows.receive(*[first] * own, *[first + 1] * visitors, senders=senders)


def regroup_bytes(rows: int, shape: Shape, buckets: int, visits: float) -> int:
    """What regrouping writes in all its waves."""
    return int(rows * (shape.row_bytes + 20 + 8 * shape.words) * copy_count(buckets, visits))


def regroup_spans(layout: Layout, capacity: int) -> list[range]:
    return layout.spans(int(REGROUP_SHARE * capacity) // layout.block)


def regroup(
    stage: Stage, corpus: Corpus, packing: Packing, buckets: range, margin: float | None
) -> Regrouped:
    """Regroup for one wave's buckets."""
    spans = regroup_spans(corpus.dataset.layout, packing.capacity)
    done = stage.run(
        [partial(_regroup, corpus, packing.folder, buckets, margin, span) for span in spans]
    )
    return Regrouped(Shuffled.of(done, 2 * len(buckets)), buckets)


class _Router:
    """Sends rows to the wave's buckets, which it numbers from 0."""

    def __init__(self, corpus: Corpus, packing: Folder, buckets: range, margin: float | None):
        self.corpus, self.margin, self.buckets = corpus, margin, len(buckets)
        bucket = read_buckets(packing)
        clusters = np.flatnonzero(bucket % buckets.step == buckets.start)
        #: By cluster: its position among the wave's clusters, and its bucket; else -1.
        self.cell_of, self.bucket_of = np.full((2, len(bucket)), -1)
        self.cell_of[clusters] = np.arange(len(clusters))
        self.bucket_of[clusters] = self.cell_buckets = bucket[clusters] // buckets.step
        self.panels = pack(corpus.clustering.model.load()[1].coordinates, clusters)

    def routes(self, record: Record) -> list[Array]:
        """For each piece, the positions of the block's rows that go into it."""
        keys, queries = (np.flatnonzero(acting(record, role)) for role in (KEY, QUERY))
        sent = [(2 * self.bucket_of[record["cluster"][keys]], keys)]
        if self.margin is not None:
            step = max(64, _ROUTING_BYTES // (len(self.cell_buckets) // 8 + self.buckets))
            for index in np.split(queries, range(step, len(queries), step)):
                sent.append(self._abroad(record, index, self.margin))
        if self.corpus.roles is not None:
            sent.append((2 * self.bucket_of[record["cluster"][queries]] + 1, queries))
        piece, rows = map(np.concatenate, zip(*sent, strict=True))
        # Rows whose own bucket is in another wave have negative pieces.
        return [rows[index].astype(np.int32) for index in split(piece, 2 * self.buckets)]

    def _abroad(self, record: Record, index: Array, margin: float) -> tuple[Array, Array]:
        model, clusters = self.corpus.clustering.model, record["cluster"][index]
        rows = sketch(record["vectors"], model.load()[0], 0, index, model.rank)
        floors, cells = visit_floors(record["distance"][index], margin), len(self.cell_buckets)
        bits = visits(rows, model.rank, self.panels, cells, floors, self.cell_of[clusters])
        flags = gather_visits(bits, self.cell_buckets, self.buckets)
        visited, visitors = np.divmod(np.flatnonzero(flags), max(len(index), 1))
        away = visited != self.bucket_of[clusters[visitors]]
        return 2 * visited[away] + 1, index[visitors[away]]


def _regroup(
    corpus: Corpus,
    packing: Folder,
    buckets: range,
    margin: float | None,
    span: range,
    output: Output,
) -> None:
    records = [corpus.read(block) for block in span]
    routes = map(_Router(corpus, packing, buckets, margin).routes, records)
    output.pieces(join(map(take, records, indexes)) for indexes in zip(*routes, strict=True))
