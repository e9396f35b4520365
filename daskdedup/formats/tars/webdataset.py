"""WebDataset tars. A sample is a run of files whose names agree up to the first dot."""

import contextlib
import re
import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.compression import codec_of, decompressed
from daskdedup.formats.media_names import spelled
from daskdedup.formats.parts import reading
from daskdedup.formats.tars.archives import members, open_tar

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


@dataclass
class Sample:
    """A sample's key, its range among the (decompressed) tar's bytes, and its files by extension.

    Those that were not asked for are None.
    """

    key: str
    start: int
    stop: int
    files: dict[str, bytes | None]
    #: Whether reading can begin at its start.
    seekable: bool
    #: The offset and size of each file's bytes. A sparse file has none, and is always read.
    places: dict[str, tuple[int, int]] = field(default_factory=dict)


def read_samples(
    path: str, wanted: Callable[[str], object] = lambda extension: False, offset: int = 0
) -> Generator[Sample, None, None]:
    """The samples from one's start on. A compressed tar is always read from its beginning."""
    sample = None
    with reading(path, "tar file"), _opened(path) as stream:
        if seekable := stream.seekable():
            stream.seek(offset)
        with open_tar(stream, seekable) as tar:
            for member in members(tar):
                name = _NAME.fullmatch(member.name)
                if not member.isreg() or name is None or _METADATA.match(member.name):
                    continue
                key, extension = spelled(name[1]), spelled(name[2].lower())
                if sample is None or sample.key != key:
                    yield from filter(None, [sample])
                    sample = Sample(key, member.offset, 0, {}, seekable)
                if extension in sample.files:
                    raise InputError(
                        f"{path}: the key {name[1]!r} is repeated, as {member.name!r} is there "
                        "twice: give each sample a key of its own"
                    )
                if not member.issparse():
                    sample.places[extension] = member.offset_data, member.size
                read = wanted(extension) or member.issparse()
                content = tar.extractfile(member) if read else None
                sample.files[extension] = content.read() if content else None
                # Undocumented, but a sparse member's size does not tell where it ends.
                sample.stop = tar.offset
    yield from filter(None, [sample])


def list_samples(path: str) -> pa.Table:
    """Each sample's `key`, and its `start` and `stop`."""
    found = [(sample.key, sample.start, sample.stop) for sample in read_samples(path)]
    keys = pa.array([key for key, _, _ in found], pa.large_string())
    start, stop = np.array([extent for _, *extent in found], np.int64).reshape(-1, 2).T
    return pa.table({"key": keys, "start": start, "stop": stop})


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
