"""A folder of images or clips, as a table and as items."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.formats.images.listing import Listing
from daskdedup.formats.media.encoded import Encoded
from daskdedup.formats.media_names import TORCHVISION, is_hidden, kind_of, spelled
from daskdedup.formats.records import Media
from daskdedup.kernels.arrays import Array
from daskdedup.paths import is_url

#: A file's columns: its path from the root, its class's name and that class's number.
PATH, LABEL, TARGET = "id", "label", "target"
# A unit is sent the parts that it reads, so none holds a whole large listing.
_PART_FILES = 4096


@dataclass(frozen=True)
class FolderPart:
    """Some of a folder's files."""

    listing: Listing
    cuts: None = None

    @property
    def name(self) -> str:
        return self.listing.root

    @property
    def rows(self) -> int:
        return len(self.listing)

    @property
    def schema(self) -> pa.Schema:
        return self._table(0, 0).schema

    def _table(self, start: int, stop: int) -> pa.Table:
        ids, classes = {PATH: self.listing.ids(start, stop)}, self.listing.classes
        return pa.table(
            ids | (labels(self.listing.labels(start, stop), classes) if classes else {})
        )

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        yield self._table(start, stop).select(list(columns))

    def items(self, rows: Array) -> Iterator[list[Encoded]]:
        for row in rows.tolist():
            hidden = is_hidden(os.fsdecode(self.listing.names[row].as_py()))
            yield [Encoded(self.where(row), self.listing.path(row), hidden)]

    def where(self, row: int) -> str:
        return spelled(self.listing.path(row))

    def paths(self) -> Iterator[str]:
        return map(self.listing.path, range(self.rows))


def folder_parts(listing: Listing) -> tuple[FolderPart, ...]:
    return tuple(
        FolderPart(listing.take(np.arange(start, min(start + _PART_FILES, len(listing)))))
        for start in range(0, len(listing), _PART_FILES)
    )


def uncompared(listing: Listing, media: Media) -> Iterator[str]:
    """Warnings of a folder's images and clips that are no rows."""
    others = [spelled(os.fsdecode(name)) for name in listing.others.to_pylist()]
    alike = [name for name in others if kind_of(name) == media.kind]
    loose = [name for name in alike if name.lower().endswith(TORCHVISION)]
    unusual = [name for name in alike if not name.lower().endswith(TORCHVISION)]
    other = "video" if media.kind == "image" else "image"
    unlike = [name for name in others if kind_of(name) == other]
    kept = "A cleaned folder keeps them"
    if loose:
        yield (
            f"{len(loose):,} images in {listing.root} itself are in no class folder, and were left "
            f"out. {kept}, and --copies compares them"
        )
    if unusual:
        suffixes = Counter(os.path.splitext(name)[1].lower() for name in unusual)
        counts = ", ".join(f"{count:,} {suffix}" for suffix, count in sorted(suffixes.items()))
        reader = "Pillow cannot open" if media.every else "torchvision does not list"
        advice = "; pillow-heif and pillow-jxl-plugin add formats to Pillow"
        yield (
            f"images of formats that {reader} were not compared ({counts}), such as {unusual[0]}. "
            f"{kept}{advice if media.every else ', and --copies compares all that Pillow can open'}"
        )
    if unlike:
        yield (
            f"{len(unlike):,} {other} files, such as {unlike[0]}, were not compared. {kept}; "
            f"to compare those in place of the {media.kind}s, give --{other} {PATH}"
        )


def labels(targets: Any, classes: Sequence[str]) -> dict[str, pa.Array]:
    """The columns of some class numbers. A file in no class has -1, and an empty label."""
    names = pa.array([*(spelled(str(name)) for name in classes), ""], pa.large_string())
    return {LABEL: names.take(targets % len(names)), TARGET: pa.array(targets)}


def stamp(part: Any) -> str | None:
    """What changes whenever one of the files in a part's `paths` does. URLs have none."""
    digest = xxhash.xxh3_128()
    for path in part.paths():
        if is_url(path):
            return None
        try:
            state = os.stat(path)
            digest.update(b"%d %d %d," % (state.st_size, state.st_mtime_ns, state.st_ctime_ns))
        except (OSError, ValueError):
            digest.update(b",")
    return digest.hexdigest()
