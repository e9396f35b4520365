"""The pages of a Parquet column chunk, which pyarrow does not show."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

#: Writers aim at pages of 1 MiB.
LARGEST_PAGE = 1 << 26
UNREADABLE = (ValueError, LookupError, TypeError, OSError, RecursionError, pa.ArrowException)

# The numbers of parquet.thrift: kinds of page, and Thrift's own types.
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
_RLE = 3
_HEADER_BYTES = 1 << 10


@dataclass(frozen=True)
class Page:
    """Decompressed, but still encoded. A dictionary page has no levels."""

    count: int
    encoding: int
    values: memoryview
    #: The repetition levels, then the definition levels.
    levels: tuple[memoryview, ...] = ()


def list_pages(file: IO[bytes], chunk: Any) -> Iterator[Page]:
    """The pages of a column of lists. Raises one of `UNREADABLE` at any that is damaged or odd."""
    at = chunk.dictionary_page_offset or chunk.data_page_offset
    end = at + chunk.total_compressed_size
    while at < end:
        file.seek(at)
        header, size = _struct(file.read(_HEADER_BYTES), 0)
        kind, whole, stored = header[1], header[2], header[3]
        if not (0 <= whole <= LARGEST_PAGE and 0 <= stored <= LARGEST_PAGE):
            raise ValueError("a page is too large")
        file.seek(at + size)
        body, at = memoryview(file.read(stored)), at + size + stored
        if 4 in header and header[4] % 2**32 != zlib.crc32(body):
            raise ValueError("a page fails its checksum")
        if kind == _DICTIONARY:
            yield Page(header[7][1], header[7][2], _decompressed(body, whole, chunk.compression))
        elif kind == _DATA and header[5][3] == header[5][4] == _RLE:
            repeats, body = _prefixed(_decompressed(body, whole, chunk.compression))
            defined, body = _prefixed(body)
            yield Page(header[5][1], header[5][2], body, (repeats, defined))
        elif kind == _DATA_V2:
            about = header[8]
            middle, start = about[6], about[6] + about[5]
            if not 0 <= middle <= start <= whole:
                raise ValueError("a page's levels overrun it")
            codec = chunk.compression if about.get(7, True) else "UNCOMPRESSED"
            values = _decompressed(body[start:], whole - start, codec)
            yield Page(about[1], about[4], values, (body[:middle], body[middle:start]))
        else:
            raise ValueError("a page is of another kind")


def _decompressed(body: memoryview, size: int, codec: str) -> memoryview:
    if codec == "UNCOMPRESSED":
        return body
    name = "lz4_raw" if codec == "LZ4" else codec
    # pyarrow leaves the rest of a buffer unwritten if a page comes out short, and does not say so.
    # Zstandard checks the size, and gzip its own checksum.
    if codec not in ("ZSTD", "GZIP") and size and _fits(body, size - 1, name):
        raise ValueError("a page is shorter than its header says")
    return memoryview(pa.decompress(body, size, name)).cast("B")


def _fits(body: memoryview, size: int, codec: str) -> bool:
    try:
        pa.decompress(body, size, codec)
    except (OSError, pa.ArrowException):
        return False
    return True


def _prefixed(body: memoryview) -> tuple[memoryview, memoryview]:
    """The bytes that a length starts, and the rest."""
    end = 4 + int.from_bytes(body[:4], "little")
    return body[4:end], body[end:]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number has no end")


def _struct(data: bytes, at: int) -> tuple[dict[int, Any], int]:
    """A struct in Thrift's compact protocol, by field number and less its strings; and its end."""
    fields: dict[int, Any] = {}
    number = 0
    while data[at]:
        (step, kind), at = divmod(data[at], 16), at + 1
        number += step
        if not step or kind not in (_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT):
            raise ValueError("a field is not one of a page header's")
        if kind == _STRUCT:
            fields[number], at = _struct(data, at)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            value, at = _varint(data, at)
            if kind == _BINARY:
                at += value
            else:
                fields[number] = (value >> 1) ^ -(value & 1)
    return fields, at + 1
