"""Lists of float16 that Parquet holds as dictionary indices, as pyarrow writes them by default.

pyarrow decodes those one value at a time, several times slower than any other vectors. This takes
only the regular case. Nulls, ragged rows and damage are all left to pyarrow, and so are its errors.
"""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from daskdedup.formats.tables.pages import LARGEST_PAGE, UNREADABLE, Page, list_pages
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled

# Encodings, as parquet.thrift numbers them.
_PLAIN, _PLAIN_DICTIONARY, _RLE_DICTIONARY = 0, 2, 8
_MOST_BITS = 16


def regular_rows(file: IO[bytes], chunk: Any, width: int, deepest: int) -> Iterator[Array]:
    """The chunk's first rows, as far as they are regular, in float16 matrices.

    `deepest` is the definition level of a value that is not null.
    """
    held, seen = np.empty(0, np.uint16), 0
    with contextlib.suppress(*UNREADABLE):
        pages = list_pages(file, chunk)
        if (first := next(pages, None)) is None:
            return
        if first.levels or first.encoding not in (_PLAIN, _PLAIN_DICTIONARY):
            return
        dictionary = np.frombuffer(first.values, "<u2", first.count).copy()
        for page in (page for page in pages if page.count):
            if not _is_regular(page, -seen % width, width, deepest):
                return
            values = np.empty(len(held) + page.count, np.uint16)
            values[: len(held)] = held
            _decode(page.values[1:], page.values[0], dictionary, values[len(held) :])
            if (seen := seen + page.count) > chunk.num_values:
                return
            # The next page could show that this one's last row is too long.
            ready = (len(values) - (seen < chunk.num_values)) // width * width
            held = values[ready:]
            yield values[:ready].view(np.float16).reshape(-1, width)


def _is_regular(page: Page, first: int, width: int, deepest: int) -> bool:
    """Whether it holds indices, none null, and a row starts at `first` and at each `width` on."""
    indexed = page.encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY)
    if not (page.levels and indexed and 0 < page.count <= LARGEST_PAGE // 2):
        return False
    (repeats, defined), levels = page.levels, np.empty(page.count, np.uint16)
    _decode(defined, deepest.bit_length(), np.arange(deepest + 1, dtype=np.uint16), levels)
    if levels.min() < deepest:
        return False
    _decode(repeats, 1, np.arange(2, dtype=np.uint16), levels)
    starts = levels[first::width]
    return not starts.any() and int(np.count_nonzero(levels)) == len(levels) - len(starts)


def _decode(data: memoryview, bits: int, table: Array, out: Array) -> None:
    # Padded, so that three bytes can be read wherever an index starts.
    padded = np.zeros(len(data) + 3, np.uint8)
    padded[: len(data)] = data
    if bits > _MOST_BITS or not _look_up(padded, len(data), bits, table, out):
        raise ValueError("a page's runs are damaged")


@compiled
def _look_up(data: Array, size: int, bits: int, table: Array, out: Array) -> bool:
    """Fill `out` from `table`, by indices in Parquet's hybrid of repeats and bit-packed runs.

    False unless the runs end just where `data` and `out` do.
    """
    at, done = 0, 0
    while done < len(out):
        header, shift, more = 0, 0, True
        while more:
            if at >= size or shift > 28:
                return False
            header |= (int(data[at]) & 0x7F) << shift
            more, at, shift = data[at] >= 0x80, at + 1, shift + 7
        packed, length = header & 1, header >> 1
        run = out[done : done + (8 * length if packed else length)]
        end = at + (length * bits if packed else (bits + 7) // 8)
        if end > size or not length or (not packed and length > len(run)):
            return False
        # A repeated index fills whole bytes.
        source, mask = data[at:], (1 << (bits if packed else 8 * (end - at))) - 1
        for n in range(len(run) if packed else 1):
            # Unsigned, which spares numba its test for an index from the end.
            byte = np.uint64(n * bits >> 3)
            low, middle = source[byte], source[byte + np.uint64(1)]
            word = (
                np.int64(low) | np.int64(middle) << 8 | np.int64(source[byte + np.uint64(2)]) << 16
            )
            index = word >> (n * bits & 7) & mask
            if index >= len(table):
                return False
            if packed:
                run[n] = table[np.uint64(index)]
            else:
                run[:] = table[index]
        at, done = end, done + len(run)
    return at == size
