"""What a finished run says of itself, as typed records. docs/run-folder.md explains each key.

A field with a default is left out of the file when it has that value. Keys that a later release
adds are passed over.
"""

import os
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from daskdedup.formats.records import FileRows, Media, Records, Stamped, Way
from daskdedup.formats.registry import format_of
from daskdedup.paths import is_url
from daskdedup.store.arrays import ArrayEntry
from daskdedup.store.dataset import Kind
from daskdedup.store.records import TableEntry

Arrays = dict[str, ArrayEntry]


class _Part(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Origin(_Part, frozen=True):
    """Where the rows came from: the files, their column of ids, and what embedded which records."""

    files: list[Stamped]
    ids: str | None
    model: str | None
    records: Records | None
    #: After an extension, whether the files still match the run row for row.
    aligned: bool | None = None
    way: Way | None = None
    #: Whether the ids were given apart from the records, and so are none of their columns.
    ids_apart: bool = False
    #: Whether an extension was told to add changed rows, whose ids the run had already.
    ids_reused: bool = False
    #: Empty if some rows were in no file, or were read by release 0.1.0.
    file_rows: FileRows = []

    @property
    def tables(self) -> list[Stamped]:
        """The files of its records: those that it embedded, or else the tables that it read."""
        return self.records.files if self.records else [f for f in self.files if format_of(f.path)]


class Wider(_Part, frozen=True):
    """How many more rows each wider eps would remove, estimated from the share `rate` of them."""

    rate: float
    more: list[tuple[float, int]]


class Recall(_Part, frozen=True):
    """The share of duplicates that the search found, with its 95% interval."""

    estimate: float | None
    low: float
    high: float
    sampled: int | None
    enough: bool
    target: float | None
    #: After an extension, whether the figure is the earlier run's, or that of the new rows.
    inherited: bool | None = None


class Reference(_Part, frozen=True):
    """Something that the run was held against, and how many rows that removed."""

    name: str
    eps: float
    removed: int
    #: The paths that were named, where there were several.
    given: list[str] = []
    wider: Wider | None = None
    #: Its columns of text, where they were read.
    text: list[str] = []
    #: Its images or clips, where they were embedded, and its column of ids, where one was named.
    media: Media | None = None
    ids: str | None = None
    #: The length of the runs of words that were sought, and how many of the rows only they removed.
    ngram: int | None = None
    by_ngram: int = 0
    #: Where the search was by bands, the chance that it found a match right at eps.
    recall: float | None = None
    #: Where the search was `probe`, the share of a sample's matches that it found.
    audit: Recall | None = None
    #: Its tables or tars as they were read. Release 0.1.0 recorded none.
    files: list[Stamped] = []

    @property
    def paths(self) -> list[str]:
        """Its files, folders and globs, or its run folder. A reference in memory has none."""
        return list(filter(_is_place, self.given or [self.name]))


class Asked(_Part, frozen=True):
    search: str
    recall: float


class Reached(_Part, frozen=True):
    """The eps at which a run to a count or a fraction reached that size."""

    eps: float


class Deduplication(_Part, frozen=True, kw_only=True):
    """One dedup step: its options, the search that ran, and what it found."""

    eps: float
    keep: str
    rule: str
    within: str | None
    seed: int
    asked: Asked
    search: str
    clusters: int
    #: How far the `probe` of release 0.1.0 looked into nearby clusters.
    margin: float | None
    duplicates: int
    recall: Recall
    curve: list[tuple[float, int]]
    # An extension needs these four. A step that compared no rows has none of them.
    rank: int | None = None
    start: str | None = None
    label_words: int | None = None
    calibrated: int | None = None
    size: Reached | None = None
    generation: int = 0
    cuts: int | None = None
    wider: Wider | None = None
    label: str | None
    arrays: Arrays

    @property
    def own_eps(self) -> float:
        """The eps that its own selection stands for."""
        return self.size.eps if self.size else self.eps


class Pruning(_Part, frozen=True):
    """One prune step. It came `after` that many dedups, which tells whose clusters are latest."""

    method: str
    keep_fraction: float
    removed: int
    after: int
    arrays: Arrays


class Extension(_Part, frozen=True):
    """The earlier run that this one extends, and what became of the input's rows."""

    run: str
    rows: int
    added: int
    skipped: int


class Counts(_Part, frozen=True):
    rows: int
    kept: int
    removed: int
    invalid: int
    filtered: int
    matched: int
    pruned: int
    seconds: dict[str, float]


class StageEntry(_Part, frozen=True):
    """A stage of the result, or of an attempt that is under way."""

    name: str
    path: str
    units: int
    scratch: bool
    metadata: dict[str, Any]


class Manifest(_Part, frozen=True, kw_only=True):
    version: str
    key: str
    given: list[str]
    inputs: list[str]
    source: Origin
    warnings: list[str]
    truncated: int = 0
    on_invalid: str
    references: list[Reference]
    matches: Arrays | None
    prunes: list[Pruning]
    extends: Extension | None
    vectors: ArrayEntry
    kind: Kind = "dense"
    state: ArrayEntry
    ids: str | None
    #: The columns of a frame, and then those that were assigned.
    columns: list[TableEntry] = []
    dedups: list[Deduplication]
    ends_with_dedup: bool
    summary: Counts
    stages: list[StageEntry]

    @property
    def keep_invalid(self) -> bool:
        return self.on_invalid == "keep"

    @property
    def places(self) -> set[str]:
        """Every file and folder outside the run that it was made from."""
        source, records = self.source, self.source.records
        named = [*self.inputs, source.model, self.extends.run if self.extends else None]
        named += [file.path for file in source.files]
        named += [records.root, *(file.path for file in records.files)] if records else []
        named += [reference.name for reference in self.references]
        return {path for path in named if path and _is_place(path)}


def _is_place(name: str) -> bool:
    return os.path.isabs(name) or is_url(name)


def parse(stored: dict[str, Any]) -> Manifest:
    """The manifest in a run folder's JSON, whichever release wrote it."""
    manifest = msgspec.convert(stored, Manifest)
    return _upgraded(manifest) if manifest.version == "0.1.0" else manifest


def _upgraded(old: Manifest) -> Manifest:
    """Fill in the two facts that release 0.1.0 kept only inside its messages."""
    counts = (re.match(r"([0-9,]+) of [0-9,]+ texts were truncated ", one) for one in old.warnings)
    return replace(
        old,
        truncated=sum(int(found[1].replace(",", "")) for found in counts if found),
        references=[
            replace(one, given=paths) if len(paths) > 1 and all(map(_is_place, paths)) else one
            for one, paths in ((one, one.name.split(", ")) for one in old.references)
        ],
    )
