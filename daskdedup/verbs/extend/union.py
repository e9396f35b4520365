"""Extend: deduplicate new rows against an earlier run's, and against each other.

The new rows are assigned to the earlier centroids and come after all earlier rows in priority.
Only they are queries, so no earlier decision changes and no earlier pair is compared again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskdedup.dedup.clustering.assign import Clustering, assign
from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import Corpus, prioritise
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.calibrate import inherit
from daskdedup.dedup.search.merge import Scores
from daskdedup.dedup.search.roles import cast
from daskdedup.dedup.stages import Deduplicated, choose_search, score
from daskdedup.execute.stage import Done, Facts, Runner, fingerprint
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray, whole
from daskdedup.store.dataset import DEDUP_BLANKS, Dataset, State
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record
from daskdedup.verbs.extend.append import Joined, Side, append_arrays, union_layout

# The margin is calibrated and audited afresh once the rows have multiplied by this much.
_RECALIBRATE = 2


@dataclass(frozen=True)
class Earlier:
    """A finished deduplication, as `Deduplicated` has it. `start` is its model's."""

    dataset: Dataset
    facts: Mapping[str, Any]
    arrays: Mapping[str, StoredArray]
    start: Folder


def extend(
    runner: Runner,
    earlier: Earlier,
    new: Dataset,
    options: Options,
    columns: Done | None,
    others: Mapping[str, Joined],
    key: Any,
) -> tuple[Deduplicated, dict[str, StoredArray]]:
    """The union, deduplicated, and the `others` joined. `key` fingerprints their new sides."""
    first, before, model = earlier.dataset.layout.rows, earlier.facts, _carry(runner, earlier)
    own = prioritise(runner, new, assign(runner, new, model), options, columns, first)
    joins, label_words = _joins(earlier, own)
    row_bytes = earlier.dataset.width * np.dtype(joins["vectors"].dtype).itemsize
    sizes = row_bytes, earlier.dataset.vectors.row_bytes
    layout = union_layout(earlier.dataset.layout, first + new.layout.rows, *sizes)
    key = earlier.dataset.key, own.key, key
    arrays, done = append_arrays(runner, key, layout, first, {**joins, **others})
    alive = earlier.dataset.alive + new.alive
    dataset = Dataset(layout, arrays["vectors"], arrays["state"], alive, done.digest)
    clustering = Clustering(model, arrays["cluster"], arrays["distance"], 0, model.digest)
    corpus = Corpus(dataset, clustering, arrays["order"], label_words, fingerprint(key))
    casting = partial(_roles, corpus, first, options.rule == "greedy")
    corpus = cast(runner, corpus, casting, options.rule, first, scratch=False)

    trusted = before["search"] != "exact" and corpus.keys <= _RECALIBRATE * before["calibrated"]
    if before["search"] != "exact" or not new.alive:
        options = replace(options, search=before["search"] if new.alive else "exact")
    inherited = inherit(runner, corpus, before["margin"]) if trusted and new.alive else None
    prior = Scores(arrays["score"], arrays["duplicate_of"], arrays["state"])
    result = score(runner, options, choose_search(runner, corpus, options, inherited), prior)
    facts = {
        **result.facts,
        "asked": before["asked"],
        "duplicates": before["duplicates"] + result.facts["duplicates"],
        "generation": before.get("generation", 0) + 1,
    }
    if trusted or not new.alive:
        facts |= {name: before[name] for name in ("search", "margin", "recall", "calibrated")}
        facts["recall"] = {**before["recall"], "inherited": before["search"] != "exact"}
    return replace(result, facts=facts), {name: arrays[name] for name in others}


def _carry(runner: Runner, earlier: Earlier) -> Model:
    """The earlier run's model, in this run's folder."""
    done = runner.stage("model", earlier.dataset.key).run([partial(_copy, earlier)])
    centroids, axes = (
        whole(done.folder, name, earlier.arrays[name].shape, earlier.arrays[name].dtype)
        for name in ("centroids", "axes")
    )
    return Model(centroids, axes, earlier.facts["rank"], done.folder, done.digest)


def _copy(earlier: Earlier, output: Output) -> Facts:
    for name in ("centroids", "axes"):
        output.array(name, earlier.arrays[name].read())
    output.record({"vectors": read_record(earlier.start)["vectors"]})
    return {}


def _joins(earlier: Earlier, own: Corpus) -> tuple[dict[str, Joined], int]:
    """How each array of the union is made, and how many of its order's words are the label."""
    old = {"vectors": earlier.dataset.vectors, "state": earlier.dataset.state, **earlier.arrays}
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
    generation, had = earlier.facts.get("generation", 0), earlier.facts["label_words"]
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
