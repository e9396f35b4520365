"""Whether rows have the vectors, the texts or the files that an earlier run has under their ids.

Each row becomes a short random sketch, which goes with its id through the shuffle. Sketches are
compared loosely, since another precision or device gives the same record a slightly other vector.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.embedding.items import ItemPart, Unreadable
from daskdedup.embedding.reading import Reader
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Facts, Runner
from daskdedup.formats.parts import Chain
from daskdedup.ingest.append import id_type
from daskdedup.ingest.id_buckets import bucket_count, by_key, id_spans, keyed
from daskdedup.ingest.picks import Picks
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import uniform
from daskdedup.kernels.ids import positions
from daskdedup.store.arrays import StoredArray
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

# Two vectors with at least about this cosine stand for one record.
_SAME_COSINE = 0.999
_SKETCH = tuple(f"s{axis}" for axis in range(8))
# A row is held against this many of the earlier rows with its id, on each side of its own sketch.
_NEAREST = 16


@dataclass(frozen=True)
class Agreement:
    """How many rows could be compared, how many of those differ, and the first that does.

    `same` sends the rows that agree to the spans of the input's ids.
    """

    compared: int
    differing: int
    first: int | None
    same: Shuffled
    digest: str


#: Gives the sketches of a span's rows that a mask selects; NaN for a row that has none.
Sketches = Callable[[Array], Iterator[Array]]


@dataclass(frozen=True)
class Side:
    """Rows with their ids, and either their vectors or their items. `key` stands for those."""

    ids: Ids
    content: StoredArray | Chain[ItemPart]
    key: Any

    def sketches(self, span: range) -> Sketches:
        if isinstance(self.content, StoredArray):
            return partial(_of_vectors, self.content, span)
        start, stop = self.ids.layout.bounds(span)
        return partial(_of_texts, Reader(start, stop, self.content.stretches(start, stop)))


def compare(runner: Runner, old: Side, new: Side, rows: Picks, whole: Layout) -> Agreement:
    """Compare the `new` side, which is some `rows` of an input with the layout `whole`."""
    kind, buckets = id_type(old.ids, new.ids), bucket_count(len(rows))
    key = old.key, old.ids.key, new.key, new.ids.key, rows.digest, buckets

    def sent(name: str, side: Side, work: Callable[..., None]) -> Shuffled:
        spans = id_spans(side.ids.layout)
        works = [partial(work, side.ids, side.sketches(s), kind, buckets, s) for s in spans]
        return Shuffled.of(runner.stage(name, key, scratch=True).run(works), buckets)

    ours = sent("seen-sketches", new, partial(_send_new, rows))
    # Where every unit can hold the new ids, the other earlier rows need not be read.
    theirs = sent("earlier-sketches", old, partial(_send_old, new.ids if buckets == 1 else None))
    spans = id_spans(whole)
    work = partial(_pair, ours, theirs, len(spans[0]) * whole.block, len(spans))
    done = runner.stage("seen-compare", key, scratch=True).run([work] * buckets)
    first = min((row for facts in done.facts for row in facts["first"]), default=None)
    counts = done.total("compared"), done.total("differing")
    return Agreement(*counts, first, Shuffled.of(done, len(spans)), done.digest)


def _send_new(
    rows: Picks,
    ids: Ids,
    sketches: Sketches,
    kind: pa.DataType,
    buckets: int,
    span: range,
    output: Output,
) -> None:
    numbers = np.concatenate(list(rows.between(*ids.layout.bounds(span))))
    table = keyed(ids, kind, span).set_column(1, "row", [numbers])
    output.pieces(by_key(_sketched(table, np.ones(len(table), bool), sketches), buckets))


def _send_old(
    among: Ids | None,
    ids: Ids,
    sketches: Sketches,
    kind: pa.DataType,
    buckets: int,
    span: range,
    output: Output,
) -> None:
    table = keyed(ids, kind, span)
    wanted = np.ones(len(table), bool)
    if among is not None:
        wanted = positions(ids.read(kind, span), among.read(kind)) >= 0
    output.pieces(by_key(_sketched(table, wanted, sketches), buckets))


def _sketched(table: pa.Table, wanted: Array, sketches: Sketches) -> pa.Table:
    """A span's wanted rows with their sketches, less those that are invalid or have no vector."""
    found = np.concatenate([np.empty((0, len(_SKETCH))), *sketches(wanted)])
    table = table.filter(wanted)
    for name, values in zip(_SKETCH, found.T, strict=True):
        table = table.append_column(name, [values.astype(np.float32)])
    return table.filter(np.isfinite(found).all(axis=1))


def _of_vectors(vectors: StoredArray, span: range, wanted: Array) -> Iterator[Array]:
    """Two sketches lie about as far apart as the two vectors do at length one."""
    width, count = vectors.shape[1], len(_SKETCH)
    axes = uniform(np.arange(width * count), 0, "seen").reshape(width, count) - 0.5
    axes *= np.sqrt(12 / count)
    for at, block in enumerate(span):
        if (own := wanted[at * vectors.block : (at + 1) * vectors.block]).any():
            values = vectors.read(block)[own].astype(np.float64)
            with np.errstate(all="ignore"):
                sketches = values @ axes / np.sqrt(np.einsum("ij,ij->i", values, values))[:, None]
            yield sketches


def _of_texts(reader: Reader, wanted: Array) -> Iterator[Array]:
    """Any edit gives another sketch, far from the first."""
    rows = (
        0 if isinstance(row, Unreadable) else xxhash.xxh3_64_intdigest(ascii(row).encode())
        for row in reader.items(wanted)
    )
    hashes = np.fromiter(rows, np.uint64)
    sketches = np.column_stack([4 * uniform(hashes, 0, axis) - 2 for axis in _SKETCH])
    yield np.where(hashes[:, None] == 0, np.nan, sketches)


def _pair(new: Shuffled, old: Shuffled, span_rows: int, spans: int, output: Output) -> Facts:
    ours, theirs = new.table(output.unit), old.table(output.unit)
    codes = positions(ours["key"], theirs["key"])
    ours, codes = ours.filter(codes >= 0), codes[codes >= 0]
    same = _agree(ours, codes, theirs, positions(theirs["key"], theirs["key"]))
    rows = ours["row"].to_numpy()
    pieces = split(np.where(same, rows // span_rows, -1), spans)
    output.pieces({"row": rows[index]} for index in pieces)
    differing = rows[~same]
    return {"compared": len(rows), "differing": len(differing), "first": differing[:1].tolist()}


def _agree(ours: pa.Table, codes: Array, theirs: pa.Table, others: Array) -> Array:
    """Which of our rows are like one of theirs with the same code."""
    mine, stored = (np.column_stack([side[n] for n in _SKETCH]) for side in (ours, theirs))
    # By code, and then by the sketch's first value.
    ranks = others + np.tanh(stored[:, 0], dtype=np.float64) / 2
    order = np.argsort(ranks)
    near = np.searchsorted(ranks[order], codes + np.tanh(mine[:, 0], dtype=np.float64) / 2)
    same = np.zeros(len(codes), bool)
    for step in sorted(range(-_NEAREST, _NEAREST), key=abs):
        left = np.flatnonzero(~same)
        at = order[np.clip(near[left] + step, 0, len(order) - 1)]
        gaps = np.square(mine[left] - stored[at]).sum(axis=1)
        same[left] = (others[at] == codes[left]) & (gaps <= 2 * (1 - _SAME_COSINE))
    return same
