"""Fit: principal axes and spherical k-means, from a seeded sample."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xxhash
from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.sample import Picked, Sample, draw
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.options import Options
from daskdedup.errors import InputError
from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.formats.arrays import npy
from daskdedup.formats.arrays.parts import array_vectors
from daskdedup.kernels import kmeans
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.centroids import Centroids, prepare
from daskdedup.kernels.hashing import uniform
from daskdedup.kernels.products import norms, pack, project, unit_rows
from daskdedup.kernels.sketch import COUNTED_ROWS, principal_axes
from daskdedup.store.arrays import StoredArray, whole
from daskdedup.store.chunks import join, take
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record

_MOST_THREADS = 8


@dataclass(frozen=True)
class Model:
    """Stored centroids and axes. Where `rank` is not 0, that many axes span the centroids."""

    centroids: StoredArray
    axes: StoredArray
    rank: int
    #: Holds a record of random rows, for counting how well sketches prune.
    start: Folder
    digest: str

    @property
    def clusters(self) -> int:
        return self.centroids.shape[0]

    @lru_cache(maxsize=1)  # noqa: B019  (The latest model is meant to stay.)
    def load(self) -> tuple[Array, Centroids]:
        """The axes and the centroids, read once a worker."""
        axes = self.axes.read().copy()
        return axes, prepare(self.centroids.read().copy(), axes, self.rank)


def given_centroids(given: Any, width: int | None) -> Array:
    """The user's centroids, checked, from an array or a .npy file."""
    name = given if isinstance(given, str) else "centroids"
    part = npy.open_vectors(given) if isinstance(given, str) else array_vectors(given, name)
    if not part.rows:
        raise InputError(f"{name} holds no centroid")
    if width not in (None, part.width):
        raise InputError(f"{name} has {part.width} values a row, the vectors have {width}")
    centroids = np.concatenate(list(part.vectors(0, part.rows))).astype(part.dtype, order="C")
    lengths = norms(centroids)
    if len(bad := np.flatnonzero(~(np.isfinite(lengths) & (lengths > 0)))):
        raise InputError(f"{name}: centroid {bad[0]} is NaN, infinite or all zero")
    return centroids


def fit(runner: Runner, dataset: Dataset, options: Options) -> Model:
    """Train `options.clusters` centroids, or a number chosen here, or store the user's own."""
    own = None if options.centroids is None else given_centroids(options.centroids, dataset.width)
    k = 0 if own is not None else options.clusters or costs.cluster_count(dataset.alive)
    k, seed = min(k, dataset.alive), options.seed
    key = dataset.key, seed, k
    first = runner.stage("axes", *key)
    last = runner.stage("kmeans", *key, own is not None and _content(own))
    start, end = first.reuse(1), last.reuse(1)
    if start is None or (end is None and own is None):
        rate = costs.training_rows(dataset.alive, k) / dataset.alive
        stage = runner.stage("sample", *key, scratch=True)
        sample = draw(stage, dataset, {"vectors": dataset.vectors}, Picked(rate, seed, "training"))
        start = start or first.run([partial(_start, sample, dataset.alive, k, seed)])
    facts = start.facts[0]
    axes = whole(start.folder, "axes", (facts["axes"], dataset.width), "float64")
    if end is None and own is not None:
        end = last.run([partial(_store, own)], here=True)
    if end is None:
        training = _Training(sample, axes, facts["rank"])
        end = last.run([_train(runner, training, start, dataset.width)])
    result = end.facts[0]
    centroids = whole(end.folder, "centroids", (result["k"], dataset.width), result["dtype"])
    return Model(centroids, axes, facts["rank"], start.folder, start.digest + end.digest)


def _content(array: Array) -> str:
    return f"{array.shape} {array.dtype} {xxhash.xxh3_128_hexdigest(array.tobytes())}"


def _points(vectors: Array, axes: Array, rank: int) -> Array:
    """Bring rows into the space where centroids are trained."""
    if not rank:
        return unit_rows(vectors)
    points = np.empty((len(vectors), rank), np.float32)
    project(vectors, np.arange(len(vectors)), pack(axes[:rank]), points)
    return points


def _start(sample: Sample, alive: int, k: int, seed: int, output: Output) -> Facts:
    """The axes and the first means, from the sample's rows with the lowest hashes."""
    lowest = Picked(max(costs.AXES_ROWS, 1.25 * k + 256) / alive, seed, "training")
    rows = join(take(r, np.flatnonzero(lowest(r["row"]))) for r in sample.records())
    vectors = rows["vectors"][np.argsort(uniform(rows["row"], seed, "training"), kind="stable")]
    # BLAS rounds differently on different numbers of threads.
    with threadpool_limits(1):
        axes, energy = principal_axes(vectors[: costs.AXES_ROWS])
        rank = costs.centroid_rank(alive, vectors.shape[1], k, energy)
        points = _points(vectors if k else vectors[:0], axes, rank)
        draws = uniform(np.arange(4 * k), seed, "seeding").reshape(-1, 4)
        means = kmeans.seed(points, k, draws) if k else points
    output.array("axes", axes)
    output.record({"means": means, "vectors": vectors[-COUNTED_ROWS:]})
    return {"axes": len(axes), "rank": rank}


@dataclass(frozen=True)
class _Training:
    sample: Sample
    axes: StoredArray
    rank: int

    def points(self, units: range | None = None) -> Array:
        axes = self.axes.read()
        records = self.sample.records(units)
        return np.concatenate([_points(record["vectors"], axes, self.rank) for record in records])

    def groups(self, width: int) -> list[range]:
        """Runs of the sample's records, fixed by their sizes alone."""
        most = min(costs.GROUP_ROWS, costs.GROUP_BYTES // (4 * (self.rank or width)))
        group = np.cumsum((0, *self.sample.sizes[:-1])) // most
        edges = [*np.unique(group, return_index=True)[1].tolist(), len(group)]
        return list(map(range, edges, edges[1:]))


def _train(runner: Runner, training: _Training, start: Done, width: int) -> partial[Facts]:
    """The last unit of k-means, after any rounds that are worth spreading over workers."""
    groups, means = training.groups(width), start
    if len(groups) == 1:
        # The one unit has its worker to itself.
        threads = min(runner.cluster.resources.threads, _MOST_THREADS)
        return partial(_finish, training, means.folder, costs.ROUNDS, threads)
    for number in range(costs.ROUNDS):
        key = training.sample.digest, start.digest, number
        update = runner.stage("kmeans-update", *key, scratch=True)
        if (after := update.reuse(1)) is None:
            stage = runner.stage("kmeans-tally", *key, scratch=True)
            stage.run([partial(_tally, training, means.folder, group) for group in groups])
            after = update.run([partial(_update, means.folder, stage.folder, len(groups))])
            stage.discard()
        means = after
    return partial(_finish, training, means.folder, 0, 1)


def _means(folder: Folder) -> Array:
    return read_record(folder)["means"]


def _tally(training: _Training, means: Folder, group: range, output: Output) -> None:
    output.record(kmeans.tally(training.points(group), _means(means))._asdict())


def _update(means: Folder, tallies: Folder, count: int, output: Output) -> None:
    parts = (kmeans.Tally(**read_record(tallies, unit)) for unit in range(count))
    output.record({"means": kmeans.update(_means(means), parts)})


def _finish(training: _Training, start: Folder, rounds: int, threads: int, output: Output) -> Facts:
    means = _means(start)
    if rounds:
        means = kmeans.train(training.points(), means, rounds, threads)
    if training.rank:
        axes, centroids = training.axes.read()[: training.rank], []
        with threadpool_limits(1):
            for first in range(0, len(means), costs.AXES_ROWS):
                centroids.append((means[first : first + costs.AXES_ROWS] @ axes).astype(np.float32))
        means = np.concatenate(centroids)
    return _store(means, output)


def _store(centroids: Array, output: Output) -> Facts:
    output.array("centroids", centroids)
    return {"k": len(centroids), "dtype": centroids.dtype.name}
