"""Matching ids. All code that pairs rows by id comes down to `positions`."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from daskdedup.kernels.arrays import Array

Column: TypeAlias = pa.Array | pa.ChunkedArray
_FINGERPRINT = pa.binary(16)


def positions(wanted: Column, among: Column) -> Array:
    """Where each wanted id first comes among the others, or -1 if it does not.

    >>> positions(pa.array(["b", "x"]), pa.array(["a", "b", "b"]))
    array([ 1, -1])
    """
    return np.array(pc.index_in(wanted, value_set=among).fill_null(-1), np.int64)


def fingerprints(ids: Column) -> Column:
    """Stand-ins for the ids that take at most 16 bytes each, however long the ids are.

    Integers stand for themselves. Text is hashed to 128 bits, so no two among billions agree.
    """
    if pa.types.is_integer(ids.type) or ids.type == _FINGERPRINT:
        return ids
    hashes = b"".join(map(xxhash.xxh3_128_digest, ids.cast(pa.large_binary()).to_pylist()))
    return pa.Array.from_buffers(_FINGERPRINT, len(ids), [None, pa.py_buffer(hashes)])


def buckets(ids: pa.ChunkedArray, count: int) -> Array:
    """Deal ids evenly to `count` buckets, so that equal ids of one type share a bucket."""
    if count == 1 or not len(ids):
        return np.zeros(len(ids), np.int64)
    if pa.types.is_integer(ids.type):
        # An odd factor spreads neighbours over the upper bits.
        words = ids.to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    else:
        words = np.concatenate([_first_words(fingerprints(chunk)) for chunk in ids.chunks])
    return np.asarray(words % np.uint64(count), np.int64)


def _first_words(hashed: pa.Array) -> Array:
    words = np.frombuffer(hashed.buffers()[1] or b"", "<u8")
    return words[2 * hashed.offset :: 2][: len(hashed)]
