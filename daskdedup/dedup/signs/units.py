"""Dividing a search of bits among units. This never changes what it finds.

An exact search holds some of the keys, and streams queries past them. With bands, a unit holds all
the rows and takes some of the bands. If the rows do not fit, then for each band they are shuffled
by bucket into parts that do, a wave of bands at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, acting, bit_rows
from daskdedup.dedup.estimate.bits import Bands
from daskdedup.dedup.estimate.budget import BitShape
from daskdedup.dedup.search.buckets import scratch_room, slice_count
from daskdedup.dedup.search.feeds import batches
from daskdedup.dedup.search.merge import merge_spans, send_matches
from daskdedup.execute.progress.meter import along
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Runner
from daskdedup.kernels import bands, bits
from daskdedup.kernels.arrays import Array
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

# A part is meant to fill three quarters of a unit, and rows are read a quarter at a time.
_QUARTERS = 4
# Rows times bands in a unit: about a minute of one core.
_MOST_ENTRIES = 1e9


@dataclass(frozen=True)
class Side:
    """Some rows and their count. `read` gives a block's, with their `bits`, `order` and `role`."""

    layout: Layout
    count: int
    read: Callable[[int], Record]


@dataclass(frozen=True)
class Comparison:
    """The pairs to compare. The first of one or two sides has the keys, and the last the queries.

    Without `bands`, every pair is compared.
    """

    sides: tuple[Side, ...]
    shape: BitShape
    label_words: int
    limit: int
    bands: Bands | None
    seed: int

    def masks(self) -> Array | None:
        return self.bands and bands.masks(self.shape.width, *self.bands, self.seed)

    def matches(self, record: Record, masks: Array | None) -> Record:
        """The duplicates among a record's queries, for a merge."""
        found = bits.nearest(bit_rows(record, self.label_words), self.limit, masks)
        return {
            "row": record["row"][found.queries],
            "score": bits.cosines(found.differing, self.shape.width),
            "partner": record["row"][found.keys],
            "order": record["order"][found.keys],
        }


class Division(NamedTuple):
    """Units hold up to `held` rows. The rows are cut into `parts`, and each has `slices` units:
    for slices of the queries in an exact search, and else for groups of the bands.
    """

    held: int
    parts: int
    slices: int


def divide(
    sides: Sequence[tuple[Layout, int]], cut: Bands | None, capacity: int, slots: int
) -> Division:
    """Divide a search whose sides have those layouts, and that many rows that count."""
    (keys, key_count), (queries, query_count) = sides[0], sides[-1]
    if cut is None:
        held = min(capacity, 2 * max(keys.blocks * keys.block, queries.rows))
        parts = len(_key_spans(keys, held))
        slices = slice_count(query_count, key_count * query_count / parts / 2, capacity)
        return Division(held, parts, min(queries.blocks, max(slices, slots // parts)))
    rows, count = sum(count for _, count in sides), 1 + cut.number
    if rows > capacity:
        return Division(capacity, math.ceil(rows / capacity * _QUARTERS / (_QUARTERS - 1)), count)
    return Division(rows, 1, min(count, slots * math.ceil(rows * count / _MOST_ENTRIES / slots)))


def _key_spans(layout: Layout, held: int) -> list[range]:
    return layout.spans(held // 2 // layout.block)


def sending_spans(layout: Layout, held: int) -> list[range]:
    return layout.spans(held // _QUARTERS // layout.block)


def wave_bands(rows: int, shape: BitShape) -> int:
    """How many bands are on disk together."""
    return max(1, int(scratch_room(rows * shape.width) / (rows * shape.record_bytes)))


def compare(runner: Runner, key: str, task: Comparison, prefix: str = "") -> list[Shuffled]:
    """Run the stages of a search, whose names start with `prefix`. A merge receives the matches.

    An interrupted run's division is kept, with its finished units, whenever it still fits.
    """
    if not all(side.count for side in task.sides):
        return []
    resources, queries = runner.cluster.resources, task.sides[-1].layout
    capacity, sizes = task.shape.capacity(resources), [(s.layout, s.count) for s in task.sides]
    fresh = divide(sizes, task.bands, capacity, resources.slots)
    packing = runner.stage(f"{prefix}pack", key, scratch=True)
    if (division := Division(*packing.note(division=fresh)["division"])).held > capacity:
        packing.discard()
        division = Division(*packing.note(division=fresh)["division"])
    held, parts, slices = division
    if task.bands is None:
        units = [
            partial(_exact, task, held, span, range(cut, queries.blocks, slices))
            for span in _key_spans(task.sides[0].layout, held)
            for cut in range(slices)
        ]
    elif parts == 1:
        units = [partial(_held, task, slice(group, None, slices)) for group in range(slices)]
    else:
        return list(_in_waves(runner, prefix, key, task, division))
    done = runner.stage(f"{prefix}search", key, division, scratch=True).run(
        units, rows=task.sides[-1].count
    )
    return [Shuffled.of(done, len(merge_spans(queries)))]


def _in_waves(
    runner: Runner, prefix: str, key: str, task: Comparison, division: Division
) -> Iterator[Shuffled]:
    (held, parts, count), rows = division, sum(side.count for side in task.sides)
    spans = [(side, span) for side in task.sides for span in sending_spans(side.layout, held)]
    for first in range(0, count, step := wave_bands(rows, task.shape)):
        wave = range(first, min(first + step, count))
        stage = runner.stage(f"{prefix}search", key, division, first, scratch=True)
        copies = runner.stage(f"{prefix}regroup", key, division, first, scratch=True)
        if (done := stage.reuse(pieces := len(wave) * parts)) is None:
            copies.folder.require_room(len(wave) * rows * task.shape.record_bytes)
            senders = [partial(_send, task, wave, parts, *span) for span in spans]
            work = partial(_part, task, held, Shuffled.of(copies.run(senders), pieces))
            done = stage.run([partial(work, band) for band in wave for _ in range(parts)])
        copies.discard()
        yield Shuffled.of(done, len(merge_spans(task.sides[-1].layout)))


def _only(role: int, record: Record) -> Record:
    """The rows that have a role, and now no other."""
    some = take(record, np.flatnonzero(acting(record, role)))
    return {**some, "role": some["role"] & role}


def _streamed(
    task: Comparison, keys: Record, records: Iterable[Record], size: int, masks: Array | None
) -> Record:
    """The matches of the records' queries, which pass the keys `size` at a time."""
    passing = batches((_only(QUERY, record) for record in records), size)
    found = [task.matches(join([keys, queries]), masks) for queries in passing]
    return join(found or [task.matches(take(keys, slice(0)), masks)])


def _exact(task: Comparison, held: int, span: range, blocks: range, output: Output) -> None:
    keys = join(_only(KEY, task.sides[0].read(block)) for block in span)
    found = _streamed(task, keys, map(task.sides[-1].read, along(blocks)), held // 2, None)
    send_matches(found, task.sides[-1].layout, output)


def _held(task: Comparison, group: slice, output: Output) -> None:
    record = join(side.read(block) for side in task.sides for block in range(side.layout.blocks))
    masks = task.masks()
    assert masks is not None
    send_matches(task.matches(record, masks[group]), task.sides[-1].layout, output)


def _send(
    task: Comparison, wave: range, parts: int, side: Side, span: range, output: Output
) -> None:
    record, masks = join(map(side.read, span)), task.masks()
    assert masks is not None
    labels = record["order"][:, : task.label_words]
    targets = (bits.bucket_parts(record["bits"], labels, masks[band], parts) for band in wave)
    output.pieces(take(record, index) for some in targets for index in split(some, parts))


def _part(task: Comparison, held: int, sent: Shuffled, band: int, output: Output) -> None:
    masks, pieces, count = task.masks(), [], 0
    assert masks is not None
    for piece in sent.receive(output.unit):
        pieces.append(piece)
        if (count := count + len(piece["row"])) > held:
            break
    if count <= held:
        record = join(pieces)
        del pieces
        found = task.matches(record, masks[[band]])
    else:
        # A flood fills one bucket however many parts there are, but few of its keys count.
        del pieces
        size, keys = max(1, held // _QUARTERS), take(piece, np.arange(0))
        for some in batches((_only(KEY, piece) for piece in sent.receive(output.unit)), size):
            keys = join([keys, some])
            keys = take(keys, bits.counting_keys(bit_rows(keys, task.label_words), masks[band]))
        found = _streamed(task, keys, sent.receive(output.unit), size, masks[[band]])
    send_matches(found, task.sides[-1].layout, output)
