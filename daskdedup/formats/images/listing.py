"""Listing an image folder, in the order of torchvision's `ImageFolder`."""

import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from daskdedup.atomic import new_file
from daskdedup.errors import InputError, warn
from daskdedup.formats.images.decoding import can_open
from daskdedup.formats.media_names import CLIPS, OTHER_IMAGES, TORCHVISION, is_hidden, kind_of
from daskdedup.formats.records import Media
from daskdedup.locks import locked
from daskdedup.paths import absolute, is_url

_CACHE_FORMAT = 2
# A second change within one tick of the file system's clock leaves a folder's times as they were.
_TICK_NS, _WHOLE_SECONDS_TICK_NS = 20_000_000, 2_000_000_000

#: Each folder's relative path and its change times; None where they are too recent to trust.
_Stamps = dict[str, list[int] | None]
_NONE = pa.array([], pa.large_binary())
_IMAGES = Media("image")


@dataclass(frozen=True, eq=False)
class Listing:
    """The images under `root`, in three arrays that forked workers share.

    Class c has rows `starts[c]` to `starts[c + 1]`. `names` holds relative paths as the file
    system's bytes. A folder whose subfolders hold no images has no classes. `others` are the files
    that are not listed, but for hidden ones.
    """

    root: str
    classes: tuple[str, ...]
    starts: NDArray[np.int64]
    names: pa.LargeBinaryArray
    others: pa.LargeBinaryArray = field(default_factory=lambda: _NONE)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"others": _NONE, **state})  # Release 0.1.0's pickles have none.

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
        """Each row's index in `classes`; -1 for one that is in no class folder."""
        rows = np.arange(*slice(start, stop).indices(len(self)))
        labels = np.searchsorted(self.starts, rows, side="right").astype(np.int64) - 1
        return labels if self.classes else np.full_like(labels, -1)

    def take(self, rows: NDArray[Any]) -> Self:
        """A copy with only these rows, which ascend. It keeps every class and label."""
        starts = np.searchsorted(rows, self.starts).astype(np.int64)
        return replace(self, starts=starts, names=self.names.take(rows), others=_NONE)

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
    media: Media = _IMAGES,
) -> Listing:
    """The images or clips in the class folders of `root`, or in `root` itself if they hold none.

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
    listing = _walk(root, media)[0] if cache is None else _cached(root, absolute(cache), media)
    suffixes = ", ".join(_suffixes(media))
    if not len(listing):
        others = sum(kind_of(os.fsdecode(n)) == media.kind for n in listing.others.to_pylist())
        hint = f": --copies also reads other formats, of which it has {others:,} files"
        raise InputError(
            f"{root} holds no {media.kind} ({suffixes}) in class folders"
            + hint * bool(others and not media.every)
        )
    empty = [listing.classes[c] for c in np.flatnonzero(np.diff(listing.starts) == 0)]
    if empty and not allow_empty:
        more = f" and {len(empty) - 5:,} more" if len(empty) > 5 else ""
        raise InputError(
            f"{root}: no image ({suffixes}) in the class folder {', '.join(empty[:5])}{more}. "
            "Every folder takes a label: remove it, or pass allow_empty=True to keep its label"
        )
    return listing


def _suffixes(media: Media) -> tuple[str, ...]:
    if media.kind == "video":
        return CLIPS
    return (*TORCHVISION, *filter(can_open, OTHER_IMAGES)) if media.every else TORCHVISION


def _times(path: str) -> list[int]:
    state = os.stat(path)
    return [state.st_mtime_ns, state.st_ctime_ns]


def _scan(root: str, inside: str, stamps: _Stamps) -> tuple[list[str], list[str]]:
    """A folder's subfolders and files, sorted."""
    path = os.path.join(root, inside) if inside else root
    folders, found = list[str](), list[str]()
    try:
        times = _times(path)
        tick = _TICK_NS if times[1] % 10**9 else _WHOLE_SECONDS_TICK_NS
        stamps[inside] = None if abs(time.time_ns() - times[1]) < tick else times
        with os.scandir(path) as entries:
            for entry in entries:
                (folders if entry.is_dir() else found).append(entry.name)
    except OSError as error:
        if is_hidden(f"{inside}/"):
            return [], []
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    return sorted(folders), sorted(found)


def _descend(
    root: str, inside: str, stamps: _Stamps, above: frozenset[tuple[int, int]]
) -> Iterator[tuple[str, list[str]]]:
    folders, found = _scan(root, inside, stamps)
    state = os.stat(os.path.join(root, inside))
    place = (state.st_dev, state.st_ino)
    if state.st_ino and place in above:
        if is_hidden(f"{inside}/"):
            return
        raise InputError(f"{root}/{inside} is a link to a folder above it: remove the link")
    yield inside, found
    for name in folders:
        yield from _descend(root, f"{inside}/{name}", stamps, above | {place})


def _walk(root: str, media: Media) -> tuple[Listing, _Stamps]:
    stamps: _Stamps = {}
    (classes, own), suffixes = _scan(root, "", stamps), _suffixes(media)
    loose, beside = _sorted_out(own, suffixes)
    parts, others, filled = [], [beside], False
    for name in classes:
        # By the whole path, as torchvision sorts: "a", "a-b", "a/b".
        folders = sorted(_descend(root, name, stamps, frozenset()))
        paths = [f"{inside}/{file}" for inside, found in folders for file in found]
        listed, rest = _sorted_out(paths, suffixes)
        parts.append(listed)
        others.append(rest)
        filled = filled or any(not is_hidden(os.fsdecode(path.as_py())) for path in listed)
    if not filled and (len(loose) or not classes):
        return Listing(root, (), np.zeros(1, np.int64), loose, pa.concat_arrays(others)), stamps
    # torchvision leaves out the images that lie beside class folders.
    if not media.every and media.kind == "image":
        loose, others[0] = _sorted_out(own, ())
    starts = np.cumsum([len(loose), *map(len, parts)], dtype=np.int64)
    names = pa.concat_arrays([loose, *parts])
    return Listing(root, tuple(classes), starts, names, pa.concat_arrays(others)), stamps


def _sorted_out(paths: list[str], suffixes: tuple[str, ...]) -> tuple[pa.Array, pa.Array]:
    """The files with those suffixes, and the others that are not hidden."""
    listed, others = [], []
    for path in paths:
        if path.lower().endswith(suffixes):
            listed.append(os.fsencode(path))
        elif not is_hidden(f"{path}/"):
            others.append(os.fsencode(path))
    return pa.array(listed, pa.large_binary()), pa.array(others, pa.large_binary())


def _cached(root: str, cache: str, media: Media) -> Listing:
    """A cached listing has no `others`."""
    if os.path.realpath(cache).startswith(os.path.join(os.path.realpath(root), "")):
        raise InputError(f"the cache {cache} would be a class of {root}: put it outside")
    name = xxhash.xxh3_64_hexdigest(os.fsencode(root + "\0" * media.every))
    path = os.path.join(cache, f"listing-{name}.arrow")
    if (listing := _load(root, path)) is not None:
        return listing
    try:
        os.makedirs(cache, exist_ok=True)
        with locked(f"{path}.lock"):
            if (listing := _load(root, path)) is None:
                listing, stamps = _walk(root, media)
                _save(listing, stamps, path)
    except OSError as error:
        warn(f"the listing of {root} is not cached in {cache}: {error}", UserWarning, stacklevel=3)
    return _walk(root, media)[0] if listing is None else listing


def _save(listing: Listing, stamps: _Stamps, path: str) -> None:
    """Cache a listing as one Arrow file, followed by a hash of it."""
    fields = {
        "format": _CACHE_FORMAT,
        "classes": listing.classes,
        "starts": listing.starts.tolist(),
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
    return Listing(root, tuple(fields["classes"]), starts, batch.column(0))
