"""MinHash as vectors: the cosine of two estimates the Jaccard similarity of their texts' 5-grams.

Each value is one bit of a hash function's minimum or maximum, as +1 or -1. Two texts share such an
extreme with a chance equal to their Jaccard similarity, and otherwise agree in its bit half of the
time. Stored runs rest on these very values, so they never change.
"""

from functools import cache

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.simd import PANEL, extremes
from daskdedup.kernels.words import Texts, grams, words

#: The width of the model's vectors. At a similarity of 0.8 the standard error is 0.019.
WIDTH = 1024
WORDS = 5


def signs(texts: Texts, width: int = WIDTH) -> Array:
    """An int8 vector for each text. One with under five words is like no other but its copies.

    >>> same = signs(["One, two, three, four, five.", "one two three four five", "one two"])
    >>> (same[1:] == same[0]).all(axis=1).tolist()
    [True, False]
    """
    runs = grams(words(texts, fewest=WORDS), WORDS, short=True)
    half = -(-width // 2)
    factors, out = _factors(half), np.empty((len(texts), 2, half), np.int8)
    _signs(runs.hashes, runs.edges, factors, np.empty((2, len(factors)), np.uint32), out)
    return out.reshape(len(texts), 2 * half)[:, :width]


@cache
def _factors(count: int) -> Array:
    """A hash function multiplies a run's upper half by its factor. They come in whole panels."""
    return hashes(np.arange(-(-count // PANEL) * PANEL), 0, "minhash").astype(
        np.uint32
    ) | np.uint32(1)


@compiled
def _signs(runs: Array, edges: Array, factors: Array, found: Array, out: Array) -> None:
    word = np.uint32
    for i in range(len(out)):
        own, count = runs.ctypes.data + 8 * edges[i], edges[i + 1] - edges[i]
        for at in range(0, 4 * len(factors), 4 * PANEL):
            least = found.ctypes.data + at
            extremes(own, count, factors.ctypes.data + at, least, least + 4 * len(factors))
        for side in range(2):
            for j in range(out.shape[2]):
                mixed = word(word(found[side, j] ^ (found[side, j] >> word(15))) * factors[j])
                out[i, side, j] = 1 if mixed >> word(31) else -1
