"""The classes that release 0.1.0's pickles name, where today's have other names or fields.

`daskdedup.moved` sends those pickles here. Each object becomes one of today's as it is loaded.
"""

from dataclasses import replace
from typing import Any

from daskdedup.ingest import input as today
from daskdedup.pipeline.selection import Selection
from daskdedup.results import result
from daskdedup.results.manifest import parse
from daskdedup.results.selected import Size
from daskdedup.verbs.against import verb as against
from daskdedup.verbs.dedup import Dedup as Options
from daskdedup.verbs.extend.verb import Extend
from daskdedup.verbs.filter import Filter
from daskdedup.verbs.map import Map
from daskdedup.verbs.prune import Prune as Pruning

__all__ = [
    "Against",
    "Extend",
    "Filter",
    "Input",
    "Map",
    "Options",
    "Pruning",
    "Raw",
    "Result",
    "Size",
]


class _Old:
    """Takes the fields that were pickled, and turns into what `upgraded` makes of them."""

    upgraded: Any

    def __setstate__(self, fields: dict[str, Any]) -> None:
        new = type(self).upgraded(**fields)
        vars(self).update(vars(new))
        object.__setattr__(self, "__class__", type(new))


class Result(_Old):
    @staticmethod
    def upgraded(root: Any, manifest: dict[str, Any]) -> result.Result:
        return result.Result(root, parse(manifest))


class Raw(_Old):
    @staticmethod
    def upgraded(paths: tuple[str, ...], dataset: Any, **fields: Any) -> today.Input:
        return today.Input(paths, dataset, raw=True, recipe=today.Recipe(**fields))


class Input(_Old):
    @staticmethod
    def upgraded(given: Any, dim: int | None, dtype: Any, **fields: Any) -> today.Input:
        if isinstance(given, today.Input):
            return replace(given, **fields)
        paths, data = (given, None) if isinstance(given, tuple) else ((), given)
        return today.Input(paths, data, dim=dim, dtype=dtype, **fields)


class Against(against.Against, _Old):
    @staticmethod
    def upgraded(reference: Any, eps: float) -> against.Against:
        inner = reference._selected if isinstance(reference, Selection) else reference
        return against.Against(inner, eps)
