"""Exact Jaccard similarity of word 5-grams: the truth for copies. It shares no code with daskdedup.

Words are lower-cased runs of letters and digits. A text of under five words is one gram.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

WORD = re.compile(r"[^\W_]+")
GRAM = 5
BATCH = 64  # Candidates compared at once. The first batch usually holds a match.
NOTHING = np.empty(0, np.int64)


@dataclass(frozen=True)
class Accuracy:
    """Removals against true duplicates. A share of nothing counts as 1."""

    precision: float
    recall: float
    f1: float


def grams(text: str, size: int = GRAM) -> set[tuple[str, ...]]:
    """Every run of `size` words."""
    words = WORD.findall(text.lower())
    return set(_runs(words, size))


def of_sets(first: set, second: set) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def similarity(first: str, second: str) -> float:
    return of_sets(grams(first), grams(second))


def earlier_matches(texts: Sequence[str], threshold: float) -> np.ndarray:
    """For each text, an earlier one with a similarity of at least `threshold`, or else -1.

    A match lacks at most 1 - threshold of the text's grams, so it holds one of any more than that
    many. An inverted index lists the earlier holders of the rarest, and each is compared in full.
    Grams are compared by 64-bit hashes.
    """
    seen: dict[str, int] = {}
    firsts = [seen.setdefault(text, row) for row, text in enumerate(texts)]
    sets = [_hashes(t) if firsts[row] == row else NOTHING for row, t in enumerate(texts)]
    sizes = np.array([len(hashes) for hashes in sets])
    # An entry is a hash with a row in its low bits. Hashes that this confuses only add candidates.
    low = (1 << len(texts).bit_length()) - 1
    index = np.concatenate([hashes & ~low | row for row, hashes in enumerate(sets)])
    index.sort()

    def match(row: int) -> int:
        mine = sets[row]
        starts, stops = index.searchsorted(mine & ~low), index.searchsorted(mine & ~low | row)
        rarest = np.argsort(stops - starts)[: len(mine) - math.floor(threshold * len(mine)) + 1]
        spans = [index[starts[gram] : stops[gram]] for gram in rarest[(stops > starts)[rarest]]]
        if not spans:
            return -1
        others, hits = np.unique(np.concatenate(spans) & low, return_counts=True)
        others = others[np.argsort(-hits)]
        bound = np.minimum(sizes[others], len(mine)) / np.maximum(sizes[others], len(mine))
        others = others[bound >= threshold]
        for start in range(0, len(others), BATCH):
            batch = others[start : start + BATCH]
            theirs = np.concatenate([sets[other] for other in batch])
            held = mine.take(mine.searchsorted(theirs), mode="clip") == theirs
            shared = np.add.reduceat(held, np.cumsum(sizes[batch]) - sizes[batch], dtype=np.int64)
            similar = shared / (len(mine) + sizes[batch] - shared) >= threshold
            if similar.any():
                return batch[similar.argmax()]
        return -1

    return np.array([first if first < row else match(row) for row, first in enumerate(firsts)])


def accuracy(removed: np.ndarray, duplicate: np.ndarray) -> Accuracy:
    right, claimed, true = (int(rows.sum()) for rows in (removed & duplicate, removed, duplicate))
    shares = (right, claimed), (right, true), (2 * right, claimed + true)
    return Accuracy(*(part / whole if whole else 1.0 for part, whole in shares))


def _runs(words: list[str], size: int) -> Iterable[tuple[str, ...]]:
    if len(words) < size:
        return [tuple(words)]
    return zip(*(words[start:] for start in range(size)), strict=False)


def _hashes(text: str) -> np.ndarray:
    hashes = set(map(hash, _runs(WORD.findall(text.lower()), GRAM)))
    return np.sort(np.fromiter(hashes, np.int64, len(hashes)))
