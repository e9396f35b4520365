"""How a unit reads the items of its rows that are still alive."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from distributed import Client

from daskdedup.embedding.items import ItemPart, Row
from daskdedup.errors import InputError
from daskdedup.execute.parcels import Parcel, sent
from daskdedup.formats.parts import Chain, Stretch
from daskdedup.kernels.arrays import Array
from daskdedup.store.dataset import Dataset, State


@dataclass(frozen=True)
class Reader:
    """One unit's way to the items of the rows from `start` to `stop`."""

    start: int
    stop: int
    #: The parts that hold them, or a parcel with the chain of a dataset, which has no small parts.
    parts: Sequence[Stretch[ItemPart]] | Parcel[Chain[ItemPart]]

    def items(self, wanted: Array) -> Iterator[Row]:
        """The items of the rows that a mask over them all selects."""
        parts, at = self.parts, 0
        if isinstance(parts, Parcel):
            parts = parts.open().stretches(self.start, self.stop)
        for stretch in parts:
            own = wanted[at : (at := at + stretch.stop - stretch.start)]
            if len(rows := stretch.start + np.flatnonzero(own)):
                count = 0
                for count, row in enumerate(stretch.part.items(rows), 1):  # noqa: B007
                    yield row
                if count < len(rows):
                    name = stretch.part.name
                    raise InputError(f"{name} changed while it was being read: run again")

    def living(self, dataset: Dataset) -> Iterator[Row]:
        return self.items(alive(dataset, self.start, self.stop))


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
