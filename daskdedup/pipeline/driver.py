"""Carry a pipeline out: check everything that can be checked, then run its stages."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskdedup.errors import InputError
from daskdedup.execute.cluster import Launch, Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.formats.source import Source
from daskdedup.pipeline.opening import Input
from daskdedup.pipeline.steps import Filter, Map, Step
from daskdedup.stages.dedup import deduplicate
from daskdedup.stages.fit import given_centroids
from daskdedup.stages.ingest import source_layout
from daskdedup.stages.options import Options
from daskdedup.stages.plan import Plan, estimate
from daskdedup.stages.stage import Done, Runner, watching
from daskdedup.stages.transform import transform
from daskdedup.store import manifest
from daskdedup.store.folder import Folder, absolute
from daskdedup.store.lease import Lease
from daskdedup.version import __version__

if TYPE_CHECKING:
    from daskdedup.stages.columns import Wanted


@dataclass(frozen=True)
class _Checked:
    """An opened input, with the columns that each step will need."""

    source: Source
    ids: "Wanted | None"
    keys: "dict[Options, Wanted]"
    plan: Plan


def _check(given: Input, steps: Sequence[Step], launch: Launch) -> _Checked:
    source = given.open()
    dedups = [step for step in steps if isinstance(step, Options)]
    ids, keys = None, {}
    if source.rows and (source.ids or any(options.columns for options in dedups)):
        # Imported here: plain arrays need no Arrow, which takes a while to load.
        from daskdedup.stages import columns

        ids = columns.find_ids(source)
        keys = {o: columns.find_keys(source, o.columns) for o in dedups if o.columns}
    width = source.width if source.rows and not any(isinstance(s, Map) for s in steps) else None
    counts = [
        o.clusters if o.centroids is None else len(given_centroids(o.centroids, width))
        for o in dedups
    ]
    search, k = (dedups[0].search, counts[0]) if dedups else (None, None)
    shape = source.rows, source.width, source.dtype
    return _Checked(source, ids, keys, estimate(*shape, search, k, launch.resources))


def plan(given: Input, steps: Sequence[Step], where: Where) -> Plan:
    with choose(where, Progress()) as launch:
        return _check(given, steps, launch).plan


def require_folder(folder: str | os.PathLike[str], planned: Plan) -> Folder:
    """Refuse a folder that holds something else, or whose disk is too small."""
    root = Folder(absolute(folder))
    manifest.require_usable(root)
    root.require_room(planned.disk + planned.scratch)
    return root


def run(
    given: Input, steps: Sequence[Step], folder: str | os.PathLike[str], where: Where, shown: bool
) -> None:
    progress, start = Progress(shown), time.monotonic()
    with contextlib.ExitStack() as stack:
        launch = stack.enter_context(choose(where, progress))
        checked = _check(given, steps, launch)
        progress.say(str(checked.plan))
        root = require_folder(folder, checked.plan)
        stack.callback(manifest.unclaim_if_empty, root)
        try:
            lease = stack.enter_context(Lease(root, progress.say))
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"{root.path} cannot be written: {error.strerror or error}") from None
        manifest.claim(root)
        cluster = stack.enter_context(launch.start(root, [f.path for f in checked.source.found]))
        runner = Runner(root, watching(cluster, lease.check), progress)
        try:
            result = _run_steps(runner, given, steps, checked)
        except InputError:
            root.remove(manifest.ATTEMPT)
            raise
        result["summary"]["seconds"] = {
            name: round(seconds, 3)
            for name, seconds in {**runner.seconds, "total": time.monotonic() - start}.items()
        }
        lease.check(fresh=True)
        manifest.commit(root, result)


def _store_columns(
    runner: Runner, name: str, wanted: "Wanted | None", source: Source
) -> Done | None:
    if wanted is None:
        return None
    from daskdedup.stages import columns

    return columns.store(runner, name, wanted, source_layout(source))


def _run_steps(
    runner: Runner, given: Input, steps: Sequence[Step], checked: _Checked
) -> dict[str, Any]:
    """Run every stage, and describe the result."""
    source, root = checked.source, runner.root
    refuse, keep_invalid = given.on_invalid == "error", given.on_invalid == "keep"
    ids = _store_columns(runner, "ids", checked.ids, source)
    loaded = given.load(runner, source, ids)
    dataset, invalid = loaded.dataset, loaded.invalid
    filtered, dedups = 0, []
    for step in steps:
        if isinstance(step, Map):
            dataset, count = transform(runner, dataset, step.function, step.version, refuse)
            invalid += count
        elif isinstance(step, Filter):
            from daskdedup.stages.sift import sift

            seen = step.function, step.version, keep_invalid
            dataset, count = sift(runner, dataset, source, ids, *seen)
            filtered += count
        else:
            columns = _store_columns(runner, "columns", checked.keys.get(step), source)
            result = deduplicate(runner, dataset, step, columns)
            dataset = result.dataset
            arrays = {name: array.describe(root) for name, array in result.arrays.items()}
            dedups.append({**result.facts, "arrays": arrays})
    duplicates = sum(dedup["duplicates"] for dedup in dedups)
    removed = filtered + duplicates + (0 if keep_invalid else invalid)
    return {
        "version": __version__,
        "key": dataset.key,
        "inputs": [found.path for found in source.found] + [given.ids_file] * bool(given.ids_file),
        "source": loaded.record,
        "warnings": loaded.warnings,
        "on_invalid": given.on_invalid,
        "vectors": dataset.vectors.describe(root),
        "state": dataset.state.describe(root),
        "ids": ids and ids.folder.path.removeprefix(root.path + "/"),
        "dedups": dedups,
        "ends_with_dedup": bool(steps) and isinstance(steps[-1], Options),
        "summary": {
            "rows": source.rows,
            "kept": source.rows - removed,
            "removed": removed,
            "invalid": invalid,
            "filtered": filtered,
        },
        "stages": [stage for stage in runner.stages.values() if not stage["scratch"]],
    }
