"""Where to keep files that can be made again, when the install or the home may be read-only."""

import os
import stat
import tempfile
from collections.abc import Iterator


def cache_folder(*preferred: str) -> str | None:
    """The first folder that takes a file: of `preferred`, in the user's cache, or temporary."""
    return next(filter(_takes_files, _candidates(preferred)), None)


def _candidates(preferred: tuple[str, ...]) -> Iterator[str]:
    yield from preferred
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # A user with no home, as in many containers, leaves the tilde as it is.
    if not home.startswith("~"):
        yield os.path.join(os.path.abspath(home), "daskdedup")
    if private := _private_temporary():
        yield private


def _private_temporary() -> str | None:
    """Compiled kernels are loaded from it, so it must be no one else's to write."""
    if os.name != "posix":
        return None
    try:
        folder = os.path.join(tempfile.gettempdir(), f"daskdedup-{os.geteuid()}")
        os.makedirs(folder, mode=0o700, exist_ok=True)
        state = os.lstat(folder)
    except OSError:
        return None
    own = stat.S_ISDIR(state.st_mode) and state.st_uid == os.geteuid()
    return folder if own and not state.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def _takes_files(folder: str) -> bool:
    try:
        os.makedirs(folder, exist_ok=True)
        # A full disk or quota still takes an empty file.
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"\0")
    except OSError:
        return False
    return True
