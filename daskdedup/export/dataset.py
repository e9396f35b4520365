"""A selection's original records, written on the workers and resumably."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import xxhash

from daskdedup.arguments import require_whole
from daskdedup.errors import InputError, warn
from daskdedup.execute.attempt import attempt
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.keywords import WorkerKeywords
from daskdedup.execute.progress import Progress
from daskdedup.execute.stage import Runner
from daskdedup.export.chosen import Chosen, has_written, store_chosen
from daskdedup.export.columns import PARTNER_ID, Decisions, rows_of
from daskdedup.export.destination import Destination
from daskdedup.export.links import PATH, export_links, shown_classes
from daskdedup.export.order import check_order
from daskdedup.export.originals import Originals, find_originals, image_places
from daskdedup.export.saved import describe_saved
from daskdedup.export.tables import ById, Partitions, export_tables
from daskdedup.export.targets import require_harmless, require_unsought
from daskdedup.export.tars import export_tars
from daskdedup.export.writers import writer_for
from daskdedup.formats import partitions, tars
from daskdedup.formats.images.listing import Listing
from daskdedup.formats.registry import format_by_name, format_of, is_only_packed
from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.store.folder import Folder, tidy_parents, writing

_LINKED_DECISIONS = "decisions.csv"


@dataclass(frozen=True)
class _Job:
    """What to export: the "kept", the "removed" or "all" rows' records."""

    selected: Selected
    rows: str
    originals: Originals

    @property
    def result(self) -> Result:
        return self.selected.result

    @property
    def added(self) -> list[str]:
        """The columns that records gain: none if they are the kept ones."""
        matched = [name for name in self.result.columns if name not in ("cluster", "distance")]
        matched.insert(matched.index("duplicate_of") + 1, PARTNER_ID)
        if not self.result.manifest.ids:
            matched.remove(PARTNER_ID)
        names = ["row", *["keep"] * (self.rows == "all"), "reason", *matched]
        return [] if self.rows == "kept" else names

    def tables(self, names: list[str]) -> Iterator[pa.Table]:
        """Those columns of the rows to write, block by block."""
        decisions = Decisions(self.result)
        for block, state, kept in self.selected.blocks():
            yield decisions.table(names, block, state, rows_of(self.rows, kept))

    def choose(
        self,
        runner: Runner,
        names: list[str],
        more: Callable[[pa.Table], pa.Table] = lambda table: table,
    ) -> Chosen:
        """Store the rows to write, with the columns named and whatever `more` appends."""
        content = xxhash.xxh3_128()
        for _, state, kept in self.selected.blocks():
            content.update(state.tobytes() + kept.tobytes())
        stages = [stage.path for stage in self.result.manifest.stages]
        manifest, listing = self.result.manifest, self.originals.listing
        key = content.hexdigest(), stages, manifest.key, manifest.on_invalid, self.rows

        def shaped(table: pa.Table) -> pa.Table:
            return more(table.rename_columns(["at", *names]))

        schema = shaped(Decisions(self.result).empty(["row", *names])).schema
        return store_chosen(
            runner,
            self.result.layout,
            schema,
            lambda: map(shaped, self.tables(["row", *names])),
            [key, names, listing and listing.fingerprint],
        )


def export_dataset(
    selected: Selected,
    target: str,
    rows: str,
    named: Any,
    shards: int | None,
    workers: WorkerKeywords,
    shown: bool,
    copy: bool = False,
) -> str:
    """Write the records, and say what they are: "records", "links", "files" or "samples"."""
    result, progress = selected.result, Progress(shown)
    # Copying needs no GPU, and a worker for each would leave cores idle.
    where = Where(**workers, device="cpu")
    job = _Job(selected, rows, originals := find_originals(result, named))
    if shards is not None and originals.kind != "tars":
        raise InputError("shards is the number of WebDataset tars to write: leave it out")
    shards = None if shards is None else require_whole("shards", shards, 1)
    single, listing = _is_one_file(target, originals), originals.listing
    inputs = list(originals.paths) if listing is None else [listing.root]
    require_harmless(result, target, inputs, folder=not single)
    like = os.path.basename(inputs[0])
    require_unsought(result, target if single else f"{target}/{like}", originals.given)
    folders = _partition_values(job) if single else {}
    destination = Destination.of(result, target, folder=not single)
    if not single:
        with writing(target):
            destination.require_free()
    name = os.path.basename(target)
    places = None if listing is None else image_places(result, listing)
    with tidy_parents(destination.path), _working(destination, inputs, where, progress) as runner:
        if listing is not None:
            built, kind = _links(runner, job, listing, places, copy), "files" if copy else "links"
        elif originals.kind == "tars":
            built, kind = _tars(runner, job, shards), "samples"
        else:
            built, kind = _tables(runner, job, name if single else None, folders), "records"
        originals.require_unchanged()
        if single:
            destination.publish_file(built.locate(name))
        else:
            destination.publish_folder(built)
    return kind


def _is_one_file(target: str, originals: Originals) -> bool:
    """Whether the target is a file, as its suffix says, and not a folder."""
    if originals.kind == "images" and not Folder(target).local:
        raise InputError(f"{target}: a folder of images is exported only to a mounted disk")
    wanted, paths = format_by_name(target), originals.paths
    # A name such as clean.zst says as little as the source's own.
    if paths and all(map(is_only_packed, (target, *paths))):
        wanted = format_of(paths[0])
    if not wanted and not target.lower().endswith((*tars.SUFFIXES, ".npy")):
        return False
    if originals.kind != "table":
        raise InputError(f"{target} names a file, and {originals.kind} need a folder: give one")
    for path in paths:
        if format_of(path) != wanted:
            raise InputError(
                f"{target} is of another format than {path}, whose records are copied as they "
                "are: give the same suffix, or a folder"
            )
    if os.path.isdir(target):
        raise InputError(f"{target} is a folder, with a name for a file: give another name")
    return True


@contextlib.contextmanager
def _working(
    destination: Destination, inputs: list[str], where: Where, progress: Progress
) -> Iterator[Runner]:
    """A runner in the hidden work folder, which stays only if there is something to go on from."""
    work, held, started, spent = destination.work, False, False, False
    progress.expect(["export"])

    @contextlib.contextmanager
    def claim(root: Folder) -> Iterator[Folder]:
        nonlocal held
        held = True
        yield root

    try:
        with (
            choose(where, progress) as launch,
            attempt(launch, work, claim, inputs, progress, destination.path) as (runner, _),
        ):
            started = True
            progress.step("export")
            yield runner
        spent = True
    except Exception as error:
        refused = started and isinstance(error, InputError)
        # On SLURM the folder has the workers' logs.
        spent = held and where.slurm is None and (refused or not has_written(work))
        raise
    finally:
        if spent:
            destination.clear_work()


def _tables(runner: Runner, job: _Job, name: str | None, folders: Partitions) -> Folder:
    paths, column = job.originals.paths, job.result.manifest.source.ids
    by = None
    if not job.originals.aligned and job.result.manifest.ids and column is not None:
        manifest = job.result.manifest
        by = ById(job.result.ids, column, bool(manifest.extends), manifest.source.ids_reused)
    outputs = {name: list(paths)} if name else _same_names(job)
    chosen = job.choose(runner, job.added)
    check = partial(check_order, runner, job.result, job.originals)
    built = export_tables(runner, chosen, outputs, by, job.originals.stamps, folders, check)
    if not name:
        describe_saved(built, {one: path for one, (path,) in outputs.items()}, chosen.digest)
    return built


def _relative_paths(job: _Job) -> list[str]:
    """Each file's path from the deepest folder that holds them all, and any folder given.

    A partition folder stays in the paths, unless the user named it or something in it.
    """
    paths, given = job.originals.paths, job.originals.given or job.result.manifest.given
    folders = {os.path.dirname(path) for path in paths}
    above = {folder[: slash.start()] for folder in folders for slash in re.finditer("/", folder)}
    folders |= above.intersection(given)

    def place(path: str) -> str:
        return "/" + path.replace("://", "/")

    top = os.path.commonpath(list(map(place, folders)))
    named = [f"{place(path)}/".replace("//", "/") for path in given]
    while "=" in os.path.basename(top) and not any(one.startswith(f"{top}/") for one in named):
        top = os.path.dirname(top)
    return [os.path.relpath(place(path), top) for path in paths]


def _partition_values(job: _Job) -> Partitions:
    """The columns in the names of folders, which records gain when they are joined in one file."""
    paths = job.originals.paths
    found = dict(zip(paths, partitions.values(_relative_paths(job)), strict=True))
    if found[paths[0]] and format_of(paths[0]) == "text.plain":
        raise InputError(
            f'{paths[0]} has the column "{next(iter(found[paths[0]]))}" in the name of a folder, '
            "which one file of plain lines would lose: export to a folder"
        )
    return found


def _same_names(job: _Job) -> dict[str, list[str]]:
    paths = job.originals.paths
    if (most := Counter(paths).most_common(1)[0])[1] > 1:
        raise InputError(f"{most[0]} is in the source twice: export to one file")
    return {name: [path] for name, path in zip(_relative_paths(job), paths, strict=True)}


def _tars(runner: Runner, job: _Job, shards: int | None) -> Folder:
    chosen, originals = job.choose(runner, job.added), job.originals
    ids = None if originals.aligned else job.result.ids
    manifest = job.result.manifest
    # Only among an extension's own tars is a repeated key known to be one that it skipped.
    skips, reused = bool(manifest.extends) and not originals.given, manifest.source.ids_reused
    built, unknown = export_tars(
        runner, chosen, originals.paths, ids, shards, originals.stamps, skips, reused
    )
    if unknown:
        warn(f"{unknown:,} samples have keys that the run never saw: left out", line=True)
    return built


def _links(runner: Runner, job: _Job, listing: Listing, places: Array | None, copy: bool) -> Folder:
    def with_paths(table: pa.Table) -> pa.Table:
        rows = table["at"].to_numpy()
        return table.append_column(
            PATH, listing.names.take(rows if places is None else places[rows])
        )

    chosen = job.choose(runner, [], with_paths)
    built = export_links(runner, chosen, listing, copy, others=job.rows != "removed")
    if job.added:
        with built.create(_LINKED_DECISIONS) as file:
            writer_for(_LINKED_DECISIONS).write(file, job.tables(["id", *job.added]), int)
    elif empty := [name for name in shown_classes(listing) if not os.listdir(built.locate(name))]:
        warn(
            f"{len(empty):,} classes have no image left, such as {empty[0]!r}: their "
            "folders stay, so that labels keep their numbers; load with allow_empty=True",
            line=True,
        )
    return built
