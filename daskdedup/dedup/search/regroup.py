"""Regroup: send each row, through storage, to the bucket that has its cluster."""

from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting
from daskdedup.dedup.estimate.budget import REGROUP_SHARE, Shape
from daskdedup.dedup.search.buckets import Packing, read_buckets
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Stage
from daskdedup.store.chunks import join, take
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output


def regroup_bytes(rows: int, shape: Shape) -> int:
    return rows * (shape.row_bytes + 20 + 8 * shape.words)


def regroup_spans(layout: Layout, capacity: int) -> list[range]:
    return layout.spans(int(REGROUP_SHARE * capacity) // layout.block)


def regroup(stage: Stage, corpus: Corpus, packing: Packing) -> Shuffled:
    """A piece for each bucket, with its keys and its queries."""
    work = partial(_regroup, corpus, packing.folder, len(packing.buckets))
    spans = regroup_spans(corpus.dataset.layout, packing.capacity)
    return Shuffled.of(stage.run([partial(work, span) for span in spans]), len(packing.buckets))


def _regroup(corpus: Corpus, packing: Folder, buckets: int, span: range, output: Output) -> None:
    records, bucket = [corpus.read(block) for block in span], read_buckets(packing)
    targets = (np.where(acting(r, KEY | QUERY), bucket[r["cluster"]], -1) for r in records)
    routes = (split(own, buckets) for own in targets)
    output.pieces(join(map(take, records, indexes)) for indexes in zip(*routes, strict=True))
