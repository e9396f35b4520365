"""The arrays behind streams, in memory or mapped."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from numpy.typing import NDArray

from daskdedup.streams.hashing import digest


class Table(Protocol):
    """A one-dimensional array that never changes, and a fingerprint that stands for it."""

    @property
    def values(self) -> NDArray[Any]: ...

    @property
    def fingerprint(self) -> str: ...


@dataclass(frozen=True, eq=False)
class HeldTable:
    """A table in memory. It takes over `values` and makes them read-only."""

    values: NDArray[Any]

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.values)
