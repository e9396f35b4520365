"""A finished result, read block by block."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.errors import DamageError, DaskdedupError
from daskdedup.kernels.arrays import Array
from daskdedup.stages.layout import Layout
from daskdedup.store.arrays import StoredArray, described
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import MANIFEST

# Each per-row result of a deduplication, with its type and its value for a row that has none.
_BLANKS = {
    "score": np.float32("nan"),
    "duplicate_of": np.int64(-1),
    "cluster": np.int32(-1),
    "distance": np.float64("nan"),
}


def is_blank(values: Array) -> Array:
    blank: Array = np.isnan(values) if values.dtype.kind == "f" else values < 0
    return blank


@dataclass(frozen=True, eq=False)
class Result:
    root: Folder
    manifest: dict[str, Any]

    @property
    def layout(self) -> Layout:
        state = self.array(self.manifest["state"])
        return Layout(state.shape[0], state.block)

    @property
    def dedup(self) -> dict[str, Any] | None:
        """The facts of the last deduplication."""
        return self.manifest["dedups"][-1] if self.manifest["dedups"] else None

    @property
    def columns(self) -> list[str]:
        """The names that `column` takes, in the order of an export."""
        return list(_BLANKS)

    def array(self, entry: dict[str, Any]) -> StoredArray:
        return described(self.root, entry)

    def column(self, name: str, block: int, last_only: bool = False) -> Array:
        """A block of `score`, `duplicate_of`, `cluster` or `distance`.

        Each row has the value from the last deduplication that gave it one.
        """
        start, stop = self.layout.bounds(block)
        values = np.full(stop - start, _BLANKS[name])
        for dedup in self.manifest["dedups"][-1 if last_only else 0 :]:
            if dedup["arrays"]:
                own = self.array(dedup["arrays"][name]).read(block)
                np.copyto(values, own, where=~is_blank(own))
        return values

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Tell a result that a later run replaced from one that is damaged."""
        try:
            yield
        except DamageError:
            now = self.root.read_json(MANIFEST)
            if isinstance(now, dict) and now.get("stages") != self.manifest["stages"]:
                raise DaskdedupError(
                    f"a later run has replaced the result in {self.root.path}: open it again"
                ) from None
            raise
