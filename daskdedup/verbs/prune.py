"""Prune: cluster the rows that are left, and keep a share of them by where they lie."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.assign import Clustering, assign
from daskdedup.dedup.clustering.fit import fit
from daskdedup.dedup.options import Pruning
from daskdedup.execute.stage import Facts, Runner, fingerprint
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.ranking import at_most, limits
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, State, light_spans
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record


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


def prune(
    runner: Runner, dataset: Dataset, step: Pruning
) -> tuple[Dataset, dict[str, StoredArray]]:
    """The rows that are left, and the clustering's arrays by name."""
    if not dataset.alive:
        return dataset, {}
    clustering = assign(runner, dataset, fit(runner, dataset, step.clustering))
    order = _Order(dataset, clustering, step.method, step.clustering.seed)
    kept = round(step.keep_fraction * dataset.alive)
    key = dataset.key, clustering.digest, order.method, order.seed, kept
    found = runner.stage("prune-limits", *key).run([partial(_limits, order, kept)])
    stage = runner.stage("prune", *key)
    state = stage.array("state", dataset.layout, "uint8")
    work = partial(_prune, order, found.folder, state)
    done = stage.run([partial(work, span) for span in light_spans(dataset.layout)])
    arrays = {
        "cluster": clustering.cluster,
        "distance": clustering.distance,
        "centroids": clustering.model.centroids,
    }
    left = replace(dataset, state=state, alive=kept, key=fingerprint(dataset.key, done.digest))
    return left, arrays


def level(sizes: Array, total: int) -> Array:
    """Sizes cut to one cap so that they sum to `total`; the largest get what does not divide.

    >>> level(np.array([2, 9, 7, 20]), 16)
    array([2, 5, 4, 5])
    """
    low, high = 0, int(sizes.max())
    while low < high:
        cap = (low + high + 1) // 2
        low, high = (cap, high) if np.minimum(sizes, cap).sum() <= total else (low, cap - 1)
    counts: Array = np.minimum(sizes, low)
    counts[np.argsort(-sizes, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _limits(order: _Order, kept: int, output: Output) -> Facts:
    even = order.method == "even"
    counts = level(order.clustering.sizes(), kept) if even else np.array([kept])
    output.record({"counts": counts, "limits": limits(order.blocks, counts, 1 if even else 2)})
    return {}


def _prune(order: _Order, found: Folder, state: StoredArray, span: range, output: Output) -> Facts:
    record = read_record(found)
    for block in span:
        living, groups, words = order.read(block)
        kept = at_most(words, record["limits"][groups]) & (record["counts"][groups] > 0)
        after = order.dataset.state.read(block).copy()
        after[living[~kept]] = State.PRUNED
        output.block(state, block, after)
    return {}
