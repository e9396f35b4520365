"""MinHash as vectors: the cosine of two estimates the Jaccard similarity of their texts' 5-grams.

Each value is one bit of a minimum, as +1 or -1. Two texts share a minimum with a chance equal to
their Jaccard similarity, and otherwise agree in its bit half of the time. Stored runs rest on these
very values, so they never change.
"""

from collections.abc import Sequence

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.words import grams, words

#: The width of the model's vectors. At a similarity of 0.8 the standard error is 0.027.
WIDTH = 512
WORDS = 5


def signs(texts: Sequence[str], width: int = WIDTH) -> Array:
    """An int8 vector for each text. One with under five words is like no other but its copies.

    >>> same = signs(["One, two, three, four, five.", "one two three four five", "one two"])
    >>> (same[1:] == same[0]).all(axis=1).tolist()
    [True, False]
    """
    runs = grams(words(texts, fewest=WORDS), WORDS, short=True)
    factors = hashes(np.arange(width), 0, "minhash").astype(np.uint32) | np.uint32(1)
    out = np.empty((len(texts), width), np.int8)
    _signs(runs.hashes, runs.edges, factors, np.empty(width, np.uint32), out)
    return out


@compiled
def _signs(runs: Array, edges: Array, factors: Array, least: Array, out: Array) -> None:
    word, half = np.uint32, np.uint64(32)
    for i in range(len(out)):
        least[:] = 0xFFFFFFFF
        last = edges[i + 1] - 1
        # Two runs at a time, which halves the loads and stores. A run may count twice.
        for at in range(edges[i], last + 1, 2):
            one, other = runs[at], runs[min(at + 1, last)]
            a, b, c, d = word(one), word(one >> half), word(other), word(other >> half)
            for j in range(len(factors)):
                smaller = min(word(word(a * factors[j]) + b), word(word(c * factors[j]) + d))
                least[j] = min(least[j], smaller)
        for j in range(len(factors)):
            mixed = word(word(least[j] ^ (least[j] >> word(15))) * factors[j])
            out[i, j] = 1 if mixed >> word(31) else -1
