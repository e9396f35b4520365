"""The shuffle through storage, by which rows pass from the units of one stage to those of another.

Each sender writes one file with a piece for every receiver, and each receiver reads its own piece
of every file. Unlike Dask's shuffle, it loses no finished work when a worker dies.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from daskdedup.execute.stage import Done
from daskdedup.kernels.arrays import Array
from daskdedup.store.chunks import Record
from daskdedup.store.folder import Folder
from daskdedup.store.records import decode_table, encode_table
from daskdedup.store.units import read_pieces

if TYPE_CHECKING:
    import pyarrow as pa


def split(targets: Array, pieces: int) -> list[Array]:
    """For each piece, the positions whose target it is. A negative target is in no piece.

    >>> split(np.array([2, 0, -1, 2]), 3)
    [array([1]), array([], dtype=int64), array([0, 3])]
    """
    if pieces < 2**15:
        # NumPy sorts 16-bit integers by radix, several times faster than wider ones.
        targets = targets.clip(-1, pieces).astype(np.int16)
    order = np.argsort(targets, kind="stable")
    return np.split(order, np.searchsorted(targets[order], np.arange(pieces)))[1:]


def as_piece(table: "pa.Table") -> Record:
    return {"table": np.frombuffer(encode_table(table)[0], np.uint8)}


def table_pieces(table: "pa.Table", targets: Array, pieces: int) -> Iterator[Record]:
    """A table's rows, each in its target's piece, for a sender to give to `Output.pieces`."""
    return (as_piece(table.take(index)) for index in split(targets, pieces))


@dataclass(frozen=True)
class Shuffled:
    """What the senders of a stage wrote: a file each, with the same number of pieces."""

    folder: Folder
    senders: int
    pieces: int

    @classmethod
    def of(cls, done: Done, pieces: int) -> "Shuffled":
        return cls(done.folder, len(done.facts), pieces)

    def receive(self, *pieces: int, senders: Iterable[int] | None = None) -> Iterator[Record]:
        """Those pieces of each sender's file in turn. By default every sender counts."""
        for sender in range(self.senders) if senders is None else senders:
            yield from read_pieces(self.folder, sender, self.pieces, pieces)

    def table(self, piece: int, senders: Iterable[int] | None = None) -> "pa.Table":
        """The senders' rows for one piece, where they sent tables."""
        import pyarrow as pa

        received = self.receive(piece, senders=senders)
        return pa.concat_tables(decode_table(record["table"]) for record in received)
