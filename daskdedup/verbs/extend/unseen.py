"""Unseen: find the input's rows that an earlier run lacks, and read the input as those alone."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.execute.stage import Done, Facts, Runner, fingerprint
from daskdedup.formats.parts import Chain
from daskdedup.kernels.arrays import Array
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.records import read_table
from daskdedup.store.units import Output, read_record

if TYPE_CHECKING:
    import pyarrow as pa

# Ids that a unit holds, and that pass them at once.
_UNIT_ROWS = 1 << 20
# Reading on through this many rows that are not wanted costs less than starting again.
_GAP = 1024


@dataclass(frozen=True)
class Ids:
    """Stored ids. `key` fingerprints them."""

    folder: Folder
    layout: Layout
    key: str

    def read(self, span: range, kind: "pa.DataType") -> "pa.ChunkedArray":
        import pyarrow as pa

        tables = [read_table(self.folder, block) for block in span]
        return pa.concat_tables(tables).column(0).cast(kind)


@dataclass(frozen=True)
class Picks:
    """Row numbers, ascending, in one record a unit. `ends` counts them up to each record's end."""

    folder: Folder
    ends: tuple[int, ...]
    digest: str

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def between(self, start: int, stop: int) -> Iterator[Array]:
        """The picks from `start` to `stop`, a record at a time."""
        while start < stop:
            unit = bisect.bisect_right(self.ends, start)
            first = self.ends[unit - 1] if unit else 0
            yield read_record(self.folder, unit)["row"][start - first : stop - first]
            start = self.ends[unit]

    def narrow(self, chain: Chain[Any]) -> Chain[Any]:
        """The chain's picked rows. Parts that hold none are never opened again."""
        edges = np.array([0, *accumulate(part.rows for part in chain.parts)])
        counts = np.zeros(len(edges), np.int64)
        for rows in self.between(0, len(self)):
            counts += np.searchsorted(rows, edges)
        sizes = np.diff(counts).tolist()
        return Chain(
            tuple(
                part if size == part.rows else _Picked(part, self, int(edge), int(before), size)
                for part, edge, before, size in zip(chain.parts, edges, counts, sizes, strict=False)
                if size
            )
        )


def _picks(done: Done) -> Picks:
    return Picks(done.folder, tuple(accumulate(facts["rows"] for facts in done.facts)), done.digest)


def _spans(layout: Layout) -> list[range]:
    return layout.spans(_UNIT_ROWS // layout.block)


def unseen_ids(runner: Runner, new: Ids, earlier: Ids, kind: "pa.DataType") -> Picks:
    """The rows of `new` whose id, as that type, is not among `earlier`."""
    stage = runner.stage("unseen", fingerprint(new.key, earlier.key))
    return _picks(stage.run([partial(_unseen, new, earlier, kind, s) for s in _spans(new.layout)]))


def _unseen(new: Ids, earlier: Ids, kind: "pa.DataType", span: range, output: Output) -> Facts:
    import pyarrow.compute as pc

    ids = new.read(span, kind).combine_chunks()
    # Each id stands as the first position that holds it, since the input may repeat one.
    firsts, seen = pc.index_in(ids, value_set=ids).to_numpy(), np.zeros(len(ids), bool)
    for others in _spans(earlier.layout):
        seen[pc.index_in(earlier.read(others, kind), value_set=ids).drop_null().to_numpy()] = True
    return _keep(new.layout, span, ~seen[firsts], output)


def outside(runner: Runner, layout: Layout, stretches: Sequence[tuple[int, int]]) -> Picks:
    """The rows that lie in none of the stretches."""
    stage = runner.stage("unseen", layout.rows, layout.block, stretches)
    return _picks(stage.run([partial(_outside, layout, stretches, s) for s in _spans(layout)]))


def _outside(
    layout: Layout, stretches: Sequence[tuple[int, int]], span: range, output: Output
) -> Facts:
    first, last = layout.bounds(span)
    picked = np.ones(last - first, bool)
    for start, stop in stretches:
        picked[max(start - first, 0) : max(stop - first, 0)] = False
    return _keep(layout, span, picked, output)


def _keep(layout: Layout, span: range, picked: Array, output: Output) -> Facts:
    output.record({"row": layout.bounds(span)[0] + np.flatnonzero(picked)})
    return {"rows": int(np.count_nonzero(picked))}


@dataclass(frozen=True)
class _Picked:
    """The picked rows of a part of any kind. It starts at row `edge`, after `before` picks."""

    part: Any
    picks: Picks
    edge: int
    before: int
    rows: int
    cuts: None = None

    def __getattr__(self, name: str) -> Any:
        if name in ("width", "dtype", "schema"):
            return getattr(self.part, name)
        raise AttributeError(name)

    @property
    def name(self) -> str:
        return f"{self.part.name} (counting only its unseen rows)"

    def _runs(self, start: int, stop: int, gap: int) -> Iterator[tuple[int, int, Array]]:
        """Stretches of the part that cover those rows, each with the positions wanted."""
        for picks in self.picks.between(self.before + start, self.before + stop):
            rows = picks - self.edge
            # A part with cuts is costly to enter, so it is read straight through.
            breaks = np.flatnonzero((np.diff(rows) > gap) & (self.part.cuts is None)) + 1
            for run in np.split(rows, breaks) if len(rows) else ():
                yield int(run[0]), int(run[-1]) + 1, run - run[0]

    def _batches(self, read: Any, start: int, stop: int) -> Iterator[tuple[Any, Array]]:
        for first, last, wanted in self._runs(start, stop, _GAP):
            at = 0
            for batch in read(first, last):
                low, high = np.searchsorted(wanted, [at, at + len(batch)])
                if low < high:
                    yield batch, wanted[low:high] - at
                at += len(batch)

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        return (batch[index] for batch, index in self._batches(self.part.vectors, start, stop))

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator["pa.Table"]:
        batches = self._batches(lambda *rows: self.part.records(*rows, columns), start, stop)
        return (table.take(index) for table, index in batches)

    def items(self, start: int, stop: int) -> Iterator[Any]:
        # No gaps: reading an image decodes it.
        for first, last, wanted in self._runs(start, stop, 1):
            chosen = set(wanted.tolist())
            yield from (one for at, one in enumerate(self.part.items(first, last)) if at in chosen)

    def where(self, row: int) -> str:
        return str(self.part.where(next(self._runs(row, row + 1, 1))[0]))
