"""The steps of a pipeline, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daskdedup.stages.options import Options


@dataclass(frozen=True)
class Map:
    function: Callable[[Any], Any]
    version: str | None


@dataclass(frozen=True)
class Filter:
    function: Callable[[Any], Any]
    version: str | None


Step = Map | Filter | Options
