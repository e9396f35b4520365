"""What streams and samplers take for a count, a seed, or one value a row."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskdedup.arguments import require_whole, to_numpy
from daskdedup.errors import InputError

# Leaves room in an int64 for a position plus a window of steps, or a row plus an offset.
LIMIT = 2**62


def whole(name: str, value: Any, low: int = 0, high: int = LIMIT) -> int:
    """Read a count or a position, which may be a whole float such as 1e9, or a tensor."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} is {value!r}: give a whole number") from None
    return require_whole(name, number, low, high, most_text="2**62" if high == LIMIT else str(high))


def seed_number(value: Any) -> int:
    """A seed: any signed or unsigned 64-bit integer."""
    return whole("seed", value, -(2**63), 2**64 - 1)


def refuse_selection(name: str, value: Any) -> None:
    """Refuse a run's selection, which is one call short of a stream."""
    if callable(getattr(value, "stream", None)):
        raise InputError(f"{name} is a {type(value).__name__}: give its .stream()")


def vector(name: str, values: Any) -> NDArray[Any]:
    """A list, array, tensor (on any device) or Zarr array as a one-dimensional NumPy array."""
    values = to_numpy(values, "double")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} do not form an array ({error}): give one value a row") from None
    if array.ndim != 1:
        found = (
            f"have shape {array.shape}" if array.ndim else f"are of type {type(values).__name__}"
        )
        raise InputError(f"{name} {found}: give a list or an array with one value a row")
    return array


def amounts(
    name: str, values: Any, start: int = 0, out: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """A float64 copy of finite numbers, none negative. Errors count rows from `start`."""
    array = vector(name, values)
    try:
        if array.dtype.kind not in "biufO":
            raise TypeError
        numbers = np.empty(len(array)) if out is None else out
        numbers[:] = array
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} have type {array.dtype}: give real numbers") from None
    if len(numbers) and not (numbers.min() >= 0 and numbers.max() < np.inf):
        first = int(np.argmin((numbers >= 0) & (numbers < np.inf)))
        raise InputError(
            f"{name}[{start + first}] is {array[first]}: {name} must be finite and not negative"
        )
    return numbers
