"""A pipeline as plain data: an input and the steps after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daskdedup.stages.options import Options

ON_INVALID = ("error", "drop", "keep")


@dataclass(frozen=True, eq=False)
class Input:
    """`given` is a tuple of absolute paths, or an array."""

    given: Any
    vectors: str | None
    ids: Any
    ids_file: str | None
    on_invalid: str


@dataclass(frozen=True)
class Map:
    function: Callable[[Any], Any]
    version: str | None


@dataclass(frozen=True)
class Filter:
    function: Callable[[Any], Any]
    version: str | None


Step = Map | Filter | Options
