"""Deduplicating to a size: find a wide enough eps from a sample, then cut among the scores."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.clustering.sample import Picked, draw
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.scoring import best_scores, tune
from daskdedup.errors import InputError
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.sketch import cheapest_width
from daskdedup.results.cuts import Cut, Scored
from daskdedup.store.dataset import Dataset
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output

_SAMPLE_ROWS = 4096
# Sketches prune less as eps widens, so the sample is scored no wider than it has to be.
_TRIALS = (0.1, 0.2, 0.4, 1.0)
# Standard deviations of the sample's count to allow for, so that one search nearly always does.
_CAUTION = 3


def widened(options: Options, short: int) -> Options:
    """The options to try after a search that found `short` too few duplicates."""
    if options.eps == 1:
        raise InputError(
            f"{options.size} is out of reach by {short:,} rows: even at eps 1, a row stays "
            "unless it is compared with an earlier one at a positive cosine. Keep that many "
            "more, or prune after dedup"
        )
    return replace(options, eps=min(1.0, max(_rounded_up(1.5 * options.eps), 0.01)))


def _rounded_up(eps: float) -> float:
    """The next number with two significant digits."""
    digits = 1 - math.floor(math.log10(eps))
    return round(math.floor(eps * 10.0**digits + 1.01) / 10.0**digits, digits)


def wide_enough(runner: Runner, corpus: Corpus, options: Options, excess: int) -> float:
    """An eps at which a search very likely finds `excess` duplicates, and not many more."""
    dataset, seed = corpus.dataset, options.seed
    stage = runner.stage("widen", corpus.key, seed, options.recall, excess)
    if not excess:
        return 0.0
    if (done := stage.reuse(1)) is not None:
        return float(done.facts[0]["eps"])
    rate = min(1.0, _SAMPLE_ROWS / dataset.alive)
    drawing = runner.stage("size-draw", corpus.key, seed, scratch=True)
    sample = draw(drawing, dataset, corpus.arrays, Picked(rate, seed, "size"))
    expected = excess * sum(sample.sizes) / dataset.alive / options.recall
    wanted = math.ceil(expected + (rate < 1) * (1 + _CAUTION * math.sqrt(expected)))
    for eps in _TRIALS:
        width = 0
        if corpus.bits is None:
            rates = tune(runner, corpus.clustering.model, eps)
            width, _ = cheapest_width(rates, dataset.width, partners=_SAMPLE_ROWS / 2)
        scores = best_scores(runner, "size-trial", corpus, sample, eps, width)
        if len(scores := np.sort(scores[scores > 0])[::-1]) >= wanted:
            break
    gap = 1 - float(scores[wanted - 1]) if len(scores) >= wanted else 1.0
    eps = min(1.0, _rounded_up(gap)) if gap else 0.0
    return float(stage.note(eps=eps)["eps"])


def trim(
    runner: Runner, dataset: Dataset, scored: Scored, key: str, excess: int
) -> tuple[Dataset, Cut]:
    """The dataset less exactly `excess` of its scored rows. `key` fingerprints the scores."""
    key = fingerprint(key, scored.order.folder.path.rpartition("/")[2], excess)
    cut = tuple(runner.stage("cut", key).run([partial(_cut, scored, excess)]).facts[0]["cut"])
    states = partial(scored.states, cut, dataset.state)
    return restate(runner.stage("trim", key), replace(dataset, key=key), states), cut


def _cut(scored: Scored, excess: int, output: Output) -> Facts:
    return {"cut": scored.cut(excess)}
