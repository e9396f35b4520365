"""Mixtures of streams."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskdedup.arguments import require_choice
from daskdedup.errors import InputError
from daskdedup.streams import splits
from daskdedup.streams.checks import LIMIT, refuse_selection, seed_number, whole
from daskdedup.streams.draws import search
from daskdedup.streams.hashing import Words, key, multiply_high, scramble, uniform
from daskdedup.streams.nodes import (
    ENDLESS_PASSES,
    WINDOW,
    Indices,
    Mask,
    Node,
    fold,
    passes,
    subset,
)
from daskdedup.streams.stream import Stream
from daskdedup.streams.weights import Tabulated, tabulate

METHODS = ("even", "independent", "round_robin")
WALKERS = 8192  # positions that go down the tree together, whose arrays fit the second-level cache

# A source, which of the positions it fills, and its own epochs and positions for them.
Portion = tuple[Node, Indices, Words, Indices]


def mix(
    streams: Iterable[Stream],
    weights: Any,
    size: int | None,
    seed: int = 0,
    *,
    method: str = "even",
) -> Stream:
    """Interleave streams in proportion to `weights`, `size` positions an epoch (None: endless).

    - "even": at the end of every block of 16 positions, and of every epoch, each source's count is
      within 4 rows of its share. Only the choice of source is permuted inside a block.
    - "round_robin": the same shares in a fixed rotation; the seed has no effect.
    - "independent": each position draws a source by weight, then one of its rows, with replacement.

    Under the first two a source is read in its own order. One that runs out goes on with its next
    epoch, and each epoch of the mixture takes up every source where the last one left it.

    >>> from daskdedup.streams import arange
    >>> list(mix([arange(2), arange(9).offset(10)], [1, 1], size=6, method="round_robin"))
    [0, 10, 1, 11, 0, 12]
    """
    require_choice("method", method, METHODS, quoted=True)
    if isinstance(streams, Stream) or not isinstance(streams, Iterable):
        raise InputError(f"streams is {streams!r}: give a list of streams")
    sources, table = list(streams), tabulate(weights)
    if len(sources) != len(table):
        raise InputError(f"{len(table)} weights for {len(sources)} sources: give one for each")
    for number, (source, weight) in enumerate(zip(sources, table.weights.values, strict=True)):
        refuse_selection(f"source {number}", source)
        if not isinstance(source, Stream):
            raise InputError(
                f"source {number} is a {type(source).__name__}: make it a stream with streams.of"
            )
        if weight and source.size == 0:
            raise InputError(f"source {number} is empty but has weight {weight}: give it weight 0")
        if source.size is None and method == "independent":
            raise InputError(f"source {number} is endless: slice it, or mix with method='even'")
        if source._node.width != sources[0]._node.width:
            raise InputError(f"sources 0 and {number} differ in batch size: batch them alike")
    count = None if size is None else whole("size", size)
    nodes = tuple(source._node for source in sources)
    return Stream(Mixture(nodes, table, count, seed_number(seed), method))


@dataclass(frozen=True, eq=False)
class Mixture(Node):
    sources: tuple[Node, ...]
    table: Tabulated
    count: int | None
    seed: int
    method: str

    @property
    def size(self) -> int | None:
        return self.count

    @property
    def width(self) -> int | None:
        return self.sources[0].width

    @property
    def shuffles(self) -> int:
        return max(source.shuffles for source in self.sources)

    @property
    def window(self) -> int:
        # Each source costs some hundred NumPy calls a window, however few rows it gives.
        return WINDOW * min(1 + len(self.sources) // 4, 16)

    @cached_property
    def _key(self) -> Words:
        return key("mix", self.method, self.seed)

    @cached_property
    def _tree(self) -> splits.Tree:
        weights = {i: Fraction(w) for i, w in enumerate(self.table.weights.values.tolist()) if w}
        return (splits.lightest_first if self.method == "even" else splits.alternating)(weights)

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        rows = np.empty((len(positions), self.width) if self.width else len(positions), np.int64)
        for source, which, source_epochs, source_positions in self._locate(epochs, positions):
            rows[which] = source.rows(source_epochs, source_positions)
        return rows

    def padding(self, epochs: Words, positions: Indices) -> Mask:
        padding = super().padding(epochs, positions)
        for source, which, source_epochs, source_positions in self._locate(epochs, positions):
            padding[which] = source.padding(source_epochs, source_positions)
        return padding

    def _locate(self, epochs: Words, positions: Indices) -> Iterator[Portion]:
        return (self._draw if self.method == "independent" else self._deal)(epochs, positions)

    def _draw(self, epochs: Words, positions: Indices) -> Iterator[Portion]:
        keys = scramble(self._key, epochs)
        chosen = search(self.table.cumulative.values, uniform(scramble(keys, positions)))
        words = scramble(~keys, positions)
        for source, which in self._grouped(chosen):
            where = multiply_high(words[which], source.size or 0).view(np.int64)
            yield source, which, subset(epochs, which), where

    def _deal(self, epochs: Words, positions: Indices) -> Iterator[Portion]:
        # Finite epochs lie end to end in one long mixture. Endless ones each start their own.
        era = epochs if self.count is None else np.zeros(1, dtype=np.uint64)
        chosen, taken = np.empty_like(positions), np.empty_like(positions)
        for start in range(0, len(positions), WALKERS):
            part = slice(start, start + WALKERS)
            chosen[part], taken[part] = self._choose(
                subset(epochs, part), subset(era, part), positions[part]
            )
        for source, which in self._grouped(chosen):
            if source.size is None:
                yield source, which, subset(era, which), taken[which]
            else:
                laps, within = passes(taken[which], source.size)
                yield source, which, subset(era, which) * ENDLESS_PASSES + laps, within

    def _choose(self, epochs: Words, era: Words, positions: Indices) -> tuple[Indices, Indices]:
        origins = (epochs * np.uint64(self.count or 0) % np.uint64(LIMIT)).view(np.int64)
        if self.method == "round_robin":
            return splits.in_turn(self._tree, origins + positions)
        places = positions & (splits.BLOCK - 1)
        starts = positions - places
        stops = np.minimum(starts + splits.BLOCK, self.count or LIMIT)
        keys = scramble(self._key, era)
        return splits.in_blocks(self._tree, keys, origins + starts, origins + stops, places)

    def _grouped(self, chosen: Indices) -> Iterator[tuple[Node, Indices]]:
        # NumPy sorts integers of up to 16 bits by radix.
        order = np.argsort(chosen.astype(np.min_scalar_type(len(self.sources))), kind="stable")
        counts = np.bincount(chosen)
        stops = np.cumsum(counts)
        for number in np.flatnonzero(counts):
            yield self.sources[number], order[stops[number] - counts[number] : stops[number]]

    def reseeded(self, seed: int) -> Self:
        sources = tuple(source.reseeded(seed) for source in self.sources)
        return replace(self, sources=sources, seed=fold(self.seed, seed))

    def identity(self) -> tuple[Any, ...]:
        sources = [source.fingerprint for source in self.sources]
        return "mix", sources, self.table.survey.fingerprint, self.count, self.seed, self.method

    def describe(self) -> str:
        if len(self.sources) > 4:
            parts = f"<{len(self.sources):,} streams>, {self.table}"
        else:
            sources = ", ".join(source.describe() for source in self.sources)
            parts = f"[{sources}], weights={self.table.weights.values.tolist()}"
        method = "" if self.method == "even" else f", method={self.method!r}"
        return f"mix({parts}, size={self.count}, seed={self.seed}{method})"
