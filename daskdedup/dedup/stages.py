"""Deduplication from start to finish. `deduplicate` calls its stages in the order that they run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from msgspec import structs

from daskdedup.dedup import sizing
from daskdedup.dedup.choice import choose_search
from daskdedup.dedup.clustering.assign import assign
from daskdedup.dedup.clustering.fit import fit
from daskdedup.dedup.clustering.priority import order_words, prioritise
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.estimate.budget import BitShape, CodeShape, Shape
from daskdedup.dedup.greedy import only_kept_remove
from daskdedup.dedup.options import Options, require_search
from daskdedup.dedup.outcome import nothing_compared, outcome
from daskdedup.dedup.probe.search import Probe
from daskdedup.dedup.search.compare import Search
from daskdedup.dedup.signs.packed import assign_bits, packed
from daskdedup.dedup.signs.search import BitSearch, choose_bit_search
from daskdedup.execute.stage import Done, Runner
from daskdedup.results.cuts import Scored, eps_of
from daskdedup.results.manifest import Deduplication, Reached
from daskdedup.store.dataset import Dataset


def deduplicate(
    runner: Runner, dataset: Dataset, options: Options, columns: Done | None, excess: int | None
) -> tuple[Dataset, Deduplication]:
    """The rows that are left, and the manifest's entry.

    `columns` holds the metadata that the options name. For a size, exactly `excess` rows must go.
    """
    if not dataset.alive:
        return dataset, nothing_compared(options)
    _require_memory(runner, dataset, options, columns)
    choose: Callable[[Options], Search | BitSearch | Probe]
    if dataset.kind == "signs":
        _refuse_clusters(runner, options)
        signs = packed(runner, dataset, options.seed)
        clustering = assign_bits(runner, dataset, signs.bits, signs.model)
        corpus = replace(prioritise(runner, dataset, clustering, options, columns), bits=signs.bits)
        choose = partial(choose_bit_search, corpus, signs)
    else:
        clustering = assign(runner, dataset, fit(runner, dataset, options))
        corpus = prioritise(runner, dataset, clustering, options, columns)
        choose = partial(choose_search, runner, corpus)
    runner.progress.step("search")
    if excess is not None:
        options = replace(options, eps=sizing.wide_enough(runner, corpus, options, excess))
    while True:
        task = choose(options)
        merge = task.merge(runner)
        # Matches are scratch. Once they are merged, the search is not needed again.
        searched = merge.finished() or merge.run(task.run(runner))
        if (short := (excess or 0) - searched.found) <= 0:
            break
        options = sizing.widened(options, short)
    ruled = only_kept_remove(runner, task, searched) if options.rule == "greedy" else searched
    left, facts = outcome(runner, options, task, searched, ruled)
    if excess is None:
        return left, facts
    left, cut = sizing.trim(runner, dataset, Scored.of(runner.root, facts), left.key, excess)
    return left, structs.replace(facts, duplicates=excess, size=Reached(eps_of(cut)))


def _require_memory(
    runner: Runner, dataset: Dataset, options: Options, columns: Done | None
) -> None:
    """Refuse what the plan could not foresee: long labels, or vectors that a map made wider."""
    words, resources = order_words(options, columns), runner.cluster.resources
    if dataset.kind == "signs":
        BitShape(dataset.layout, dataset.width, words).capacity(resources)
        return
    k = min(dataset.alive, options.clusters or costs.cluster_count(dataset.alive))
    sizes, rows = (dataset.layout, dataset.width, dataset.vectors.row_bytes), dataset.alive
    shapes: list[Shape | CodeShape] = [Shape(*sizes, k * (options.centroids is None), words)]
    chosen = options.search == "auto" and not costs.exact_is_cheap(rows, rows, dataset.width)
    if options.recall < 1 and (chosen or options.search == "probe"):
        shapes.append(CodeShape(*sizes, rows, words))
    # The refusal names a limit that is enough for every stage.
    most = max(shapes, key=lambda shape: shape.worker_bytes(resources.threads, shape.least_rows))
    most.capacity(resources)


def _refuse_clusters(runner: Runner, options: Options) -> None:
    require_search(options.search, "signs")
    if options.clusters not in (None, 1) or options.centroids is not None:
        runner.progress.warn("dedup does not cluster MinHash vectors, so it uses one cluster")
