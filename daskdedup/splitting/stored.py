"""A finished split in the run's folder, and each of its parts as a selection."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import msgspec
import numpy as np
import xxhash

from daskdedup.errors import DamageError, newer_format
from daskdedup.kernels.arrays import Array
from daskdedup.results.kept_rows import SPLITS, writable
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.splitting.options import SplitOptions
from daskdedup.store.arrays import METADATA, StoredArray
from daskdedup.store.dataset import State
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output

FORMAT = 1
_OUTCOME = "split.json"


class Outcome(msgspec.Struct, frozen=True):
    """What a split came to. docs/splits.md explains each key."""

    #: The rows of each part, in the order in which the parts are numbered.
    parts: dict[str, int]
    left_out: int
    largest_group: int
    eps: float
    exact: bool
    warnings: list[str]


@dataclass(frozen=True)
class StoredSplit:
    """Each row's part, or -1 for none."""

    part: StoredArray
    outcome: Outcome


@dataclass(frozen=True, repr=False, kw_only=True)
class PartRows(Selected):
    """The rows of one part. Their states are the run's own, so some may be duplicates."""

    part: StoredArray
    number: int

    @property
    def kept(self) -> int:
        assert self.count is not None
        return self.count

    def keeps(self, block: int) -> Array:
        inside: Array = self.part.read(block) == self.number
        return inside

    def blocks(self) -> Iterator[tuple[int, Array, Array]]:
        return ((b, self.states(b), self.keeps(b)) for b in range(self.part.layout.blocks))

    @property
    def key(self) -> str:
        content = xxhash.xxh3_128()
        for block in range(self.part.layout.blocks):
            content.update(self.keeps(block).data)
        return content.hexdigest()

    def alone(self, block: int) -> Array:
        valid = self.states(block) != State.INVALID
        return np.where(self.keeps(block) & valid, State.ALIVE, State.FILTER).astype(np.uint8)


def split_name(result: Result, options: SplitOptions, strata: str) -> str:
    """A split's place in the run folder. It never changes, so a later release finds the split."""
    key = result.manifest.key, result.manifest.on_invalid, astuple(options), strata
    return f"{SPLITS}/{fingerprint(*key)}"


def find_split(result: Result, name: str) -> StoredSplit | Folder:
    """The split if it is there and whole, and otherwise the folder to make it in."""
    if found := _open(result.root / name, result.layout):
        return found
    # Workers reach a remote run's folder, but not this machine's cache.
    folder = (writable(result) if result.root.local else result.root) / name
    return _open(folder, result.layout) or folder


def _open(folder: Folder, layout: Layout) -> StoredSplit | None:
    stored, part = folder.read_json(_OUTCOME), _array(folder, layout)
    version = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise newer_format(folder.path, version, FORMAT)
    try:
        outcome, counts = msgspec.convert(stored, Outcome), np.zeros(256, np.int64)
        for values in map(part.read, range(layout.blocks)):
            counts += np.bincount(values.view(np.uint8), minlength=len(counts))
    except (msgspec.ValidationError, DamageError):
        return None
    whole = counts[: len(outcome.parts)].tolist() == list(outcome.parts.values())
    return StoredSplit(part, outcome) if whole else None


def store_split(folder: Folder, layout: Layout, parts: Array, outcome: Outcome) -> StoredSplit:
    part = _array(folder, layout)
    folder.write_json(f"{part.name}/{METADATA}", part.metadata())
    for block in range(layout.blocks):
        Output(folder, 0).block(part, block, parts[slice(*layout.bounds(block))])
    folder.write_json(_OUTCOME, {"format": FORMAT, **msgspec.to_builtins(outcome)})
    return StoredSplit(part, outcome)


def _array(folder: Folder, layout: Layout) -> StoredArray:
    return StoredArray(folder, "part", (layout.rows,), "int8", layout.block)
