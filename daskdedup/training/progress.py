"""One rank's pass over an epoch, and how far it has come."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from daskdedup.streams.views import Shard, Turns
from daskdedup.streams.windows import items, windows
from daskdedup.training.checkpoint import Checkpoint


@dataclass(eq=False)
class Progress:
    """Counts what one rank has read of an epoch, without a Python call for each row.

    With `turns` it yields those, for a trainer that divides them among the ranks itself.
    """

    origin: Checkpoint
    shard: Shard
    turns: Turns | None = None
    exhausted: bool = False
    _computed: int = 0
    _window: Iterator[Any] = field(default_factory=lambda: iter([]))

    @property
    def yielded(self) -> Shard | Turns:
        return self.turns or self.shard

    def windows(self) -> Iterator[Iterator[Any]]:
        for rows in windows(self.yielded, self.origin.epoch):
            self._window = iter(items(rows))
            self._computed += len(rows)
            yield self._window
        self.exhausted = True

    def checkpoint(self) -> Checkpoint:
        """Where the ranks stand after what this one has yielded."""
        if self.exhausted:
            return self.end()
        yielded = self._computed - operator.length_hint(self._window)
        return self.after(yielded // self.shard.world if self.turns else yielded)

    def after(self, consumed: int, least: int = 1) -> Checkpoint:
        """Where the ranks stand when each has consumed so many items.

        The epoch is over once no rank has `least` items left.
        """
        longest = replace(self.shard, rank=0).size
        if consumed and longest is not None and longest - consumed < least:
            return self.end()
        return replace(self.origin, position=self.origin.position + consumed * self.shard.world)

    def end(self) -> Checkpoint:
        assert self.shard.source.size is not None
        return replace(self.origin, position=self.shard.source.size)
