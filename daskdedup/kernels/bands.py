"""Bands of bits: how many it takes to find a pair, and their seeded masks.

The bands are dealt in rounds. Each round shuffles the bits and cuts them into as many bands as
fit. Bands that share no bit miss a pair less often than independent ones, since a differing bit
spoils only one of them.
"""

import math

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.bits import pack
from daskdedup.kernels.hashing import hashes


def agreeing(width: int, length: int) -> Array:
    """By the bits in which two rows differ, the chance that they agree on a band of `length`."""
    differing = np.arange(width)
    steps = np.maximum(width - length - differing, 0) / (width - differing)
    return np.append(1.0, np.cumprod(steps))


def _misses(width: int, length: int, differing: int) -> Array:
    """For the first 0, 1, 2... bands of a round, the chance that each holds a differing bit."""
    odds = differing / (width - differing)

    def chances(bits: int) -> Array:
        """Of 0 to `differing` differences among some bits, if each were a toss of its own."""
        counts = np.arange(differing)
        with np.errstate(divide="ignore"):
            steps = np.log(np.maximum(bits - counts, 0) / (counts + 1) * odds)
        shares: Array = np.exp(np.append(0.0, np.cumsum(steps)) - bits * math.log1p(odds))
        return shares

    spoiling, spoiled, misses = np.append(0.0, chances(length)[1:]), chances(0), []
    for bands in range(width // length + 1):
        misses.append(spoiled @ chances(width - bands * length)[::-1])
        spoiled = np.convolve(spoiled, spoiling[: length + 1])[: differing + 1]
    return np.array([miss / misses[0] for miss in misses])


def band_count(width: int, length: int, differing: int, recall: float) -> float:
    """The fewest bands that find a pair that is so many bits apart with the chance `recall`.

    >>> band_count(512, 20, 51, 0.99), band_count(512, 20, 24, 0.99)
    (32, 9)
    """
    misses, allowed = _misses(width, length, differing), 1 - recall
    if misses[-1] > 1 - 1e-9:
        return math.inf
    rounds = int(math.log(allowed) / math.log(misses[-1])) if misses[-1] else 0
    enough = misses * misses[-1] ** rounds <= allowed
    return rounds * (len(misses) - 1) + int(np.append(enough[:-1], True).argmax())


def masks(width: int, length: int, count: int, seed: int) -> Array:
    """A packed mask of every bit, which finds the identical rows, and then one for each band."""
    chosen = np.zeros((1 + count, width), np.int8)
    chosen[0] = 1
    for band in range(count):
        number, place = divmod(band, width // length)
        if not place:
            shuffled = np.argsort(hashes(number * width + np.arange(width), seed, "bands"))
        chosen[1 + band, shuffled[place * length : (place + 1) * length]] = 1
    return pack(chosen)
