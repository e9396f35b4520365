"""Checksummed files.

A *chunk* is some bytes followed by their crc32c, as Zarr's codec of that name writes it. A file
is one chunk, or several *pieces*: chunks one after another, then a chunk that indexes them.
"""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import IO, Any

import numpy as np
from crc32c import crc32c

from daskdedup.errors import DamageError
from daskdedup.kernels.arrays import Array
from daskdedup.store.folder import Folder

#: Arrays by name, usually with one entry a row.
Record = dict[str, Array]

#: Ends every message about a damaged chunk.
REMEDY = "; run the same command again to rebuild it"
_ALIGNMENT = 64
_ZEROS = bytes(1 << 20)
# A large local chunk that this process has just written or checked is still in the page cache. It
# is trusted for this long while the file is unchanged, since several stages read only a few rows.
_TRUSTED_BYTES, _TRUSTED_SECONDS = 1 << 20, 30


@lru_cache(maxsize=1024)
def _checks(path: str, inode: int, size: int, changed: int) -> list[float]:
    """Holds the time at which that version of a file was last known to be whole."""
    return [-math.inf]


def _last_check(folder: Folder, name: str) -> list[float]:
    with contextlib.suppress(OSError):
        if (
            folder.local
            and (file := os.stat(path := folder.locate(name))).st_size >= _TRUSTED_BYTES
        ):
            return _checks(path, file.st_ino, file.st_size, file.st_ctime_ns)
    return [-math.inf]


def _put(file: IO[bytes], buffers: Iterable[Any]) -> tuple[int, int]:
    """Write a chunk; return its size and checksum."""
    size = checksum = 0
    for buffer in buffers:
        if isinstance(buffer, np.ndarray):
            buffer = np.ascontiguousarray(buffer).reshape(-1).view(np.uint8).data
        file.write(buffer)
        size, checksum = size + len(buffer), crc32c(buffer, checksum)
    file.write(checksum.to_bytes(4, "little"))
    return size + 4, checksum


def zeros(size: int) -> list[bytes]:
    """Buffers that hold `size` zero bytes between them."""
    return [_ZEROS] * (size // len(_ZEROS)) + [bytes(size % len(_ZEROS))]


def write(folder: Folder, name: str, buffers: Iterable[Any]) -> int:
    """Write bytes and arrays as one chunk, and return its checksum."""
    with folder.create(name) as file:
        checksum = _put(file, buffers)[1]
    _last_check(folder, name)[0] = time.monotonic()
    return checksum


def read(
    folder: Folder, name: str, start: int = 0, stop: int | None = None, checksum: int | None = None
) -> memoryview:
    """A chunk's bytes, checked; with `checksum`, also that it is the chunk expected."""
    try:
        data = folder.read(name, start, stop)
    except FileNotFoundError:
        raise damaged(folder, name, "is missing") from None
    except OSError as error:
        # Object stores refuse a range that lies past the end of a shortened file.
        if start and "range" in str(error).lower():
            raise damaged(folder, name, "is cut short") from None
        raise
    stored = int.from_bytes(data[-4:], "little")
    plain = len(data) >= _TRUSTED_BYTES and (start, stop, checksum) == (0, None, None)
    checked = _last_check(folder, name) if plain else [-math.inf]
    if time.monotonic() - checked[0] < _TRUSTED_SECONDS:
        return data[:-4]
    # Four zero bytes would pass as an empty chunk, and none is ever written.
    if len(data) <= 4 or crc32c(data[:-4]) != stored or checksum not in (None, stored):
        raise damaged(folder, name, "fails its checksum")
    checked[0] = time.monotonic()
    return data[:-4]


def damaged(folder: Folder, name: str, fault: str) -> DamageError:
    return DamageError(f"{folder.locate(name)} {fault}{REMEDY}")


def write_pieces(folder: Folder, name: str, pieces: Iterable[Iterable[Any]]) -> tuple[int, int]:
    """Write a file of pieces; return its index's checksum and the number of pieces."""
    index = [(0, 0)]
    with folder.create(name) as file:
        for buffers in pieces:
            size, checksum = _put(file, buffers)
            index.append((index[-1][0] + size, checksum))
        return _put(file, [np.array(index, "<i8")])[1], len(index) - 1


def read_pieces(
    folder: Folder, name: str, count: int, wanted: Iterable[int], checksum: int | None = None
) -> Iterator[memoryview]:
    """Some of a file's `count` pieces, each checked. `checksum` is that of its index."""
    data = read(folder, name, -16 * (count + 1) - 4, checksum=checksum)
    # Row `p + 1` holds where piece `p` ends, and its checksum.
    index = np.frombuffer(data, "<i8").reshape(-1, 2)
    for piece in wanted:
        (start, _), (stop, expected) = index[piece : piece + 2].tolist()
        yield read(folder, name, start, stop, expected)


def encode(record: Mapping[str, Array]) -> list[Any]:
    """Buffers that hold arrays: a line of JSON that describes them, then each one, aligned."""
    header = json.dumps([[name, part.dtype.str, part.shape] for name, part in record.items()])
    buffers: list[Any] = [header.encode().ljust(_padded(len(header) + 1) - 1) + b"\n"]
    for part in record.values():
        buffers += [part, bytes(_padded(part.nbytes) - part.nbytes)]
    # With the checksum the chunk ends on a boundary, so the next piece's arrays are aligned too.
    return [*buffers, bytes(_ALIGNMENT - 4)]


def decode(data: memoryview) -> Record:
    """The arrays that `encode` wrote, as read-only views."""
    offset = bytes(data[:4096]).index(b"\n") + 1
    record = {}
    for name, dtype, shape in json.loads(bytes(data[:offset])):
        record[name] = np.ndarray(shape, dtype, data, offset)
        offset += _padded(record[name].nbytes)
    return record


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def take(record: Record, index: Array | slice) -> Record:
    """Some rows of a record."""
    if isinstance(index, slice):
        return {name: part[index] for name, part in record.items()}
    return {name: part.take(index, axis=0) for name, part in record.items()}


def join(records: Iterable[Record]) -> Record:
    """The rows of one or more records, in turn."""
    first, *rest = records
    if not rest:
        return first
    return {name: np.concatenate([part, *(r[name] for r in rest)]) for name, part in first.items()}
