"""One node for each verb that changes a stream."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskdedup.streams.hashing import Words, key, scramble
from daskdedup.streams.nodes import ABSENT, ENDLESS_PASSES, Indices, Mask, View, fold, passes
from daskdedup.streams.permutation import permute


@dataclass(frozen=True, eq=False)
class Shuffle(View):
    seed: int

    @property
    def shuffles(self) -> int:
        return self.source.shuffles + 1

    @cached_property
    def _key(self) -> Words:
        return key("shuffle", self.seed, self.shuffles, self.size)

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        assert self.size is not None
        return epochs, permute(scramble(self._key, epochs), positions, self.size)

    def reseeded(self, seed: int) -> Self:
        return replace(super().reseeded(seed), seed=fold(self.seed, seed))

    def identity(self) -> tuple[Any, ...]:
        return "shuffle", self.source.fingerprint, self.seed

    def describe(self) -> str:
        return f"{self.source.describe()}.shuffle(seed={self.seed})"


@dataclass(frozen=True, eq=False)
class Repeat(View):
    times: int | None

    @property
    def size(self) -> int | None:
        assert self.source.size is not None
        return None if self.times is None else self.times * self.source.size

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        laps, within = passes(positions, self.source.size or 1)
        each = ENDLESS_PASSES if self.times is None else np.uint64(self.times)
        return epochs * each + laps, within

    def identity(self) -> tuple[Any, ...]:
        return "repeat", self.source.fingerprint, self.times

    def describe(self) -> str:
        return f"{self.source.describe()}.repeat({self.times})"


@dataclass(frozen=True, eq=False)
class Offset(View):
    shift: int

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        rows = self.source.rows(epochs, positions)
        return (
            np.where(rows == ABSENT, rows, rows + self.shift) if self.width else rows + self.shift
        )

    def identity(self) -> tuple[Any, ...]:
        return "offset", self.source.fingerprint, self.shift

    def describe(self) -> str:
        return f"{self.source.describe()}.offset({self.shift})"


@dataclass(frozen=True, eq=False)
class Slice(View):
    start: int
    step: int
    count: int | None

    @property
    def size(self) -> int | None:
        return self.count

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        return epochs, positions * self.step + self.start

    def identity(self) -> tuple[Any, ...]:
        return "slice", self.source.fingerprint, self.start, self.step, self.count

    def describe(self) -> str:
        stop = -1 if self.count is None else self.start + self.count * self.step
        step = "" if self.step == 1 else f":{self.step}"
        return f"{self.source.describe()}[{self.start}:{'' if stop < 0 else stop}{step}]"


@dataclass(frozen=True, eq=False)
class Pinned(View):
    epoch: int

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        return np.array([self.epoch], dtype=np.uint64), positions

    def reseeded(self, seed: int) -> Self:
        return self  # a pinned shuffle may be a train and validation split

    def identity(self) -> tuple[Any, ...]:
        return "epoch", self.source.fingerprint, self.epoch

    def describe(self) -> str:
        return f"{self.source.describe()}.epoch({self.epoch})"


@dataclass(frozen=True, eq=False)
class Batch(View):
    length: int
    drop_last: bool

    @property
    def size(self) -> int | None:
        if self.source.size is None:
            return None
        return (self.source.size + (0 if self.drop_last else self.length - 1)) // self.length

    @property
    def width(self) -> int:
        return self.length

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        present, where = self._members(epochs, positions)
        rows = np.full(present.shape, ABSENT, dtype=np.int64)
        rows[present] = self.source.rows(*where)
        return rows

    def padding(self, epochs: Words, positions: Indices) -> Mask:
        present, where = self._members(epochs, positions)
        padding = ~present
        padding[present] = self.source.padding(*where)
        return padding

    def _members(self, epochs: Words, positions: Indices) -> tuple[Mask, tuple[Words, Indices]]:
        members = positions[:, None] * self.length + np.arange(self.length)
        present = members < (np.iinfo(np.int64).max if self.size is None else self.source.size or 0)
        if len(epochs) > 1:
            epochs = np.repeat(epochs, present.sum(axis=1))
        return present, (epochs, members[present])

    def identity(self) -> tuple[Any, ...]:
        return "batch", self.source.fingerprint, self.length, self.drop_last

    def describe(self) -> str:
        drop = ", drop_last=True" if self.drop_last else ""
        return f"{self.source.describe()}.batch({self.length}{drop})"


@dataclass(frozen=True, eq=False)
class Shard(View):
    """One rank's share of a stream.

    It has every `world`-th position from `start + rank` on. Padding wraps round to position 0.
    """

    rank: int
    world: int
    remainder: str
    start: int = 0

    @property
    def size(self) -> int | None:
        if self.source.size is None:
            return None
        steps, left = divmod(self.source.size - self.start, self.world)
        extra = {"pad": left > 0, "drop": False, "uneven": left > self.rank}
        return steps + extra[self.remainder]

    def _global(self, positions: Indices) -> Indices:
        return positions * self.world + (self.start + self.rank)

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        where = self._global(positions)
        if (size := self.source.size) and where.max(initial=0) >= size:
            where %= size
        return epochs, where

    def padding(self, epochs: Words, positions: Indices) -> Mask:
        padding = super().padding(epochs, positions)
        if self.source.size is not None:
            padding[self._global(positions) >= self.source.size] = True
        return padding

    def identity(self) -> tuple[Any, ...]:
        return "shard", self.source.fingerprint, self.rank, self.world, self.remainder, self.start

    def describe(self) -> str:
        source = self.source.describe() + (f"[{self.start}:]" if self.start else "")
        return f"{source}.shard({self.rank}, {self.world}, remainder={self.remainder!r})"


@dataclass(frozen=True, eq=False)
class Turns(View):
    """The shards of all ranks from `start` on, `turn` items of each in rotation.

    A short last round keeps the source's order. To `fill` it, positions wrap round to 0.
    """

    world: int
    turn: int
    start: int
    fill: bool

    @property
    def size(self) -> int | None:
        if self.source.size is None:
            return None
        left = self.source.size - self.start
        return left + -left % (self.world * self.turn) if self.fill else left

    def locate(self, epochs: Words, positions: Indices) -> tuple[Words, Indices]:
        span = self.world * self.turn
        first = positions - positions % span
        rank, item = np.divmod(positions - first, self.turn)
        where = self.start + first + item * self.world + rank
        if size := self.source.size:
            where = np.where(self.start + first + span > size, self.start + positions, where) % size
        return epochs, where

    def identity(self) -> tuple[Any, ...]:
        return "turns", self.source.fingerprint, self.world, self.turn, self.start, self.fill

    def describe(self) -> str:
        return f"<{self.source.describe()}[{self.start}:] in {self.world} turns of {self.turn}>"
