"""WebDataset tars. A sample is a run of files whose names agree up to the first dot."""

import contextlib
import re
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.compression import codec_of, decompressed
from daskdedup.formats.parts import reading
from daskdedup.formats.tars.archives import members, open_tar

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
#: The extension of the file that a sample gains, which says what it matched.
DECISION = "dedup.json"

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
# The webdataset library passes over these.
_METADATA = re.compile(r"__[^/]*__(?:$|/)")
_RANGE = re.compile(r"\{([0-9]+)\.\.([0-9]+)\}")
_MOST_TARS = 1 << 20
_COPY_BYTES = 1 << 20
# A tar pads each member to a block, and the whole to a record.
_BLOCK, _RECORD = 512, 10_240


def expand_ranges(pattern: str) -> list[str]:
    """The paths of a pattern with numbers in braces, as trainers take them.

    >>> expand_ranges("{08..10}.tar")
    ['08.tar', '09.tar', '10.tar']
    """
    if (match := _RANGE.search(pattern)) is None:
        return [pattern]
    numbers, tails = range(int(match[1]), int(match[2]) + 1), expand_ranges(pattern[match.end() :])
    if not 0 < len(numbers) * len(tails) <= _MOST_TARS:
        raise InputError(f"{pattern}: give a rising range of at most {_MOST_TARS:,} files")
    head = pattern[: match.start()]
    return [f"{head}{n:0{len(match[1])}}{tail}" for n in numbers for tail in tails]


def comparable(keys: pa.Array, numeric: bool) -> pa.Array:
    """Keys or ids as text that is equal where they mean one sample.

    An id may be a file's name with its extension. If ids are `numeric`, 7 is the key 0007.
    """
    keys = pc.replace_substring_regex(keys, r"(?s)^(?:\./)*((?:.*/)?[^./]+)(?:\.[^/]*)?$", r"\1")
    return pc.replace_substring_regex(keys, "^0+([0-9]+)$", r"\1") if numeric else keys


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    with files.open_file(path) as file, decompressed(file, codec_of(file)) as stream:
        yield stream


def list_samples(path: str) -> pa.Table:
    """Each sample's `key`, and its `start` and `stop` among the (decompressed) tar's bytes."""
    keys: list[str] = []
    extents: list[list[int]] = []
    seen: set[str] = set()
    with (
        reading(path, "tar file"),
        _opened(path) as stream,
        open_tar(stream, stream.seekable()) as tar,
    ):
        for member in members(tar):
            name = _NAME.fullmatch(member.name)
            if not member.isreg() or name is None or _METADATA.match(member.name):
                continue
            if not keys or keys[-1] != name[1]:
                keys.append(name[1])
                extents.append([member.offset, 0])
                seen.clear()
            if name[2].lower() in seen:
                raise InputError(
                    f"{path}: the key {name[1]!r} is repeated, as {member.name!r} is there "
                    "twice: give each sample a key of its own"
                )
            seen.add(name[2].lower())
            # Undocumented, but a sparse member's size does not tell where it ends.
            extents[-1][1] = tar.offset
    spelled = [
        key.encode(errors="surrogateescape").decode(errors="backslashreplace") for key in keys
    ]
    start, stop = np.array(extents, np.int64).reshape(-1, 2).T
    return pa.table({"key": pa.array(spelled, pa.large_string()), "start": start, "stop": stop})


def copy_samples(path: str, picked: Iterable[tuple[int, int, bytes]], file: IO[bytes]) -> None:
    """Copy ranges of a tar's bytes, which ascend, each followed by some bytes more."""
    place = 0
    with _opened(path) as stream:
        for start, stop, more in picked:
            if stream.seekable():
                place = stream.seek(start)
            while place < stop:
                size = min(_COPY_BYTES, (start if place < start else stop) - place)
                if not (data := stream.read(size)):
                    raise InputError(f"{path} is cut short at byte {place:,}: copy it again")
                if place >= start:
                    file.write(data)
                place += len(data)
            file.write(more)


def decision_member(key: str, content: bytes) -> bytes:
    """The bytes that add a file of JSON to a sample."""
    member = tarfile.TarInfo(f"{key}.{DECISION}")
    member.size = len(content)
    return member.tobuf() + content + bytes(-len(content) % _BLOCK)


def end_archive(file: IO[bytes]) -> None:
    size = file.tell() + 2 * _BLOCK
    file.write(bytes(2 * _BLOCK + -size % _RECORD))
