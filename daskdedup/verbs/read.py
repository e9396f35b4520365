"""`read` and `embed`, with which every pipeline starts: open the input, then store it."""

import contextlib
import os

from daskdedup.embedding.job import Job, open_job
from daskdedup.errors import InputError
from daskdedup.execute.resources import Resources
from daskdedup.execute.stage import Runner
from daskdedup.formats import files
from daskdedup.formats.files import Found
from daskdedup.formats.registry import SUFFIXES
from daskdedup.ingest.input import Input
from daskdedup.ingest.source import Source, check_hints, open_source, with_ids
from daskdedup.ingest.vectors import ingest, source_layout
from daskdedup.results.manifest import Counts, Manifest, Origin
from daskdedup.store.dataset import Dataset
from daskdedup.store.ids import Ids
from daskdedup.verbs.base import Outlook, Underway
from daskdedup.version import __version__


def open_input(given: Input) -> Source:
    """Open raw items with their model, stores that `embed` wrote, or plain vectors."""
    if given.raw:
        return open_job(given)
    if found := _with_zarr(given.paths):
        from daskdedup.embedding.read_store import open_stores

        if (stores := open_stores(found, given.vectors)) is not None:
            # A store was given the ids that its records have, if they have any.
            if given.ids is None and given.ids_file is None:
                return stores
            dim = check_hints(given.vectors, given.dim, given.dtype).dim
            return with_ids(stores.of_width(dim), given.ids, given.ids_file)
    named = given.paths or given.data
    hints = {"dim": given.dim, "dtype": given.dtype}
    return open_source(named, given.vectors, given.ids, given.ids_file, **hints)


def _with_zarr(paths: tuple[str, ...]) -> list[Found]:
    """What the paths hold, if any of it is Zarr and so may be a store."""
    if all(map(os.path.isfile, paths)):
        return []
    # What cannot be listed gets its error from the readers.
    with contextlib.suppress(InputError):
        found = [one for path in paths for one in files.expand(path, SUFFIXES)]
        return found if any(one.zarr for one in found) else []
    return []


def check(given: Input, resources: Resources) -> Outlook:
    """The outlook from which the first verb starts."""
    source, ids = open_input(given), None
    if source.ids is not None:
        # Imported here: plain arrays need no Arrow, which takes a while to load.
        from daskdedup.ingest.columns import find_ids

        ids = find_ids(source)
    return Outlook(
        given,
        source,
        resources,
        ids,
        width=source.width if source.rows else None,
        model=source.model,
        inputs=tuple(found.path for found in source.found),
        side_files=(given.ids_file,) if given.ids_file else (),
    )


def store_ids(runner: Runner, source: Source, outlook: Outlook) -> Ids:
    if outlook.ids is None or not source.rows:
        return Ids(None, source_layout(source))
    from daskdedup.ingest import columns

    return columns.store_ids(runner, source, outlook.ids)


def load(runner: Runner, source: Source, on_invalid: str) -> tuple[Dataset, Source]:
    """Store the vectors. The source comes back with whatever embedding it noticed."""
    if not isinstance(source, Job):
        _require_valid(source, on_invalid)
        return ingest(runner, source, on_invalid == "error"), source
    from daskdedup.embedding.stage import embed

    dataset, source = embed(runner, source)
    _require_valid(source, on_invalid)
    return dataset, source


def _require_valid(source: Source, on_invalid: str) -> None:
    if source.invalid and on_invalid == "error":
        raise InputError(
            f"{source.fault}; {source.invalid:,} invalid in all. To go on, with no new "
            'embedding, give on_invalid="drop" or "keep" (--on-invalid)'
        )


def effect(runner: Runner, outlook: Outlook) -> Underway:
    """The run from which the first step starts."""
    given, loading = outlook.given, (outlook.source, store_ids(runner, outlook.source, outlook))
    for step in outlook.steps:
        loading = step.narrow(runner, loading)
    (dataset, source), ids = load(runner, loading[0], given.on_invalid), loading[1]
    warnings, rows = list(source.warnings), dataset.layout.rows
    if ids.folder is not None:
        from daskdedup.ingest.repeats import repeated_ids

        warnings += filter(None, [repeated_ids(runner, ids)])
    manifest = Manifest(
        version=__version__,
        key=dataset.key,
        given=list(given.paths),
        inputs=[*outlook.inputs, *outlook.side_files],
        source=Origin(source.files, source.id_column, source.model, source.records),
        warnings=warnings,
        truncated=source.truncated,
        on_invalid=given.on_invalid,
        references=[],
        matches=None,
        prunes=[],
        extends=None,
        vectors=dataset.vectors.describe(runner.root),
        state=dataset.state.describe(runner.root),
        ids=None,
        dedups=[],
        ends_with_dedup=False,
        summary=Counts(
            rows, rows, 0, rows - dataset.alive, filtered=0, matched=0, pruned=0, seconds={}
        ),
        stages=[],
    )
    return Underway(runner, source, ids, dataset, manifest)
