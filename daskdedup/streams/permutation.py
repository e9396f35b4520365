"""Random permutations of 0..n-1 that are evaluated at a position, never stored."""

import numpy as np
from numpy.typing import NDArray

from daskdedup.streams.hashing import FIRST_MULTIPLIER, GOLDEN, SECOND_MULTIPLIER, Words, scramble

# A Feistel network is biased on a tiny domain, where sorting by hash is exact and cheap.
SORTED_UP_TO = 64
_HALF = np.array(32, dtype=np.uint64)
_ROUND_KEYS = np.arange(12, dtype=np.uint64).reshape(6, 2, 1) * np.uint64(GOLDEN)


def permute(keys: Words, positions: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """Each position's image under its key's permutation. Give one key, or one a position."""
    if size <= SORTED_UP_TO:
        distinct, which = np.unique(keys, return_inverse=True)
        orders = np.argsort(scramble(distinct[:, None], np.arange(size)), axis=1)
        return orders[which, positions]
    images = _feistel(keys, positions.view(np.uint64), size)
    # The network's domain is a little larger than `size`: walk each cycle until it comes back in.
    outside = np.flatnonzero(images >= size)
    while len(outside):
        images[outside] = _feistel(keys if len(keys) == 1 else keys[outside], images[outside], size)
        outside = outside[images[outside] >= size]
    return images.view(np.int64)


def _feistel(keys: Words, values: Words, size: int) -> Words:
    """Permute a grid of `height` x 2**bits cells, the smallest such that holds `size`.

    Rounds add, since XOR would give only even permutations.
    """
    bits = (size - 1).bit_length() // 2
    height, mask = np.uint64(-(-size >> bits)), np.uint64(2**bits - 1)
    high, low = values >> np.uint64(bits), values & mask
    for first, second in _ROUND_KEYS[: _round_pairs(size)]:
        step = _round(low, keys + first)
        step *= height
        step >>= _HALF
        high += step
        np.minimum(high, high - height, out=high)  # modulo `height`: a difference below 0 wraps
        low += _round(high, keys + second)
        low &= mask
    high <<= np.uint64(bits)
    high |= low
    return high


def _round_pairs(size: int) -> int:
    """How many pairs of Feistel rounds a permutation of this size needs.

    Each pair divides the bias between two positions by about sqrt(size).
    """
    return 6 if size <= 2**12 else 4 if size <= 2**20 else 3


def _round(half: Words, keys: Words) -> Words:
    """32 random bits for each value of one half."""
    words = half ^ keys
    words *= FIRST_MULTIPLIER
    words ^= words >> _HALF
    words *= SECOND_MULTIPLIER
    words >>= _HALF
    return words
