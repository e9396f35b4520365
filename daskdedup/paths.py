"""Places as users name them: local paths and fsspec URLs."""

import os
from collections.abc import Iterable
from typing import Any, TypeGuard

from daskdedup.errors import InputError
from daskdedup.extras import unknown_filesystem

Path = str | os.PathLike[str]


def is_path(value: object) -> TypeGuard[Path]:
    return isinstance(value, str | os.PathLike)


def is_url(path: str) -> bool:
    return "://" in path


def require_path(name: str, value: object) -> str:
    """The argument `name` as text."""
    text = os.fspath(value) if is_path(value) else None
    if not isinstance(text, str) or "\0" in text:
        raise InputError(f"{name} is {value!r:.80}: give a path, as a str or a pathlib.Path")
    return text


def absolute(path: Path, name: str = "the path") -> str:
    """A local path made absolute, or a URL unchanged, without a closing slash."""
    text = require_path(name, path).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def real(path: str) -> str:
    """The one name of a place that links give several."""
    return path if is_url(path) else os.path.realpath(path)


def lies_in(path: str, folder: str) -> bool:
    """Whether `path` is below `folder`, by any of their names.

    >>> [lies_in(f"s3://bucket/{name}", "s3://bucket/run") for name in ("run/a", "run", "runs")]
    [True, False, False]
    """
    return real(path).startswith(real(folder).rstrip("/") + "/")


def nearest_existing(path: str) -> str:
    """An absolute local path if it exists, or else the deepest folder above it that does."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path inside it."""
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(unknown_filesystem(url, error)) from None
    return system, path


def forget_listings(paths: Iterable[str]) -> None:
    """Have those places listed anew. The Hub's client keeps its listings whatever it is told."""
    if url := next((path for path in paths if path.startswith("hf://")), None):
        # Each thread has a client of its own.
        filesystem(url)[0].clear_instance_cache()
