"""Compiling kernels with numba, and keeping the machine code for later processes."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

from daskdedup.cache import cache_folder

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KERNELS = Path(__file__).parent


def compiled(function: _Function) -> _Function:
    """Compile on first use, cache on disk where anything can be written, and free the GIL."""
    folder, usual = _cache(), numba.config.CACHE_DIR
    # numba reads the setting here and not again, so the user's own functions keep theirs.
    numba.config.CACHE_DIR = folder or usual
    try:
        compile_ = numba.njit(cache=folder is not None, nogil=True, error_model="numpy")
        return cast(_Function, compile_(function))
    finally:
        numba.config.CACHE_DIR = usual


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
