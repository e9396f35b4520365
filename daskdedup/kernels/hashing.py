"""Randomness as a hash of the row, so that it does not depend on how rows are divided up."""

import numpy as np
import xxhash

from daskdedup.kernels.arrays import Array


def hashes(rows: Array, seed: int, purpose: str) -> Array:
    """A distinct uint64 for each row: SplitMix64, started from the seed and the purpose."""
    start = xxhash.xxh3_64_intdigest(f"{purpose}:{seed}".encode())
    bits = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = bits ^ (bits >> np.uint64(31))
    return mixed


def uniform(rows: Array, seed: int, purpose: str) -> Array:
    """A float64 in [0, 1) for each row."""
    return (hashes(rows, seed, purpose) >> np.uint64(11)) * 2.0**-53
