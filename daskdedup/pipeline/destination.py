"""Where an export goes: never over an input, and whole or not at all."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any

import numpy as np
import xxhash

from daskdedup.errors import InputError
from daskdedup.paths import filesystem, is_url, lies_in, real
from daskdedup.pipeline.kept_rows import SELECTIONS
from daskdedup.pipeline.result import Result
from daskdedup.store.arrays import METADATA
from daskdedup.store.folder import PARTIAL, Folder, place, tidy_parents, writing
from daskdedup.store.lease import LEASES
from daskdedup.store.manifest import ATTEMPT, MANIFEST, STAGES

_INSIDE = f".daskdedup{PARTIAL}"
# In the run folder: for each folder exported, a hash of each file that was put there.
_RECEIPTS = "exports"


def _paths(value: Any) -> Iterator[str]:
    """Every absolute path or URL that a manifest records."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _paths(inner)
    elif isinstance(value, str) and (os.path.isabs(value) or is_url(value)):
        yield value


def require_harmless(
    result: Result, target: str, inputs: Iterable[str] = (), folder: bool = False
) -> None:
    """Refuse a target that is, lies in or holds an input or a part of the run."""
    own = (STAGES, MANIFEST, ATTEMPT, LEASES, _RECEIPTS, SELECTIONS, METADATA)
    recorded = _paths([v for key, v in result.manifest.items() if key not in ("stages", "given")])
    goal = real(target)
    if os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target)):
        raise InputError(f"{target} is a pipe or a device, and would be replaced: give a file")
    for path in {*recorded, *inputs, *map(result.root.locate, own)}:
        for name in {real(path), f"{real(os.path.dirname(path))}/{os.path.basename(path)}"}:
            if goal == name or goal.startswith(f"{name}/"):
                raise InputError(
                    f"{target} is, or lies in, an input or a part of the run ({path}): "
                    "write elsewhere"
                )
            if folder and name.startswith(f"{goal}/"):
                raise InputError(
                    f"{target} holds an input or a part of the run ({path}): give a new folder"
                )


def given_paths(result: Result) -> list[str]:
    """The files, folders and globs that the run was given, where its manifest has them."""
    return list(result.manifest.get("given", ()))


def sought(result: Result, file: str, given: Iterable[str] = ()) -> str | None:
    """A message, if the run's folders and globs, or those `given`, would find a new file."""
    if not lies_in(file, result.root.path):
        for path in (*given_paths(result), *given):
            if _finds(path, file):
                return f"{file} would be read as a part of the input {path} next time"
    return None


def require_unsought(result: Result, file: str, given: Iterable[str] = ()) -> None:
    """For records, which would pass for more input."""
    if message := sought(result, file, given):
        raise InputError(f"{message}: write outside it")


def _finds(path: str, file: str) -> bool:
    if glob.has_magic(path) and not os.path.exists(path):
        from fsspec.utils import glob_translate

        # Within a name, two stars are one.
        pattern = re.compile(glob_translate(re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", path)))
        return pattern.match(file) is not None or any(
            pattern.match(file[: slash.start()]) and _finds_in(file[slash.end() :])
            for slash in re.finditer("/", file)
        )
    return lies_in(file, path) and _finds_in(real(file).removeprefix(real(path)))


def _finds_in(relative: str) -> bool:
    return not any(name.startswith((".", "_")) for name in PurePath(relative).parts)


@contextlib.contextmanager
def new_file(result: Result, target: str, inputs: Iterable[str] = ()) -> Iterator[IO[bytes]]:
    """A file that takes the name `target` if the block ends without error."""
    require_harmless(result, target, inputs)
    parent, _, name = target.rpartition("/")
    with writing(target), tidy_parents(target), Folder(parent).create(name) as file:
        yield file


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
        return cls(path, work, result.root / _RECEIPTS)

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
        marks = [mark for place in (self.path, built.path) for _, mark in _marks(place)]
        with contextlib.suppress(OSError), self.receipts.create(self._receipt) as file:
            file.write(np.array(marks, "<u8").data)
        target = Folder(self.path)
        if target.local and not os.path.exists(self.path):
            os.rename(built.path, self.path)
            return
        for name in set(target.names()) - {_INSIDE}:
            target.remove(name)
        for name in built.names() if target.local else [name for name, _ in _marks(built.path)]:
            place(built.locate(name), target.locate(name))

    def clear_work(self) -> None:
        parent, _, name = self.work.path.rpartition("/")
        Folder(parent).remove(name)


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
