"""A folder on a local disk or behind an fsspec URL, whose files appear whole or not at all."""

import contextlib
import errno
import io
import json
import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, Any

from daskdedup.atomic import is_partial, new_file
from daskdedup.errors import InputError
from daskdedup.paths import filesystem, is_url, nearest_existing

# Larger local files are mapped, which saves copying them out of the page cache.
_MAPPED_BYTES = 1 << 20
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)


@dataclass(frozen=True)
class Folder:
    """A place for files. It pickles as its `path`, which is absolute or a URL."""

    path: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.locate(name))

    def locate(self, name: str) -> str:
        return f"{self.path}/{name}"

    @property
    def local(self) -> bool:
        return not is_url(self.path)

    def names(self) -> list[str]:
        """What the folder holds; nothing if it does not exist."""
        try:
            if self.local:
                return sorted(os.listdir(self.path))
            system, path = filesystem(self.path)
            entries = [entry.rstrip("/") for entry in system.ls(path, detail=False)]
        except FileNotFoundError:
            return []
        if entries == [path] and system.isfile(path):
            raise NotADirectoryError(self.path)
        return sorted(entry.rpartition("/")[2] for entry in entries if entry != path)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        """A file's bytes `[start:stop]`; `start` may count from the end."""
        if not self.local:
            system, path = filesystem(self.locate(name))
            if start < 0:  # Azure's file system would send it as it is, which no store takes.
                start = max(system.size(path) + start, 0)
            return memoryview(system.cat_file(path, start=start or None, end=stop))
        with open(self.locate(name), "rb") as file:
            start, stop, _ = slice(start, stop).indices(os.fstat(file.fileno()).st_size)
            if stop - start < _MAPPED_BYTES:
                file.seek(start)
                return memoryview(file.read(max(stop - start, 0)))
            page = start - start % mmap.ALLOCATIONGRANULARITY
            mapped = mmap.mmap(file.fileno(), stop - page, access=mmap.ACCESS_READ, offset=page)
            return memoryview(mapped)[start - page :]

    def create(self, name: str, exclusive: bool = False) -> AbstractContextManager[IO[bytes]]:
        """A file that takes its name only when the block ends without error.

        With `exclusive`, FileExistsError is raised if the name is taken.
        """
        target = self.locate(name)
        if not self.local:
            return _upload(target, exclusive)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        return new_file(target, exclusive)

    def read_json(self, name: str) -> Any:
        """The file's value, or None if it is missing or not JSON."""
        try:
            return json.loads(bytes(self.read(name)))
        except InputError:  # a ValueError too, but the URL's fault and not the file's
            raise
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def write_json(self, name: str, value: Any, exclusive: bool = False) -> None:
        with self.create(name, exclusive) as file:
            file.write(json.dumps(value, indent=1).encode())

    def remove(self, name: str) -> None:
        """Delete a file or a whole subfolder, if it is there."""
        target = self.locate(name)
        with contextlib.suppress(FileNotFoundError):
            if not self.local:
                system, path = filesystem(target)
                if files := system.find(path):
                    system.rm(files)
            elif os.path.isdir(target):
                shutil.rmtree(target, ignore_errors=True)
            else:
                os.unlink(target)

    def remove_if_empty(self) -> None:
        """Delete the folder if it holds nothing. Behind a URL, an empty folder does not exist."""
        if self.local:
            with contextlib.suppress(OSError):
                os.rmdir(self.path)

    def sweep(self) -> None:
        """Delete the half-written files that killed processes left."""
        for parent, _, names in os.walk(self.path) if self.local else ():
            for name in names:
                if is_partial(name):
                    Folder(parent).remove(name)

    def require_room(self, size: int) -> None:
        """Refuse a local folder that cannot grow to `size` bytes."""
        if not self.local:
            return
        free = shutil.disk_usage(nearest_existing(self.path)).free
        for parent, _, names in os.walk(self.path) if size > free else ():
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    size -= os.path.getsize(os.path.join(parent, name))
        if size > free:
            raise InputError(
                f"{self.path} needs about {size_text(size)} more, and its disk has "
                f"{size_text(free)} free: make room, or choose a folder on another disk"
            )


@contextlib.contextmanager
def writing(target: str) -> Iterator[None]:
    """Turn a place that cannot be written into an error that names it."""
    try:
        yield
    except OSError as error:
        # An object store's errors have no number: these are a bucket that is missing or not ours.
        refused = isinstance(error, PermissionError | FileNotFoundError) and error.errno is None
        if error.errno not in _UNWRITABLE and not refused:
            raise
        raise InputError(
            f"{target} cannot be written: {error.strerror or error}; choose a folder that can be"
        ) from None


@contextlib.contextmanager
def tidy_parents(path: str) -> Iterator[None]:
    """If the block fails, remove the empty folders above `path` that were not there before it."""
    parent = os.path.dirname(path)
    existing = parent if is_url(path) else nearest_existing(parent)
    try:
        yield
    except BaseException:
        while parent != existing:
            Folder(parent).remove_if_empty()
            parent = os.path.dirname(parent)
        raise


def size_text(size: float) -> str:
    """Bytes in decimal units, as memory limits are written.

    >>> size_text(1_530_000_000), size_text(8)
    ('1.5 GB', '8 B')
    """
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB")):
        if size >= 10**power:
            return f"{size / 10**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size / 1000:.0f} kB" if size >= 1000 else f"{size:.0f} B"


@contextlib.contextmanager
def _upload(url: str, exclusive: bool) -> Iterator[IO[bytes]]:
    system, path = filesystem(url)
    _make_parent(system, path)
    if exclusive:
        buffer = io.BytesIO()
        yield buffer
        system.pipe_file(path, buffer.getvalue(), mode="create")
        return
    file = system.open(path, "wb", autocommit=False)
    try:
        yield file
        file.close()
    except BaseException:
        file.discard()
        raise
    file.commit()


def place(source: str, target: str) -> None:
    """Give a whole file its name, in one step. Behind a URL it is copied, and `source` stays."""
    if not is_url(source):
        os.replace(source, target)
        return
    (system, built), (_, path) = filesystem(source), filesystem(target)
    _make_parent(system, path)
    system.cp_file(built, path)


def _make_parent(system: Any, path: str) -> None:
    """Make a file's folder, except on an object store, where that would make a bucket."""
    if not getattr(system, "async_impl", False):
        system.makedirs(path.rpartition("/")[0], exist_ok=True)
