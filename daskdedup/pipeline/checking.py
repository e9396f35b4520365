"""Everything that can be checked before any row is read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from daskdedup.dedup.clustering.fit import given_centroids
from daskdedup.dedup.options import Options, Pruning
from daskdedup.dedup.plan import Plan
from daskdedup.errors import InputError
from daskdedup.execute.resources import Resources
from daskdedup.ingest.source import Source
from daskdedup.paths import Path, absolute, lies_in, nearest_existing
from daskdedup.pipeline.planning import plan_steps
from daskdedup.pipeline.run import open_run
from daskdedup.pipeline.steps import Against, Extend, Map, Step
from daskdedup.results.result import Result
from daskdedup.store import manifest
from daskdedup.store.folder import Folder
from daskdedup.verbs.against.reference import Reference, of_run, open_reference
from daskdedup.verbs.read import Input

if TYPE_CHECKING:
    from daskdedup.ingest.columns import Wanted


@dataclass(frozen=True)
class Checked:
    """An opened input, with the columns and the references that each step will need."""

    source: Source
    ids: "Wanted | None"
    keys: "dict[Options | Extend, Wanted]"
    references: dict[Against | Extend, Reference]
    earlier: Result | None
    plan: Plan
    #: Bytes beyond the plan's, if the run is on another disk than the one that it extends.
    linked: int

    @property
    def paths(self) -> list[str]:
        """All that the workers read."""
        others = [path for reference in self.references.values() for path in reference.paths]
        return [found.path for found in self.source.found] + others

    def folder(self, folder: Path) -> Folder:
        """Refuse a folder that holds something else or is being read, or whose disk is small."""
        root, plan = Folder(absolute(folder)), self.plan
        for reference in self.references.values():
            reference.require_apart(root)
        for path in self.paths:
            if lies_in(path, root.locate(manifest.STAGES)):
                raise InputError(f"{path} is part of the run in {root.path}: give another folder")
        manifest.require_usable(root)
        size = plan.disk + plan.scratch
        if self.earlier and _disk(self.earlier.root) != _disk(root):
            size += self.linked
        root.require_room(size)
        return root


def _disk(folder: Folder) -> int | None:
    return os.stat(nearest_existing(folder.path)).st_dev if folder.local else None


def label_type(options: Options, keys: "Wanted | None") -> str | None:
    return None if options.within is None or keys is None else str(keys.schema.field(0).type)


def check(given: Input, steps: Sequence[Step], resources: Resources) -> Checked:
    source, earlier = given.open(), None
    dedups: dict[Options | Extend, Options] = {s: s for s in steps if isinstance(s, Options)}
    references: dict[Against | Extend, Reference] = {}
    width, model = source.width if source.rows else None, given.model(source)
    counts: dict[Step, int | None] = {}
    for step in steps:
        if isinstance(step, Map):
            width = model = None
        elif isinstance(step, Against):
            references[step] = open_reference(step, given)
            references[step].require_comparable(width, model)
        elif isinstance(step, Extend):
            from daskdedup.verbs.extend.verb import earlier_options

            selection = open_run(step.run).select()
            earlier, references[step] = selection._result, of_run(selection)
            references[step].require_comparable(width, model)
            dedups[step] = earlier_options(earlier)
            counts[step] = earlier.manifest["dedups"][-1]["clusters"]
        elif isinstance(step, Options | Pruning):
            own = step if isinstance(step, Options) else step.clustering
            centroids = own.centroids
            counts[step] = (
                own.clusters if centroids is None else len(given_centroids(centroids, width))
            )
            if own.size and (count := own.size.of(source.rows)) > source.rows:
                raise InputError(f"count is {count:,}, and the input has {source.rows:,} rows")
    ids, keys = None, {}
    if source.rows and (source.ids or any(options.columns for options in dedups.values())):
        # Imported here: plain arrays need no Arrow, which takes a while to load.
        from daskdedup.ingest import columns

        ids = columns.find_ids(source)
        keys = {
            step: columns.find_keys(source, own.columns, own.within)
            for step, own in dedups.items()
            if own.columns
        }
    if earlier is not None and source.rows and isinstance(last := steps[-1], Extend):
        from daskdedup.verbs.extend.verb import require_alike

        label = label_type(dedups[last], keys.get(last))
        require_alike(earlier, ids is not None, label, given.on_invalid)
    plan, linked = plan_steps(source, steps, dedups, counts, references, earlier, resources)
    return Checked(source, ids, keys, references, earlier, plan, linked)
