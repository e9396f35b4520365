"""Errors and warnings that carry a message for the user. Any other exception is our fault."""

import contextlib
import sys
import warnings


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
