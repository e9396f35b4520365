"""Columns as uint64 words that sort as the values do, so that no global sort is needed."""

import numpy as np
import pyarrow as pa

from daskdedup.kernels.arrays import Array

#: Bytes in a string that orders or groups rows. Every row carries a key as long as the longest.
LONGEST_KEY = 1024
_SIGN = np.uint64(1 << 63)


def is_bytes(kind: pa.DataType) -> bool:
    return bool(kind in (pa.large_string(), pa.large_binary()))


def is_sortable(kind: pa.DataType) -> bool:
    """Of the types that `arrow.plain_type` gives."""
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
    return is_bytes(kind) or any(test(kind) for test in tests) or _is_time(kind)


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def _spans(column: pa.Array) -> tuple[Array, Array]:
    offsets = np.frombuffer(column.buffers()[1], np.int64)[column.offset :][: len(column) + 1]
    return offsets[:-1], np.diff(offsets)


def longest(column: pa.ChunkedArray) -> int:
    """The most bytes in a value; 0 unless the column holds strings."""
    if not is_bytes(column.type) or not len(column):
        return 0
    return int(_spans(column.combine_chunks())[1].max())


def word_count(longest: int) -> int:
    return 2 + -(-longest // 8)


def words(chunked: pa.ChunkedArray, longest: int, descending: bool = False) -> Array:
    """Turn a column into words that sort as it does. Null and NaN come last either way.

    Strings sort by their UTF-8 bytes, which is by code point.
    """
    column = chunked.combine_chunks()
    kind, out = column.type, np.zeros((len(column), word_count(longest)), np.uint64)
    null = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if is_bytes(kind):
        starts, lengths = _spans(column)
        padded = np.zeros((len(column), 8 * (out.shape[1] - 2)), np.uint8)
        data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        for position in range(longest):
            rows = np.flatnonzero(lengths > position)
            padded[rows, position] = data[starts[rows] + position]
        out[:, 1:-1], out[:, -1] = padded.view(">u8"), lengths
    elif pa.types.is_floating(kind):
        # Adding zero turns -0.0 into 0.0.
        bits = (column.to_numpy(zero_copy_only=False) + 0.0).view(np.uint64)
        out[:, 1] = np.where(bits & _SIGN, ~bits, bits | _SIGN)
    elif kind == pa.uint64():
        out[:, 1] = column.fill_null(0).to_numpy()
    elif not pa.types.is_null(kind):
        if _is_time(kind):
            column = column.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        out[:, 1] = column.cast(pa.int64()).fill_null(0).to_numpy().view(np.uint64) ^ _SIGN
    if descending:
        out[:, 1:] = ~out[:, 1:]
    out[null] = 0
    out[:, 0] = null
    return out
