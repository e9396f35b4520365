"""Encode: give each row its code and its hash. No later stage projects the vectors again."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels import codes
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record


@dataclass(frozen=True)
class Coded:
    """A corpus with its rows' codes and hashes. Rows a full eps apart have about that `gap`."""

    corpus: Corpus
    code: StoredArray
    mark: StoredArray
    gap: float

    def roles(self, block: int) -> Array:
        if self.corpus.roles is None:
            return self.corpus.having(KEY, block) * np.uint8(KEY | QUERY)
        return self.corpus.roles.role.read(block)

    def read(self, block: int, **arrays: StoredArray) -> Record:
        """A block's `row`, `order` and `role`, and its part of other arrays."""
        read = {n: array.read(block) for n, array in {**arrays, "order": self.corpus.order}.items()}
        return {"row": self.code.layout.numbers(block), "role": self.roles(block), **read}


def encode(runner: Runner, corpus: Corpus, eps: float) -> Coded:
    dataset, model = corpus.dataset, corpus.clustering.model
    lens = runner.stage("lens", model.digest, eps, scratch=True).run([partial(_focus, model, eps)])
    stage = runner.stage("encode", dataset.key, corpus.clustering.digest, lens.digest, scratch=True)
    code = stage.array("code", dataset.layout, "uint8", codes.code_bytes(dataset.width))
    mark = stage.array("mark", dataset.layout, "uint64", 2)
    work = partial(_encode, dataset, corpus.clustering.cluster, lens.folder, code, mark)
    stage.run([partial(work, runner.cluster.device, span) for span in dataset.layout.spans()])
    return Coded(corpus, code, mark, eps * lens.facts[0]["scale"] ** 2)


def _focus(model: Model, eps: float, output: Output) -> Facts:
    # BLAS rounds differently on different numbers of threads.
    with threadpool_limits(1):
        lens = codes.focus(read_record(model.start)["vectors"], model.axes.read(), eps)
    output.record({"axes": lens.axes, "offsets": lens.offsets})
    return {"scale": lens.scale}


def _encode(
    dataset: Dataset,
    cluster: StoredArray,
    folder: Folder,
    code: StoredArray,
    mark: StoredArray,
    device: str,
    span: range,
    output: Output,
) -> None:
    lens, kernels = read_record(folder), backend(device)
    for block in span:
        # An earlier run's duplicates are not alive, but they have a cluster and may be keys.
        index = np.flatnonzero(cluster.read(block) >= 0)
        made = kernels.encode(dataset.vectors.read(block), index, lens["axes"], lens["offsets"])
        output.block(code, block, made[0])
        output.block(mark, block, made[1])
