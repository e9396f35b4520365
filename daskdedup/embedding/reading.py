"""How a unit reads the items of its rows that are still alive."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Client

from daskdedup.embedding.items import ItemPart, Row
from daskdedup.errors import InputError
from daskdedup.execute.parcels import Parcel, sent
from daskdedup.execute.progress.meter import along
from daskdedup.formats.parts import Chain, Stretch
from daskdedup.kernels.arrays import Array
from daskdedup.store.dataset import Dataset, State

# A batch of texts holds about this much, in which each row counts for some more than its text.
_BATCH_BYTES, _ROW_BYTES = 1 << 21, 1 << 10

#: Rows' places in their block, and for each column their texts as UTF-8.
Batch = tuple[Array, list[pa.Array]]


@dataclass(frozen=True)
class Reader:
    """One unit's way to the items of the rows from `start` to `stop`."""

    start: int
    stop: int
    #: The parts that hold them, or a parcel with the chain of a dataset, which has no small parts.
    parts: Sequence[Stretch[ItemPart]] | Parcel[Chain[ItemPart]]

    def items(self, wanted: Array) -> Iterator[Row]:
        """The items of the rows that a mask over them all selects."""
        for part, rows in self._chosen(wanted):
            count = 0
            for count, row in enumerate(part.items(rows), 1):  # noqa: B007
                yield row
            _require_all(part, rows, count)

    def where(self, row: int) -> str:
        """One of its rows, for messages."""
        part, (within,) = next(self._chosen(np.arange(self.start, self.stop) == row))
        return str(part.where(int(within)))

    def texts(self, dataset: Dataset, span: range) -> Iterator[tuple[int, Iterator[Batch]]]:
        """Each block, with its living rows' texts in batches that stay in the processor's cache."""
        tables, held = self._tables(alive(dataset, self.start, self.stop)), pa.table({})

        def batches(places: Array) -> Iterator[Batch]:
            nonlocal held
            while len(places):
                while not len(held):
                    held = next(tables)
                fitting = max(1, len(held) * _BATCH_BYTES // (held.nbytes + _ROW_BYTES * len(held)))
                count = min(len(places), fitting, len(held))
                yield places[:count], [one.combine_chunks() for one in held[:count].columns]
                places, held = places[count:], held[count:]

        return ((block, batches(dataset.living(block))) for block in along(span))

    def _tables(self, wanted: Array) -> Iterator[pa.Table]:
        for part, rows in self._chosen(wanted):
            count = 0
            for table in part.tables(rows):
                count += len(table)
                yield table
            _require_all(part, rows, count)

    def _chosen(self, wanted: Array) -> Iterator[tuple[Any, Array]]:
        parts, at = self.parts, 0
        if isinstance(parts, Parcel):
            parts = parts.open().stretches(self.start, self.stop)
        for stretch in parts:
            own = wanted[at : (at := at + stretch.stop - stretch.start)]
            if own.any():
                yield stretch.part, stretch.start + np.flatnonzero(own)


def _require_all(part: ItemPart, rows: Array, count: int) -> None:
    if count < len(rows):
        raise InputError(f"{part.name} changed while it was being read: run again")


def alive(dataset: Dataset, start: int, stop: int) -> Array:
    """A mask of those rows."""
    return np.concatenate([state == State.ALIVE for state in dataset.state.rows(start, stop)])


#: Gives the reader of the rows from a start to a stop.
Readers = Callable[[int, int], Reader]


@contextlib.contextmanager
def readers(client: Client, chain: Chain[ItemPart], in_memory: bool = False) -> Iterator[Readers]:
    """Let the workers read a chain. A dataset that is `in_memory` goes to each of them once."""
    if not in_memory:
        yield lambda start, stop: Reader(start, stop, chain.stretches(start, stop))
        return
    with sent(client, chain, "the dataset") as parcel:
        yield lambda start, stop: Reader(start, stop, parcel)
