"""What passes from one verb to the next: the vectors, and which rows are still there."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.stages.layout import Layout
from daskdedup.store.arrays import StoredArray


class State(IntEnum):
    """A row is `ALIVE`, or why it is not. The numbers are part of the stored format."""

    ALIVE = 0
    INVALID = 1
    FILTER = 2
    DUPLICATE = 3


@dataclass(frozen=True)
class Dataset:
    """`key` fingerprints the content of `vectors` and `state`."""

    layout: Layout
    vectors: StoredArray
    state: StoredArray
    alive: int
    key: str

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def living(self, block: int) -> Array:
        """The positions in a block of the rows that are alive."""
        return np.flatnonzero(self.state.read(block) == State.ALIVE)


def is_kept(state: Array, keep_invalid: bool) -> Array:
    kept: Array = (state == State.ALIVE) | (keep_invalid & (state == State.INVALID))
    return kept
