"""Carry a pipeline out: check everything that can be checked, then run its stages."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from daskdedup.dedup.options import Options, Pruning, Size
from daskdedup.dedup.plan import Plan
from daskdedup.dedup.stages import Deduplicated, deduplicate
from daskdedup.errors import InputError
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.stage import Done, Runner, watching
from daskdedup.ingest.source import Source
from daskdedup.ingest.vectors import source_layout
from daskdedup.pipeline.checking import Checked, check, label_type
from daskdedup.pipeline.steps import Against, Extend, Filter, Map, Step
from daskdedup.store import manifest
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset
from daskdedup.store.lease import Lease
from daskdedup.verbs.map import transform
from daskdedup.verbs.read import Input
from daskdedup.version import __version__

if TYPE_CHECKING:
    from daskdedup.ingest.columns import Wanted
    from daskdedup.verbs.against.search import Matched
    from daskdedup.verbs.extend.verb import Arrival


def plan(given: Input, steps: Sequence[Step], where: Where, folder: str | None = None) -> Plan:
    """With `folder`, also refuse one that `run` would refuse."""
    with choose(where, Progress()) as launch:
        checked = check(given, steps, launch.resources)
    if folder is not None:
        try:
            checked.folder(folder)
        except InputError:
            # The plan says why the disk is too small.
            Progress().say(str(checked.plan))
            raise
    return checked.plan


def run(
    given: Input, steps: Sequence[Step], folder: str | os.PathLike[str], where: Where, shown: bool
) -> None:
    progress, start = Progress(shown), time.monotonic()
    with contextlib.ExitStack() as stack:
        launch = stack.enter_context(choose(where, progress))
        checked = check(given, steps, launch.resources)
        progress.say(str(checked.plan))
        root = checked.folder(folder)
        stack.callback(manifest.unclaim_if_empty, root)
        try:
            lease = stack.enter_context(Lease(root, progress.say))
        except (PermissionError, NotADirectoryError, FileNotFoundError) as error:
            raise InputError(f"{root.path} cannot be written: {error.strerror or error}") from None
        manifest.claim(root)
        cluster = stack.enter_context(launch.start(root, checked.paths))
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
    runner: Runner, name: str, wanted: "Wanted | None", source: Source, arrival: "Arrival | None"
) -> Done | None:
    if wanted is None or not source.rows:
        return None
    from daskdedup.ingest import columns

    if arrival is not None:
        wanted = replace(wanted, columns=arrival.columns(wanted.columns))
    return columns.store(runner, name, wanted, source_layout(source))


@dataclass
class _Chain:
    """A run under way: its rows so far, and the parts of its manifest that steps add to."""

    runner: Runner
    checked: Checked
    source: Source
    arrival: "Arrival | None"
    ids: Done | None
    dataset: Dataset
    counts: dict[str, int]
    notes: dict[str, Any]
    matched: "Matched | None" = None
    dedups: list[dict[str, Any]] = field(default_factory=list)

    @property
    def keep_invalid(self) -> bool:
        return bool(self.notes["on_invalid"] == "keep")

    @property
    def kept(self) -> int:
        removed = sum(self.counts[name] for name in ("filtered", "matched", "pruned"))
        removed += sum(dedup["duplicates"] for dedup in self.dedups)
        return self.dataset.layout.rows - removed - self.counts["invalid"] * (not self.keep_invalid)

    def described(self, arrays: Mapping[str, StoredArray]) -> dict[str, Any]:
        return {name: array.describe(self.runner.root) for name, array in arrays.items()}

    def columns(self, step: Options | Extend) -> Done | None:
        wanted = self.checked.keys.get(step)
        return _store_columns(self.runner, "columns", wanted, self.source, self.arrival)

    def record(self, result: Deduplicated, label: str | None) -> None:
        self.dataset = result.dataset
        self.dedups.append(
            {**result.facts, "label": label, "arrays": self.described(result.arrays)}
        )


def _run_steps(
    runner: Runner, given: Input, steps: Sequence[Step], checked: Checked
) -> dict[str, Any]:
    """Run every stage, and describe the result."""
    source, arrival = checked.source, None
    ids = _store_columns(runner, "ids", checked.ids, source, None)
    if checked.earlier is not None:
        from daskdedup.verbs.extend.verb import arrive

        arrival = arrive(runner, checked.earlier, source, ids)
        if arrival.skipped:
            source = arrival.source(any(isinstance(step, Filter) for step in steps))
            ids = _store_columns(runner, "ids", checked.ids, source, arrival)
    loaded = given.load(runner, source, ids)
    counts = {"invalid": loaded.invalid, "filtered": 0, "matched": 0, "pruned": 0}
    named = getattr(given.given, "paths", given.given)
    notes = {
        "given": list(named) if isinstance(named, tuple) else [],
        "inputs": checked.paths + _side_files(given, steps),
        "source": loaded.record,
        "warnings": loaded.warnings,
        "on_invalid": given.on_invalid,
        "references": [],
        "matches": None,
        "prunes": [],
        "extends": None,
    }
    chain = _Chain(runner, checked, source, arrival, ids, loaded.dataset, counts, notes)
    for step in steps:
        _VERBS[type(step)](chain, step)
    root, rows = runner.root, chain.dataset.layout.rows
    return {
        "version": __version__,
        "key": chain.dataset.key,
        **notes,
        "vectors": chain.dataset.vectors.describe(root),
        "state": chain.dataset.state.describe(root),
        "ids": chain.ids and chain.ids.folder.path.removeprefix(root.path + "/"),
        "dedups": chain.dedups,
        "ends_with_dedup": bool(steps) and isinstance(steps[-1], Options | Extend),
        "summary": {"rows": rows, "kept": chain.kept, "removed": rows - chain.kept, **counts},
        "stages": [stage for stage in runner.stages.values() if not stage["scratch"]],
    }


def _side_files(given: Input, steps: Sequence[Step]) -> list[str]:
    """Files of ids and of centroids, which no export may overwrite either."""
    options = [step.clustering if isinstance(step, Pruning) else step for step in steps]
    named = [given.ids_file, *(one.centroids for one in options if isinstance(one, Options))]
    return [path for path in named if isinstance(path, str)]


def _map(chain: _Chain, step: Map) -> None:
    how = step.function, step.version, chain.notes["on_invalid"] == "error"
    chain.dataset, count = transform(chain.runner, chain.dataset, *how)
    chain.counts["invalid"] += count


def _filter(chain: _Chain, step: Filter) -> None:
    from daskdedup.verbs.filter import sift

    how = step.function, step.version, chain.keep_invalid
    chain.dataset, count = sift(chain.runner, chain.dataset, chain.source, chain.ids, *how)
    chain.counts["filtered"] += count


def _dedup(chain: _Chain, step: Options) -> None:
    excess = None if step.size is None else _excess(chain, step.size)
    result = deduplicate(chain.runner, chain.dataset, step, chain.columns(step), excess)
    chain.record(result, label_type(step, chain.checked.keys.get(step)))


def _excess(chain: _Chain, size: Size) -> int:
    """How many rows a dedup must remove to leave that size."""
    count = size.of(chain.dataset.layout.rows)
    least = chain.kept - max(chain.dataset.alive - 1, 0)
    if not least <= count <= chain.kept:
        raise InputError(
            f"{size} asks for {count:,} rows, and dedup starts from {chain.kept:,} and never "
            f"removes the first in priority: keep from {least:,} to {chain.kept:,}"
        )
    return chain.kept - count


def _require_width(chain: _Chain, step: Against | Extend) -> None:
    """After a map, the width is known only now."""
    if chain.dataset.alive:
        chain.checked.references[step].require_comparable(chain.dataset.width, None)


def _against(chain: _Chain, step: Against) -> None:
    from daskdedup.verbs.against.search import against

    _require_width(chain, step)
    reference, listed = chain.checked.references[step], chain.notes["references"]
    how = reference.load(chain.runner), step.eps, len(listed), chain.matched
    left, chain.matched = against(chain.runner, chain.dataset, *how)
    removed, chain.dataset = chain.dataset.alive - left.alive, left
    listed.append({"name": reference.name, "eps": step.eps, "removed": removed})
    chain.counts["matched"] += removed
    chain.notes["matches"] = chain.described(chain.matched.arrays)


def _prune(chain: _Chain, step: Pruning) -> None:
    from daskdedup.verbs.prune import prune

    left, arrays = prune(chain.runner, chain.dataset, step)
    removed, chain.dataset = chain.dataset.alive - left.alive, left
    chain.counts["pruned"] += removed
    facts = {"method": step.method, "keep_fraction": step.keep_fraction, "removed": removed}
    # `after` counts the dedups before it, which tells whose clusters are the latest.
    placed = {"after": len(chain.dedups), "arrays": chain.described(arrays)}
    chain.notes["prunes"].append(facts | placed)


def _extend(chain: _Chain, step: Extend) -> None:
    from daskdedup.verbs.extend import verb as extending

    assert chain.arrival is not None
    _require_width(chain, step)
    earlier, notes, new = chain.arrival.earlier, chain.notes, chain.dataset
    before, given = earlier.manifest, notes["references"]
    how = chain.columns(step), chain.matched, given
    result, matches, notes["references"] = extending.unite(chain.runner, earlier, new, *how)
    label = label_type(extending.earlier_options(earlier), chain.checked.keys.get(step))
    chain.record(result, before["dedups"][-1]["label"] if label in (None, "null") else label)
    layouts = result.dataset.layout, chain.ids, new.layout
    chain.ids = extending.unite_ids(chain.runner, earlier, *layouts)
    for name in chain.counts:
        chain.counts[name] += before["summary"][name]
    notes["source"], warnings = chain.arrival.describe(notes["source"])
    unchecked = [] if given or not new.alive else before["references"]
    notes["warnings"] += warnings + [
        f"the earlier rows were held against {one['name']}, and the new ones were not: "
        "give it again with --against"
        for one in unchecked
    ]
    if before["summary"]["invalid"]:
        notes["on_invalid"] = before["on_invalid"]
    notes["matches"] = chain.described(matches) or None
    notes["prunes"] = [{**one, "arrays": {}} for one in before["prunes"]]
    for key in ("given", "inputs"):
        notes[key] = list(dict.fromkeys([*before.get(key, ()), *notes[key]]))
    notes["extends"] = {
        "run": earlier.root.path,
        "rows": earlier.layout.rows,
        "added": new.layout.rows,
        "skipped": chain.arrival.skipped,
    }


_VERBS: dict[type, Any] = {
    Map: _map,
    Filter: _filter,
    Options: _dedup,
    Against: _against,
    Pruning: _prune,
    Extend: _extend,
}
