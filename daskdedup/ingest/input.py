"""A pipeline's input as the user described it, before anything is opened."""

from dataclasses import dataclass
from typing import Any

from daskdedup.errors import InputError
from daskdedup.paths import absolute, is_path

ON_INVALID = ("error", "drop", "keep")


@dataclass(frozen=True, eq=False, repr=False)
class Input:
    """The checked arguments of `daskdedup.read` or `daskdedup.embed`."""

    #: Absolute paths and URLs. Where there are none, `data` is an array or a dataset.
    paths: tuple[str, ...]
    data: Any = None
    vectors: str | None = None
    ids: Any = None
    ids_file: str | None = None
    on_invalid: str = "error"
    dim: int | None = None
    dtype: Any = None
    #: Whether it holds texts or images. Only then do the fields below count.
    raw: bool = False
    model: Any = None
    text: tuple[str, ...] = ()
    version: str | None = None
    batch_size: int | None = None

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.paths)) or type(self.data).__name__
        return f"{'embed' if self.raw else 'read'}({shown})"


def paths_or_array(source: Any) -> tuple[tuple[str, ...], Any]:
    """A source of vectors as the `paths` and the `data` of an `Input`."""
    if is_path(source):
        return (absolute(source),), None
    if not isinstance(source, list | tuple):
        return (), source
    if not source:
        raise InputError("the list of inputs is empty")
    return (tuple(map(absolute, source)), None) if all(map(is_path, source)) else ((), list(source))
