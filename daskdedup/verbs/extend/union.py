"""Deduplicating new rows against an earlier run's, and against each other.

The new rows are assigned to the earlier centroids and come after all earlier rows in priority.
Only they are queries, so no earlier decision changes and no earlier pair is compared again.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs, to_builtins

from daskdedup.dedup.choice import choose_search
from daskdedup.dedup.clustering.assign import Clustering, assign
from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import Corpus, prioritise
from daskdedup.dedup.greedy import only_kept_remove
from daskdedup.dedup.options import Options
from daskdedup.dedup.outcome import outcome
from daskdedup.dedup.probe.search import Probe
from daskdedup.dedup.search.compare import Search
from daskdedup.dedup.search.merge import Prior
from daskdedup.dedup.search.roles import cast
from daskdedup.dedup.signs.packed import assign_bits, packed, store_bits
from daskdedup.dedup.signs.search import BitSearch, choose_bit_search
from daskdedup.execute.stage import Done, Runner
from daskdedup.ingest.append import Joined, Side, append_arrays, union_layout
from daskdedup.kernels.arrays import Array
from daskdedup.results.manifest import Arrays, Deduplication
from daskdedup.results.result import Result
from daskdedup.store.arrays import StoredArray, entries, whole
from daskdedup.store.dataset import DEDUP_BLANKS, REFERENCE_BLANKS, Dataset, State
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output, read_record


def unite(
    runner: Runner,
    earlier: Result,
    new: Dataset,
    options: Options,
    columns: Done | None,
    matches: Arrays | None,
    numbers: list[int],
) -> tuple[Dataset, Deduplication, Arrays | None]:
    """The union's rows that are left, its deduplication, and its matches with references.

    `matches` are the new rows', and `numbers` gives each of their references' place in the union.
    """
    old, before, model = earlier.dataset, earlier.manifest.dedups[-1], _carry(runner, earlier)
    first = old.layout.rows
    own = prioritise(runner, new, _assign(runner, earlier, new, model), options, columns, first)
    joins, label_words = _joins(earlier, own)
    matching = _match_joins(runner, earlier, matches, numbers)
    layout = union_layout(old, new.layout.rows, joins["vectors"].dtype)
    key = old.key, own.key, to_builtins([matches, numbers, earlier.manifest.matches])
    arrays, done = append_arrays(runner, key, layout, first, joins | matching)
    alive = old.alive + new.alive
    dataset = Dataset(layout, arrays["vectors"], arrays["state"], alive, done.digest, old.kind)
    clustering = Clustering(model, arrays["cluster"], arrays["distance"], 0, model.digest)
    corpus = Corpus(dataset, clustering, arrays["order"], label_words, fingerprint(key))
    casting = partial(_roles, corpus, first, options.rule == "greedy")
    corpus = cast(runner, corpus, casting, options.rule, scratch=False)
    prior = arrays["score"], arrays["duplicate_of"]
    left, facts = _search_new(runner, corpus, options, before, prior, bool(new.alive))
    return left, facts, entries(runner.root, {name: arrays[name] for name in matching}) or None


def _assign(runner: Runner, earlier: Result, new: Dataset, model: Model) -> Clustering:
    if earlier.manifest.kind != "signs":
        return assign(runner, new, model)
    return assign_bits(runner, new, store_bits(runner, new, scratch=True), model)


def _search_new(
    runner: Runner,
    corpus: Corpus,
    options: Options,
    before: Deduplication,
    prior: Prior,
    any_new: bool,
) -> tuple[Dataset, Deduplication]:
    """Score the new rows with the earlier run's kind of search, and audit it on them."""
    if before.search in ("probe", "cluster") or not any_new:
        options = replace(options, search=before.search if any_new else "exact")
    task: Search | BitSearch | Probe
    if corpus.dataset.kind == "signs":
        signs = packed(runner, corpus.dataset, options.seed)
        task = choose_bit_search(replace(corpus, bits=signs.bits), signs, options)
    else:
        task = choose_search(runner, corpus, options)
    merge = task.merge(runner, prior)
    ruled = searched = merge.finished() or merge.run(task.run(runner))
    if options.rule == "greedy":
        ruled = only_kept_remove(runner, task, searched, prior)
    left, facts = outcome(runner, options, task, searched, ruled)
    if task.name != "exact":
        facts = structs.replace(facts, recall=structs.replace(facts.recall, inherited=False))
    elif before.search != "exact":
        # An exact search of the new rows does not find what was missed among the earlier ones.
        recall = structs.replace(before.recall, inherited=True)
        facts = structs.replace(facts, search=before.search, margin=before.margin, recall=recall)
    duplicates, generation = before.duplicates + facts.duplicates, before.generation + 1
    return left, structs.replace(
        facts, asked=before.asked, duplicates=duplicates, generation=generation
    )


def _carry(runner: Runner, earlier: Result) -> Model:
    """The earlier run's model, in this run's folder."""
    before = earlier.manifest.dedups[-1]
    stored = {name: earlier.array(before.arrays[name]) for name in ("centroids", "axes")}
    work = partial(_copy, stored, earlier.root / (before.start or ""))
    done = runner.stage("model", earlier.dataset.key).run([work])
    centroids, axes = (whole(done.folder, name, a.shape, a.dtype) for name, a in stored.items())
    return Model(centroids, axes, before.rank or 0, done.folder, done.digest)


def _copy(arrays: Mapping[str, StoredArray], start: Folder, output: Output) -> None:
    for name, array in arrays.items():
        output.array(name, array.read())
    output.record({name: part for name, part in read_record(start).items() if name != "means"})


def _match_joins(
    runner: Runner, earlier: Result, matches: Arrays | None, numbers: list[int]
) -> dict[str, Joined]:
    """How the arrays of matches with references are made, if either side has any."""
    before, changes = earlier.manifest.matches, {"reference": partial(_renumbered, numbers)}
    return {
        name: Joined(
            Side(earlier.array(before[name]) if before else None, blank),
            Side(matches[name].open(runner.root) if matches else None, blank, changes.get(name)),
            blank.dtype.name,
        )
        for name, blank in (REFERENCE_BLANKS.items() if before or matches else ())
    }


def _renumbered(numbers: list[int], references: Array) -> Array:
    renumbered: Array = np.array([*numbers, -1], np.int32)[references]
    return renumbered


def _joins(earlier: Result, own: Corpus) -> tuple[dict[str, Joined], int]:
    """How each array of the union is made, and how many of its order's words are the label."""
    manifest, before = earlier.manifest, earlier.manifest.dedups[-1]
    listed = {"vectors": manifest.vectors, "state": manifest.state, **before.arrays}
    old = {name: earlier.array(entry) for name, entry in listed.items()}
    new = {**own.arrays, "state": own.dataset.state}
    joins = {
        name: Joined(Side(old[name]), Side(new.get(name), blank), old[name].dtype)
        for name, blank in {"state": 0, **DEDUP_BLANKS}.items()
    }
    stored = [old["vectors"].dtype, *[new["vectors"].dtype] * bool(own.dataset.layout.rows)]
    joins["vectors"] = Joined(
        Side(old["vectors"]),
        Side(new["vectors"]),
        np.result_type(*stored).name,
        old["vectors"].shape[1:],
    )
    # After the label comes the generation, which a first run's order does not have yet.
    generation, had = before.generation, before.label_words or 0
    label = max(had, own.label_words)
    rest = old["order"].shape[1] - had + (not generation), own.order.shape[1] - own.label_words + 1
    words = label + max(rest)
    same = generation and (had, old["order"].shape[1]) == (label, words)
    widened = None if same else partial(_reworded, had, label, words, None if generation else 0)
    joins["order"] = Joined(
        Side(old["order"], change=widened),
        Side(own.order, change=partial(_reworded, own.label_words, label, words, generation + 1)),
        "uint64",
        (words,),
    )
    return joins, label


def _reworded(had: int, label: int, words: int, generation: int | None, order: Array) -> Array:
    """An order with a label of `label` words, not `had`, then a generation, then zeros to fill."""
    out, at = np.zeros((len(order), words), np.uint64), label + (generation is not None)
    if had:
        # A string's padded bytes come before its length, which is the label's last word.
        out[:, : had - 1], out[:, label - 1] = order[:, : had - 1], order[:, had - 1]
    if generation is not None:
        # The next word's top bits fill it, since a word that is all ties makes sorting slow.
        out[:, label] = np.uint64(generation << 48) | (order[:, had] >> np.uint64(16))
    out[:, at : at + order.shape[1] - had] = order[:, had:]
    return out


def _roles(corpus: Corpus, first: int, greedy: bool, block: int) -> tuple[Array, Array]:
    keys = corpus.clustering.cluster.read(block) >= 0
    if greedy:
        keys &= corpus.dataset.state.read(block) == State.ALIVE
    return keys, keys & (corpus.dataset.layout.numbers(block) >= first)
