"""Signs as bits, all in one cluster. Its centroid has the commoner sign of each value."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.assign import Clustering
from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.sample import Picked, Sample, draw
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.bits import differing_bits, pack, word_count
from daskdedup.store.arrays import StoredArray, whole
from daskdedup.store.chunks import join
from daskdedup.store.dataset import Dataset, State, light_spans
from daskdedup.store.units import Output, read_record

_SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class Packed:
    """A dataset's rows as bits, and the model of a sample of them."""

    bits: StoredArray
    model: Model

    def sampled_pairs(self) -> Array:
        """The sample's pairs, counted by the bits in which they differ."""
        return read_record(self.model.start)["pairs"]


def store_bits(runner: Runner, dataset: Dataset, scratch: bool = False) -> StoredArray:
    stage = runner.stage("bits", dataset.key, scratch, scratch=scratch)
    bits = stage.array("bits", dataset.layout, "uint64", word_count(dataset.width))
    stage.run([partial(_pack, dataset.vectors, bits, span) for span in dataset.layout.spans()])
    return bits


def _pack(vectors: StoredArray, bits: StoredArray, span: range, output: Output) -> None:
    for block in span:
        output.block(bits, block, pack(vectors.read(block)))


def packed(runner: Runner, dataset: Dataset, seed: int) -> Packed:
    bits, stage = store_bits(runner, dataset), runner.stage("centre", dataset.key, seed)
    if (done := stage.reuse(1)) is None:
        pick = Picked(_SAMPLE_ROWS / max(dataset.alive, 1), seed, "training")
        drawing = runner.stage("sample", dataset.key, seed, "bits", scratch=True)
        done = stage.run([partial(_centre, draw(drawing, dataset, {"bits": bits}, pick), dataset)])
    centroids = whole(done.folder, "centroids", (1, dataset.width), "float32")
    axes = whole(done.folder, "axes", (1, dataset.width), "float64")
    return Packed(bits, Model(centroids, axes, 0, done.folder, done.digest))


def _centre(sample: Sample, dataset: Dataset, output: Output) -> None:
    bits, width = join(sample.records())["bits"], dataset.width
    ones = np.unpackbits(bits.view(np.uint8), axis=1, count=width).sum(axis=0)
    centroid = np.where(2 * ones > len(bits), 1, -1)[None] / np.sqrt(width)
    pairs = np.zeros(width + 1, np.int64)
    for row in range(1, len(bits)):
        pairs += np.bincount(differing_bits(bits[:row], bits[row]), minlength=width + 1)
    output.array("centroids", centroid.astype(np.float32))
    output.array("axes", centroid)
    output.record({"pairs": pairs})


def assign_bits(runner: Runner, dataset: Dataset, bits: StoredArray, model: Model) -> Clustering:
    stage, spans = runner.stage("assign", dataset.key, model.digest), light_spans(dataset.layout)
    cluster = stage.array("cluster", dataset.layout, "int32")
    distance = stage.array("distance", dataset.layout, "float64")
    clustering = Clustering(model, cluster, distance, len(spans), model.digest)
    done = stage.run([partial(_assign, dataset, bits, clustering, span) for span in spans])
    return replace(clustering, digest=model.digest + done.digest)


def _assign(
    dataset: Dataset, bits: StoredArray, clustering: Clustering, span: range, output: Output
) -> None:
    centroid, size = pack(clustering.model.centroids.read()), 0
    for block in span:
        alive = dataset.state.read(block) == State.ALIVE
        distance = 2 * differing_bits(bits.read(block), centroid) / dataset.width
        output.block(clustering.cluster, block, np.where(alive, 0, -1))
        output.block(clustering.distance, block, np.where(alive, distance, np.nan))
        size += int(np.count_nonzero(alive))
    output.record({"sizes": np.array([size])})
