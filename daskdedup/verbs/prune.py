"""`prune`: cluster the rows that are left, and keep a share of them by where they lie."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.arguments import require_choice, require_share
from daskdedup.dedup.clustering.assign import Clustering, assign
from daskdedup.dedup.clustering.fit import fit
from daskdedup.dedup.options import Options
from daskdedup.dedup.plan import SCORE_BYTES, Plan, estimate, with_work
from daskdedup.execute.resources import Resources
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.ranking import at_most, limits
from daskdedup.results.manifest import Pruning
from daskdedup.store.arrays import entries
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record
from daskdedup.verbs.base import Outlook, Step, Underway, Verb
from daskdedup.verbs.dedup import count_clusters
from daskdedup.wording import clusters_text

METHODS = ("prototypes", "outliers", "even")


@dataclass(frozen=True, eq=False)
class Prune(Verb):
    keep_fraction: float
    method: str
    #: Only its seed and its clusters or centroids count.
    clustering: Options

    def __post_init__(self) -> None:
        share = require_share("keep_fraction", self.keep_fraction)
        object.__setattr__(self, "keep_fraction", share)
        require_choice("method", self.method, METHODS)

    def __str__(self) -> str:
        return f"prune(keep_fraction={self.keep_fraction}, method={self.method!r})"

    def check(self, outlook: Outlook) -> Outlook:
        clusters = count_clusters(self.clustering, outlook)
        step = Step(self._effect, partial(self._estimate, clusters, outlook.resources))
        return outlook.then(step, side_files=outlook.side_files + self.clustering.side_files)

    def _estimate(self, k: int | None, resources: Resources, plan: Plan, plain: Plan) -> Plan:
        own = estimate(plain.rows, plain.width, plain.dtype, "exact", k, resources)
        note = (
            f"prune    {self.method}, keeping {self.keep_fraction:.1%} of the rows left, "
            f"in up to {clusters_text(own.clusters)}"
        )
        disk = plain.rows * SCORE_BYTES
        return with_work(plan, own, units=own.units, disk=disk, scratch=own.scratch, note=note)

    def _effect(self, run: Underway) -> Underway:
        runner, left, arrays = run.runner, run.dataset, {}
        if left.alive:
            clustering = assign(runner, left, fit(runner, left, self.clustering))
            order = _Order(left, clustering, self.method, self.clustering.seed)
            left = _keep_first(runner, order, round(self.keep_fraction * left.alive))
            arrays = {
                "cluster": clustering.cluster,
                "distance": clustering.distance,
                "centroids": clustering.model.centroids,
            }
        removed, after = run.dataset.alive - left.alive, len(run.manifest.dedups)
        entry = Pruning(
            self.method, self.keep_fraction, removed, after, entries(runner.root, arrays)
        )
        return run.leaving(left, pruned=removed).noting(prunes=[*run.manifest.prunes, entry])


@dataclass(frozen=True)
class _Order:
    """The order in which rows are kept: inside each cluster for "even", else over all of them."""

    dataset: Dataset
    clustering: Clustering
    method: str
    seed: int

    def read(self, block: int) -> tuple[Array, Array, Array]:
        """The positions of a block's living rows, their groups and their words."""
        living = self.dataset.living(block)
        rows = (self.dataset.layout.bounds(block)[0] + living).astype(np.uint64)
        if self.method == "even":
            groups = self.clustering.cluster.read(block)[living]
            return living, groups, hashes(rows, self.seed, "pruning")[:, None]
        # Floats that are not negative sort as their bits do.
        distance = self.clustering.distance.read(block)[living].view(np.uint64)
        words = np.column_stack([~distance if self.method == "prototypes" else distance, rows])
        return living, np.zeros(len(living), np.int64), words

    def blocks(self, depth: int) -> Iterator[tuple[Array, Array]]:
        for _, groups, words in map(self.read, range(self.dataset.layout.blocks)):
            yield groups, words[:, :depth]


def _keep_first(runner: Runner, order: _Order, kept: int) -> Dataset:
    dataset = order.dataset
    key = dataset.key, order.clustering.digest, order.method, order.seed, kept
    found = runner.stage("prune-limits", *key).run([partial(_limits, order, kept)])
    return restate(runner.stage("prune", *key), dataset, partial(_states, order, found.folder))


def level(sizes: Array, total: int) -> Array:
    """Sizes cut to one cap so that they sum to `total`; the largest get what does not divide.

    >>> level(np.array([2, 9, 7, 20]), 16)
    array([2, 5, 4, 5])
    """
    caps = range(int(sizes.max()) + 1)
    cap = bisect_right(caps, total, key=lambda cap: np.minimum(sizes, cap).sum()) - 1
    counts: Array = np.minimum(sizes, cap)
    counts[np.argsort(-sizes, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _limits(order: _Order, kept: int, output: Output) -> None:
    even = order.method == "even"
    counts = level(order.clustering.sizes(), kept) if even else np.array([kept])
    output.record({"counts": counts, "limits": limits(order.blocks, counts, 1 if even else 2)})


def _states(order: _Order, found: Folder, block: int) -> Array:
    record, (living, groups, words) = read_record(found), order.read(block)
    kept = at_most(words, record["limits"][groups]) & (record["counts"][groups] > 0)
    states = order.dataset.state.read(block).copy()
    states[living[~kept]] = State.PRUNED
    return states
