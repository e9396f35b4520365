"""A pipeline's plan: that of a plain dedup, and what each other step adds to it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from daskdedup.dedup.estimate.budget import Shape
from daskdedup.dedup.options import Options, Pruning
from daskdedup.dedup.plan import Plan, estimate
from daskdedup.dedup.search.merge import merge_spans
from daskdedup.execute.resources import Resources
from daskdedup.ingest.source import Source
from daskdedup.pipeline.steps import Against, Extend, Step
from daskdedup.results.result import Result
from daskdedup.store.layout import Layout, choose_layout
from daskdedup.verbs.against.reference import Reference
from daskdedup.wording import clusters_text

# A row's state, with its match in a reference; and with its score and partner.
_MATCH_BYTES, _SCORE_BYTES = 17, 13
# Searches that the greedy rule adds on usual data. Each is of a part of the rows.
_GREEDY_SEARCHES = 3


@dataclass(frozen=True)
class StepsPlan(Plan):
    """A plan that prints a line for each step beyond a plain dedup."""

    _notes: tuple[str, ...] = field(repr=False)

    def __str__(self) -> str:
        return "\n  ".join([super().__str__(), *self._notes])


def plan_steps(
    source: Source,
    steps: Sequence[Step],
    dedups: dict[Options | Extend, Options],
    counts: dict[Step, int | None],
    references: dict[Against | Extend, Reference],
    earlier: Result | None,
    resources: Resources,
) -> tuple[Plan, int]:
    """The plan, and the bytes that an extension links to and so needs on another disk only."""
    rows, shape = source.rows, (source.width, source.dtype)
    first = next(iter(dedups), None)
    search, k = (dedups[first].search, counts[first]) if first else (None, None)
    plan = base = estimate(rows, *shape, search, k, resources)
    layout = choose_layout(rows, source.width * np.dtype(source.dtype).itemsize)
    notes: list[str] = []
    linked = 0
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
                f"in up to {clusters_text(own.clusters)}"
            )
        elif isinstance(step, Extend) and earlier is not None:
            plan, linked = _extension(plan, base, source, earlier, resources)
            notes.append(
                f"extend   {step.run}: its {earlier.layout.rows:,} rows, and up to {rows:,} unseen"
            )
        if isinstance(step, Options | Extend) and dedups[step].rule == "greedy":
            plan = _plus(plan, _GREEDY_SEARCHES * base.units // 4, rows * _SCORE_BYTES, 0, base)
            notes.append("greedy   more searches, of the duplicates against the survivors")
        if isinstance(step, Options) and step.size:
            plan = _plus(plan, 3 * len(layout.spans()), rows, 0, base)
            notes.append(f"size     {step.size.of(rows):,} rows, at an eps found from a sample")
    return StepsPlan(**asdict(plan), _notes=tuple(notes)) if notes else plan, linked


def _against_units(layout: Layout, other: Reference, resources: Resources) -> int:
    from daskdedup.verbs.against.search import divide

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
) -> tuple[Plan, int]:
    """The plan with the union's work, and the bytes of the earlier run that it links to."""
    from daskdedup.verbs.extend.append import union_layout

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
    return plan, linked
