"""Roles: say which rows a search holds as keys, and which it scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, Roles
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import light_spans
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output

#: For a block: which rows are keys, and which are queries. Both must have a cluster.
Casting = Callable[[int], tuple[Array, Array]]


def cast(
    runner: Runner, corpus: Corpus, casting: Casting, key: Any, scratch: bool = True
) -> Corpus:
    """The corpus with new roles. `key` holds all that `casting` depends on, the corpus aside."""
    layout = corpus.dataset.layout
    stage = runner.stage("roles", corpus.key, key, scratch=scratch)
    role, spans = stage.array("role", layout, "uint8"), light_spans(layout)
    done = stage.run([partial(_cast, corpus, casting, role, span) for span in spans])
    keys, queries, acting = map(done.total, ("keys", "queries", "acting"))
    roles = Roles(role, keys, queries, acting, len(spans))
    return replace(corpus, roles=roles, key=fingerprint(corpus.key, done.digest))


def _cast(
    corpus: Corpus, casting: Casting, role: StoredArray, span: range, output: Output
) -> Facts:
    sizes, acting = np.zeros((2, corpus.clustering.model.clusters), np.int32), 0
    for block in span:
        (keys, queries), cluster = casting(block), corpus.clustering.cluster.read(block)
        sizes[KEY - 1] += np.bincount(cluster[keys], minlength=sizes.shape[1])
        sizes[QUERY - 1] += np.bincount(cluster[queries], minlength=sizes.shape[1])
        acting += int(np.count_nonzero(keys | queries))
        output.block(role, block, keys * np.uint8(KEY) | queries * np.uint8(QUERY))
    output.record({"sizes": sizes})
    counts = sizes.sum(axis=1).tolist()
    return {"keys": counts[KEY - 1], "queries": counts[QUERY - 1], "acting": acting}
