"""What a deduplication comes to: the rows that are left, and its entry in the manifest."""

from dataclasses import replace

from msgspec import structs

from daskdedup.dedup.options import Options
from daskdedup.dedup.preview import preview
from daskdedup.dedup.probe.search import Probe
from daskdedup.dedup.recall.audit import measured
from daskdedup.dedup.search.compare import Search
from daskdedup.dedup.search.merge import Scores, curve_points
from daskdedup.dedup.signs.search import BitSearch, audit
from daskdedup.execute.stage import Runner
from daskdedup.results.manifest import Asked, Deduplication, Recall
from daskdedup.store.arrays import entries
from daskdedup.store.dataset import Dataset
from daskdedup.store.manifest import fingerprint

_CERTAIN = Recall(estimate=1.0, low=1.0, high=1.0, sampled=None, enough=True, target=None)


def nothing_compared(options: Options) -> Deduplication:
    """The entry of a deduplication that had no rows."""
    return Deduplication(
        eps=options.eps,
        keep=options.keep,
        rule=options.rule,
        within=options.within,
        seed=options.seed,
        asked=Asked(options.search, options.recall),
        search="exact",
        clusters=0,
        margin=None,
        duplicates=0,
        recall=_CERTAIN,
        curve=[(eps, 0) for eps in curve_points(options.eps)],
        label=None,
        arrays={},
    )


def outcome(
    runner: Runner,
    options: Options,
    task: Search | BitSearch | Probe,
    searched: Scores,
    ruled: Scores,
) -> tuple[Dataset, Deduplication]:
    """Describe a search by its scores before the rule was applied, and after."""
    corpus, dataset, model = task.corpus, task.corpus.dataset, task.corpus.clustering.model
    recall, wider, aimed = _CERTAIN, None, task.name in ("probe", "bands")
    if isinstance(task, BitSearch) and aimed:
        seen = audit(runner, task, searched, options.recall)
        recall = measured(seen["sampled"], seen["found"], seen["census"], options.recall)
        wider = seen["wider"]
    elif not isinstance(task, BitSearch) and (known := task.audit) is not None:
        found, wider = searched.done.total("audited"), known.wider
        recall = measured(known.duplicates, found, known.census, options.recall)
    removed = map(sum, zip(*(facts["removed"] for facts in ruled.done.facts), strict=True))
    curve = list(zip(curve_points(options.eps), removed, strict=True))
    arrays = {
        "score": ruled.score,
        "duplicate_of": ruled.duplicate_of,
        "cluster": corpus.clustering.cluster,
        "distance": corpus.clustering.distance,
        "order": corpus.order,
        "centroids": model.centroids,
        "axes": model.axes,
    }
    facts = structs.replace(
        nothing_compared(options),
        search=task.name,
        clusters=model.clusters,
        cuts=max(task.rounds, default=None) if isinstance(task, Probe) else None,
        duplicates=ruled.found,
        recall=structs.replace(recall, target=options.recall if aimed else None),
        # The greedy rule's survivors hold for its own eps only.
        curve=curve[:1] if options.rule == "greedy" else curve,
        rank=model.rank,
        start=model.start.path.removeprefix(runner.root.path + "/"),
        label_words=corpus.label_words,
        calibrated=corpus.keys,
        wider=preview(runner, corpus, options, wider),
        arrays=entries(runner.root, arrays),
    )
    key = fingerprint(dataset.key, ruled.done.digest)
    return replace(dataset, state=ruled.state, alive=dataset.alive - ruled.found, key=key), facts
