"""A pipeline's input as the user described it, before anything is opened."""

from dataclasses import dataclass
from typing import Any

from daskdedup.errors import InputError
from daskdedup.formats.records import Media
from daskdedup.paths import absolute, is_path

ON_INVALID = ("error", "drop", "keep")


@dataclass(frozen=True, eq=False)
class Recipe:
    """The checked arguments of `embed`. None leaves a choice to an earlier run or a default."""

    model: Any = None
    text: tuple[str, ...] = ()
    version: str | None = None
    batch_size: int | None = None
    dim: int | None = None
    dtype: str = "float32"
    long: str | None = None
    roles: tuple[str, ...] | None = None
    #: The column of images or clips that was named, and the frames to take of a clip.
    media: Media | None = None
    frames: int | None = None
    #: Whether a folder's rows are every image that Pillow can open.
    every: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Input:
    """The checked arguments of `daskdedup.read`, `daskdedup.records` or `daskdedup.embed`."""

    #: Absolute paths and URLs. Where there are none, `data` is an array, a frame or a dataset.
    paths: tuple[str, ...]
    data: Any = None
    vectors: str | None = None
    ids: Any = None
    ids_file: str | None = None
    on_invalid: str = "error"
    dim: int | None = None
    dtype: Any = None
    #: Whether it holds records with no vectors. Only then do the fields below count.
    raw: bool = False
    #: Whether `data` is read by its columns, and whether it has no ids unless some are named.
    frame: bool = False
    numbered: bool = False
    #: How it is embedded, where that is the pipeline's first step.
    recipe: Recipe | None = None
    #: The first `embed`, wherever it stands, by which the files to open are chosen.
    sought: Recipe | None = None
    #: Whether an input with no vectors is embedded if it holds images or clips.
    or_media: bool = False

    @property
    def ids_apart(self) -> bool:
        """Whether the ids are given by themselves, and are no column of the input."""
        return self.ids_file is not None or not isinstance(self.ids, str | None)

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.paths)) or type(self.data).__name__
        return f"{'embed' if self.recipe else 'records' if self.raw else 'read'}({shown})"


def paths_or_array(source: Any) -> tuple[tuple[str, ...], Any]:
    """A source of vectors as the `paths` and the `data` of an `Input`."""
    if is_path(source):
        return (absolute(source),), None
    if not isinstance(source, list | tuple):
        return (), source
    if not source:
        raise InputError("the list of inputs is empty")
    return (tuple(map(absolute, source)), None) if all(map(is_path, source)) else ((), list(source))
