"""Tables behind streams: one-dimensional .npy files, mapped on first use."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from daskdedup.errors import DamageError


@dataclass(frozen=True)
class MappedTable:
    """A one-dimensional .npy file that pickles as its path and is mapped when first read.

    `fingerprint` stands for the content: a stream over the table never reads it to hash it.
    """

    path: str
    fingerprint: str

    def __post_init__(self) -> None:
        # A loader worker or a later `chdir` must find the same file.
        object.__setattr__(self, "path", os.path.abspath(self.path))

    @cached_property
    def values(self) -> NDArray[Any]:
        """The file as a read-only array."""
        try:
            mapped = np.lib.format.open_memmap(self.path, mode="r")
        except FileNotFoundError:
            raise DamageError(f"{self.path} is missing: build the table again") from None
        except ValueError as error:
            raise DamageError(
                f"{self.path} is not a whole .npy file ({error}): remove it and build it again"
            ) from None
        if mapped.ndim != 1:
            raise DamageError(f"{self.path} has shape {mapped.shape}, a table has one dimension")
        # A plain view: indexing the memmap subclass costs a Python call each time.
        return np.asarray(mapped)

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.fingerprint)
