"""Cuts: which of a search's scored rows go. Highest scores go first, ties by later priority."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.ranking import at_most, limits
from daskdedup.results.manifest import Deduplication
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import State
from daskdedup.store.folder import Folder

#: The limit, as `kernels.ranking` has it, of the rows that go. It is empty if none does.
Cut = tuple[int, ...]

_ONE = int(np.float32(1).view(np.uint32))
# Scores lie in (0, 1], so they differ from 1 in 30 bits at most; these lead the word.
_SHIFT = 34


def _score_words(scores: Array) -> Array:
    words: Array = (_ONE - scores.view(np.uint32)).astype(np.uint64) << np.uint64(_SHIFT)
    return words


def cut_at(eps: float) -> Cut:
    """The cut that removes the duplicates at `eps`."""
    return ((_ONE - int(threshold(eps).view(np.uint32)) - 1) << _SHIFT,)


def eps_of(cut: Cut) -> float:
    """One less the lowest score that a cut removes."""
    return 1 - float(np.uint32(_ONE - (cut[0] >> _SHIFT)).view(np.float32)) if cut else 0.0


@dataclass(frozen=True)
class Scored:
    """A search's scores, and the priority that breaks their ties.

    The order's first `label_words` hold the `within` column, which is no part of priority.
    """

    score: StoredArray
    order: StoredArray
    label_words: int

    @classmethod
    def of(cls, root: Folder, dedup: Deduplication) -> "Scored":
        score, order = (dedup.arrays[name].open(root) for name in ("score", "order"))
        return cls(score, order, dedup.label_words or 0)

    def cut(self, removed: int) -> Cut:
        """The cut that removes exactly that many rows."""
        words = 1 + self.order.shape[1] - self.label_words
        return tuple(limits(self._blocks, np.array([removed]), words)[0].tolist())

    def states(self, cut: Cut, before: StoredArray, block: int) -> Array:
        """A block's states, with those of its scored rows decided by the cut."""
        rows, words = self._words(block, max(len(cut), 1))
        gone = at_most(words, np.array(cut, np.uint64)) & bool(cut)
        states = before.read(block).copy()
        states[rows] = gone * np.uint8(State.DUPLICATE)
        return states

    def _words(self, block: int, count: int) -> tuple[Array, Array]:
        scores = self.score.read(block)
        rows = np.flatnonzero(~np.isnan(scores))
        words = _score_words(scores[rows])[:, None]
        if count > 1:
            priority = self.order.read(block).take(rows, axis=0)[:, self.label_words :]
            words = np.hstack([words, ~priority[:, : count - 1]])
        return rows, words

    def _blocks(self, count: int) -> Iterator[tuple[Array, Array]]:
        for block in range(self.score.layout.blocks):
            rows, words = self._words(block, count)
            yield np.zeros(len(rows), np.int64), words
