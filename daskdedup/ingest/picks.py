"""Reading only some of a source's rows, as if the others were not there."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.execute.stage import Done
from daskdedup.formats.parts import Chain, Columns, LazyColumns, TablePart, View, where
from daskdedup.formats.records import FileRows
from daskdedup.ingest.source import Source
from daskdedup.kernels.arrays import Array
from daskdedup.store.folder import Folder
from daskdedup.store.units import read_record

if TYPE_CHECKING:
    import pyarrow as pa

# Reading on through this many rows that are not wanted costs less than starting again.
_GAP = 1024


@dataclass(frozen=True)
class Picks:
    """Row numbers, ascending. `share` gives a unit's, and `ends` counts them to each unit's end."""

    share: Callable[[int], Array]
    ends: tuple[int, ...]
    digest: str

    @classmethod
    def of(cls, done: Done) -> "Picks":
        """From a stage whose units each wrote a record of `row`, and reported how many `rows`."""
        ends = tuple(accumulate(facts["rows"] for facts in done.facts))
        return cls(partial(_stored, done.folder), ends, done.digest)

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def between(self, start: int, stop: int) -> Iterator[Array]:
        """The picks from `start` to `stop`, a share at a time."""
        while start < stop:
            unit = bisect.bisect_right(self.ends, start)
            first = self.ends[unit - 1] if unit else 0
            yield self.share(unit)[start - first : stop - first]
            start = self.ends[unit]

    def below(self, edges: Array) -> Array:
        """How many picks lie below each of those rows."""
        counts = np.zeros(len(edges), np.int64)
        for rows in self.between(0, len(self)):
            counts += np.searchsorted(rows, edges)
        return counts

    def of_files(self, whole: FileRows) -> FileRows:
        """How many picks each file has."""
        counts = np.diff(self.below(np.array([0, *accumulate(rows for _, rows in whole)])))
        return [(path, count) for (path, _), count in zip(whole, counts.tolist(), strict=True)]

    def narrow(self, chain: Chain[Any]) -> Chain[Any]:
        """The chain's picked rows. Parts that hold none are never opened again."""
        edges = np.array([0, *accumulate(part.rows for part in chain.parts)])
        counts = self.below(edges)
        sizes = np.diff(counts).tolist()
        return Chain(
            tuple(
                part if size == part.rows else _Picked(part, self, int(edge), int(before), size)
                for part, edge, before, size in zip(chain.parts, edges, counts, sizes, strict=False)
                if size
            )
        )


def _stored(folder: Folder, unit: int) -> Array:
    return read_record(folder, unit)["row"]


def narrowed(source: Source, picks: Picks) -> Source:
    """The source with the picked rows alone."""

    def columns(whole: Columns | None) -> Columns | None:
        if whole is None:
            return None
        return LazyColumns(
            lambda: picks.narrow(whole.chain), [whole.identity, picks.digest], whole.here
        )

    lazy = source.lazy
    if lazy is not None:
        lazy = lazy[np.concatenate([np.empty(0, np.int64), *picks.between(0, len(picks))])]
    return replace(
        source,
        chain=picks.narrow(source.chain),
        identity=[source.identity, picks.digest],
        file_rows=picks.of_files(source.file_rows),
        lazy=lazy,
        table=columns(source.table),
        ids=columns(source.ids),
    )


@dataclass(frozen=True)
class _Picked(View):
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

    def through(self, column: str, change: Callable[[TablePart], TablePart]) -> TablePart:
        return replace(self, part=change(self.part))

    def _runs(self, start: int, stop: int) -> Iterator[tuple[int, int, Array]]:
        """Stretches of the part that cover those rows, each with the positions wanted."""
        for picks in self.picks.between(self.before + start, self.before + stop):
            rows = picks - self.edge
            # A part with cuts is costly to enter, so it is read straight through.
            breaks = np.flatnonzero((np.diff(rows) > _GAP) & (self.part.cuts is None)) + 1
            for run in np.split(rows, breaks) if len(rows) else ():
                yield int(run[0]), int(run[-1]) + 1, run - run[0]

    def _batches(self, read: Any, start: int, stop: int) -> Iterator[tuple[Any, Array]]:
        for first, last, wanted in self._runs(start, stop):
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

    def items(self, rows: Array) -> Iterator[Any]:
        picks = self.picks.between(self.before + int(rows[0]), self.before + int(rows[-1]) + 1)
        yield from self.part.items(np.concatenate(list(picks))[rows - rows[0]] - self.edge)

    def where(self, row: int) -> str:
        return where(self.part, next(self._runs(row, row + 1))[0])
