"""A run's plan: an estimate from the input's shape, made before any row is read."""

from dataclasses import dataclass, field, replace

import numpy as np

from daskdedup.dedup.estimate import costs
from daskdedup.dedup.estimate.bits import USUAL_EPS, Load, choose_bands
from daskdedup.dedup.estimate.budget import BitShape, CodeShape, Shape
from daskdedup.dedup.options import Options, require_search
from daskdedup.dedup.probe import nominate, recheck
from daskdedup.dedup.search import buckets
from daskdedup.dedup.search.buckets import (
    part_count,
    slice_count,
)
from daskdedup.dedup.search.merge import merge_spans
from daskdedup.dedup.search.regroup import regroup_bytes, regroup_spans
from daskdedup.dedup.signs.units import divide, sending_spans, wave_bands
from daskdedup.execute.resources import Resources
from daskdedup.kernels.bits import most_differing
from daskdedup.store.dataset import Kind, light_spans
from daskdedup.store.folder import size_text
from daskdedup.store.layout import choose_layout
from daskdedup.wording import clusters_text, rows_text

# A row's state (twice), cluster, distance, order, score and partner, and a short id.
_RESULT_BYTES = 64
#: A row's state, with one more score and partner.
SCORE_BYTES = 13
# Files a block: the vectors, the seven arrays above, and the ids.
_FILES_A_BLOCK = 9
# Stages with a unit for each span: ingest, ids, sample, assign and priority; then a survey's two.
_ROW_STAGES, _SURVEY_STAGES = 5, 2
_SINGLE_UNITS = 5
# For signs: ingest, ids, bits and sample; then centre, pack, and the audit or the preview.
_BIT_STAGES, _SINGLE_BIT_UNITS = 4, 3
_USUAL_RANK = 128
# For `probe`: its light stages; a row's cell and candidates in a cut; the vectors that it lends.
_PROBE_ROUNDS, _CUT_BYTES, _LENT_SHARE = 5, 12, 0.5


@dataclass(frozen=True)
class Plan:
    """What a run expects to do. Sizes are in bytes, and `memory` is the peak of one worker."""

    rows: int
    width: int
    dtype: str
    search: str | None
    clusters: int
    units: int
    files: int
    workers: int
    threads: int
    memory: int
    memory_limit: int
    disk: int
    scratch: int

    def __str__(self) -> str:
        search = f", {self.search} search" if self.search else ""
        return (
            f"Plan: {rows_text(self.rows)} x {self.width} {self.dtype}, "
            f"{clusters_text(self.clusters)}{search}, "
            f"about {self.units:,} units and {self.files:,} files\n"
            f"  workers  {self.workers} x {self.threads} threads, memory "
            f"{size_text(self.memory)} a worker (limit {size_text(self.memory_limit)})\n"
            f"  disk     {size_text(self.disk)} of results, {size_text(self.scratch)} of scratch"
        )


@dataclass(frozen=True)
class StepsPlan(Plan):
    """A plan that prints a line for each step beyond a plain dedup."""

    _notes: tuple[str, ...] = field(repr=False)

    def __str__(self) -> str:
        return "\n  ".join([super().__str__(), *self._notes])


def with_work(
    plan: Plan, like: Plan, *, units: int, disk: int, scratch: int = 0, note: str
) -> Plan:
    """The plan with a step's work, which takes as much memory as `like`, and with its line."""
    before = plan if isinstance(plan, StepsPlan) else StepsPlan(**vars(plan), _notes=())
    return replace(
        before,
        units=plan.units + units,
        files=plan.files + 3 * units,
        memory=max(plan.memory, like.memory),
        disk=plan.disk + disk,
        scratch=plan.scratch + scratch,
        _notes=(*before._notes, note),
    )


def estimate(
    rows: int,
    width: int,
    dtype: str,
    search: str | None,
    clusters: int | None,
    resources: Resources,
    kind: Kind = "dense",
) -> Plan:
    """The plan of a plain dedup, or with no `search` of none. It refuses too little memory."""
    require_search(search, kind)
    if kind == "signs" or search == "bands":
        return _estimate_signs(rows, width, search, resources)
    row_bytes = width * np.dtype(dtype).itemsize
    layout = choose_layout(rows, row_bytes)
    k = min(rows, clusters or costs.cluster_count(rows)) if search else 0
    if search == "auto":
        search = "exact" if costs.exact_is_cheap(rows, rows, width) else "probe"
    worst = Shape(layout, width, row_bytes, k)
    worst.capacity(resources)
    shape = Shape(layout, width, row_bytes, k, 2, costs.USUAL_WIDTH, min(width, _USUAL_RANK))
    capacity, spans = shape.capacity(resources), len(layout.spans())
    parts = part_count(rows, capacity, resources.slots)
    training = costs.training_rows(rows, k)
    units = spans * _ROW_STAGES + len(merge_spans(layout)) + _SINGLE_UNITS
    units += costs.ROUNDS * (training // costs.GROUP_ROWS + 2) * (training > costs.GROUP_ROWS)
    scratch = training * row_bytes + rows * _RESULT_BYTES
    memory = shape.worker_bytes(resources.threads, -(-rows // parts))
    if search == "exact":
        units += parts * slice_count(rows, rows * rows / parts / 2, capacity)
    elif search == "cluster":
        pairs = rows * rows / 2 / max(k, 1) / parts
        units += spans * _SURVEY_STAGES + parts * slice_count(rows / parts, pairs, capacity)
        if parts > buckets.MOST_DIRECT:
            units += len(regroup_spans(layout, rows // parts))
            scratch += regroup_bytes(rows, shape)
    elif search:
        probing = probe_cost(CodeShape(layout, width, row_bytes, rows), resources)
        units, scratch = units + spans * _SURVEY_STAGES + probing[0], scratch + probing[1]
        memory = max(shape.worker_bytes(resources.threads, layout.block), probing[2])
    return Plan(
        rows=rows,
        width=width,
        dtype=dtype,
        search=search,
        clusters=k,
        units=units,
        files=layout.blocks * _FILES_A_BLOCK + 2 * units,
        workers=resources.workers,
        threads=resources.threads,
        memory=min(resources.memory, resources.reserved + memory),
        memory_limit=resources.memory,
        disk=layout.blocks * layout.block * (row_bytes + _RESULT_BYTES),
        scratch=scratch,
    )


def probe_cost(shape: CodeShape, resources: Resources) -> tuple[int, int, int]:
    """The units, the scratch bytes and a worker's memory that `probe` usually takes."""
    layout, rows, cuts = shape.layout, shape.rows, costs.usual_cuts(shape.rows)
    capacity, held = shape.capacity(resources), shape.held_vectors(resources)
    parts = nominate.part_count(rows, capacity, resources.slots, cuts)
    senders = len(nominate.sending_spans(layout, capacity)) * (parts > nominate.MOST_DIRECT)
    units = (
        len(layout.spans()) + _PROBE_ROUNDS * len(light_spans(layout)) + cuts * (parts + senders)
    )
    units += len(merge_spans(layout)) + 2 * len(recheck.spans(layout, held, resources.slots))
    moved = max(_LENT_SHARE * shape.row_bytes, bool(senders) * shape.record_bytes)
    scratch = int(rows * (shape.record_bytes + cuts * _CUT_BYTES + moved))
    return units, scratch, shape.worker_bytes(resources.threads, min(capacity, -(-rows // parts)))


def _estimate_signs(rows: int, width: int, search: str | None, resources: Resources) -> Plan:
    """The plan for signs, at the usual eps and recall. A wider eps takes more bands."""
    layout = choose_layout(rows, width)
    shape, spans = BitShape(layout, width), len(layout.spans())
    capacity = shape.capacity(resources)
    units, held, scratch = 2 * spans, 0, 0
    if search and rows:
        load = Load(rows, rows, rows * rows / 2, width, most_differing(USUAL_EPS, width))
        bands = choose_bands(load, search, Options.recall)
        held, parts, slices = divide([(layout, rows)], bands, capacity, resources.slots)
        search, scratch = "bands" if bands else "exact", rows * _RESULT_BYTES
        units = spans * _BIT_STAGES + 2 * len(light_spans(layout)) + len(merge_spans(layout))
        units += _SINGLE_BIT_UNITS + parts * slices + bool(bands) * spans * _SURVEY_STAGES
        if bands and parts > 1:
            wave = min(slices, wave_bands(rows, shape))
            units += -(-slices // wave) * len(sending_spans(layout, held))
            scratch += rows * wave * shape.record_bytes
    row_bytes = width + _RESULT_BYTES + bool(search) * width // 8
    return Plan(
        rows=rows,
        width=width,
        dtype="int8",
        search=search if search != "auto" else "exact",
        clusters=min(rows, 1) if search else 0,
        units=units,
        files=layout.blocks * (_FILES_A_BLOCK + 1) + 2 * units,
        workers=resources.workers,
        threads=resources.threads,
        memory=min(
            resources.memory, resources.reserved + shape.worker_bytes(resources.threads, held)
        ),
        memory_limit=resources.memory,
        disk=layout.blocks * layout.block * row_bytes,
        scratch=scratch,
    )
