"""Vectors that earlier attempts in the same folder made of the same files.

Deleting or adding a file renumbers the rows, and so starts a new stage. But a row moves only as
far as the number of rows has changed, so a unit looks for its files near their new place.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from daskdedup.errors import DamageError
from daskdedup.execute.stage import Stage
from daskdedup.formats.media.encoded import FILE_HASH
from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import STAGES
from daskdedup.store.records import read_table

_OFFER = "offer.json"
# A row is sought this many rows from its place, besides the change in their number, up to a limit.
_SLACK, _FARTHEST = 1024, 1 << 16


@dataclass(frozen=True)
class Lender:
    """A stage with files' hashes and vectors: in its pieces, or in tables beside an array."""

    folder: Folder
    layout: Layout
    vectors: StoredArray | None

    def read(self, block: int) -> tuple[Record, Callable[[], Array]]:
        if self.vectors is None:
            piece = chunks.decode(chunks.read(self.folder, f"pieces/{block}"))
            return piece, lambda: piece["vectors"]
        table = read_table(self.folder, self.layout.bounds(block)[0])
        found = {name: table[name].fill_null(0).to_numpy() for name in table.column_names}
        return found, cache(partial(self.vectors.read, block))


def offer(stage: Stage, family: Any, layout: Layout, vectors: StoredArray | None = None) -> None:
    """Say that a stage has vectors of a `family`: one model's, made in one way."""
    if family is not None:
        array = vectors and [vectors.dtype, vectors.shape[1]]
        stage.folder.write_json(_OFFER, [family, layout.rows, layout.block, array])


def find_lenders(stage: Stage, family: Any) -> list[Lender]:
    """The folder's other stages that offer that family."""
    found, stages = [], stage.runner.root / STAGES
    for name in sorted(stages.names()) if family is not None else ():
        if name.startswith(("embed-", "ingest-")) and f"{STAGES}/{name}" != stage.path:
            match (folder := stages / name).read_json(_OFFER):
                case [own, rows, block, array] if own == family:
                    vectors = array and StoredArray(
                        folder, "vectors", (rows, array[1]), array[0], block
                    )
                    found.append(Lender(folder, Layout(rows, block), vectors))
    return found


class Earlier:
    """What the lenders hold near the rows from `start` to `stop`, of so many `rows` in all."""

    def __init__(self, lenders: Sequence[Lender], start: int, stop: int, rows: int) -> None:
        self._held = []
        for lender in lenders:
            reach = min(abs(lender.layout.rows - rows) + _SLACK, _FARTHEST)
            near = max(start - reach, 0), min(stop + reach, lender.layout.rows)
            for block, _ in lender.layout.covering(*near) if near[0] < near[1] else ():
                with contextlib.suppress(DamageError):  # Or it was never finished.
                    self._held.append(lender.read(block))

    def find(self, key: int, size: int) -> tuple[dict[str, int], Array] | None:
        """The measures and the vector of the file with that hash and size."""
        for record, vectors in self._held:
            for at in np.flatnonzero(record[FILE_HASH] == key).tolist():
                with contextlib.suppress(DamageError):
                    if record["bytes"][at] == size:
                        own = {name: one[at] for name, one in record.items() if name != "vectors"}
                        return own, vectors()[at]
        return None
