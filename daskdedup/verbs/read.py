"""`read` and `records`, with which every pipeline starts: open the input, then store it."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace

from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.execute.resources import Resources
from daskdedup.execute.stage import Runner
from daskdedup.formats import files
from daskdedup.formats.doubts import order_warnings, split_warnings
from daskdedup.formats.files import Found
from daskdedup.formats.records import Stamped
from daskdedup.formats.registry import SUFFIXES
from daskdedup.ingest.checksums import with_checksums
from daskdedup.ingest.input import Input
from daskdedup.ingest.source import Source, check_hints, open_source, with_ids
from daskdedup.ingest.vectors import blank, ingest, require_valid, source_layout
from daskdedup.paths import forget_listings
from daskdedup.results.manifest import Counts, Manifest, Origin
from daskdedup.results.result import open_result
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.ids import Ids
from daskdedup.store.manifest import is_run
from daskdedup.store.records import TableEntry
from daskdedup.verbs.base import Outlook, Shape, Underway
from daskdedup.verbs.rerun import Earlier, carry, open_earlier
from daskdedup.version import __version__

# Of a long list of inputs, only this many are asked whether they are runs.
_LOOKED_AT = 2


def open_input(given: Input) -> Source:
    """Open a run, records, stores that `embed` wrote, or plain vectors."""
    forget_listings(given.paths)
    if runs := [path for path in given.paths[:_LOOKED_AT] if is_run(Folder(path))]:
        if len(given.paths) > 1 or given.ids is not None or given.ids_file or given.vectors:
            raise InputError(
                f"{runs[0]} is a run, which comes alone and with its own vectors and ids: "
                "to add rows to it, use extend (--extend)"
            )
        return open_earlier(open_result(runs[0]))
    if given.raw:
        from daskdedup.embedding.items import open_records

        return open_records(given)
    if found := with_zarr(given.paths):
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


def _is_store(given: Input) -> bool:
    """Whether what was given as records is a store, which brings its records as a run does."""
    if not given.raw or not given.paths:
        return False
    from daskdedup.embedding.store import attributes

    # The path may be a file or a glob.
    with contextlib.suppress(OSError):
        return attributes(Folder(given.paths[0])) is not None
    return False


def with_zarr(paths: tuple[str, ...]) -> list[Found]:
    """What the paths hold, if any of it is Zarr and so may be a store."""
    if all(map(os.path.isfile, paths)):
        return []
    # What cannot be listed gets its error from the readers.
    with contextlib.suppress(InputError):
        found = [one for path in paths for one in files.expand(path, SUFFIXES)]
        return found if any(one.zarr for one in found) else []
    return []


def precedent(source: Source, name: str) -> Precedent | None:
    """How a run's or a store's vectors were made."""
    return Precedent(name, source.model, source.way, source.records) if source.model else None


def check(given: Input, resources: Resources) -> Outlook:
    """The outlook from which the first verb starts."""
    source, ids = open_input(replace(given, raw=False) if _is_store(given) else given), None
    if source.ids is not None:
        # Imported here: plain arrays need no Arrow, which takes a while to load.
        from daskdedup.ingest.columns import find_ids

        ids = find_ids(source)
    runs = {}
    if isinstance(source, Earlier):
        runs = {source.result.root.path: source.rows * source.result.dataset.vectors.row_bytes}
    return Outlook(
        given,
        source,
        resources,
        ids,
        width=source.width if source.rows else None,
        model=source.model,
        dtype=source.dtype,
        kind=source.kind,
        largest=Shape(source.width, source.dtype, source.kind),
        made=precedent(source, ""),
        text=tuple(source.records.text) if source.records else (),
        inputs=(*(found.path for found in source.found), *runs),
        runs=runs,
        side_files=(given.ids_file,) if given.ids_file else (),
    )


def store_ids(runner: Runner, source: Source, outlook: Outlook) -> Ids:
    if outlook.ids is None or not source.rows:
        return Ids(None, source_layout(source))
    from daskdedup.ingest import columns

    return columns.store_ids(runner, source, outlook.ids)


def load(runner: Runner, source: Source, on_invalid: str) -> Dataset:
    """Store the vectors, or for records a blank in their place."""
    if source.kind == "none":
        return blank(runner, source)
    require_valid(source, on_invalid)
    return ingest(runner, source, on_invalid == "error")


def stored(
    runner: Runner, given: Input, source: Source, known: Iterable[Stamped] = ()
) -> tuple[Source, list[TableEntry]]:
    """The source as workers can read it. A frame is copied into the run for that."""
    source = with_checksums(runner, source, known)
    if not given.frame or not source.rows:
        return source, []
    from daskdedup.ingest.frames import store_frame

    source, entry = store_frame(runner, source)
    if source.id_column is not None and not given.ids_apart:
        source = with_ids(source, source.id_column, None)
    return source, [entry]


def effect(runner: Runner, outlook: Outlook) -> Underway:
    """The run from which the first step starts."""
    given, source = outlook.given, outlook.source
    if isinstance(source, Earlier):
        runner.watched.add(source.tables)
        dataset, ids, manifest = carry(runner, source, bool(outlook.reopens))
        inherits = manifest.summary.invalid or given.on_invalid == "error"
        if inherits and given.on_invalid not in ("error", manifest.on_invalid):
            raise InputError(
                f'on_invalid is "{given.on_invalid}", and the run that is the input has invalid '
                f'rows under "{manifest.on_invalid}": give the same'
            )
        return Underway(runner, source, ids, dataset, manifest).noting(
            version=__version__,
            on_invalid=manifest.on_invalid if inherits else given.on_invalid,
            inputs=list(dict.fromkeys([*manifest.inputs, *outlook.inputs, *outlook.side_files])),
        )
    source, columns = stored(runner, given, source, outlook.known)
    ids = store_ids(runner, source, outlook)
    for step in outlook.steps:
        source, ids = step.narrow(runner, (source, ids))
    run = begin(runner, outlook, source, ids, columns)
    if ids.folder is None:
        return run
    from daskdedup.ingest.repeats import repeated_ids

    warning = repeated_ids(runner, ids, outlook.first_row)
    return run.noting(warnings=[*run.manifest.warnings, warning]) if warning else run


def begin(
    runner: Runner, outlook: Outlook, source: Source, ids: Ids, columns: list[TableEntry]
) -> Underway:
    """Load some of the input's rows, which have those ids."""
    given = outlook.given
    dataset = load(runner, source, given.on_invalid)
    paths, rows = [found.path for found in source.found], dataset.layout.rows
    warnings = [*source.warnings, *split_warnings(given.paths, paths)]
    warnings += order_warnings(given.paths, paths) if outlook.ids is None else []
    manifest = Manifest(
        version=__version__,
        key=dataset.key,
        given=list(given.paths),
        inputs=[*outlook.inputs, *outlook.side_files],
        source=Origin(
            source.files,
            source.id_column,
            source.model,
            source.records,
            way=source.way,
            ids_apart=given.ids_apart,
            file_rows=source.file_rows,
        ),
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
        columns=columns,
        dedups=[],
        ends_with_dedup=False,
        summary=Counts(
            rows, rows, 0, rows - dataset.alive, filtered=0, matched=0, pruned=0, seconds={}
        ),
        stages=[],
    )
    return Underway(runner, source, ids, dataset, manifest)
