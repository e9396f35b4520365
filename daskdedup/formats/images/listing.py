"""Listing an image folder, in the order of torchvision's `ImageFolder`."""

import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from daskdedup.atomic import new_file
from daskdedup.errors import InputError, warn
from daskdedup.formats.images import SUFFIXES
from daskdedup.locks import locked
from daskdedup.paths import absolute, is_url

_CACHE_FORMAT = 1
# A second change within one tick of the file system's clock leaves a folder's times as they were.
_TICK_NS, _WHOLE_SECONDS_TICK_NS = 20_000_000, 2_000_000_000

#: Each folder's relative path and its change times; None where they are too recent to trust.
_Stamps = dict[str, list[int] | None]


@dataclass(frozen=True, eq=False)
class Listing:
    """The images under `root`, in three arrays that forked workers share.

    Class c has rows `starts[c]` to `starts[c + 1]`. `names` holds relative paths as the file
    system's bytes. A folder of images with no subfolder has no classes. `loose` counts the
    images that lie beside class folders, which belong to no class and are not listed.
    """

    root: str
    classes: tuple[str, ...]
    starts: NDArray[np.int64]
    names: pa.LargeBinaryArray
    loose: int = 0

    def __len__(self) -> int:
        return len(self.names)

    def path(self, row: int) -> str:
        return os.path.join(self.root, os.fsdecode(self.names[row].as_py()))

    def ids(self, start: int = 0, stop: int | None = None) -> pa.LargeStringArray:
        """Relative paths, with forward slashes. Bytes that are not UTF-8 are spelled `\\xe9`."""
        names = self.names[start:stop]
        try:
            return names.cast(pa.large_string())
        except pa.ArrowInvalid:
            spelled = [name.decode(errors="backslashreplace") for name in names.to_pylist()]
            return pa.array(spelled, pa.large_string())

    def labels(self, start: int = 0, stop: int | None = None) -> NDArray[np.int64]:
        """Each row's index in `classes`; -1 where there are none."""
        rows = np.arange(*slice(start, stop).indices(len(self)))
        labels = np.searchsorted(self.starts, rows, side="right").astype(np.int64) - 1
        return labels if self.classes else np.full_like(labels, -1)

    def take(self, rows: NDArray[Any]) -> Self:
        """A copy with only these rows, which ascend. It keeps every class and label."""
        starts = np.searchsorted(rows, self.starts).astype(np.int64)
        return replace(self, starts=starts, names=self.names.take(rows))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the classes and names, wherever the folder lies. It reads no image."""
        digest = xxhash.xxh3_128(json.dumps(self.classes).encode())
        for start in range(0, len(self), 1 << 16):
            digest.update(b"\0".join([*self.names[start : start + (1 << 16)].to_pylist(), b""]))
        return digest.hexdigest()


def list_images(
    root: str | os.PathLike[str],
    *,
    cache: str | os.PathLike[str] | None = None,
    allow_empty: bool = False,
) -> Listing:
    """The images in the class folders of `root`, or in `root` itself if it has no folders.

    With `cache`, a folder, one process walks the tree and the others map its result. The cache
    is checked against the times of the tree's folders, so a changed tree is walked again.
    """
    for name, path in ("root", root), ("cache", "" if cache is None else cache):
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{name} is {path!r:.80}: give the path of a folder")
    root = absolute(root)
    if cache is not None and is_url(absolute(cache)):
        raise InputError(f"{cache}: the cache must be on a mounted file system")
    if is_url(root):
        raise InputError(f"{root}: an image folder must be on a mounted file system")
    listing = _walk(root)[0] if cache is None else _cached(root, absolute(cache))
    suffixes = ", ".join(SUFFIXES)
    if not len(listing):
        raise InputError(f"{root} holds no image ({suffixes}) in class folders")
    empty = [listing.classes[c] for c in np.flatnonzero(np.diff(listing.starts) == 0)]
    if empty and not allow_empty:
        more = f" and {len(empty) - 5:,} more" if len(empty) > 5 else ""
        raise InputError(
            f"{root}: no image ({suffixes}) in the class folder {', '.join(empty[:5])}{more}. "
            "Every folder takes a label: remove it, or pass allow_empty=True to keep its label"
        )
    return listing


def _times(path: str) -> list[int]:
    state = os.stat(path)
    return [state.st_mtime_ns, state.st_ctime_ns]


def _scan(root: str, inside: str, stamps: _Stamps) -> tuple[list[str], list[str]]:
    """A folder's subfolders and images, sorted."""
    path = os.path.join(root, inside) if inside else root
    folders, images = [], []
    try:
        times = _times(path)
        tick = _TICK_NS if times[1] % 10**9 else _WHOLE_SECONDS_TICK_NS
        stamps[inside] = None if abs(time.time_ns() - times[1]) < tick else times
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.is_dir():
                    folders.append(entry.name)
                elif entry.name.lower().endswith(SUFFIXES):
                    images.append(entry.name)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    return sorted(folders), sorted(images)


def _descend(
    root: str, inside: str, stamps: _Stamps, above: frozenset[tuple[int, int]]
) -> Iterator[tuple[str, list[str]]]:
    folders, images = _scan(root, inside, stamps)
    state = os.stat(os.path.join(root, inside))
    place = (state.st_dev, state.st_ino)
    if state.st_ino and place in above:
        raise InputError(f"{root}/{inside} is a link to a folder above it: remove the link")
    yield inside, images
    for name in folders:
        yield from _descend(root, f"{inside}/{name}", stamps, above | {place})


def _walk(root: str) -> tuple[Listing, _Stamps]:
    stamps: _Stamps = {}
    classes, loose = _scan(root, "", stamps)
    if not classes:
        names = pa.array(map(os.fsencode, loose), pa.large_binary())
        return Listing(root, (), np.zeros(1, np.int64), names), stamps
    parts = []
    for name in classes:
        # By the whole path, as torchvision sorts: "a", "a-b", "a/b".
        folders = sorted(_descend(root, name, stamps, frozenset()))
        paths = [os.fsencode(f"{inside}/{image}") for inside, images in folders for image in images]
        parts.append(pa.array(paths, pa.large_binary()))
    starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    return Listing(root, tuple(classes), starts, pa.concat_arrays(parts), len(loose)), stamps


def _cached(root: str, cache: str) -> Listing:
    if os.path.realpath(cache).startswith(os.path.join(os.path.realpath(root), "")):
        raise InputError(f"the cache {cache} would be a class of {root}: put it outside")
    path = os.path.join(cache, f"listing-{xxhash.xxh3_64_hexdigest(os.fsencode(root))}.arrow")
    if (listing := _load(root, path)) is not None:
        return listing
    try:
        os.makedirs(cache, exist_ok=True)
        with locked(f"{path}.lock"):
            if (listing := _load(root, path)) is None:
                listing, stamps = _walk(root)
                _save(listing, stamps, path)
    except OSError as error:
        warn(f"the listing of {root} is not cached in {cache}: {error}", UserWarning, stacklevel=3)
    return _walk(root)[0] if listing is None else listing


def _save(listing: Listing, stamps: _Stamps, path: str) -> None:
    """Cache a listing as one Arrow file, followed by a hash of it."""
    fields = {
        "format": _CACHE_FORMAT,
        "classes": listing.classes,
        "starts": listing.starts.tolist(),
        "loose": listing.loose,
        "stamps": stamps,
    }
    batch = pa.record_batch([listing.names], ["name"], metadata={"listing": json.dumps(fields)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    with new_file(path) as file:
        file.write(content := sink.getvalue())
        file.write(xxhash.xxh3_64_digest(content))


def _load(root: str, path: str) -> Listing | None:
    """The cached listing, unless it is missing, damaged or out of date."""
    try:
        with pa.memory_map(path) as file:
            content = file.read_buffer()
        if xxhash.xxh3_64_digest(content[:-8]) != content[-8:].to_pybytes():
            return None
        batch = pa.ipc.open_stream(content[:-8]).read_next_batch()
        fields = json.loads(batch.schema.metadata[b"listing"])
        if fields["format"] != _CACHE_FORMAT:
            return None
        if any(_times(os.path.join(root, name)) != was for name, was in fields["stamps"].items()):
            return None
    except (OSError, pa.ArrowException):
        return None
    starts = np.array(fields["starts"], np.int64)
    return Listing(root, tuple(fields["classes"]), starts, batch.column(0), fields["loose"])
