"""A finished result, read block by block."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.errors import DamageError, DaskdedupError
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray, described
from daskdedup.store.dataset import DEDUP_BLANKS, REFERENCE_BLANKS
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import MANIFEST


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
    def clustering(self) -> dict[str, Any]:
        """The arrays of the last step that clustered the rows; empty if none did."""
        prunes, dedups = self.manifest["prunes"], self.manifest["dedups"]
        last = prunes[-1] if prunes and prunes[-1]["after"] == len(dedups) else self.dedup
        return dict(last["arrays"]) if last else {}

    @property
    def columns(self) -> list[str]:
        """The names that `column` takes, in the order of an export."""
        return [*DEDUP_BLANKS, *(REFERENCE_BLANKS if self.manifest["references"] else ())]

    def array(self, entry: dict[str, Any]) -> StoredArray:
        return described(self.root, entry)

    def column(self, name: str, block: int, last_only: bool = False) -> Array:
        """A block of one of `columns`, blank for a row that has no such value.

        A score is from the last deduplication that gave the row one. Clusters and distances are
        all from the last step that clustered, so that they agree with its centroids.
        """
        if name in REFERENCE_BLANKS:
            sources = [self.manifest["matches"]]
        elif name in ("cluster", "distance"):
            sources = [self.clustering]
        else:
            sources = [d["arrays"] for d in self.manifest["dedups"][-1 if last_only else 0 :]]
        start, stop = self.layout.bounds(block)
        values = np.full(stop - start, (DEDUP_BLANKS | REFERENCE_BLANKS)[name])
        for arrays in filter(None, sources):
            own = self.array(arrays[name]).read(block)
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
