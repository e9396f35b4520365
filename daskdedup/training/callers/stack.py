"""Find a library's calls on the stack, and the wrappers between its loader and a sampler."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames(*modules: str, function: str | None = None) -> Iterator[FrameType]:
    """The calls under way in these modules, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in modules and function in (None, frame.f_code.co_name):
            yield frame
        frame = frame.f_back


def wrappers(outer: Any, sampler: Any) -> list[Any]:
    """The loader and batch samplers from `outer` down to `sampler`. Empty if it reads another."""
    for name in "batch_sampler", "sampler":
        inner = getattr(outer, name, None)
        if inner is sampler:
            return [outer]
        if inner is not None and inner is not outer and (rest := wrappers(inner, sampler)):
            return [outer, *rest]
    return []
