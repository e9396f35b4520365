"""A pipeline's input: opening it, and getting it into the run folder."""

import contextlib
import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from daskdedup.embedding.job import Raw
from daskdedup.embedding.origin import Embedded
from daskdedup.errors import InputError
from daskdedup.formats import files
from daskdedup.formats.files import Found
from daskdedup.formats.shards import SUFFIXES
from daskdedup.ingest.source import Source, open_source
from daskdedup.paths import lies_in
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import MANIFEST

if TYPE_CHECKING:
    from daskdedup.embedding.stage import Job
    from daskdedup.execute.stage import Done, Runner
    from daskdedup.store.dataset import Dataset

ON_INVALID = ("error", "drop", "keep")


@dataclass(frozen=True)
class Loaded:
    """The stored input. `record` goes into the manifest, and `warnings` into the summary."""

    dataset: "Dataset"
    invalid: int
    record: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Input:
    """`given` is a tuple of absolute paths, an array, or raw items with their model."""

    given: Any
    vectors: str | None
    ids: Any
    ids_file: str | None
    on_invalid: str
    dim: int | None = None
    dtype: Any = None

    def __repr__(self) -> str:
        given, verb = self.given, "read"
        if isinstance(given, Raw):
            given, verb = given.paths or [given.dataset], "embed"
        if isinstance(given, tuple):
            return f"{verb}({', '.join(map(repr, given))})"
        return f"{verb}({type(given[0] if verb == 'embed' else given).__name__})"

    def open(self) -> Source:
        given = self.given
        if isinstance(given, tuple) and (found := _with_zarr(given)):
            from daskdedup.embedding.read_store import open_stores

            given = open_stores(found, self.vectors) or given
            # A store was given the ids that its records have, if they have any.
            if isinstance(given, Source) and self.ids is None and self.ids_file is None:
                return given
        options = {"dim": self.dim, "dtype": self.dtype}
        return open_source(given, self.vectors, self.ids, self.ids_file, **options)

    def model(self, source: Source) -> str | None:
        """The model that made the vectors, where that is recorded."""
        return source.model if isinstance(source, Embedded) else None

    def load(self, runner: "Runner", source: Source, ids: "Done | None") -> Loaded:
        """`ids` is the finished stage that stored the source's ids."""
        from daskdedup.ingest.vectors import ingest

        known, refuse = source if isinstance(source, Embedded) else None, self.on_invalid == "error"
        warnings = list(known.warnings) if known else []
        if known and known.job:
            dataset, known = _embed(runner, known, known.job)
            invalid, warnings = known.invalid, list(known.warnings)
        if known and known.invalid and refuse:
            raise InputError(
                f"{known.fault}; {known.invalid:,} invalid in all. To go on, with no new "
                'embedding, give on_invalid="drop" or "keep" (--on-invalid)'
            )
        if not (known and known.job):
            dataset, invalid = ingest(runner, source, refuse)
        if ids is not None:
            from daskdedup.ingest.repeats import repeated_ids

            warnings += filter(None, [repeated_ids(runner, ids, dataset.layout)])
        stamps = zip(source.found, source.identity["stamps"], strict=True)
        record = {
            "files": [{"path": found.path, "stamp": stamp} for found, stamp in stamps],
            "ids": source.id_column,
            "model": self.model(source),
            "records": known and known.records,
        }
        return Loaded(dataset, invalid, record, warnings)


def _with_zarr(paths: tuple[str, ...]) -> list[Found]:
    """What the paths hold, if any of it is Zarr and so may be a store."""
    if all(map(os.path.isfile, paths)):
        return []
    # What cannot be listed gets its error from the readers.
    with contextlib.suppress(InputError):
        found = [one for path in paths for one in files.expand(path, SUFFIXES)]
        return found if any(one.zarr for one in found) else []
    return []


def _embed(runner: "Runner", source: Embedded, job: "Job") -> "tuple[Dataset, Embedded]":
    """Run the model. The source comes back with what was noticed on the way."""
    from daskdedup.embedding import notes as embed_notes
    from daskdedup.embedding import stage as embed

    try:
        require_outside(runner.root, source)
    except InputError:
        # The folder must not stay there, unless it holds an earlier result.
        for path in () if MANIFEST in runner.root.names() else runner.stages:
            runner.root.remove(path)
        raise
    dataset, notes = embed.embed(runner, job, source)
    return dataset, replace(
        source,
        warnings=(*source.warnings, *embed_notes.warnings(notes, job.items.text)),
        fault=notes.faults[0][1] if notes.faults else None,
        invalid=notes.invalid,
    )


def require_outside(out: Folder, source: Embedded) -> None:
    """Refuse an output folder inside an image folder, where it would count as a class."""
    root = source.records and source.records["root"]
    if root and lies_in(out.path, root):
        raise InputError(f"{out.path} would be a class of the image folder {root}: put it outside")
