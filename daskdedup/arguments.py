"""Checks of the arguments that users give. Each refusal names the argument and its value."""

import numbers
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from daskdedup.errors import InputError


def require_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} is {value!r}: give a number from 0 to 1")
    return float(value) + 0.0


def require_whole(
    name: str,
    value: Any,
    least: int,
    most: int | None = None,
    *,
    kind: type = numbers.Integral,
    bools: bool = False,
    most_text: str = "",
) -> int:
    """Check a whole number against its range, and return it as an int.

    It must be a `kind`, and True counts as 1 only with `bools`. The refusal writes `most` with
    commas, or else as `most_text`.

    >>> require_whole("dim", 0, 1, 65536)
    Traceback (most recent call last):
    daskdedup.errors.InputError: dim is 0: give a whole number from 1 to 65,536
    """
    whole = bools if isinstance(value, bool) else isinstance(value, kind)
    if whole and least <= int(value) and (most is None or int(value) <= most):
        return int(value)
    if most is None:
        span = f"of at least {least}"
    else:
        span = f"from {least} to {most_text or format(most, ',')}"
    raise InputError(f"{name} is {value!r}: give a whole number {span}")


def require_choice(name: str, value: Any, choices: Collection[str], *, quoted: bool = False) -> str:
    """Check that a value is one of some words, which the refusal lists, `quoted` or bare."""
    if not isinstance(value, str) or value not in choices:
        words = map(repr, choices) if quoted else choices
        raise InputError(f"{name} is {value!r}: choose from {', '.join(words)}")
    return value


def to_numpy(value: Any, floats: Literal["float", "double"] | None = None) -> Any:
    """Turn a tensor on any device into a NumPy array. Anything else is returned as it is.

    Floating-point values are first cast to the torch type `floats`. Without that, bfloat16, which
    NumPy lacks, keeps its bits in an array of type "V2".
    """
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu()
    if floats and tensor.is_floating_point():
        tensor = getattr(tensor, floats)()
    if str(tensor.dtype) == "torch.bfloat16":
        return tensor.view(sys.modules["torch"].int16).numpy().view("V2")
    return tensor.numpy()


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
