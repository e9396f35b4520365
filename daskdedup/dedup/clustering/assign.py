"""Assign: each living row's cluster, and its distance from the centroid."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.fit import Model
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset
from daskdedup.store.units import Output, read_record


@dataclass(frozen=True)
class Clustering:
    """Every row's cluster and distance, which are -1 and NaN for a row that is not alive."""

    model: Model
    cluster: StoredArray
    distance: StoredArray
    units: int
    digest: str

    def sizes(self) -> Array:
        """The rows in each cluster."""
        counts = (read_record(self.cluster.folder, unit)["sizes"] for unit in range(self.units))
        return sum(counts, np.zeros(self.model.clusters, np.int64))


def assign(runner: Runner, dataset: Dataset, model: Model) -> Clustering:
    stage, spans = runner.stage("assign", dataset.key, model.digest), dataset.layout.spans()
    cluster = stage.array("cluster", dataset.layout, "int32")
    distance = stage.array("distance", dataset.layout, "float64")
    work = partial(_assign, dataset, model, cluster, distance, runner.cluster.device)
    done = stage.run([partial(work, span) for span in spans])
    return Clustering(model, cluster, distance, len(spans), model.digest + done.digest)


def _assign(
    dataset: Dataset,
    model: Model,
    cluster: StoredArray,
    distance: StoredArray,
    device: str,
    span: range,
    output: Output,
) -> None:
    _, prepared = model.load()
    sizes = np.zeros(model.clusters, np.int32)
    for block in span:
        vectors, living = dataset.vectors.read(block), dataset.living(block)
        labels, distances = np.full(len(vectors), -1, np.int32), np.full(len(vectors), np.nan)
        labels[living], distances[living] = backend(device).assign(vectors, living, prepared)
        sizes += np.bincount(labels[living], minlength=model.clusters)
        output.block(cluster, block, labels)
        output.block(distance, block, distances)
    output.record({"sizes": sizes})
