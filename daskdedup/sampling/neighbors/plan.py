"""Plan one epoch's batches of similar rows.

A plan follows from the vectors, the options and the epoch, whatever does the work.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.kernels import kmeans, neighbors
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.neighbors_cover import CELL_GROUPS, cover, separate, shuffled
from daskdedup.kernels.products import norms, unit_rows
from daskdedup.sampling.neighbors.options import PlanOptions
from daskdedup.sampling.neighbors.workers import Workers, workers_for
from daskdedup.streams.hashing import key

_UNIT_ROWS = 1 << 14
_SAMPLE_PER_CLUSTER, _ROUNDS = 128, 5
# A unit of anchors reads every cluster that any of them probes, so small units repeat that work.
_UNIT_ANCHORS = 2048
# Probes are set to find this share of the neighbours of this many anchors, searched in full.
# The promise is 0.95; the rest covers the sampling error.
_RECALL, _CHECKED_ANCHORS = 0.975, 384
_NO_SETS = np.empty(0, np.int64)


@dataclass(frozen=True)
class _Job:
    vectors: Array
    shared: Any  # The vectors, as units take them.
    workers: Workers
    seed: int


def make_plan(
    vectors: Array,
    options: PlanOptions,
    epoch: int,
    sets: Array | None = None,
    client: Any = None,
    scratch: str | None = None,
) -> Array:
    """Plan an epoch's batches of similar rows.

    Returns row numbers of shape (batches, batch_size). Rows with equal `sets` are kept apart.
    """
    with workers_for(client, scratch) as workers:
        job = _Job(np.asarray(vectors), workers.share(vectors), workers, _seed(options, epoch))
        _require_directions(job)
        distinct = options.rows if sets is None else len(np.unique(sets))
        if options.mode == "anchors" and distinct >= options.batch_size:
            found = _search(
                job, anchor_rows(options, epoch), min(options.candidates, distinct), sets
            )
            return _some_of_each(found, options.batch_size, job.seed)
        # With fewer sets than a batch has rows, each batch needs all of them, near or not.
        return _covering(job, options, sets)[: options.batches]


def anchor_rows(options: PlanOptions, epoch: int) -> Array:
    """The row around which each batch of mode "anchors" is drawn."""
    return shuffled(np.arange(options.rows), _seed(options, epoch), "anchors")[: options.batches]


def _seed(options: PlanOptions, epoch: int) -> int:
    return int(key("neighbors", options.seed, epoch)[0])


def _parts(rows: Array, size: int = _UNIT_ROWS) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _directionless(vectors: Array, start: int) -> Array:
    lengths = norms(vectors[start : start + _UNIT_ROWS])
    return start + np.flatnonzero(~(np.isfinite(lengths) & (lengths > 0)))


def _require_directions(job: _Job) -> None:
    calls = [(job.shared, start) for start in range(0, len(job.vectors), _UNIT_ROWS)]
    if len(bad := np.concatenate(job.workers.each(_directionless, calls))):
        raise InputError(
            f"the vector of row {bad[0]} is NaN, infinite or all zero ({len(bad):,} such in all), "
            "so it has no neighbours: check the model, or leave those rows out"
        )


def _cluster(job: _Job, rows: Array, k: int) -> tuple[Array, Array]:
    """At most `k` means, similar ones adjacent, and the nearest for each of `rows`."""
    sample = shuffled(rows, job.seed, "sample")[: k * _SAMPLE_PER_CLUSTER]
    means = unit_rows(job.vectors, sample[:k])
    if k == 1:
        return means, np.zeros(len(rows), np.int32)

    def over(function: Any, rows: Array) -> list[Any]:
        shared = job.workers.share(means)
        return job.workers.each(function, [(job.shared, part, shared) for part in _parts(rows)])

    for _ in range(_ROUNDS):
        means = kmeans.update(means, over(neighbors.tally_rows, np.sort(sample)))
    means = means[neighbors.chain(neighbors.cosines(means, np.arange(len(means)), means))]
    return means, np.concatenate(over(neighbors.label_rows, rows))


def _covering(job: _Job, options: PlanOptions, sets: Array | None) -> Array:
    batch = options.batch_size
    group = batch * ((options.candidates + batch // 2) // batch)
    placed: list[Array] = []
    left = np.arange(options.rows)
    # Each cluster leaves less than a batch over, and those rows are clustered again.
    while len(left) >= batch:
        k = max(1, min(len(left) // (CELL_GROUPS * group), math.isqrt(len(left))))
        labels = _cluster(job, left, k)[1]
        cells = np.split(left[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels)))
        calls = [(job.shared, cell, batch, group, job.seed) for cell in cells if len(cell)]
        whole, over = zip(*job.workers.each(cover, calls), strict=True)
        placed += whole
        left = np.concatenate(over)
    order = np.concatenate([*placed, left])
    if sets is not None:
        order = separate(order, batch, sets)
    full = options.rows // batch
    plan = order[: full * batch].reshape(full, batch)[shuffled(np.arange(full), job.seed, "order")]
    return np.vstack([plan, _filled(order, len(left), batch, sets)]) if len(left) else plan


def _filled(order: Array, short: int, batch: int, sets: Array | None) -> Array:
    """The last `short` rows, then the rows before them: first those of sets not yet there."""
    rows = order[::-1]
    fresh = np.zeros(len(rows), np.bool_)
    fresh[slice(None) if sets is None else np.unique(sets[rows], return_index=True)[1]] = True
    fresh[:short] = True
    return np.resize(np.concatenate([rows[fresh][:batch], rows[~fresh][:batch]]), batch)


def _some_of_each(lists: Array, count: int, seed: int) -> Array:
    draws = hashes(np.arange(lists.size), seed, "candidates").reshape(lists.shape)
    return np.take_along_axis(lists, np.argsort(draws, axis=1)[:, :count], axis=1)


def _search(job: _Job, anchors: Array, k: int, sets: Array | None) -> Array:
    """About the `k` nearest rows of each anchor, itself among them. Anchors come shuffled."""
    rows, workers = np.arange(len(job.vectors)), job.workers
    clusters = 1 if len(anchors) <= 2 * _CHECKED_ANCHORS else math.isqrt(len(rows))
    means, labels = _cluster(job, rows, clusters)
    starts = np.cumsum([0, *np.bincount(labels, minlength=len(means))])
    # A set counts in one cluster only, so clusters with k between them do fill a list.
    counts = np.bincount(labels if sets is None else labels[sets == rows], minlength=len(means))
    arrays = means, np.argsort(labels, kind="stable"), _NO_SETS if sets is None else sets
    index = job.shared, *map(workers.share, arrays), starts, counts, k
    found = np.empty((len(anchors), k), np.int64)

    def fill(places: Array, probes: int, unit: int) -> None:
        calls = [(*index, part, probes) for part in _parts(anchors[places], unit)]
        found[places] = np.concatenate(workers.each(_nearest, calls))

    checked, rest = np.split(np.arange(len(anchors)), [_CHECKED_ANCHORS])
    fill(checked, len(means), _CHECKED_ANCHORS // 2)
    if len(rest):
        scores = neighbors.cosines(job.vectors, anchors[checked], means)
        ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
        needed = np.take_along_axis(ranks, labels[found[checked]], axis=1)
        probes = 1 + int(np.quantile(needed, _RECALL, method="higher"))
        unit = min(_UNIT_ANCHORS, -(-len(rest) // 2))
        fill(rest[np.argsort(labels[anchors[rest]], kind="stable")], probes, unit)
    return found


def _nearest(
    vectors: Array,
    means: Array,
    members: Array,
    sets: Array,
    starts: Array,
    counts: Array,
    k: int,
    anchors: Array,
    probes: int,
) -> Array:
    flags = neighbors.probed(neighbors.cosines(vectors, anchors, means), counts, probes, k)
    return neighbors.top_k(vectors, anchors, members, starts, flags, k, sets)
