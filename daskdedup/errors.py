"""Errors and warnings that carry a message for the user. Any other exception is our fault."""

import contextlib
import errno
import sys
import warnings

_NO_ROOM = "make room, or choose a folder on another disk"
_MORE_MEMORY = "free some memory, raise its limit (ulimit -v, or the job's), or use fewer workers"
# What is wrong with the machine, and the remedy, by the system's number for it.
_SHORTAGES = {
    errno.ENOSPC: ("the disk is full", _NO_ROOM),
    errno.EDQUOT: ("your disk quota is used up", _NO_ROOM),
    errno.EFBIG: ("a file is larger than is allowed", "raise ulimit -f, or choose another disk"),
    errno.EROFS: ("the file system is read-only", "choose a folder that can be written"),
    errno.EACCES: ("permission was denied", "change the permissions, or choose another folder"),
    errno.EMFILE: ("too many files are open", "raise ulimit -n"),
    errno.ENFILE: ("the machine has too many files open", "wait for other programs to end"),
    errno.ENOMEM: ("memory ran out", _MORE_MEMORY),
    errno.EAGAIN: (
        "no more threads or processes can be started",
        "raise the limit on memory (ulimit -v) or on processes (ulimit -u), or use fewer workers",
    ),
}
# Python, the loader of libraries and Arrow give these failures no number.
_WORDS = {
    "can't start new thread": errno.EAGAIN,
    "Failed to launch worker thread": errno.EAGAIN,
    "failed to map segment": errno.ENOMEM,
    "cannot map zero-fill pages": errno.ENOMEM,
    "can't allocate memory": errno.ENOMEM,
    "Cannot allocate memory": errno.ENOMEM,
    "No usable temporary directory": errno.EROFS,
}


class DaskdedupError(Exception):
    """A failure with a known cause, which the message names."""


class InputError(DaskdedupError, ValueError):
    """Bad usage or bad input. The command line exits with 2."""


class DamageError(DaskdedupError):
    """A file of a run folder is missing or fails its checksum."""


def newer_format(what: str, found: int, newest: int) -> InputError:
    """The error for something stored that a later release wrote."""
    return InputError(
        f"{what} has format {found}, and this daskdedup reads up to {newest}: upgrade daskdedup"
    )


def shortage(error: BaseException | None) -> str | None:
    """What the machine lacked and how to go on, if that is the cause of an error.

    >>> shortage(OSError(errno.EMFILE, "Too many open files", "a.csv"))
    'too many files are open (a.csv): raise ulimit -n, and run the same command to go on'
    """
    if error is None:
        return None
    number = next((n for words, n in _WORDS.items() if words in str(error)), None)
    detail = ""
    if isinstance(error, MemoryError):
        number, detail = errno.ENOMEM, str(error)
    elif isinstance(error, OSError) and error.errno in _SHORTAGES:
        number, detail = error.errno, error.filename
    if number is None:
        return shortage(error.__cause__ or error.__context__)
    fault, remedy = _SHORTAGES[number]
    where = f" ({detail!s:.300})" if detail else ""
    return f"{fault}{where}: {remedy}, and run the same command to go on"


def warn(
    message: str,
    category: type[Warning] = RuntimeWarning,
    *,
    line: bool = False,
    stacklevel: int = 1,
) -> None:
    """Tell the user of a problem that does not stop the work.

    Commands, and runs that show their progress, ask for a `line` on standard error. Otherwise it
    is a Python warning, with `stacklevel` counted from the caller as `warnings.warn` counts it.
    """
    if line:
        say(f"warning: {message}")
    else:
        warnings.warn(message, category, stacklevel=stacklevel + 1)


def say(message: str) -> None:
    """Write a line to standard error. A closed terminal must not end a run."""
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)
