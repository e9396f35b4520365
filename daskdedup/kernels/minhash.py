"""MinHash as vectors: the cosine of two estimates the Jaccard similarity of their texts' 5-grams.

Each value is one bit of a hash function's minimum or maximum, as +1 or -1. Two texts share such an
extreme with a chance equal to their Jaccard similarity, and otherwise agree in its bit half of the
time. Stored runs rest on these very values, so they never change.
"""

from collections.abc import Sequence

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.words import grams, words

#: The width of the model's vectors. At a similarity of 0.8 the standard error is 0.019.
WIDTH = 1024
WORDS = 5


def signs(texts: Sequence[str], width: int = WIDTH) -> Array:
    """An int8 vector for each text. One with under five words is like no other but its copies.

    >>> same = signs(["One, two, three, four, five.", "one two three four five", "one two"])
    >>> (same[1:] == same[0]).all(axis=1).tolist()
    [True, False]
    """
    runs = grams(words(texts, fewest=WORDS), WORDS, short=True)
    factors = hashes(np.arange(-(-width // 2)), 0, "minhash").astype(np.uint32) | np.uint32(1)
    out = np.empty((len(texts), 2, len(factors)), np.int8)
    _signs(runs.hashes, runs.edges, factors, np.empty_like(factors), np.empty_like(factors), out)
    return out.reshape(len(texts), 2 * len(factors))[:, :width]


@compiled
def _signs(
    runs: Array, edges: Array, factors: Array, least: Array, most: Array, out: Array
) -> None:
    word, half = np.uint32, np.uint64(32)
    for i in range(len(out)):
        least[:], most[:], last = 0xFFFFFFFF, 0, edges[i + 1] - 1
        # Four runs at a time, which saves loads and stores. A run may count more than once.
        for at in range(edges[i], last + 1, 4):
            a, b = word(runs[at] >> half), word(runs[min(at + 1, last)] >> half)
            c, d = word(runs[min(at + 2, last)] >> half), word(runs[min(at + 3, last)] >> half)
            for j in range(len(factors)):
                w, x = word(a * factors[j]), word(b * factors[j])
                y, z = word(c * factors[j]), word(d * factors[j])
                least[j] = min(least[j], min(min(w, x), min(y, z)))
                most[j] = max(most[j], max(max(w, x), max(y, z)))
        _bits(least, word(15), factors, out[i, 0])
        _bits(most, word(13), factors, out[i, 1])


@compiled
def _bits(extremes: Array, shift: np.uint32, factors: Array, out: Array) -> None:
    word = np.uint32
    for j in range(len(factors)):
        mixed = word(word(extremes[j] ^ (extremes[j] >> shift)) * factors[j])
        out[j] = 1 if mixed >> word(31) else -1
