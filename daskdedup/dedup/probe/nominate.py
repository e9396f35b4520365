"""Nominate: search each bin of some cuts by its codes, and send the candidates to their rows.

With few units, each reads all the codes and picks out its bins. With many, the codes are shuffled,
one cut at a time. That never changes what is found.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from daskdedup.dedup.estimate import costs
from daskdedup.dedup.estimate.budget import CodeShape
from daskdedup.dedup.probe.cells import Bins, Field, Routed, route
from daskdedup.dedup.recall.audit import Audit
from daskdedup.dedup.search.buckets import balanced_edges
from daskdedup.dedup.search.merge import merge_spans, merge_units
from daskdedup.execute.progress.meter import reached
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Runner
from daskdedup.kernels import leaves
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.pairs import by_priority
from daskdedup.kernels.scatter import aligned_like, move, next_slots
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.layout import Layout
from daskdedup.store.mapping import can_map, map_whole
from daskdedup.store.units import Output

#: With up to this many units a cut, reading all the codes in each is cheaper than shuffling them.
MOST_DIRECT = 8


@dataclass(frozen=True)
class _Cut:
    field: Field
    bins: Bins
    routed: Routed
    reach: leaves.Reach
    audit: Audit

    def placed(
        self, side: int, blocks: range, codes: bool = True
    ) -> Iterator[tuple[Record, Array]]:
        """Each block's rows, and their bins."""
        coded = self.field.sides[side]
        for block, cells in zip(
            blocks, self.routed.cells(self.bins.cut, side, blocks), strict=True
        ):
            yield self.bins.place(coded.read(block, **{"code": coded.code} if codes else {}), cells)


def code_shape(field: Field) -> CodeShape:
    corpus = max((side.corpus for side in field.sides), key=lambda one: one.dataset.layout.block)
    dataset = corpus.dataset
    sizes = dataset.width, dataset.vectors.row_bytes, field.rows, corpus.order.shape[1]
    return CodeShape(dataset.layout, *sizes)


def part_count(rows: int, capacity: int, slots: int, cuts: int) -> int:
    """How many units share one of several cuts. Bins are lumps, so each unit keeps some room."""
    needed = -(-rows // int(0.9 * capacity))
    parts = max(needed, min(slots // math.gcd(slots, cuts), 4), -(-slots // cuts))
    return parts if parts <= MOST_DIRECT else max(needed, slots)


def sending_spans(layout: Layout, held: int) -> list[range]:
    return layout.spans(held // 2 // layout.block)


def nominate(
    runner: Runner, field: Field, cuts: range, reach: leaves.Reach, audit: Audit
) -> list[Shuffled]:
    """The candidates, in a piece for each merge unit and then one for the audit and the twins."""
    routed, most = route(runner, field, cuts), costs.most_in_bin(field.rows)
    bins = [Bins.of(cut, sizes, most) for cut, sizes in zip(cuts, routed.sizes(), strict=True)]
    tasks = [_Cut(field, own, routed, reach, audit) for own in bins]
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
        found = []
        for number, one in enumerate(cut_up, 1):
            with runner.progress.within(f"cut {number} of {len(cuts)}"):
                found.append(_shuffled(runner, key, *one, division["held"], pieces))
        return found
    fits = field.sides[0].code.shape[0] <= capacity
    works = [
        partial(_search_stored, task, fits, own[part : part + 2])
        for task, own in cut_up
        for part in range(len(own) - 1)
    ]
    return [
        Shuffled.of(runner.stage("search", key, scratch=True).run(works, rows=field.rows), pieces)
    ]


def _shuffled(
    runner: Runner, key: object, task: _Cut, edges: list[int], held: int, pieces: int
) -> Shuffled:
    stage = runner.stage("search", key, task.bins.cut, scratch=True)
    copies, parts = runner.stage("regroup", key, task.bins.cut, scratch=True), len(edges) - 1
    if (done := stage.reuse(parts)) is None:
        copies.folder.require_room(task.field.rows * code_shape(task.field).record_bytes)
        senders = [
            partial(_send, task, edges, number, span)
            for number, side in enumerate(task.field.sides)
            for span in sending_spans(side.code.layout, held)
        ]
        sent = Shuffled.of(copies.run(senders, rows=task.field.rows), parts)
        done = stage.run(
            [partial(_search_sent, task, sent, edges[n : n + 2]) for n in range(parts)],
            rows=task.field.rows,
        )
    copies.discard()
    return Shuffled.of(done, pieces)


def _send(task: _Cut, edges: list[int], side: int, span: range, output: Output) -> None:
    placed = task.placed(side, span)
    records = [{**record, "bin": bins.astype(np.int32)} for record, bins in placed]
    parts = (np.searchsorted(edges, record["bin"], "right") - 1 for record in records)
    routes = zip(*(split(own, len(edges) - 1) for own in parts), strict=True)
    output.pieces(join(map(take, records, indexes)) for indexes in routes)


def _search_stored(task: _Cut, fits: bool, edges: list[int], output: Output) -> None:
    """If all the codes fit in memory and are of one side, each bin takes its own from a mapping.

    A GPU then keeps them all, from one cut to the next.
    """
    sides, code = task.field.sides, task.field.sides[0].code
    mapped = fits and len(sides) == 1 and can_map(code) and not len(task.field.twins()["row"])
    blocks = enumerate(range(side.code.layout.blocks) for side in sides)
    placed = chain.from_iterable(task.placed(side, own, not mapped) for side, own in blocks)
    held, bins = _binned(task, placed, edges, not mapped)
    _search(task, held | ({"code": map_whole(code)} if mapped else {}), bins, mapped, output)


def _search_sent(task: _Cut, sent: Shuffled, edges: list[int], output: Output) -> None:
    pieces = ((piece, piece["bin"].astype(np.int64)) for piece in sent.receive(output.unit))
    _search(task, *_binned(task, pieces, edges), False, output)


def _binned(
    task: _Cut, placed: Iterable[tuple[Record, Array]], edges: list[int], codes: bool = True
) -> tuple[Record, dict[int, slice]]:
    """The rows of the bins between the two edges, with their twins, and where each bin lies."""
    twins, (low, high) = task.field.twins(), edges
    twins, own = task.bins.place(twins, task.field.cell_of(twins["code"], task.bins.cut))
    sizes = (task.bins.sizes + np.bincount(own, minlength=len(task.bins.sizes)))[low:high]
    starts = np.cumsum(sizes) - sizes
    kept = {name: like for name, like in twins.items() if codes or name != "code"}
    held = {name: aligned_like(like, sizes.sum()) for name, like in kept.items()}
    stops = starts.copy()
    for record, bins in chain(placed, [(twins, own)]):
        rows, slots = next_slots(bins - low, stops)
        assert (stops <= starts + sizes).all()
        for name, array in held.items():
            move(record[name], rows, array, slots)
    return held, dict(enumerate(map(slice, starts, stops), low))


def _search(task: _Cut, held: Record, bins: dict[int, slice], mapped: bool, output: Output) -> None:
    field, layout, records = task.field, task.field.sides[-1].code.layout, []
    begun = deque[Array]()

    def ranked() -> Iterator[leaves.Bin]:
        for number, part in bins.items():
            own = _ranked(task, held, number, part)
            begun.append(held["row"][own.rows])
            yield own._replace(rows=begun[-1]) if mapped else own

    name = field.sides[0].code.folder.path if mapped else None
    kernels, searched = backend(field.device), 0
    for queries, candidates in kernels.nominate(held["code"], ranked(), task.reach, name):
        keys, rows = candidates & leaves.KEY_MASK, begun.popleft()
        records.append({"row": rows[queries], "candidate": candidates - keys + rows[keys]})
        # Not as bins are handed over: a GPU takes millions of rows before it searches any.
        reached(searched := searched + len(rows), len(held["row"]))
    rows = (found := join(records))["row"]
    pieces = split(merge_units(layout, rows), len(merge_spans(layout)))
    pieces.append(np.flatnonzero((rows < 0) | np.isin(rows, task.audit.rows())))
    output.pieces(take(found, index) for index in pieces)


def _ranked(task: _Cut, held: Record, number: int, part: slice) -> leaves.Bin:
    """One bin, in order of priority."""
    field, ranked = task.field, part.start + by_priority(held["order"][part])
    labels = held["order"][ranked, : field.sides[0].corpus.label_words]
    changes: Array = np.flatnonzero((labels[1:] != labels[:-1]).any(axis=1)) + 1
    edges = np.concatenate([[0], changes, [len(ranked)]])
    seeds = hashes(np.arange(costs.passes(field.rows)), field.seed, f"{task.bins.cut} {number}")
    return leaves.Bin(ranked, held["role"][ranked], edges, seeds.view(np.int64))
