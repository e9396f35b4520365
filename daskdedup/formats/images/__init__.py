"""Image folders."""

from importlib import import_module
from typing import Any

# Release 0.1.0's pickles of an `ImageFolder` look for these names here.
_MOVED = {"Listing": "listing", "decode": "decoding"}


def __getattr__(name: str) -> Any:
    if name not in _MOVED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MOVED[name]}"), name)
