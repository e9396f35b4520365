"""Checks of the arguments that users give. Each refusal names the argument and its value."""

import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from daskdedup.errors import InputError


def require_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} is {value!r}: give a number from 0 to 1")
    return float(value) + 0.0


def require_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}: give a whole number of at least {least}")
    return int(value)


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}: choose from {', '.join(choices)}")


def require_known(method: str, keywords: Mapping[str, object], known: type) -> None:
    """Refuse a misspelt keyword as Python would, in the name of the method that was called."""
    if unknown := keywords.keys() - known.__annotations__.keys():
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")


def listed(value: Any) -> list[Any]:
    """A keyword that takes one value or several, as a list. None gives an empty one."""
    if value is None:
        return []
    single = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return list(value) if isinstance(value, Iterable) and not single else [value]


def column_names(keyword: str, value: Any) -> list[str]:
    names = listed(value)
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{keyword} is {value!r:.80}: give the name of a column, or a list of names"
        )
    return names
