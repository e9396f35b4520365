"""One run owns a folder at a time.

Leases are numbered files, and the highest number rules. Taking over means creating the next
number exclusively, which local disks, NFS and object stores all decide atomically. The owner
rewrites its file as a heartbeat; others watch for that change, so no two clocks are compared.
Each heartbeat carries the run's progress, which therefore costs no request of its own.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import psutil

from daskdedup.atomic import is_partial
from daskdedup.errors import DaskdedupError, InputError
from daskdedup.store.folder import Folder

LEASES = "lease"
HEARTBEAT_SECONDS = 2.0
#: A lease from another host is dead after this long without a heartbeat.
EXPIRY_SECONDS = 30.0
_FIELDS = {"host", "machine", "pid", "started", "token", "time"}


def _machine() -> str:
    """A name for this machine, equal for two processes only if they see the same process ids."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts += [boot.read().strip(), os.readlink("/proc/self/ns/pid")]
    return " ".join(parts)


def _started(pid: int) -> str | None:
    """What tells a live process from an earlier one with its id; None if there is none."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Time since boot: unlike the time of day it does not move when the clock is set.
        return f"{process.create_time() - psutil.boot_time():.1f}"
    except psutil.NoSuchProcess:
        return None


def _latest(leases: Folder) -> tuple[int, dict[str, Any] | None]:
    number = max((int(name) for name in leases.names() if name.isdecimal()), default=0)
    return number, _read(leases, str(number)) if number else None


def _read(leases: Folder, name: str) -> dict[str, Any] | None:
    holder = leases.read_json(name)
    return holder if isinstance(holder, dict) and holder.keys() >= _FIELDS else None


def holds_only_leases(root: Folder) -> bool:
    """Whether the folder's `lease` is one of ours, and not something of the user's."""
    leases = root / LEASES
    try:
        names = [name for name in leases.names() if not is_partial(name)]
    except NotADirectoryError:
        return False
    # One that has gone since the listing was released by its owner.
    return all(_read(leases, name) or name not in leases.names() for name in names)


def _alive_here(holder: dict[str, Any] | None) -> bool | None:
    """Whether the holder lives, if it is a process of this machine."""
    if holder is None or holder["machine"] != _machine():
        return None
    return bool(_started(holder["pid"]) == holder["started"])


class Owner(NamedTuple):
    """The process that holds a folder, and the progress in its last heartbeat, if any."""

    name: str
    progress: Any


def owner(root: Folder) -> Owner | None:
    """Who seems to be running in the folder. For display: it trusts the other host's clock."""
    _, holder = _latest(root / LEASES)
    alive = _alive_here(holder)
    if holder is not None and alive is None:
        alive = time.time() - holder["time"] < EXPIRY_SECONDS
    return Owner(_name(holder), holder.get("progress")) if holder and alive else None


def _name(holder: dict[str, Any] | None) -> str:
    return f"process {holder['pid']} on {holder['host']}" if holder else "another process"


class Lease:
    """Holds a run folder for the length of a `with` block."""

    def __init__(
        self,
        root: Folder,
        say: Callable[[str], None] = lambda _: None,
        progress: Callable[[], Any] = lambda: None,
    ) -> None:
        self._progress = progress
        self._root, self._leases, self._say = root, root / LEASES, say
        self._identity = {
            "host": socket.gethostname(),
            "machine": _machine(),
            "pid": os.getpid(),
            "started": _started(os.getpid()),
            "token": uuid.uuid4().hex,
        }
        self._number = 0
        self._lost = False
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="daskdedup-lease", daemon=True)

    def __enter__(self) -> Self:
        while True:
            number, holder = _latest(self._leases)
            if number and self._lives(number, holder):
                raise InputError(
                    f"{self._root.path} is in use by {_name(holder)}: "
                    "wait for that run, stop it, or choose another folder"
                )
            self._number = number + 1
            with contextlib.suppress(FileExistsError):
                self._write(exclusive=True)
                # Numbers start again after a release, so a slow rival may hold a lower one.
                if self._rival_lives(number):
                    self._leases.remove(str(self._number))
                else:
                    break
        self._heart.start()
        return self

    def _rival_lives(self, judged: int) -> bool:
        numbers = {int(name) for name in self._leases.names() if name.isdecimal()}
        if max(numbers, default=0) > self._number or (judged and judged not in numbers):
            return True
        for number in sorted(numbers - {self._number}):
            self._leases.remove(str(number))
        return False

    def _lives(self, number: int, holder: dict[str, Any] | None) -> bool:
        if (alive := _alive_here(holder)) is not None:
            return alive
        self._say(f"{_name(holder)} holds the folder; waiting for a sign of life from it")
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if (now := _latest(self._leases)) != (number, holder):
                return now[0] > 0
        return False

    def _write(self, exclusive: bool = False) -> None:
        beat = {**self._identity, "time": time.time(), "progress": self._progress()}
        self._leases.write_json(str(self._number), beat, exclusive)

    def _holds(self) -> bool:
        number, holder = _latest(self._leases)
        return number == self._number and (holder or {}).get("token") == self._identity["token"]

    def _beat(self) -> None:
        while not self._lost and not self._stop.wait(HEARTBEAT_SECONDS):
            # A full disk or a dropped connection may pass; the run reports it if it does not.
            with contextlib.suppress(Exception):
                self._lost = not self._holds()
                if not self._lost:
                    self._write()

    def check(self, fresh: bool = False) -> None:
        """Raise if another run has taken over, as it may while this one is suspended."""
        if self._lost or (fresh and not self._holds()):
            raise DaskdedupError(f"{self._root.path} was taken over by another run, or removed")

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            if self._holds():
                self._leases.remove(str(self._number))
                self._leases.remove_if_empty()
