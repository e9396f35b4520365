"""Calling the model on the items of one piece, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.embedding.encoder import Encoder
from daskdedup.embedding.notes import CUT, UNKNOWN
from daskdedup.embedding.unread import complete
from daskdedup.errors import InputError
from daskdedup.execute.progress.meter import along, reached
from daskdedup.kernels.arrays import Array

# Tokens that a batch may hold for each of its places: long texts come fewer at a time.
_TOKENS_A_PLACE = 128


def require_width(width: int, planned: int | None) -> int:
    if planned not in (None, width):
        raise InputError(
            f"the model returned {width} values an item, and the run was planned for {planned}"
        )
    return width


@dataclass
class Batcher:
    """Gives a model at most `size` items at a time. Its first vectors settle an unknown `width`."""

    encoder: Encoder
    size: int
    width: int | None

    def _encode(self, batch: list[Any]) -> Array:
        vectors = self.encoder(batch)
        self.width = require_width(vectors.shape[1], self.width)
        return vectors

    def _stacked(self, batches: list[Array]) -> Array:
        return np.concatenate([np.empty((0, self.width or 0), np.float32), *batches])

    def prepared(self, items: Iterable[Any], most: int) -> Array:
        """The vectors of at `most` so many prepared items, read no sooner than they are needed."""
        batches, waiting = [], []
        for item in items:
            waiting.append(item)
            if len(waiting) == self.size:
                batches.append(self._encode(waiting))
                waiting = []
                reached(len(batches) * self.size, most)
        return self._stacked(batches + ([self._encode(waiting)] if waiting else []))

    def texts(
        self, texts: list[str], whole: bool, known: Mapping[str, Array]
    ) -> tuple[Array, Array]:
        """The vectors of distinct texts, with flags for what the model missed of each.

        With `whole`, that counts too. The model is not asked again for vectors that are `known`.
        """
        flags = np.zeros(len(texts), np.uint8)
        if not texts:
            return self._stacked([]), flags
        heads, lengths, unread = self.encoder.measure(texts)
        tried = [texts.index(text) for text in known if text in texts]
        # Longest first, so that too little memory shows at once.
        order = np.argsort(np.negative(lengths), kind="stable")
        order = order[~np.isin(order, tried)]
        cuts = list(self._cut(order, lengths))
        tokens = [len(own) * self._longest(lengths[own[0]]) for own in cuts]
        batches = [self._encode([heads[at] for at in own]) for own in along(cuts, tokens)]
        vectors = self._stacked(batches + [known[texts[at]][None] for at in tried])
        vectors = vectors[np.argsort(np.append(order, tried))]
        for at, missed in unread.items():
            flags[at] = CUT * bool(missed.rest) | UNKNOWN * bool(missed.unknown)
        if whole:
            complete(vectors, unread)
        return vectors, flags

    def _longest(self, length: int) -> int:
        return max(1, min(length, self.encoder.limit or 1))

    def _cut(self, order: Array, lengths: list[int]) -> Iterator[list[int]]:
        while len(order):
            longest = self._longest(lengths[order[0]])
            size = min(self.size, max(1, self.size * _TOKENS_A_PLACE // longest))
            yield order[:size].tolist()
            order = order[size:]
