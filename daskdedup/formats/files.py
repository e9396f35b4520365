"""Finding and opening users' files, on disk or behind fsspec URLs."""

import errno
import glob
import io
import mmap
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any, TypeVar

import xxhash

from daskdedup.errors import InputError
from daskdedup.formats import compression
from daskdedup.formats.parts import reading
from daskdedup.paths import filesystem, is_url

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
# The fields of an fsspec listing that change when an object does.
_VERSION_FIELDS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "created",
)
# Where it has none of those, the first of these: the Hub's, a web server's and FTP's.
_OTHER_VERSION_FIELDS = ("blob_id", "xet_hash", "Digest", "Content-MD5", "Last-Modified", "modify")
_OPENING_THREADS = 8
# Object stores read this far ahead; their default, 50 MB, is too much for a header.
_REMOTE_BLOCK = 1 << 23
# In a thread of `each`, it holds the event `unwanted`.
_THREAD = threading.local()
_Given = TypeVar("_Given")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Found:
    """A file, or a Zarr folder, by absolute path or URL."""

    path: str
    zarr: bool = False


def suffix(path: str) -> str:
    """The suffix that names a file's format, in lower case: `.jsonl` for `A.JSONL.gz`."""
    name = path.rpartition("/")[2].lower()
    if name.endswith(compression.SUFFIXES):
        name = name.rpartition(".")[0]
    return "." + name.rpartition(".")[2] if "." in name else ""


def stem(path: str) -> str:
    """A path without the suffixes of its format and its compression."""
    return path[: path.lower().rindex(suffix(path))]


def open_file(path: str) -> IO[bytes]:
    if not is_url(path):
        return open(path, "rb")
    from fsspec.spec import AbstractBufferedFile

    system, inside = filesystem(path)
    file = system.open(inside, "rb", block_size=_REMOTE_BLOCK)
    # An object store's file is not quite one of Python's: its `readline` takes no size.
    return io.BufferedReader(file) if isinstance(file, AbstractBufferedFile) else file


def read_ranges(path: str, starts: Sequence[int], count: int) -> list[Any]:
    """Read `count` bytes at each of `starts`. A local file is mapped, which saves a copy."""
    if not count:
        return [b""] * len(starts)  # An object store would take the range to end before it starts.
    if is_url(path):
        system, inside = filesystem(path)
        stops = [start + count for start in starts]
        found: list[Any] = system.cat_ranges([inside] * len(starts), list(starts), stops)
        if errors := [error for error in found if isinstance(error, Exception)]:
            raise errors[0]
        return found
    with open(path, "rb") as file:

        def mapped(start: int) -> memoryview:
            skip = start % mmap.ALLOCATIONGRANULARITY
            pages = mmap.mmap(
                file.fileno(), skip + count, access=mmap.ACCESS_READ, offset=start - skip
            )
            return memoryview(pages)[skip:]

        return [mapped(start) for start in starts]


def natural(path: str) -> tuple[list[list[Any]], str]:
    """A sort key that puts part-2 before part-10."""
    parts = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts], path


def below_top(paths: Sequence[str]) -> list[str]:
    """Each path from the deepest folder that holds them all.

    >>> below_top(["s3://b/train/0.csv", "s3://b/test/0.csv"])
    ['train/0.csv', 'test/0.csv']
    """
    top = os.path.commonprefix(list(paths)).rfind("/") + 1  # noqa: RUF071
    return [path[top:] for path in paths]


def _listing(path: str) -> list[tuple[str, bool]] | None:
    """A folder's names, and whether each is a folder; None for a file."""
    if not is_url(path):
        if not os.path.isdir(path):
            os.stat(path)
            return None
        return [(entry.name, entry.is_dir()) for entry in os.scandir(path)]
    system, inside = filesystem(path)
    if system.info(inside)["type"] != "directory":
        return None
    return [
        (entry["name"].rstrip("/").rpartition("/")[2], entry["type"] == "directory")
        for entry in system.ls(inside, detail=True)
        if entry["name"].rstrip("/") != inside
    ]


def names_in(folder: str) -> list[str]:
    """Every name in a folder; none if it cannot be listed."""
    try:
        return [name for name, _ in _listing(folder) or ()]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _within(path: str, listing: list[tuple[str, bool]], suffixes: Collection[str]) -> list[Found]:
    if any(name in ZARR_MARKERS for name, _ in listing):
        return [Found(path, zarr=True)]
    found = []
    for name, folder in sorted(listing, key=lambda entry: natural(entry[0])):
        inner = f"{path}/{name}"
        if name.startswith((".", "_")):
            continue
        if not folder:
            found += [Found(inner)] if name.lower().endswith(tuple(suffixes)) else []
        elif not _is_run(inner) and not _loops(inner):
            found += _within(inner, _listing(inner) or [], suffixes)
    return found


def _loops(path: str) -> bool:
    """Whether a folder is a link to one that holds it."""
    if is_url(path) or not os.path.islink(path):
        return False
    target = os.path.realpath(path)
    return any(os.path.realpath(parent) == target for parent in PurePath(path).parents)


def listed(suffixes: Collection[str]) -> str:
    """Suffixes for a message, without the compressed form of each."""
    plain = [one for one in suffixes if not one.endswith(compression.SUFFIXES)]
    return ", ".join([*plain, "Zarr"])


def _is_run(path: str) -> bool:
    """Whether a folder is a run's, which is no part of an input that it was put inside."""
    try:
        with open_file(f"{path}/zarr.json") as file:
            return b'"daskdedup_format"' in file.read(4096)
    except FileNotFoundError:
        return False


def expand(path: str, suffixes: Collection[str]) -> list[Found]:
    """A file itself, or the files with those suffixes in a folder or glob, in natural order."""
    try:
        listing = _listing(path)
    except (FileNotFoundError, NotADirectoryError):
        if glob.escape(path) == path:
            raise InputError(f"{path}: no such file or folder") from None
        return _matches(path, suffixes)
    except PermissionError:
        raise InputError(f"{path}: permission denied") from None
    except OSError as error:
        if error.errno not in (errno.ENAMETOOLONG, errno.ELOOP):
            raise
        raise InputError(f"{path:.200}: no such file or folder ({error.strerror})") from None
    if listing is None and not is_url(path) and not os.path.isfile(path):
        raise InputError(f"{path} is a pipe or a device, and inputs are read twice: save it first")
    with reading(path, "folder"):
        found = [Found(path)] if listing is None else _within(path, listing, suffixes)
    if not found:
        raise InputError(f"{path} holds no file of a known format ({listed(suffixes)})")
    return found


def _remote_matches(pattern: str) -> dict[str, str]:
    """The URL and the type of each match.

    A file system's own names lack the host, the port and the account, so each URL starts as the
    pattern does, up to the folder in which its wildcards begin.
    """
    system, inside = filesystem(pattern)
    fixed = re.split(r"[*?[]", inside, maxsplit=1)[0]
    folder = fixed[: fixed.rfind("/") + 1]
    start, within = pattern.removesuffix(inside[len(folder) :]), folder.lstrip("/")

    def url(name: str) -> str:
        if start != pattern and name.lstrip("/").startswith(within):
            return start + name.lstrip("/").removeprefix(within)
        return str(system.unstrip_protocol(name))

    return {url(name): entry["type"] for name, entry in system.glob(inside, detail=True).items()}


def _matches(pattern: str, suffixes: Collection[str]) -> list[Found]:
    if not is_url(pattern):
        paths, folders = glob.glob(pattern, recursive=True), set()
    else:
        kinds = _remote_matches(pattern)
        paths = list(kinds)
        folders = {path.rstrip("/") for path in paths if kinds[path] == "directory"}
    found = []
    for path in sorted((path.rstrip("/") for path in paths), key=natural):
        if path.rpartition("/")[2].startswith((".", "_")) and "*" in pattern.rpartition("/")[2][:1]:
            continue
        # Spark names a folder of shards as if it were one file.
        folder = path in folders if is_url(path) else os.path.isdir(path)
        if folder and not _is_run(path):
            found += _within(path, _listing(path) or [], suffixes)
        elif not folder and path.lower().endswith(tuple(suffixes)):
            found.append(Found(path))
    if not found:
        raise InputError(f"{pattern} matches no file of a known format")
    return list(dict.fromkeys(found))


def stamp(found: Found, first_release: bool = False) -> list[Any]:
    """What changes whenever the content does. The `first_release` knew fewer stores' versions."""
    if is_url(found.path):
        system, inside = filesystem(found.path)
        entries = system.find(inside, detail=True) if found.zarr else {inside: system.info(inside)}
        return [
            [name, entry["size"], *_version(entry, first_release)]
            for name, entry in sorted(entries.items())
        ]
    # The change time too: copying tools can restore the other.
    states = ((path, os.stat(path)) for path in members(found))
    return [[path, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for path, s in states]


def _version(entry: dict[str, Any], first_release: bool) -> list[str]:
    usual = [str(entry[key]) for key in _VERSION_FIELDS if key in entry]
    other = [str(entry[key]) for key in _OTHER_VERSION_FIELDS if entry.get(key)]
    return usual if usual or first_release else other[:1]


def members(found: Found) -> list[str]:
    """A file itself, or every file in a Zarr folder."""
    if not found.zarr:
        return [found.path]
    if is_url(found.path):
        system, inside = filesystem(found.path)
        return [found.path + name.removeprefix(inside) for name in system.find(inside)]
    paths, seen = [], set()
    for top, folders, names in os.walk(found.path, followlinks=True):
        if (real := os.path.realpath(top)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        paths += [f"{top}/{name}" for name in sorted(names)]
    return paths


def digest(found: Found, first_release: bool = False) -> str:
    """The stamp, in short."""
    try:
        return xxhash.xxh3_128_hexdigest(repr(stamp(found, first_release)).encode())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{found.path}: no such file") from None


def size(path: str) -> int:
    if not is_url(path):
        return os.path.getsize(path)
    system, inside = filesystem(path)
    return int(system.size(inside))


def is_empty(found: Found) -> bool:
    """Whether a file has no bytes at all, as some writers leave a shard that got no rows."""
    return not found.zarr and not size(found.path)


def each(function: Callable[[_Given], _Result], items: Iterable[_Given]) -> list[_Result]:
    """Map a function on threads, since opening many files is mostly waiting.

    After a failure, the calls that are running end at their next `stop_if_unwanted`. Ctrl-C does
    not even wait for that.
    """
    unwanted, patient = threading.Event(), True
    pool = ThreadPoolExecutor(_OPENING_THREADS, "", setattr, (_THREAD, "unwanted", unwanted))
    try:
        return list(pool.map(function, items))
    except KeyboardInterrupt:
        patient = False
        raise
    finally:
        unwanted.set()
        pool.shutdown(wait=patient, cancel_futures=True)


def stop_if_unwanted() -> None:
    """End a long pass over a file, if it runs in an `each` that has failed or was interrupted."""
    if (unwanted := getattr(_THREAD, "unwanted", None)) and unwanted.is_set():
        raise CancelledError
