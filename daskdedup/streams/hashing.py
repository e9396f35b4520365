"""Randomness as a pure function of keys and counters.

NumPy does not promise that a `Generator` gives the same numbers in the next version, so streams use
only the integer arithmetic here. Changing any of it changes the rows behind users' checkpoints.
"""

import json
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

Words = NDArray[np.uint64]

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
GOLDEN = 0x9E3779B97F4A7C15
FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


def fingerprint(*parts: Any) -> str:
    """A 128-bit digest of JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())


def digest(array: NDArray[Any]) -> str:
    """A 128-bit digest of an array's values, whatever the machine's byte order."""
    little = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    return xxhash.xxh3_128_hexdigest(little.data)


def key(*parts: Any) -> Words:
    """One word from JSON values, as an array of shape (1,)."""
    return np.array([int(fingerprint(*parts)[:16], 16)], dtype=np.uint64)


def scramble(keys: Words, counters: NDArray[np.int64] | Words) -> Words:
    """A random word for each key and counter, which broadcast. One key never repeats a word."""
    words = counters.view(np.uint64) * np.uint64(GOLDEN) + keys
    words ^= words >> np.uint64(30)
    words *= FIRST_MULTIPLIER
    words ^= words >> np.uint64(27)
    words *= SECOND_MULTIPLIER
    words ^= words >> np.uint64(31)
    return words


def uniform(words: Words) -> NDArray[np.float64]:
    """Words as floats strictly between 0 and 1."""
    return ((words >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def multiply_high(words: Words, factor: int | Words) -> Words:
    """Scale random words to uniform integers below `factor`: `words * factor // 2**64`, exactly."""
    half, mask = np.uint64(32), np.uint64(2**32 - 1)
    factors = np.asarray(factor, dtype=np.uint64)
    factor_high, factor_low = factors >> half, factors & mask
    if words.max(initial=0) <= mask:  # no high halves, as in most positions: a third of the work
        product: Words = words * factor_low
        product >>= half
        product += words * factor_high
        product >>= half
        return product
    high, low = words >> half, words & mask
    middle = high * factor_low + ((low * factor_low) >> half)
    carry = ((middle & mask) + low * factor_high) >> half
    full: Words = high * factor_high + (middle >> half) + carry
    return full


def exponential(words: Words) -> NDArray[np.float64]:
    """Words as exponential variates, from sums and products: `np.log` differs between CPUs."""
    mantissa, exponent = np.frexp(uniform(words))
    ratio = (1 - mantissa) / (1 + mantissa)  # at most 1/3, and -log(mantissa) = 2 artanh(ratio)
    square = ratio * ratio
    series = np.zeros_like(ratio)
    for odd in range(23, 0, -2):  # the first term left out is below 2e-13
        series *= square
        series += 2 / odd
    result: NDArray[np.float64] = series * ratio - exponent * 0.6931471805599453
    return result
