"""Compiling kernels with numba, and keeping the machine code for later processes."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from daskdedup.cache import cache_folder
from daskdedup.locks import locked

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KERNELS = Path(__file__).parent
# `_QuickCache` leans on numba's internals. Later versions load in their own way until it is tried.
_NEWEST_NUMBA = (0, 68)
_WATCHERS: list[Callable[[], None]] = []


def compiled(function: _Function) -> _Function:
    """Compile on first use, cache on disk where anything can be written, and free the GIL."""
    folder, usual = _cache(), numba.config.CACHE_DIR
    # numba reads the setting here and not again, so the user's own functions keep theirs.
    numba.config.CACHE_DIR = folder or usual
    try:
        quick = folder is not None and numba.version_info.short <= _NEWEST_NUMBA
        cached = folder is not None and not quick
        kernel = numba.njit(cache=cached, nogil=True, error_model="numpy")(function)
        if quick and not numba.config.DISABLE_JIT:
            kernel._cache = _QuickCache(function)
            kernel.compile = functools.partial(kernel._cache.in_turn, kernel.compile)
        return cast(_Function, kernel)
    finally:
        numba.config.CACHE_DIR = usual


def awaits_compiling(kernel: Callable[..., Any]) -> bool:
    """Whether the cache lacks a kernel, and another process could put it there."""
    cache = getattr(kernel, "_cache", None)
    return isinstance(cache, _QuickCache) and not os.path.exists(cache.index)


@contextlib.contextmanager
def watched(watcher: Callable[[], None]) -> Iterator[None]:
    """Call `watcher` whenever a thread starts to compile a kernel. Loading one does not count."""
    _WATCHERS.append(watcher)
    try:
        yield
    finally:
        _WATCHERS.remove(watcher)


class _Listener(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        # A user's own functions are compiled here too, and may have no module.
        if str(started.data["dispatcher"].py_func.__module__).startswith("daskdedup."):
            for watcher in tuple(_WATCHERS):
                watcher()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Listener())


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing numba's whole compiler, and SciPy with it.

    That takes a third of a second. Kernels link to nothing but numba's runtime, and a kernel that
    is not in the cache still sets the compiler up.

    Of the processes that miss the same kernel, one compiles it, and the others wait and load it.
    Each locks callers before the kernels that they call, so no two can wait for each other.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.index: str = self._cache_file._index_path
        self._turns: list[contextlib.ExitStack] = []

    def in_turn(self, load_or_compile: Callable[[Any], Any], sig: Any) -> Any:
        """Keep the lock that a miss takes until the kernel is saved, or has failed to compile."""
        with global_compiler_lock, contextlib.ExitStack() as turn:
            self._turns.append(turn)
            turn.callback(self._turns.pop)
            return load_or_compile(sig)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        # A kernel that calls itself with other types has the lock already.
        if (found := self._load(sig, target_context)) is not None or len(self._turns) != 1:
            return found
        with contextlib.suppress(OSError):
            self._turns[0].enter_context(locked(f"{self.index}.lock"))
        return self._load(sig, target_context)

    def _load(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@functools.cache
def _cache() -> str | None:
    """A folder named for the source of every kernel.

    numba looks only at a function's own file. After an upgrade it would go on loading machine code
    with the old version of each function that it calls in another.
    """
    base = cache_folder(*filter(None, [numba.config.CACHE_DIR, str(_KERNELS / "__pycache__")]))
    digest = xxhash.xxh3_64()
    for source in sorted(_KERNELS.rglob("*.py")):
        digest.update(source.read_bytes())
    return base and f"{base}/kernels-{digest.hexdigest()}"
