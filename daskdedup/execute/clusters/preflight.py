"""Checking that workers elsewhere run this version, see the files and have the device."""

import contextlib
import os
import pickle
import socket
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

from distributed import Client

from daskdedup.errors import InputError
from daskdedup.execute.progress import Progress
from daskdedup.execute.reach import one_way
from daskdedup.kernels.backend import backend
from daskdedup.paths import filesystem, forget_listings, is_url
from daskdedup.store.folder import Folder
from daskdedup.version import __version__

_PROBE = ".probe-"
# One file of a folder stands for the others, and a few folders for the rest.
_MOST_INPUTS = 16
_INSTALL = f"install daskdedup {__version__} there"

#: Each input's path and size.
_Inputs = tuple[tuple[str, int], ...]
#: Told where a worker is, and what it warns of.
Warn = Callable[[str, str], None]


def _size(path: str) -> int:
    """A file's size, or 0 for a folder. Raises if it cannot be read."""
    if is_url(path):
        system, inside = filesystem(path)
        return int(system.size(inside)) if system.info(inside)["type"] == "file" else 0
    if os.path.isdir(path):
        os.listdir(path)
        return 0
    with open(path, "rb") as file:
        return os.fstat(file.fileno()).st_size


def _sample(inputs: Sequence[str]) -> _Inputs:
    paths = list({os.path.dirname(path): path for path in inputs}.values())
    step = max(1, -(-len(paths) // _MOST_INPUTS))
    return tuple((path, _size(path)) for path in paths[::-step])


def _file_problem(folder: Folder, probe: str, inputs: _Inputs) -> str | None:
    shared = "put it on storage that every worker shares, at the same path"
    forget_listings(path for path, _ in inputs)
    for path, size in inputs:
        try:
            if _size(path) != size:
                return f"sees another file at the input's path {path}: {shared}"
        except Exception as error:  # Each fsspec back end has its own errors.
            return f"cannot read the input {path} ({_reason(error)}): {shared}"
    try:
        folder.read(probe)
    except Exception as error:
        return f"cannot see the run folder {folder.path} ({_reason(error)}): {shared}"
    try:
        folder.write_json(own := f"{_PROBE}{uuid.uuid4().hex}", None)
        folder.remove(own)
    except Exception as error:
        return f"cannot write to the run folder {folder.path} ({_reason(error)}): give it the right"
    return None


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or type(error).__name__


@lru_cache(maxsize=8)
def inspect(version: str, folder: str, probe: str, inputs: _Inputs, device: str) -> tuple[str, str]:
    """On a worker: what is wrong with it, or else nothing and the name of its back end."""
    if version != __version__:
        return f"runs daskdedup {__version__}: install daskdedup {version} there", ""
    if problem := _file_problem(Folder(folder), probe, inputs):
        return problem, ""
    try:
        return "", backend(device).name
    except InputError as error:
        return f"says: {error}", ""


def _admit(*needs: Any) -> None:
    if problem := inspect(*needs)[0]:
        raise InputError(f"a worker on {socket.gethostname()} {problem}")


def _question() -> Callable[..., Any]:
    """A function that travels by value, so that it runs where daskdedup is missing."""

    async def ask(version: str, install: str, check: bytes = b"") -> tuple[str, str, list[str]]:
        import asyncio
        import pickle
        import warnings

        def answer() -> tuple[str, str]:
            try:
                from daskdedup.version import __version__ as installed
            except ImportError as error:
                return f"cannot import daskdedup ({error}): {install}", ""
            if installed != version:
                return f"runs daskdedup {installed}: {install}", ""
            # Still pickled, because only this version of daskdedup is sure to unpickle it.
            return pickle.loads(check)() if check else ("", "")

        with warnings.catch_warnings(record=True) as caught:
            # On a thread: starting a GPU takes long enough to hold up the worker's heartbeat.
            problem, name = await asyncio.to_thread(answer)
        return problem, name, [str(warning.message) for warning in caught]

    return ask


def _workers(count: int) -> str:
    return f"{count:,} worker{'s' * (count != 1)}"


def _warning_once(progress: Progress) -> Warn:
    """Pass on each warning for the first worker that gives it, since like workers warn alike."""
    told = set[str]()

    def warn(worker: str, message: str) -> None:
        if message not in told:
            told.add(message)
            progress.warn(f"on {worker}: {message}")

    return warn


def _check(client: Client, needs: tuple[Any, ...], say: Callable[[str], None], warn: Warn) -> None:
    check = pickle.dumps(partial(inspect, __version__, *needs))
    replies: Any = client.run(_question(), __version__, _INSTALL, check, on_error="return")
    problems: dict[str, list[str]] = {}
    names, failed = Counter[str](), list[str]()
    for address, reply in sorted(replies.items()):
        if isinstance(reply, OSError):
            failed.append(address)
            continue
        if isinstance(reply, BaseException):
            reply = f"failed its check: {reply!r}", "", []
        if reply[0]:
            problems.setdefault(reply[0], []).append(address)
        names[reply[1]] += 1
        for message in reply[2]:
            warn(address, message)
    lines = [
        f"the worker at {addresses[0]}"
        + f", like {len(addresses) - 1:,} more," * (len(addresses) > 1)
        + f" {problem}"
        for problem, addresses in problems.items()
    ]
    if problem := one_way(client, failed):
        lines.append(problem)
    # The scheduler unpickles tasks too. One that blocks this call cannot be checked.
    with contextlib.suppress(ValueError):
        if problem := client.run_on_scheduler(_question(), __version__, _INSTALL)[0]:
            lines.append(f"the scheduler {problem}")
    if lines:
        raise InputError("\n".join(lines))
    if names:
        say("Device: " + ", ".join(f"{name} on {_workers(n)}" for name, n in names.most_common()))


@contextlib.contextmanager
def checked(
    client: Client, folder: Folder, inputs: Sequence[str], device: str, progress: Progress
) -> Iterator[tuple[Callable[[], None], Warn]]:
    """Check the workers that are there.

    Gives the check that later ones run before any unit, and the way to pass on their warnings.
    """
    for name in folder.names():
        if name.startswith(_PROBE):
            folder.remove(name)
    # A new name each time: a folder at the same path on another disk cannot hold it.
    folder.write_json(probe := f"{_PROBE}{uuid.uuid4().hex}", None)
    try:
        needs, warn = (folder.path, probe, _sample(inputs), device), _warning_once(progress)
        _check(client, needs, progress.say, warn)
        yield partial(_admit, __version__, *needs), warn
    finally:
        with contextlib.suppress(OSError):
            folder.remove(probe)
