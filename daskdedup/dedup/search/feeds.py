"""Where a search unit's rows come from: the stored vectors, or regrouped pieces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting
from daskdedup.dedup.search.buckets import Bucket
from daskdedup.execute.shuffle import Shuffled
from daskdedup.kernels.arrays import Array
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.mapping import map_whole

# Rows of a mapped array that pass the keys together. More share each fetch of a cell's keys.
_MAPPED_BATCH = 1 << 16


@dataclass(frozen=True)
class Rows:
    """A unit's keys, which are the rows `index` of `record`, and the records to pass by them.

    Those hold all the unit's queries, and perhaps other rows too.
    """

    record: Record
    index: Array
    passing: Iterable[Record]


@dataclass(frozen=True)
class Feed:
    """One part of a bucket's rows as keys, and one slice of its queries.

    With `mapped`, all the stored vectors fit in the unit's memory, so none is copied.
    """

    corpus: Corpus
    regrouped: Shuffled | None
    mapped: bool
    bucket: Bucket
    part: int
    cut: int

    def open(self, inside: Array) -> Rows:
        """Read the unit's rows. `inside` says which clusters, -1 last, are in the bucket."""
        layout, bucket, regrouped = self.corpus.dataset.layout, self.bucket, self.regrouped
        if self.mapped:
            return self._open_mapped(inside)
        if regrouped is None:
            own = self.corpus.records(KEY, range(layout.blocks))
            passing = self.corpus.records(QUERY, range(self.cut, layout.blocks, bucket.slices))
            return self._gather(own, inside, passing)
        senders = range(self.cut, regrouped.senders, bucket.slices)
        passing = batches(regrouped.receive(bucket.number, senders=senders), layout.block)
        return self._gather(regrouped.receive(bucket.number), inside, passing)

    def _open_mapped(self, inside: Array) -> Rows:
        layout, arrays = self.corpus.dataset.layout, self.corpus.arrays
        record = {"row": np.arange(layout.rows), "vectors": map_whole(arrays.pop("vectors"))}
        for name, array in arrays.items():
            record[name] = np.concatenate([array.read(block) for block in range(layout.blocks)])
        # Slices are cut by block, as without mapping: a resumed run may mix the two ways.
        step = layout.block if self.bucket.slices > 1 else max(layout.block, _MAPPED_BATCH)
        starts = range(0, layout.rows, step)[self.cut :: self.bucket.slices]
        passing = (take(record, slice(start, start + step)) for start in starts)
        index = _members(record, inside)[self.part :: self.bucket.parts].copy()
        return Rows(record, index, passing)

    def _gather(self, own: Iterable[Record], inside: Array, passing: Iterable[Record]) -> Rows:
        """Every `parts`-th of the bucket's rows, so that each part has all priorities."""
        parts, seen, filled = self.bucket.parts, 0, 0
        count, keys = len(range(self.part, self.bucket.rows, parts)), {}
        for record in own:
            members = _members(record, inside)
            mine = members[(self.part - seen) % parts :: parts]
            for name, values in record.items():
                if name not in keys:
                    keys[name] = np.empty((count, *values.shape[1:]), values.dtype)
                # Unlike the default mode, "clip" writes straight into `out`.
                values.take(mine, axis=0, out=keys[name][filled : filled + len(mine)], mode="clip")
            seen, filled = seen + len(members), filled + len(mine)
        assert filled == count
        return Rows(keys, np.arange(count), passing)


def _members(record: Record, inside: Array) -> Array:
    return np.flatnonzero(inside[record["cluster"]] & acting(record, KEY))


def batches(records: Iterable[Record], size: int) -> Iterator[Record]:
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
