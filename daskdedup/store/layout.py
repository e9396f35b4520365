"""How rows are divided into blocks, and blocks into the spans that units own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskdedup.kernels.arrays import Array

_BLOCK_BYTES = 1 << 25
_FEWEST_ROWS, _MOST_ROWS = 1 << 10, 1 << 17
# Enough blocks to keep a laptop's cores busy; few enough that a run stays under a million files.
_FEWEST_BLOCKS, _MOST_BLOCKS = 16, 1 << 15
_MOST_SPANS = 2048


@dataclass(frozen=True)
class Layout:
    """A number of rows, cut into blocks. A block is one chunk of every array in the run."""

    rows: int
    block: int

    @property
    def blocks(self) -> int:
        return -(-self.rows // self.block)

    def bounds(self, blocks: int | range) -> tuple[int, int]:
        """The first row of a block or a span, and the row after its last."""
        span = blocks if isinstance(blocks, range) else range(blocks, blocks + 1)
        return span.start * self.block, min(span.stop * self.block, self.rows)

    def sizes(self, spans: Iterable[range]) -> list[int]:
        """The rows of each span."""
        return [stop - start for start, stop in map(self.bounds, spans)]

    def numbers(self, block: int) -> Array:
        return np.arange(*self.bounds(block))

    def covering(self, start: int, stop: int) -> Iterator[tuple[int, slice]]:
        """The blocks that hold those rows, each with its part of them."""
        for block in range(start // self.block, -(-stop // self.block)) if start < stop else ():
            first = block * self.block
            yield block, slice(max(start - first, 0), stop - first)

    def spans(self, blocks: int | None = None) -> list[range]:
        """Runs of `blocks` blocks; by default those of a stage that goes row by row."""
        step = max(1, -(-self.blocks // _MOST_SPANS) if blocks is None else blocks)
        return [range(b, min(b + step, self.blocks)) for b in range(0, self.blocks, step)]


def _power_of_two(at_least: float) -> int:
    return 1 << max(0, int(np.ceil(at_least)) - 1).bit_length()


def choose_layout(rows: int, row_bytes: int) -> Layout:
    """The layout follows from the input's shape alone, never from its files or the cluster."""
    block = min(_MOST_ROWS, max(_FEWEST_ROWS, _power_of_two(rows / _FEWEST_BLOCKS)))
    while block * row_bytes > _BLOCK_BYTES:
        block //= 2
    return Layout(rows, max(1, min(rows, max(block, _power_of_two(rows / _MOST_BLOCKS)))))
