"""Telling whether a file still has the content that was read.

A stamp is quick to take and changes with the content, but also after `chmod` or `touch`. So where
the stamps of a local file differ, its checksum decides.
"""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import xxhash

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.files import Found
from daskdedup.formats.parts import reading
from daskdedup.formats.records import Stamped
from daskdedup.paths import forget_listings, is_url

# Stored checksums rest on this size.
_PIECE_BYTES = 1 << 26
_READ_BYTES = 1 << 18


class Piece(NamedTuple):
    """Some bytes of a local file. Pieces are hashed apart, so that workers can share a file."""

    path: str
    start: int
    size: int


def pieces_of(found: Found) -> list[Piece]:
    """Its bytes, in order. A remote object has none: only a new upload changes its stamp."""
    if is_url(found.path) or (os.path.isdir(found.path) and not found.zarr):
        return []
    with reading(found.path, "file"):
        sizes = {path: os.path.getsize(path) for path in files.members(found)}
    return [
        Piece(path, start, min(_PIECE_BYTES, size - start))
        for path, size in sizes.items()
        for start in range(0, size or 1, _PIECE_BYTES)
    ]


def hash_piece(piece: Piece) -> str:
    hashed, left = xxhash.xxh3_128(), piece.size
    # Read and not mapped, since a mapped file that is cut short ends the process.
    with reading(piece.path, "file"), open(piece.path, "rb", buffering=0) as file:
        file.seek(piece.start)
        while left and (read := file.read(min(left, _READ_BYTES))):
            hashed.update(read)
            left -= len(read)
    return hashed.hexdigest()


def checksum(found: Found, pieces: Sequence[Piece], hashes: Iterable[str]) -> str:
    """The size and a hash of the content, from the hash of each piece."""
    names = [piece.path.removeprefix(found.path) for piece in pieces]
    hashed = xxhash.xxh3_128_hexdigest(ascii(list(zip(names, hashes, strict=True))).encode())
    return f"{sum(piece.size for piece in pieces)}-{hashed}"


@lru_cache(maxsize=1 << 16)
def has_checksum(found: Found, stamp: str, wanted: str) -> bool:
    """Whether a file has that content. The answer is kept for as long as it has that `stamp`."""
    pieces = pieces_of(found)
    if not pieces or not wanted.startswith(f"{sum(piece.size for piece in pieces)}-"):
        return False
    return checksum(found, pieces, files.each(hash_piece, pieces)) == wanted


def is_same(before: Stamped, now: Stamped, zarr: bool = False) -> bool:
    """Whether two states of a file have one content. It is read only if they do not tell."""
    found = Found(before.path, zarr)
    if before.stamp == now.stamp:
        return True
    if before.checksum is None:
        return is_url(found.path) and before.stamp == files.digest(found, first_release=True)
    if now.checksum is None:
        return has_checksum(found, now.stamp, before.checksum)
    return before.checksum == now.checksum


def has_changed(before: Stamped, zarr: bool = False, *, by_stamp: bool = False) -> bool:
    """Whether a file has gone, or has other content. `by_stamp`, whether it may have."""
    try:
        now = Stamped(before.path, files.digest(Found(before.path, zarr)))
        return now.stamp != before.stamp if by_stamp else not is_same(before, now, zarr)
    except (InputError, PermissionError):
        return True


def first_changed(read: Sequence[Stamped], zarr: Iterable[str] = ()) -> str | None:
    """The first of those files that has changed. `zarr` names the folders."""
    folders = set(zarr)
    forget_listings(file.path for file in read)
    changed = files.each(lambda file: has_changed(file, file.path in folders), read)
    return next((file.path for file in compress(read, changed)), None)


def require_unchanged(read: Sequence[Stamped], zarr: Iterable[str] = ()) -> None:
    if path := first_changed(read, zarr):
        raise InputError(f"{path} changed while it was being read: run again")
