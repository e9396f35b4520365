"""Make a local file or folder appear whole or not at all, by building it under another name."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from typing import IO

#: Ends the name of a file or folder that is still being written.
PARTIAL = ".partial"
_TEMPORARY = re.compile(r"\..*\.[0-9a-f]{12}" + re.escape(PARTIAL), re.DOTALL)


def is_partial(name: str) -> bool:
    """Whether `building` chose this name for something that it had not finished."""
    return _TEMPORARY.fullmatch(name) is not None


@contextlib.contextmanager
def building(
    target: str | os.PathLike[str],
    *,
    name: str = "",
    exclusive: bool = False,
    already_built: Callable[[], object] = lambda: False,
) -> Iterator[str]:
    """Lend a path beside `target`. What the block makes there becomes `target`, or is deleted.

    The path ends in `name`, if one is given. With `exclusive`, a file does not replace another,
    and FileExistsError is raised. A failure to take the target's place is no error if
    `already_built()` says that another process was quicker.
    """
    parent, base = os.path.split(target)
    path = os.path.join(parent, name or f".{base[:64]}.{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        yield path
        try:
            (_link if exclusive else os.replace)(path, os.fspath(target))
        except OSError:
            if not already_built():
                raise
    finally:
        with contextlib.suppress(OSError):
            try:
                os.unlink(path)
            except (IsADirectoryError, PermissionError):  # macOS says the second of a folder.
                shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def new_file(target: str, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that takes its name when the block ends. Errors of the disk name `target`."""
    path = None
    try:
        with building(target, exclusive=exclusive) as path, open(path, "wb") as file:
            yield file
    except OSError as error:
        if error.filename in (None, path) and error.errno:
            raise OSError(error.errno, error.strerror, target) from None
        raise


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        # No hard links here (FAT, some network mounts): take the name first, then fill it.
        open(target, "xb").close()
        os.replace(source, target)
