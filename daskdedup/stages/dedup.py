"""Deduplication, stage by stage."""

import math
from dataclasses import dataclass, replace
from typing import Any

from daskdedup.kernels.binomial import interval, most_misses
from daskdedup.kernels.sketch import cheapest_width
from daskdedup.stages import costs
from daskdedup.stages.assign import assign
from daskdedup.stages.buckets import pack
from daskdedup.stages.budget import Shape
from daskdedup.stages.calibrate import Calibration, calibrate
from daskdedup.stages.dataset import Dataset
from daskdedup.stages.fit import fit
from daskdedup.stages.merge import Found, curve_points, declare, merge_spans, merge_works
from daskdedup.stages.options import Options
from daskdedup.stages.plan import regroup_bytes
from daskdedup.stages.priority import Corpus, prioritise
from daskdedup.stages.regroup import regroup
from daskdedup.stages.search import Search, search
from daskdedup.stages.stage import Done, Runner, fingerprint
from daskdedup.stages.tune import tune
from daskdedup.store.arrays import StoredArray

# `auto` turns to the exact search if `probe` would compare this share of all pairs anyway.
_NEARLY_ALL = 0.4
_CERTAIN = {"estimate": 1.0, "low": 1.0, "high": 1.0, "sampled": None, "enough": True}


@dataclass(frozen=True)
class Deduplicated:
    """The rows that are left, the summary's facts, and the stored results by name."""

    dataset: Dataset
    facts: dict[str, Any]
    arrays: dict[str, StoredArray]


def deduplicate(
    runner: Runner, dataset: Dataset, options: Options, columns: Done | None
) -> Deduplicated:
    """`columns` holds the metadata that the options name."""
    eps, points = options.eps, curve_points(options.eps)
    facts = {"eps": eps, "keep": options.keep, "within": options.within, "seed": options.seed}
    if not dataset.alive:
        nothing = {"search": "exact", "clusters": 0, "margin": None, "duplicates": 0}
        recall = {**_CERTAIN, "target": None}
        curve = [[point, 0] for point in points]
        return Deduplicated(dataset, {**facts, **nothing, "recall": recall, "curve": curve}, {})
    model = fit(runner, dataset, options)
    corpus = prioritise(runner, dataset, assign(runner, dataset, model), options, columns)
    name, task, calibration = _choose_search(runner, corpus, options)
    key = fingerprint(corpus.key, eps, task.exact, task.margin)
    stage = runner.stage("merge", key, calibration and calibration.digest)
    scores = declare(stage, dataset.layout)
    if (done := stage.reuse(len(merge_spans(dataset.layout)))) is None:
        found = _search(runner, key, task, calibration)
        done = stage.run(merge_works(corpus, found, scores, eps, calibration))
    removed = [sum(counts) for counts in zip(*(f["removed"] for f in done.facts), strict=True)]
    recall = _CERTAIN if calibration is None else _audit(calibration, done, options.recall)
    facts |= {
        "search": name,
        "clusters": model.clusters,
        "margin": task.margin,
        "duplicates": removed[0],
        "recall": {**recall, "target": options.recall if name == "probe" else None},
        "curve": [list(point) for point in zip(points, removed, strict=True)],
    }
    arrays = {
        "score": scores.score,
        "duplicate_of": scores.duplicate_of,
        "cluster": corpus.clustering.cluster,
        "distance": corpus.clustering.distance,
        "order": corpus.order,
        "centroids": model.centroids,
        "axes": model.axes,
    }
    key = fingerprint(dataset.key, done.digest)
    left = replace(dataset, state=scores.state, alive=dataset.alive - removed[0], key=key)
    return Deduplicated(left, facts, arrays)


def _choose_search(
    runner: Runner, corpus: Corpus, options: Options
) -> tuple[str, Search, Calibration | None]:
    rows, width, model = corpus.dataset.alive, corpus.dataset.width, corpus.clustering.model
    rates = tune(runner, model, options.eps)
    exact_width, pair_cost = cheapest_width(rates, width, partners=rows / 4)
    exact = (
        "exact",
        Search(corpus, options.eps, True, None, exact_width, runner.cluster.device),
        None,
    )
    name = options.search
    if name == "exact" or (name != "cluster" and options.recall == 1):
        return exact
    if name == "auto" and costs.exact_is_cheap(rows, width, model.clusters, pair_cost):
        return exact
    survey_width, _ = cheapest_width(rates, width, partners=costs.SURVEY_ROWS / 2)
    calibration = calibrate(runner, corpus, options, survey_width, probing=name != "cluster")
    if name == "auto" and calibration.share > _NEARLY_ALL:
        return exact
    partners = calibration.share * rows / 2 / math.sqrt(calibration.visits)
    sketch_width, _ = cheapest_width(rates, width, calibration.share, partners)
    task = Search(
        corpus, options.eps, False, calibration.margin, sketch_width, runner.cluster.device
    )
    return "cluster" if name == "cluster" else "probe", task, calibration


def _search(runner: Runner, key: str, task: Search, calibration: Calibration | None) -> Found:
    corpus, dataset, model = task.corpus, task.corpus.dataset, task.corpus.clustering.model
    sizes = dataset.width, dataset.vectors.row_bytes, model.clusters, corpus.order.shape[1]
    shape = Shape(dataset.layout, *sizes, task.width, model.rank)
    capacity = shape.capacity(runner.cluster.resources)
    packing = pack(runner, key, corpus, calibration, capacity)
    regrouped = None
    if calibration is not None and not packing.direct:
        scratch = regroup_bytes(dataset.alive, shape, len(packing.buckets), calibration.visits)
        regrouped = regroup(runner, key, corpus, packing, task.margin, scratch)
    return search(runner, key, task, packing, regrouped, capacity)


def _audit(calibration: Calibration, merged: Done, target: float) -> dict[str, Any]:
    """The share of the audit's duplicates that the search found."""
    found, sampled = merged.total("audited"), calibration.duplicates
    if calibration.census:
        share = found / sampled if sampled else 1.0
        return {"estimate": share, "low": share, "high": share, "sampled": sampled, "enough": True}
    low, high = interval(found, sampled)
    # Enough to tell: finding them all would have shown that the target is met.
    enough = most_misses(sampled, min(target, 1 - 1e-9)) >= 0
    estimate = found / sampled if sampled else None
    return {"estimate": estimate, "low": low, "high": high, "sampled": sampled, "enough": enough}
