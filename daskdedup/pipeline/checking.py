"""Everything that can be checked and planned before any row is read."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.execute.resources import Resources
from daskdedup.formats.source import Source
from daskdedup.pipeline.opening import Input
from daskdedup.pipeline.references import Reference, of_run, open_reference
from daskdedup.pipeline.result import Result
from daskdedup.pipeline.run import open_run
from daskdedup.pipeline.steps import Against, Extend, Map, Step
from daskdedup.stages.budget import Shape
from daskdedup.stages.fit import given_centroids
from daskdedup.stages.layout import Layout, choose_layout
from daskdedup.stages.merge import merge_spans
from daskdedup.stages.options import Options, Pruning
from daskdedup.stages.plan import Plan, estimate
from daskdedup.store import manifest
from daskdedup.store.folder import Folder, absolute

if TYPE_CHECKING:
    from daskdedup.stages.columns import Wanted

# A row's state, with its match in a reference; and with its score and partner.
_MATCH_BYTES, _SCORE_BYTES = 17, 13
# Searches that the greedy rule adds on usual data. Each is of a part of the rows.
_GREEDY_SEARCHES = 3


@dataclass(frozen=True)
class StepsPlan(Plan):
    """A plan with a line for each step beyond a plain dedup.

    `linked` bytes more are needed if the run is on another disk than the one that it `extends`.
    """

    notes: tuple[str, ...] = ()
    extends: str | None = None
    linked: int = 0

    def __str__(self) -> str:
        return "\n  ".join([super().__str__(), *self.notes])


@dataclass(frozen=True)
class Checked:
    """An opened input, with the columns and the references that each step will need."""

    source: Source
    ids: "Wanted | None"
    keys: "dict[Options | Extend, Wanted]"
    references: dict[Against | Extend, Reference]
    earlier: Result | None
    plan: Plan

    @property
    def paths(self) -> list[str]:
        """All that the workers read."""
        others = [path for reference in self.references.values() for path in reference.paths]
        return [found.path for found in self.source.found] + others

    def folder(self, folder: str | os.PathLike[str]) -> Folder:
        """Refuse a folder that holds something else or is being read, or whose disk is small."""
        root, plan = Folder(absolute(folder)), self.plan
        for reference in self.references.values():
            reference.require_apart(root)
        stages = os.path.realpath(root.locate(manifest.STAGES)) + "/"
        for path in self.paths:
            if os.path.realpath(path).startswith(stages):
                raise InputError(f"{path} is part of the run in {root.path}: give another folder")
        manifest.require_usable(root)
        size = plan.disk + plan.scratch
        if isinstance(plan, StepsPlan) and plan.extends and _disk(plan.extends) != _disk(root.path):
            size += plan.linked
        root.require_room(size)
        return root


def _disk(path: str) -> int | None:
    while Folder(path).local and not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_dev if Folder(path).local else None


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
            from daskdedup.pipeline.extending import earlier_options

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
        from daskdedup.stages import columns

        ids = columns.find_ids(source)
        keys = {s: columns.find_keys(source, o.columns) for s, o in dedups.items() if o.columns}
    if earlier is not None and source.rows and isinstance(last := steps[-1], Extend):
        from daskdedup.pipeline.extending import require_alike

        label = label_type(dedups[last], keys.get(last))
        require_alike(earlier, ids is not None, label, given.on_invalid)
    plan = _plan(source, steps, dedups, counts, references, earlier, resources)
    return Checked(source, ids, keys, references, earlier, plan)


def _plan(
    source: Source,
    steps: Sequence[Step],
    dedups: dict[Options | Extend, Options],
    counts: dict[Step, int | None],
    references: dict[Against | Extend, Reference],
    earlier: Result | None,
    resources: Resources,
) -> Plan:
    rows, shape = source.rows, (source.width, source.dtype)
    first = next(iter(dedups), None)
    search, k = (dedups[first].search, counts[first]) if first else (None, None)
    plan = base = estimate(rows, *shape, search, k, resources)
    layout = choose_layout(rows, source.width * np.dtype(source.dtype).itemsize)
    notes: list[str] = []
    more: dict[str, Any] = {}
    for step in steps:
        if isinstance(step, Against):
            other = references[step]
            own = estimate(other.rows, other.width, other.dtype, None, None, resources)
            units = _against_units(layout, other, resources) + len(merge_spans(layout))
            plan = _plus(plan, units, rows * _MATCH_BYTES, 0, own)
            plan = _plus(plan, own.units, own.disk, 0, own) if other.input else plan
            notes.append(
                f"against  {other.name}: {other.rows:,} rows, at eps {step.eps:g}, exact search"
            )
        elif isinstance(step, Pruning):
            own = estimate(rows, *shape, "exact", counts[step], resources)
            plan = _plus(plan, own.units, rows * _SCORE_BYTES, own.scratch, own)
            notes.append(
                f"prune    {step.method}, keeping {step.keep_fraction:.1%} of the rows left, "
                f"in up to {own.clusters:,} clusters"
            )
        elif isinstance(step, Extend) and earlier is not None:
            plan, more = _extension(plan, base, source, earlier, resources)
            notes.append(
                f"extend   {step.run}: its {earlier.layout.rows:,} rows, and up to {rows:,} unseen"
            )
        if isinstance(step, Options | Extend) and dedups[step].rule == "greedy":
            plan = _plus(plan, _GREEDY_SEARCHES * base.units // 4, rows * _SCORE_BYTES, 0, base)
            notes.append("greedy   more searches, of the duplicates against the survivors")
        if isinstance(step, Options) and step.size:
            plan = _plus(plan, 3 * len(layout.spans()), rows, 0, base)
            notes.append(f"size     {step.size.of(rows):,} rows, at an eps found from a sample")
    return StepsPlan(**asdict(plan), notes=tuple(notes), **more) if notes else plan


def _against_units(layout: Layout, other: Reference, resources: Resources) -> int:
    from daskdedup.stages.against import divide

    if not layout.rows or not other.rows:
        return 0
    row_bytes = other.width * np.dtype(other.dtype).itemsize
    keys = choose_layout(other.rows, row_bytes)
    capacity = Shape(keys, other.width, row_bytes, 0).capacity(resources)
    held, slices = divide(layout, keys, capacity, resources.slots)
    return len(keys.spans(held)) * slices


def _plus(plan: Plan, units: int, disk: int, scratch: int, other: Plan) -> Plan:
    """The plan with more work, which takes as much memory as `other`."""
    return replace(
        plan,
        units=plan.units + units,
        files=plan.files + 3 * units,
        memory=max(plan.memory, other.memory),
        disk=plan.disk + disk,
        scratch=plan.scratch + scratch,
    )


def _extension(
    plan: Plan, new: Plan, source: Source, earlier: Result, resources: Resources
) -> tuple[Plan, dict[str, Any]]:
    """The plan with the union's work, and the fields of `StepsPlan` that say what is linked."""
    from daskdedup.stages.append import union_layout

    dedup, stored = earlier.manifest["dedups"][-1], earlier.array(earlier.manifest["vectors"])
    rows, width = earlier.layout.rows + source.rows, stored.shape[1]
    dtype = np.result_type(stored.dtype, source.dtype)
    search = dedup["asked"]["search"] if dedup["search"] == "exact" else dedup["search"]
    union = estimate(rows, width, dtype.name, search, dedup["clusters"], resources)
    layout = union_layout(earlier.layout, rows, width * dtype.itemsize, stored.row_bytes)
    shared = (layout.block, dtype.name) == (stored.block, stored.dtype)
    linked = shared * (earlier.layout.rows // stored.block * stored.block) * stored.row_bytes
    plan = _plus(plan, union.units // 2, union.disk - linked, union.scratch - new.scratch, union)
    files = plan.files + union.files - 2 * union.units
    plan = replace(plan, search=union.search, clusters=union.clusters, files=files)
    return plan, {"extends": earlier.root.path, "linked": linked}
