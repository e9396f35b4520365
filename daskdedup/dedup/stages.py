"""Deduplication, stage by stage."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from daskdedup.dedup.clustering.assign import assign
from daskdedup.dedup.clustering.fit import fit
from daskdedup.dedup.clustering.priority import Corpus, order_words, prioritise
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.estimate.budget import Shape
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.calibrate import Calibration, calibrate
from daskdedup.dedup.search.compare import Search, search
from daskdedup.dedup.search.merge import Merge, Scores, curve_points
from daskdedup.dedup.search.tune import tune
from daskdedup.errors import InputError
from daskdedup.execute.stage import Done, Runner, fingerprint
from daskdedup.kernels.binomial import interval, most_misses
from daskdedup.kernels.sketch import cheapest_width
from daskdedup.results.cuts import Scored, eps_of
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset

# `auto` turns to the exact search if `probe` would compare this share of all pairs anyway.
_NEARLY_ALL = 0.4
_CERTAIN = {"estimate": 1.0, "low": 1.0, "high": 1.0, "sampled": None, "enough": True}


@dataclass(frozen=True)
class Deduplicated:
    """The rows that are left, the summary's facts, and the stored results by name."""

    dataset: Dataset
    facts: dict[str, Any]
    arrays: dict[str, StoredArray]


#: A search's name, its task, and its calibration unless it is exact.
Chosen = tuple[str, Search, Calibration | None]


def deduplicate(
    runner: Runner,
    dataset: Dataset,
    options: Options,
    columns: Done | None,
    excess: int | None = None,
) -> Deduplicated:
    """`columns` holds the metadata that the options name. For a size, `excess` rows must go."""
    if not dataset.alive:
        nothing = {"search": "exact", "clusters": 0, "margin": None, "duplicates": 0}
        recall = {**_CERTAIN, "target": None}
        curve = [[point, 0] for point in curve_points(options.eps)]
        facts = {**_settings(options), **nothing, "recall": recall, "curve": curve}
        return Deduplicated(dataset, facts, {})
    # The plan could not know how long the labels are, or how wide a map leaves the vectors.
    k = min(dataset.alive, options.clusters or costs.cluster_count(dataset.alive))
    sizes = dataset.width, dataset.vectors.row_bytes, k * (options.centroids is None)
    Shape(dataset.layout, *sizes, order_words(options, columns)).capacity(runner.cluster.resources)
    model = fit(runner, dataset, options)
    corpus = prioritise(runner, dataset, assign(runner, dataset, model), options, columns)
    if excess is None:
        return score(runner, options, choose_search(runner, corpus, options))
    return _to_size(runner, corpus, options, excess)


def _settings(options: Options) -> dict[str, Any]:
    settings = {name: getattr(options, name) for name in ("eps", "keep", "rule", "within", "seed")}
    return {**settings, "asked": {"search": options.search, "recall": options.recall}}


def score(
    runner: Runner, options: Options, chosen: Chosen, prior: Scores | None = None
) -> Deduplicated:
    """Search, and apply the rule. `prior` holds the scores of the rows that are not queries."""
    name, task, calibration = chosen
    corpus, dataset, model = task.corpus, task.corpus.dataset, task.corpus.clustering.model
    key = fingerprint(corpus.key, options.eps, task.exact, task.margin)
    stage = runner.stage("merge", key, calibration and calibration.digest)
    merge, points = Merge(corpus, options.eps, calibration, prior), curve_points(options.eps)
    scores, done = merge.run(stage, partial(search, runner, key, task, calibration))
    recall = _CERTAIN if calibration is None else _audit(calibration, done, options.recall)
    if options.rule == "greedy":
        from daskdedup.dedup.greedy import against_survivors

        find = partial(against_survivors, runner, task, calibration, scores.state, done.digest)
        stage, points = runner.stage("greedy", key, done.digest), points[:1]
        scores, done = Merge(corpus, options.eps, prior=prior).run(stage, find)
    removed = [sum(counts) for counts in zip(*(f["removed"] for f in done.facts), strict=True)]
    facts = {
        **_settings(options),
        "search": name,
        "clusters": model.clusters,
        "margin": task.margin,
        "duplicates": done.total("found"),
        "recall": {**recall, "target": options.recall if name == "probe" else None},
        "curve": [list(point) for point in zip(points, removed, strict=False)],
        # What a run that extends this one needs.
        "rank": model.rank,
        "start": model.start.path.removeprefix(runner.root.path + "/"),
        "label_words": corpus.label_words,
        "calibrated": corpus.keys,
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
    alive, key = dataset.alive - done.total("found"), fingerprint(dataset.key, done.digest)
    return Deduplicated(replace(dataset, state=scores.state, alive=alive, key=key), facts, arrays)


def _to_size(runner: Runner, corpus: Corpus, options: Options, excess: int) -> Deduplicated:
    from daskdedup.dedup import sizing

    eps = sizing.wide_enough(runner, corpus, options, excess)
    while True:
        wide = replace(options, eps=eps)
        result = score(runner, wide, choose_search(runner, corpus, wide))
        if (short := excess - result.facts["duplicates"]) <= 0:
            break
        if eps == 1:
            raise InputError(
                f"{options.size} is out of reach by {short:,} rows: even at eps 1, a row stays "
                "unless it is compared with an earlier one at a positive cosine. Keep that many "
                "more, or prune after dedup"
            )
        eps = sizing.wider(eps)
    scored = Scored(result.arrays["score"], corpus.order, corpus.label_words)
    dataset, cut = sizing.trim(runner, corpus.dataset, scored, result.dataset.key, excess)
    facts = {**result.facts, "duplicates": excess, "size": {"eps": eps_of(cut)}}
    return Deduplicated(dataset, facts, result.arrays)


def choose_search(
    runner: Runner, corpus: Corpus, options: Options, calibration: Calibration | None = None
) -> Chosen:
    """A `calibration` that is given saves the survey."""
    rows, width, model = corpus.keys, corpus.dataset.width, corpus.clustering.model
    rates = tune(runner, model, options.eps)
    exact_width, pair_cost = cheapest_width(rates, width, partners=max(corpus.queries, 1) / 4)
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
    calibration = calibration or calibrate(
        runner, corpus, options, survey_width, probing=name != "cluster"
    )
    if name == "auto" and calibration.share > _NEARLY_ALL:
        return exact
    partners = calibration.share * corpus.queries / 2 / math.sqrt(calibration.visits)
    sketch_width, _ = cheapest_width(rates, width, calibration.share, partners)
    task = Search(
        corpus, options.eps, False, calibration.margin, sketch_width, runner.cluster.device
    )
    return "cluster" if name == "cluster" else "probe", task, calibration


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
