"""Regroup: send each row, through storage, to its own bucket and once to each that it visits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.centroids import gather_visits
from daskdedup.stages.buckets import Packing, read_buckets
from daskdedup.stages.budget import REGROUP_SHARE
from daskdedup.stages.calibrate import all_visits
from daskdedup.stages.layout import Layout
from daskdedup.stages.priority import KEY, QUERY, Corpus, acting
from daskdedup.stages.stage import Facts, Runner
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_pieces

# Visit bits and bucket flags held at once.
_ROUTING_BYTES = 1 << 23


@dataclass(frozen=True)
class Regrouped:
    """A file from each of `units`, with two pieces a bucket: its own rows, then its visitors.

    Where rows have roles, its own are its keys, and its queries are all among the visitors.
    """

    folder: Folder
    units: int
    buckets: int

    def read(self, bucket: int, units: range, own: bool, visitors: bool) -> Iterator[Record]:
        wanted = [2 * bucket] * own + [2 * bucket + 1] * visitors
        for unit in units:
            yield from read_pieces(self.folder, unit, 2 * self.buckets, wanted)


def regroup_spans(layout: Layout, capacity: int) -> list[range]:
    return layout.spans(int(REGROUP_SHARE * capacity) // layout.block)


def regroup(
    runner: Runner, key: str, corpus: Corpus, packing: Packing, margin: float | None, size: int
) -> Regrouped:
    """`size` is about how many bytes this will write."""
    stage = runner.stage("regroup", key, packing.digest, scratch=True)
    stage.folder.require_room(size)
    spans, count = regroup_spans(corpus.dataset.layout, packing.capacity), len(packing.buckets)
    stage.run([partial(_regroup, corpus, packing.folder, count, margin, span) for span in spans])
    return Regrouped(stage.folder, len(spans), count)


def _routes(
    corpus: Corpus, record: Record, bucket_of: Array, buckets: int, margin: float | None
) -> list[Array]:
    """For each piece, the positions of the block's rows that go into it."""
    model = corpus.clustering.model
    keys, living = (np.flatnonzero(acting(record, role)) for role in (KEY, QUERY))
    homes = bucket_of[record["cluster"][living]]
    pieces, rows = [2 * bucket_of[record["cluster"][keys]]], [keys]
    step = max(64, _ROUTING_BYTES // (model.clusters // 8 + buckets))
    for start in range(0, len(living), step) if margin is not None else ():
        assert margin is not None
        index = living[start : start + step]
        flags = gather_visits(all_visits(model, record, index, margin), bucket_of, buckets)
        flags[homes[start : start + step], np.arange(len(index))] = False
        visited, visitors = np.divmod(np.flatnonzero(flags), len(index))
        pieces.append(2 * visited + 1)
        rows.append(index[visitors])
    if corpus.roles is not None:
        pieces.append(2 * homes + 1)
        rows.append(living)
    piece = np.concatenate(pieces)
    by_piece = np.concatenate(rows).astype(np.int32)[np.argsort(piece, kind="stable")]
    return np.split(by_piece, np.cumsum(np.bincount(piece, minlength=2 * buckets))[:-1])


def _regroup(
    corpus: Corpus, packing: Folder, buckets: int, margin: float | None, span: range, output: Output
) -> Facts:
    bucket_of = read_buckets(packing)
    records = [corpus.read(block) for block in span]
    routes = [_routes(corpus, record, bucket_of, buckets, margin) for record in records]
    output.pieces(join(map(take, records, indexes)) for indexes in zip(*routes, strict=True))
    return {}
