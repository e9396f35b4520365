"""The arithmetic behind streams: each node maps arrays of (epoch, position) to rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from daskdedup.streams.hashing import Words, fingerprint, key
from daskdedup.streams.tables import Table

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Scalar = TypeVar("Scalar", bound=np.generic)

REMAINDERS = ("pad", "drop", "uneven")
WINDOW = 16_384  # spreads NumPy's cost a call, and still fits the second-level cache
FIRST_EPOCH = np.zeros(1, dtype=np.uint64)
ABSENT = -1  # fills the end of a short batch
ENDLESS_PASSES = np.uint64(2**40)  # passes over a source set aside for each endless epoch


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """An immutable function of epochs and positions.

    Positions are in range. `epochs` has one entry for all positions, or one for each.
    """

    @property
    @abstractmethod
    def size(self) -> int | None:
        """Positions in an epoch; None if endless."""

    @property
    def width(self) -> int | None:
        """Rows at a position, if positions hold batches."""
        return None

    @property
    def shuffles(self) -> int:
        """Shuffles applied so far. It keys the next one, so that a seed can be used twice."""
        return 0

    @property
    def window(self) -> int:
        """How many rows to compute at a time when reading in order."""
        return WINDOW

    @abstractmethod
    def rows(self, epochs: Words, positions: Indices) -> Indices:
        """The rows at these epochs and positions, of shape (positions,) or (positions, width)."""

    def padding(self, epochs: Words, positions: Indices) -> Mask:
        """Which of `rows` only fill up a shard."""
        return np.zeros((len(positions), self.width) if self.width else len(positions), dtype=bool)

    @abstractmethod
    def identity(self) -> tuple[Any, ...]:
        """JSON values that decide the rows. Checkpoints hold their hash, so they never change."""

    @abstractmethod
    def describe(self) -> str:
        """The expression that makes this stream."""

    def reseeded(self, seed: int) -> Self:
        """The same node with `seed` folded into each of its seeds."""
        return self

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(*self.identity())

    def __reduce__(self) -> tuple[Any, ...]:
        # Without what reading has cached.
        return type(self), tuple(getattr(self, field.name) for field in fields(self) if field.init)


def fold(seed: int, other: int) -> int:
    """A seed that depends on both. The default seed, 0, gives way to the other."""
    return int(key("seed", seed, other)[0]) if seed else other


def subset(values: NDArray[Scalar], chosen: Indices | slice) -> NDArray[Scalar]:
    """Index epochs or keys, of which one may stand for all positions."""
    return values if len(values) == 1 else values[chosen]


def passes(positions: Indices, size: int) -> tuple[Words, Indices]:
    """Split positions in a repeated source into passes and positions within a pass."""
    laps = positions // size
    within = positions - laps * size
    if len(laps) and laps.min() == laps.max():
        laps = laps[:1]
    return laps.view(np.uint64), within


@dataclass(frozen=True, eq=False)
class Range(Node):
    stop: int

    @property
    def size(self) -> int:
        return self.stop

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        return positions

    def identity(self) -> tuple[Any, ...]:
        return "arange", self.stop

    def describe(self) -> str:
        return f"arange({self.stop})"


@dataclass(frozen=True, eq=False)
class Listed(Node):
    table: Table

    @property
    def size(self) -> int:
        return len(self.table.values)

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        return self.table.values[positions].astype(np.int64, copy=False)

    def identity(self) -> tuple[Any, ...]:
        return "of", self.table.fingerprint

    def describe(self) -> str:
        return f"of({self.table.values.tolist() if self.size <= 8 else f'<{self.size:,} rows>'})"


@dataclass(frozen=True, eq=False)
class View(Node):
    """A node that reads another at other epochs or positions."""

    source: Node

    @property
    def size(self) -> int | None:
        return self.source.size

    @property
    def width(self) -> int | None:
        return self.source.width

    @property
    def shuffles(self) -> int:
        return self.source.shuffles

    @property
    def window(self) -> int:
        return self.source.window

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        return epochs, positions

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        return self.source.rows(*self.locate(epochs, positions))

    def padding(self, epochs: Words, positions: Indices) -> Mask:
        return self.source.padding(*self.locate(epochs, positions))

    def reseeded(self, seed: int) -> Self:
        return replace(self, source=self.source.reseeded(seed))
