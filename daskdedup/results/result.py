"""A finished result, read block by block."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskdedup.errors import DamageError, DaskdedupError, InputError
from daskdedup.kernels.arrays import Array
from daskdedup.paths import Path, absolute
from daskdedup.results.manifest import Arrays, Deduplication, Manifest, parse
from daskdedup.store.arrays import ArrayEntry, StoredArray
from daskdedup.store.dataset import DEDUP_BLANKS, REFERENCE_BLANKS, Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import MANIFEST, fingerprint, read_manifest


def open_result(folder: Path) -> "Result":
    root = Folder(absolute(folder, "the run folder"))
    if (stored := read_manifest(root)) is None:
        raise InputError(f"the run in {root.path} has not finished: run its command again to go on")
    return Result(root, parse(stored))


def is_blank(values: Array) -> Array:
    blank: Array = np.isnan(values) if values.dtype.kind == "f" else values < 0
    return blank


@dataclass(frozen=True, eq=False)
class Result:
    """A run folder with its manifest, through which its arrays are found."""

    root: Folder
    manifest: Manifest

    @property
    def layout(self) -> Layout:
        return self.array(self.manifest.state).layout

    @property
    def dataset(self) -> Dataset:
        """Its rows, where they lie. Invalid rows that it kept are counted, but are not alive."""
        manifest = self.manifest
        key = fingerprint(manifest.key, manifest.state.path, manifest.vectors.path)
        vectors, state = self.array(manifest.vectors), self.array(manifest.state)
        return Dataset(self.layout, vectors, state, manifest.summary.kept, key, manifest.kind)

    @property
    def ids(self) -> Ids:
        path = self.manifest.ids
        return Ids(self.root / path if path else None, self.layout, path or "")

    @property
    def dedup(self) -> Deduplication | None:
        """The last deduplication."""
        return self.manifest.dedups[-1] if self.manifest.dedups else None

    @property
    def clustering(self) -> Arrays:
        """The arrays of the last step that clustered the rows; empty if none did."""
        prunes, dedups = self.manifest.prunes, self.manifest.dedups
        last = prunes[-1] if prunes and prunes[-1].after == len(dedups) else self.dedup
        return last.arrays if last else {}

    @property
    def columns(self) -> list[str]:
        """The names that `column` takes, in the order of an export."""
        return [*DEDUP_BLANKS, *(REFERENCE_BLANKS if self.manifest.references else ())]

    def array(self, entry: ArrayEntry) -> StoredArray:
        return entry.open(self.root)

    def column(self, name: str, block: int, last_only: bool = False) -> Array:
        """A block of one of `columns`, blank for a row that has no such value.

        A score is from the last deduplication that gave the row one. Clusters and distances are
        all from the last step that clustered, so that they agree with its centroids.
        """
        if name in REFERENCE_BLANKS:
            sources = [self.manifest.matches]
        elif name in ("cluster", "distance"):
            sources = [self.clustering]
        else:
            sources = [dedup.arrays for dedup in self.manifest.dedups[-1 if last_only else 0 :]]
        start, stop = self.layout.bounds(block)
        values = np.full(stop - start, (DEDUP_BLANKS | REFERENCE_BLANKS)[name])
        # A run with no rows has no block to read.
        for arrays in filter(None, sources if len(values) else ()):
            own = self.array(arrays[name]).read(block)
            np.copyto(values, own, where=~is_blank(own))
        return values

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Tell a result that a later run replaced from one that is damaged."""
        try:
            yield
        except DamageError:
            now, own = self.root.read_json(MANIFEST), [one.path for one in self.manifest.stages]
            if isinstance(now, dict) and [one["path"] for one in now.get("stages", ())] != own:
                raise DaskdedupError(
                    f"a later run has replaced the result in {self.root.path}: open it again"
                ) from None
            raise
