"""An exported dataset takes its place whole, and replaces only what an earlier export wrote."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from daskdedup.atomic import PARTIAL
from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.paths import filesystem, is_url, real
from daskdedup.results.result import Result
from daskdedup.store.folder import Folder, place, writing

_INSIDE = f".daskdedup{PARTIAL}"
# In the run folder: for each folder exported, a hash of each file that was put there. Decisions
# with columns of the source look like a user's own data, so each such file has a receipt too.
RECEIPTS = "exports"


@dataclass(frozen=True)
class Destination:
    """A dataset's file or folder, `path`. It is built in the hidden folder `work`."""

    path: str
    work: Folder
    receipts: Folder

    @classmethod
    def of(cls, result: Result, target: str, folder: bool) -> "Destination":
        parent, _, name = (path := real(target)).rpartition("/")
        work = Folder(f"{parent}/.{name}{PARTIAL}")
        if folder and os.path.isdir(path) and not os.path.isdir(work.path):
            # The folder may be a disk of its own, or the only place that the user can write.
            work = Folder(path) / _INSIDE
        return cls(path, work, result.root / RECEIPTS)

    @property
    def _receipt(self) -> str:
        return xxhash.xxh3_128_hexdigest(os.fsencode(self.path))

    def require_free(self) -> None:
        """Refuse a folder that holds anything but what an export of this run left there."""
        try:
            names = set(Folder(self.path).names()) - {_INSIDE}
        except NotADirectoryError:
            raise InputError(f"{self.path} is a file: give a folder for the dataset") from None
        ours = set(self._received())
        foreign = (name for name, mark in _marks(self.path) if mark not in ours)
        # Empty folders have no mark, and are ours only where an export has been.
        bare = min(names) if names and self._receipt not in self.receipts.names() else None
        if name := next(foreign, bare):
            raise InputError(
                f'{self.path} holds "{name}", which no export of this run wrote: '
                "give a new or empty folder"
            )

    def _received(self) -> list[int]:
        try:
            data = self.receipts.read(self._receipt)
        except FileNotFoundError:
            return []
        marks: list[int] = np.frombuffer(data, "<u8", len(data) // 8).tolist()
        return marks

    def publish_file(self, built: str) -> None:
        with writing(self.path):
            place(built, self.path)

    def publish_folder(self, built: Folder) -> None:
        """Put the files of `built` in the place of an earlier export's."""
        self.require_free()
        # First, so that moves which are cut short leave nothing but files known to be ours.
        marks = [mark for folder in (self.path, built.path) for _, mark in _marks(folder)]
        with contextlib.suppress(OSError), self.receipts.create(self._receipt) as file:
            file.write(np.array(marks, "<u8").data)
        target = Folder(self.path)
        if target.local and not os.path.exists(self.path):
            place(built.path, self.path)
            return
        for name in set(target.names()) - {_INSIDE}:
            target.remove(name)
        for name in built.names() if target.local else [name for name, _ in _marks(built.path)]:
            place(built.locate(name), target.locate(name))

    def clear_work(self) -> None:
        parent, _, name = self.work.path.rpartition("/")
        Folder(parent).remove(name)


def note_file(result: Result, path: str) -> None:
    """Remember that an export wrote this file, if the run's folder can be written."""
    with contextlib.suppress(OSError), (result.root / RECEIPTS).create(_file_receipt(path)):
        pass


def is_noted(result: Result, path: str) -> bool:
    """Whether a file is still as an export of this run left it."""
    return _file_receipt(path) in (result.root / RECEIPTS).names()


def _file_receipt(path: str) -> str:
    return f"file-{files.digest(files.Found(real(path)))}"


def _marks(folder: str) -> Iterator[tuple[str, int]]:
    """Each file under a folder, and a hash of what a move keeps and an edit changes."""
    if is_url(folder):
        system, inside = filesystem(folder)
        for path, entry in system.find(inside, detail=True).items():
            name = path.removeprefix(f"{inside}/")
            yield name, xxhash.xxh3_64_intdigest(repr((name, entry["size"])).encode())
        return
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != _INSIDE]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        for path in (os.path.join(parent, name) for name in names + links):
            name, state = path[len(folder) + 1 :], os.lstat(path)
            seen = name, state.st_size, state.st_mtime_ns
            yield name, xxhash.xxh3_64_intdigest(repr(seen).encode())
