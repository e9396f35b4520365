"""Compiling kernels with numba, and keeping the machine code for later processes."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from daskdedup.cache import cache_folder

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KERNELS = Path(__file__).parent
# `_QuickCache` leans on numba's internals. Later versions load in their own way until it is tried.
_NEWEST_NUMBA = (0, 68)


def compiled(function: _Function) -> _Function:
    """Compile on first use, cache on disk where anything can be written, and free the GIL."""
    folder, usual = _cache(), numba.config.CACHE_DIR
    # numba reads the setting here and not again, so the user's own functions keep theirs.
    numba.config.CACHE_DIR = folder or usual
    try:
        quick = folder is not None and numba.version_info.short <= _NEWEST_NUMBA
        cached = folder is not None and not quick
        kernel = numba.njit(cache=cached, nogil=True, error_model="numpy")(function)
        if quick:
            kernel._cache = _QuickCache(function)
        return cast(_Function, kernel)
    finally:
        numba.config.CACHE_DIR = usual


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing numba's whole compiler, and SciPy with it.

    That takes a third of a second. Kernels link to nothing but numba's runtime, and a kernel that
    is not in the cache still sets the compiler up.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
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
