"""Nominate: search each bin of some cuts by its codes, and send the candidates to their rows.

With few units, each reads all the codes and picks out its bins. With many, the codes are shuffled,
one cut at a time. That never changes what is found.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.estimate import costs
from daskdedup.dedup.estimate.budget import CodeShape
from daskdedup.dedup.probe.cells import Bins, Field, route
from daskdedup.dedup.probe.encode import Coded
from daskdedup.dedup.recall.audit import Audit
from daskdedup.dedup.search.buckets import balanced_edges
from daskdedup.dedup.search.merge import merge_spans, merge_units
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Runner
from daskdedup.kernels import leaves
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.pairs import by_priority
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

#: With up to this many units a cut, reading all the codes in each is cheaper than shuffling them.
MOST_DIRECT = 8


@dataclass(frozen=True)
class _Cut:
    field: Field
    bins: Bins
    #: For each side, an array whose column `column` has the rows' cells.
    cells: tuple[StoredArray, ...]
    column: int
    reach: leaves.Reach
    audit: Audit

    def members(self, side: int, block: int, edges: list[int]) -> Iterator[Record]:
        coded: Coded = self.field.sides[side]
        record, cells = coded.read(block, code=coded.code), self.cells[side].read(block)
        return self.bins.members(record, cells[:, self.column], edges)


def code_shape(field: Field) -> CodeShape:
    corpus = max((side.corpus for side in field.sides), key=lambda one: one.dataset.layout.block)
    dataset = corpus.dataset
    sizes = dataset.width, dataset.vectors.row_bytes, field.rows, corpus.order.shape[1]
    return CodeShape(dataset.layout, *sizes)


def part_count(rows: int, capacity: int, slots: int, cuts: int) -> int:
    """How many units share one of several cuts. Bins are lumps, so each unit keeps some room."""
    needed = -(-rows // int(0.9 * capacity))
    parts = max(needed, min(slots, 4), -(-slots // cuts))
    return parts if parts <= MOST_DIRECT else max(needed, slots)


def sending_spans(layout: Layout, held: int) -> list[range]:
    return layout.spans(held // 2 // layout.block)


def nominate(
    runner: Runner, field: Field, cuts: range, reach: leaves.Reach, audit: Audit
) -> list[Shuffled]:
    """The candidates, in a piece for each merge unit and then one for the audit and the twins."""
    routed, most = route(runner, field, cuts), costs.most_in_bin(field.rows)
    bins = [Bins.of(cut, sizes, most) for cut, sizes in zip(cuts, routed.sizes, strict=True)]
    tasks = [_Cut(field, own, routed.cells, n, reach, audit) for n, own in enumerate(bins)]
    key: tuple[object, ...] = field.key, cuts.start, cuts.stop, reach, audit.digest
    resources = runner.cluster.resources
    capacity = code_shape(field).capacity(resources)
    count = part_count(field.rows, capacity, resources.slots, len(cuts))
    edges = [balanced_edges(own.sizes, count, capacity) for own in bins]
    fresh = {"edges": edges, "held": capacity, "direct": count <= MOST_DIRECT}
    # An interrupted run's division is kept, with its finished units, whenever it still fits.
    packing = runner.stage("pack", key, scratch=True)
    if (division := packing.note(**fresh))["held"] > capacity:
        packing.discard()
        division = packing.note(**fresh)
    pieces, key = len(merge_spans(field.sides[-1].code.layout)) + 1, (*key, division)
    cut_up = list(zip(tasks, division["edges"], strict=True))
    if not division["direct"]:
        return [_shuffled(runner, key, *one, division["held"], pieces) for one in cut_up]
    works = [
        partial(_search_stored, task, own[part : part + 2])
        for task, own in cut_up
        for part in range(len(own) - 1)
    ]
    return [Shuffled.of(runner.stage("search", key, scratch=True).run(works), pieces)]


def _shuffled(
    runner: Runner, key: object, task: _Cut, edges: list[int], held: int, pieces: int
) -> Shuffled:
    stage = runner.stage("search", key, task.column, scratch=True)
    copies, parts = runner.stage("regroup", key, task.column, scratch=True), len(edges) - 1
    if (done := stage.reuse(parts)) is None:
        copies.folder.require_room(task.field.rows * code_shape(task.field).record_bytes)
        senders = [
            partial(_send, task, edges, number, span)
            for number, side in enumerate(task.field.sides)
            for span in sending_spans(side.code.layout, held)
        ]
        sent = Shuffled.of(copies.run(senders), parts)
        done = stage.run(
            [partial(_search_sent, task, sent, edges[n : n + 2]) for n in range(parts)]
        )
    copies.discard()
    return Shuffled.of(done, pieces)


def _send(task: _Cut, edges: list[int], side: int, span: range, output: Output) -> None:
    parts = map(join, zip(*(task.members(side, block, edges) for block in span), strict=True))
    output.pieces(take(part, np.argsort(part["bin"], kind="stable")) for part in parts)


def _search_stored(task: _Cut, edges: list[int], output: Output) -> None:
    blocks = (range(side.code.layout.blocks) for side in task.field.sides)
    held = (next(task.members(side, b, edges)) for side, own in enumerate(blocks) for b in own)
    _search(task, held, edges, output)


def _search_sent(task: _Cut, sent: Shuffled, edges: list[int], output: Output) -> None:
    _search(task, sent.receive(output.unit), edges, output)


def _search(task: _Cut, records: Iterable[Record], edges: list[int], output: Output) -> None:
    field, twins, numbers = task.field, task.field.twins(), np.arange(edges[0], edges[1] + 1)
    cells = field.cell_of(twins["code"], task.bins.cut) if len(twins["row"]) else twins["row"]
    held = [*records, *task.bins.members(twins, cells, edges)]
    stops = [np.searchsorted(record["bin"], numbers) for record in held]
    found = join(
        _candidates(task, number, join(map(take, held, (slice(*own[n : n + 2]) for own in stops))))
        for n, number in enumerate(numbers[:-1])
    )
    del held
    rows, layout = found["row"], field.sides[-1].code.layout
    pieces = split(merge_units(layout, rows), len(merge_spans(layout)))
    pieces.append(np.flatnonzero((rows < 0) | np.isin(rows, task.audit.rows())))
    output.pieces(take(found, index) for index in pieces)


def _candidates(task: _Cut, number: int, record: Record) -> Record:
    """Search one bin."""
    field, rows, ranked = task.field, record["row"], by_priority(record["order"])
    labels = record["order"][ranked, : field.sides[0].corpus.label_words]
    changes: Array = np.flatnonzero((labels[1:] != labels[:-1]).any(axis=1)) + 1
    edges = np.concatenate([[0], changes, [len(rows)]])
    seeds = hashes(np.arange(costs.passes(field.rows)), field.seed, f"{task.bins.cut} {number}")
    found = leaves.nominate(record["code"], ranked, record["role"], edges, task.reach, seeds)
    queries, own = leaves.within_reach(found, task.reach)
    keys = own & leaves.KEY_MASK
    return {"row": rows[queries], "candidate": own - keys + rows[keys]}
