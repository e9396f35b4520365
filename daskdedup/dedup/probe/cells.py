"""Cells: the first level of a cut, which divides all the rows into groups that fit in memory.

Each cut takes a few random rows as its directions, and a row goes to the nearest. Training them
would give every cut much the same borders, and so the same misses. What is in a cell follows from
the data alone. Memory decides only how many cells a unit takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import groupby

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, acting
from daskdedup.dedup.clustering.sample import Picked, Sample, draw
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.probe.encode import Coded
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Runner, Work
from daskdedup.kernels import codes, leaves
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.products import unit_rows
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
    device: str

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
        cells: Array = leaves.route(code, [_directions(self, cut)])[0]
        return cells


def lay_out(runner: Runner, sides: tuple[Coded, ...], seed: int, twins: bool) -> Field:
    keys, key = (
        sides[0].corpus,
        fingerprint([s.corpus.key for s in sides], sides[0].gap, seed, twins),
    )
    stage = runner.stage("cells", key, scratch=True)
    field = Field(sides, stage.folder, seed, key, runner.cluster.device)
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
    rows, roles = np.arange(count), np.full(count, KEY | QUERY, np.uint8)
    whole = leaves.Bin(rows, roles, np.array([0, count]), np.arange(8))
    record = take(record, np.delete(rows, next(leaves.nominate(record["code"], [whole], near))[0]))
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
    """Each row's cell in some cuts. A unit has a piece for each cut, and last one with `sizes`."""

    sent: Shuffled
    cuts: range
    #: For each side, its first unit, the blocks of a unit, and the rows of a block.
    sides: tuple[tuple[int, int, int], ...]

    def sizes(self) -> Array:
        """By cut, cell and role, how many rows there are."""
        return reduce(np.add, (own["sizes"] for own in self.sent.receive(len(self.cuts))))

    def cells(self, cut: int, side: int, blocks: range) -> Iterator[Array]:
        """Those of each block in turn."""
        first, step, rows = self.sides[side]
        for unit, own in groupby(blocks, lambda block: block // step):
            (piece,) = self.sent.receive(self.cuts.index(cut), senders=[first + unit])
            yield from (piece["cell"][b % step * rows :][:rows] for b in own)


def route(runner: Runner, field: Field, cuts: range) -> Routed:
    works: list[Work] = []
    sides = []
    for side in field.sides:
        spans = light_spans(side.code.layout)
        sides.append((len(works), len(spans[0]), side.code.block))
        works += [partial(_route, field, cuts, side, span) for span in spans]
    done = runner.stage("route", field.key, cuts.start, cuts.stop, scratch=True).run(
        works, rows=field.rows
    )
    return Routed(Shuffled.of(done, len(cuts) + 1), cuts, tuple(sides))


def _route(field: Field, cuts: range, side: Coded, span: range, output: Output) -> None:
    kernels, directions = backend(field.device), [_directions(field, cut) for cut in cuts]
    cells = np.hstack([kernels.route(side.code.read(block), directions) for block in span])
    roles = np.concatenate([side.roles(block) for block in span])
    sizes = [np.bincount(4 * own + roles, minlength=4 * field.cells) for own in cells]
    output.pieces(
        [*({"cell": own} for own in cells), {"sizes": np.reshape(sizes, (len(cuts), -1, 4))}]
    )


@dataclass(frozen=True)
class Bins:
    """One cut's *bins*, each of which is searched as a whole. Usually a bin is a cell.

    The rows of a cell that is too large are dealt to several bins, from `firsts[cell]` on. If its
    rows that are only keys are few, they are `shared`: they go to each of those bins. No bin
    gets more rows than its entry in `sizes`.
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
        # A dealt bin's rows are a matter of chance. Ten standard deviations are never exceeded.
        spare = (pieces > 1) * (10 * np.sqrt(dealt / pieces)).astype(int)
        sizes = np.repeat(dealt // pieces + spare + shared * only_keys, pieces)
        return cls(cut, np.append(0, np.cumsum(pieces)), shared, sizes)

    def place(self, record: Record, cells: Array) -> tuple[Record, Array]:
        """The rows, among which those that are shared come again, and their bins: -1 for none."""
        bins = np.where(record["role"], self.firsts.take(cells), -1)
        if len(self.sizes) == len(self.shared):
            return record, bins
        pieces = np.where(record["role"], np.diff(self.firsts)[cells], 1)
        everywhere = self.shared[cells] & ~acting(record, QUERY)
        dice = hashes(record["row"], self.cut, "bins") >> np.uint64(1)
        bins += ~everywhere * (dice.astype(np.int64) % pieces)
        repeats = np.where(everywhere, pieces, 1)
        rows = np.repeat(np.arange(len(bins)), repeats)
        return take(record, rows), bins[rows] + np.arange(len(rows)) - np.searchsorted(rows, rows)
