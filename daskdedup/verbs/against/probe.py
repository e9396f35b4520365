"""Holding rows against a large reference with the `probe` search, which finds a given share."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.assign import assign
from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import KEY, Corpus, prioritise
from daskdedup.dedup.options import Options
from daskdedup.dedup.probe.recheck import picked
from daskdedup.dedup.probe.search import calibrate
from daskdedup.dedup.recall.audit import measured
from daskdedup.dedup.recall.wider import estimated
from daskdedup.dedup.search.roles import cast
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.sketch import principal_axes
from daskdedup.results.manifest import Arrays, Recall, Wider
from daskdedup.store.arrays import StoredArray, whole
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.units import Output
from daskdedup.verbs.against.matches import remove_matched
from daskdedup.verbs.against.search import mixed_sample


def against_by_probe(
    runner: Runner,
    dataset: Dataset,
    reference: Dataset,
    options: Options,
    number: int,
    before: Arrays | None,
) -> tuple[Dataset, dict[str, StoredArray], Wider | None, Recall] | None:
    """What `against` gives, and the share of the matches that an audit saw it find.

    None if there is nothing to compare.
    """
    stage = runner.stage("against-model", dataset.key, reference.key)
    done = stage.run([partial(_model, dataset, reference)])
    if not done.facts[0]["axes"]:
        return None
    axes = whole(done.folder, "axes", (done.facts[0]["axes"], dataset.width), "float64")
    centroids = whole(done.folder, "centroids", (1, dataset.width), "float64")
    model = Model(centroids, axes, 0, done.folder, done.digest)
    # Our rows are later than every key, so that each may meet them all.
    keys, queries = (
        _side(runner, reference, model, 0),
        _side(runner, dataset, model, reference.layout.rows),
    )
    task = calibrate(runner, queries, options, keys)
    search = partial(task.run, runner)
    left, arrays = remove_matched(runner, "against", task.key, dataset, search, number, before)
    seen = task.audit
    assert seen is not None
    found = int(np.count_nonzero(picked(left.state, seen.rows()) == State.REFERENCE))
    wider = estimated(options.eps, **seen.wider) if seen.wider else None
    return left, arrays, wider, measured(seen.duplicates, found, seen.census, options.recall)


def _model(dataset: Dataset, reference: Dataset, output: Output) -> Facts:
    """Axes that suit both sides. The first is the centroid of their one cluster."""
    if not len(sample := mixed_sample(dataset, reference)):
        return {"axes": 0}
    with threadpool_limits(1):
        axes, _ = principal_axes(sample)
    output.array("axes", axes)
    output.array("centroids", axes[:1])
    output.record({"vectors": sample})
    return {"axes": len(axes)}


def _side(runner: Runner, dataset: Dataset, model: Model, first: int) -> Corpus:
    """The rows in input order. Those that count from 0 are keys, and the others are queries."""
    clustering = assign(runner, dataset, model)
    corpus = prioritise(runner, dataset, clustering, Options(keep="first"), None, first)
    return cast(runner, corpus, partial(_roles, corpus, not first), first, scratch=False)


def _roles(corpus: Corpus, keys: bool, block: int) -> tuple[Array, Array]:
    living = corpus.having(KEY, block)
    return living & keys, living & (not keys)
