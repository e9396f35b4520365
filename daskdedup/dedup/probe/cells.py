"""Cells: the first level of a cut, which divides all the rows into groups that fit in memory.

Each cut takes a few random rows as its directions, and a row goes to the nearest. Training them
would give every cut much the same borders, and so the same misses. What is in a cell follows from
the data alone. Memory decides only how many cells a unit takes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, acting
from daskdedup.dedup.clustering.sample import Picked, Sample, draw
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.probe.encode import Coded
from daskdedup.execute.stage import Runner
from daskdedup.kernels import codes, leaves
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.products import unit_rows
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.dataset import light_spans
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output, read_record

_SAMPLED_A_CELL, _FEWEST_SAMPLED = 16, 4096
#: How many twins are made up for a sample that holds too few duplicates.
TWINS = 2048


@dataclass(frozen=True)
class Field:
    """The rows to cut. The first of one or two sides has the keys, and the last the queries.

    `sample` holds a record with codes to draw directions from, and with the twins.
    """

    sides: tuple[Coded, ...]
    sample: Folder
    seed: int
    key: str

    @property
    def rows(self) -> int:
        return sum(side.corpus.acting for side in self.sides)

    @property
    def cells(self) -> int:
        return costs.cell_count(self.rows)

    def twins(self) -> Record:
        """Made-up queries, each a full eps from a key. They are numbered downward from -1."""
        record = read_record(self.sample)
        rows = -1 - np.arange(len(record["twins"]))
        role = np.full(len(rows), QUERY, np.uint8)
        return {"row": rows, "role": role, "code": record["twins"], "order": record["order"]}

    def cell_of(self, code: Array, cut: int) -> Array:
        return leaves.route(code, _directions(self, cut)).astype(np.uint16)


def lay_out(runner: Runner, sides: tuple[Coded, ...], seed: int, twins: bool) -> Field:
    keys, key = (
        sides[0].corpus,
        fingerprint([s.corpus.key for s in sides], sides[0].gap, seed, twins),
    )
    stage = runner.stage("cells", key, scratch=True)
    field = Field(sides, stage.folder, seed, key)
    if stage.reuse(1) is None:
        rate = max(_FEWEST_SAMPLED, _SAMPLED_A_CELL * field.cells) / keys.keys
        arrays, pick = {"code": sides[0].code, "order": keys.order}, Picked(rate, seed, "cells")
        drawing = runner.stage("cells-draw", key, scratch=True)
        sample = draw(drawing, keys.dataset, arrays, pick, partial(keys.having, KEY))
        stage.run([partial(_prepare, sides[0], sample, TWINS * twins)])
    return field


def _prepare(side: Coded, sample: Sample, twins: int, output: Output) -> None:
    """Keep one row of each close group, so that a flood gets one cell and is not cut apart."""
    record = join(sample.records())
    record = take(record, np.argsort(hashes(record["row"], 0, "twins")))
    count, near = len(record["row"]), leaves.reach(side.gap / 4, 0)
    roles, edges = np.full(count, KEY | QUERY, np.uint8), np.array([0, count])
    found = leaves.nominate(record["code"], np.arange(count), roles, edges, near, np.arange(8))
    record = take(record, np.flatnonzero(found[:, 0] == leaves.NONE))
    order = record["order"][:twins].copy()
    order[:, side.corpus.label_words :] = np.iinfo(np.uint64).max
    made = codes.twins(record["code"], side.gap)[:twins]
    output.record({"code": record["code"], "twins": made, "order": order})


@lru_cache(maxsize=64)
def _directions(field: Field, cut: int) -> Array:
    sampled = read_record(field.sample)["code"]
    chosen = np.argsort(hashes(np.arange(len(sampled)), field.seed, f"cut {cut}"))
    # Half a step off the middle, no code has the length zero.
    return unit_rows(sampled[chosen[: field.cells]] - np.float32(codes.MIDDLE - 0.5))


@dataclass(frozen=True)
class Routed:
    """Each row's cell in some cuts. For each of those, `sizes` counts the cells' rows by role."""

    cuts: range
    cells: tuple[StoredArray, ...]
    sizes: Array


def route(runner: Runner, field: Field, cuts: range) -> Routed:
    stage, works, arrays = (
        runner.stage("route", field.key, cuts.start, cuts.stop, scratch=True),
        [],
        [],
    )
    for number, side in enumerate(field.sides):
        layout = side.code.layout
        arrays.append(stage.array(f"cell{number}", layout, "uint16", len(cuts)))
        works += [partial(_route, field, cuts, side, arrays[-1], s) for s in light_spans(layout)]
    stage.run(works)
    sizes = np.zeros((len(cuts), field.cells, 4), np.int64)
    for unit in range(len(works)):
        sizes += read_record(stage.folder, unit)["sizes"]
    return Routed(cuts, tuple(arrays), sizes)


def _route(
    field: Field, cuts: range, side: Coded, target: StoredArray, span: range, output: Output
) -> None:
    sizes = np.zeros((len(cuts), 4 * field.cells), np.int32)
    for block in span:
        record = side.read(block, code=side.code)
        cells = np.stack([field.cell_of(record["code"], cut) for cut in cuts])
        for counts, own in zip(sizes, cells, strict=True):
            counts += np.bincount(4 * own.astype(int) + record["role"], minlength=len(counts))
        output.block(target, block, cells.T)
    output.record({"sizes": sizes.reshape(len(cuts), -1, 4)})


@dataclass(frozen=True)
class Bins:
    """One cut's *bins*, each of which is searched as a whole. Usually a bin is a cell.

    The rows of a cell that is too large are dealt to several bins, from `firsts[cell]` on. If its
    rows that are only keys are few, they are `shared`: they go to each of those bins.
    """

    cut: int
    firsts: Array
    shared: Array
    sizes: Array

    @classmethod
    def of(cls, cut: int, counts: Array, most: int) -> "Bins":
        rows, only_keys = counts[:, 1:].sum(axis=1), counts[:, KEY]
        shared = (rows > most) & (2 * only_keys <= most)
        dealt, room = rows - shared * only_keys, most - shared * only_keys
        pieces = np.maximum(-(-dealt // room), 1)
        sizes = np.repeat(dealt // pieces + shared * only_keys, pieces)
        return cls(cut, np.append(0, np.cumsum(pieces)), shared, sizes)

    def members(self, record: Record, cells: Array, edges: Sequence[int]) -> Iterator[Record]:
        """For each range of bins between two edges, its rows, in the order of their `bin`."""
        rows = np.flatnonzero(record["role"])
        cells = cells[rows]
        bins = self.firsts[cells]
        if len(self.sizes) > len(self.shared):
            pieces = np.diff(self.firsts)[cells]
            everywhere = self.shared[cells] & ~acting(record, QUERY)[rows]
            dice = hashes(record["row"][rows], self.cut, "bins") >> np.uint64(1)
            bins += ~everywhere * (dice.astype(np.int64) % pieces)
            repeats = np.where(everywhere, pieces, 1)
            steps = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
            rows, bins = np.repeat(rows, repeats), np.repeat(bins, repeats) + steps
        inside = np.flatnonzero((bins >= edges[0]) & (bins < edges[-1]))
        # Narrow integers are sorted by counting.
        bins = bins[inside].astype(np.min_scalar_type(len(self.sizes)))
        order = np.argsort(bins, kind="stable")
        rows, bins = rows[inside[order]], bins[order]
        stops = np.searchsorted(bins, edges)
        for part in map(slice, stops, stops[1:]):
            yield {**take(record, rows[part]), "bin": bins[part]}
