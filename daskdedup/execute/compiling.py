"""A run that has kernels to compile: saying so, and compiling the later ones ahead."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

import numba
from dask.system import CPU_COUNT
from distributed import Client, get_worker

from daskdedup.execute.progress import Progress
from daskdedup.kernels import warm_ups
from daskdedup.kernels.compiling import watched

_NOTICE = "Compiling kernels for this processor, which takes some seconds on their first use"
_TOPIC = "daskdedup-compiling"


def notice(progress: Progress) -> Callable[[], None]:
    """A function that says that kernels are being compiled, the first time that it is called."""
    return _once(partial(progress.say, _NOTICE))


def reported() -> contextlib.AbstractContextManager[None]:
    """On a worker: if a kernel is compiled in the block, tell the drivers at once."""
    return watched(_once(partial(get_worker().log_event, _TOPIC, {})))


@contextlib.contextmanager
def heard(client: Client, tell: Callable[[], None]) -> Iterator[None]:
    """Call `tell` when this process or one of the workers compiles a kernel in the block."""
    client.subscribe_topic(_TOPIC, lambda event: tell())
    try:
        with watched(tell):
            yield
    finally:
        if client.status == "running":
            client.unsubscribe_topic(_TOPIC)


@contextlib.contextmanager
def ahead(search: str | None, tell: Callable[[], None]) -> Iterator[None]:
    """Compile what the cache lacks of a search's kernels, for no longer than the block lasts.

    It takes a process, since numba compiles one function at a time in each and holds the GIL. If
    that process fails, the stages compile for themselves.
    """
    with contextlib.ExitStack() as stack:
        if CPU_COUNT > 1 and warm_ups.due(search):
            with contextlib.suppress(OSError):
                stack.callback(stack.enter_context(_start(str(search))).kill)
                tell()
        yield


def _start(search: str) -> "subprocess.Popen[bytes]":
    places = {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "NUMBA_CACHE_DIR": numba.config.CACHE_DIR,
    }
    return subprocess.Popen(
        [sys.executable or "", "-P", "-m", warm_ups.__name__, search],
        env=os.environ | places,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _once(action: Callable[[], None]) -> Callable[[], None]:
    unspent = threading.Lock()
    return lambda: action() if unspent.acquire(blocking=False) else None
