"""Where an export or a report may go: never over an input, or where it would pass for one."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import IO

from daskdedup.errors import InputError
from daskdedup.export.destination import RECEIPTS
from daskdedup.paths import lies_in, real
from daskdedup.results.kept_rows import SELECTIONS, SPLITS
from daskdedup.results.result import Result
from daskdedup.store.arrays import METADATA
from daskdedup.store.folder import Folder, tidy_parents, writing
from daskdedup.store.lease import LEASES
from daskdedup.store.manifest import ATTEMPT, MANIFEST, STAGES


def require_harmless(
    result: Result, target: str, inputs: Iterable[str] = (), folder: bool = False
) -> None:
    """Refuse a target that is, lies in or holds an input or a part of the run."""
    own = (STAGES, MANIFEST, ATTEMPT, LEASES, RECEIPTS, SELECTIONS, SPLITS, METADATA)
    goal = real(target)
    if os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target)):
        raise InputError(f"{target} is a pipe or a device, and would be replaced: give a file")
    for path in {*result.manifest.places, *inputs, *map(result.root.locate, own)}:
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


def sought(result: Result, file: str, given: Iterable[str] = ()) -> str | None:
    """A message, if the run's folders and globs, or those `given`, would find a new file."""
    if not lies_in(file, result.root.path):
        for path in (*result.manifest.given, *given):
            if _finds(path, file):
                return f"{file} would be read as a part of the input {path} next time"
    return None


def require_unsought(result: Result, file: str, given: Iterable[str] = ()) -> None:
    """Refuse to write records where the next run would read them as more input."""
    if message := sought(result, file, given):
        raise InputError(f"{message}: write outside it")


def _finds(path: str, file: str) -> bool:
    if glob.escape(path) != path and not os.path.exists(path):
        # Undocumented, but the standard library's `glob.translate` needs Python 3.13.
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
