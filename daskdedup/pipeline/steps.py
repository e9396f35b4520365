"""The steps of a pipeline, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daskdedup.dedup.options import Options, Pruning
from daskdedup.pipeline.selection import Selection
from daskdedup.verbs.read import Input


@dataclass(frozen=True)
class Map:
    function: Callable[[Any], Any]
    version: str | None


@dataclass(frozen=True)
class Filter:
    function: Callable[[Any], Any]
    version: str | None


@dataclass(frozen=True, eq=False)
class Against:
    """`reference` is a tuple of absolute paths, an array, an `Input` or a `Selection`."""

    reference: Any
    eps: float


@dataclass(frozen=True)
class Extend:
    """`run` is the earlier run's folder."""

    run: str


Step = Map | Filter | Options | Against | Pruning | Extend


def shown(step: Step) -> str:
    """The step as the call that made it, in short."""
    if isinstance(step, Options):
        rule = "" if step.rule == "earlier" else f", rule={step.rule!r}"
        return f"dedup({step.size or f'eps={step.eps}'}, keep={step.keep!r}{rule})"
    if isinstance(step, Against):
        given = step.reference if isinstance(step.reference, tuple) else [step.reference]
        named = isinstance(step.reference, tuple | Input | Selection)
        names = map(repr, given) if named else [type(step.reference).__name__]
        return f"against({', '.join(names)}, eps={step.eps})"
    if isinstance(step, Pruning):
        return f"prune(keep_fraction={step.keep_fraction}, method={step.method!r})"
    if isinstance(step, Extend):
        return f"extend({step.run!r})"
    return f"{type(step).__name__.lower()}({getattr(step.function, '__name__', '...')})"
