"""What passes from one verb to the next: the vectors, and which rows are still there."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.layout import Layout

_LIGHT_ROWS = 1 << 19

#: What a run's vectors are. "signs" are int8 values of +1 or -1 that are independent of each other,
#: as MinHash gives them. Records that no model has seen have "none": a single zero for each row.
Kind = Literal["dense", "signs", "none"]


class State(IntEnum):
    """A row is `ALIVE`, or why it is not. The numbers are part of the stored format."""

    ALIVE = 0
    INVALID = 1
    FILTER = 2
    DUPLICATE = 3
    REFERENCE = 4
    PRUNED = 5


#: Each per-row result of a deduplication, with its type and its value for a row that has none.
DEDUP_BLANKS: dict[str, np.generic] = {
    "score": np.float32("nan"),
    "duplicate_of": np.int64(-1),
    "cluster": np.int32(-1),
    "distance": np.float64("nan"),
}
#: The same for a row's match in a reference: which reference, which of its rows, and how close.
REFERENCE_BLANKS: dict[str, np.generic] = {
    "reference": np.int32(-1),
    "reference_row": np.int64(-1),
    "reference_score": np.float32("nan"),
}


@dataclass(frozen=True)
class Dataset:
    """The stored rows of a run, with each one's state. `key` fingerprints both arrays."""

    layout: Layout
    vectors: StoredArray
    state: StoredArray
    alive: int
    key: str
    kind: Kind = "dense"

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def living(self, block: int) -> Array:
        """The positions in a block of the rows that are alive."""
        return np.flatnonzero(self.state.read(block) == State.ALIVE)


def is_kept(state: Array, keep_invalid: bool) -> Array:
    kept: Array = (state == State.ALIVE) | (keep_invalid & (state == State.INVALID))
    return kept


def light_spans(layout: Layout) -> list[range]:
    """The spans of a stage that reads no vectors, and so needs many rows to be worth a task."""
    return layout.spans(_LIGHT_ROWS // layout.block)
