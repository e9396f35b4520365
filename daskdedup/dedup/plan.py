"""A run's plan: an estimate from the input's shape, made before any row is read."""

from dataclasses import dataclass

import numpy as np

from daskdedup.dedup.clustering import fit
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.estimate.budget import Shape
from daskdedup.dedup.search.buckets import (
    MOST_DIRECT,
    copy_count,
    part_count,
    slice_count,
    wave_count,
)
from daskdedup.dedup.search.merge import merge_spans
from daskdedup.dedup.search.regroup import regroup_spans
from daskdedup.execute.resources import Resources
from daskdedup.store.folder import size_text
from daskdedup.store.layout import choose_layout
from daskdedup.wording import clusters_text

# A row's state (twice), cluster, distance, order, score and partner, and a short id.
_RESULT_BYTES = 64
# Files a block: the vectors, the seven arrays above, and the ids.
_FILES_A_BLOCK = 9
# Stages with a unit for each span: ingest, ids, sample, assign and priority; then a survey's two.
_ROW_STAGES, _SURVEY_STAGES = 5, 2
_SINGLE_UNITS = 5
_USUAL_RANK = 128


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
            f"Plan: {self.rows:,} rows x {self.width} {self.dtype}, {clusters_text(self.clusters)}"
            f"{search}, about {self.units:,} units and {self.files:,} files\n"
            f"  workers  {self.workers} x {self.threads} threads, memory "
            f"{size_text(self.memory)} a worker (limit {size_text(self.memory_limit)})\n"
            f"  disk     {size_text(self.disk)} of results, {size_text(self.scratch)} of scratch"
        )


def regroup_bytes(rows: int, shape: Shape, buckets: int, visits: float) -> int:
    """What regrouping writes in all its waves."""
    return int(rows * (shape.row_bytes + 20 + 8 * shape.words) * copy_count(buckets, visits))


def estimate(
    rows: int,
    width: int,
    dtype: str,
    search: str | None,
    clusters: int | None,
    resources: Resources,
) -> Plan:
    """`search` is None for a pipeline with no deduplication. Refuses too little memory."""
    row_bytes = width * np.dtype(dtype).itemsize
    layout = choose_layout(rows, row_bytes)
    k = min(rows, clusters or costs.cluster_count(rows)) if search else 0
    if search == "auto":
        search = "exact" if costs.exact_is_cheap(rows, width, k) else "probe"
    worst = Shape(layout, width, row_bytes, k)
    worst.capacity(resources)
    shape = Shape(layout, width, row_bytes, k, 2, costs.USUAL_WIDTH, min(width, _USUAL_RANK))
    capacity, spans = shape.capacity(resources), len(layout.spans())
    parts = part_count(rows, capacity, resources.slots)
    training = costs.training_rows(rows, k)
    units = spans * _ROW_STAGES + len(merge_spans(layout)) + _SINGLE_UNITS
    units += fit.ROUNDS * (training // fit.GROUP_ROWS + 2) * (training > fit.GROUP_ROWS)
    scratch = training * row_bytes + rows * _RESULT_BYTES
    if search == "exact":
        units += parts * slice_count(rows, rows * rows / parts / 2, capacity)
    elif search:
        visits = costs.usual_visits(k) if search == "probe" else 1
        pairs = rows * rows / 2 * costs.compared_share(k, visits) / parts
        units += spans * _SURVEY_STAGES + parts * slice_count(
            rows * visits / parts, pairs, capacity
        )
        if parts > MOST_DIRECT:
            waves = wave_count(rows * row_bytes, parts, visits, resources.slots)
            units += waves * len(regroup_spans(layout, rows // parts))
            scratch += regroup_bytes(rows, shape, parts, visits) // waves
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
        memory=min(resources.memory, shape.worker_bytes(resources.threads, -(-rows // parts))),
        memory_limit=resources.memory,
        disk=layout.blocks * layout.block * (row_bytes + _RESULT_BYTES),
        scratch=scratch,
    )
