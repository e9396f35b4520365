"""Deduplicating to a size: find a wide enough eps from a sample, then cut among the scores."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.clustering.sample import Sample, draw
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.survey import block_matches
from daskdedup.dedup.search.choice import tune
from daskdedup.errors import InputError
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import uniform
from daskdedup.kernels.sketch import cheapest_width
from daskdedup.results.cuts import Cut, Scored
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output, read_record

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
    rate, spans = min(1.0, _SAMPLE_ROWS / dataset.alive), dataset.layout.spans()
    drawing = runner.stage("size-draw", corpus.key, seed, scratch=True)
    sample = draw(drawing, dataset, corpus.arrays, partial(_picked, rate, seed))
    expected = excess * sum(sample.sizes) / dataset.alive / options.recall
    wanted = math.ceil(expected + (rate < 1) * (1 + _CAUTION * math.sqrt(expected)))
    for eps in _TRIALS:
        rates = tune(runner, corpus.clustering.model, eps)
        width, _ = cheapest_width(rates, dataset.width, partners=_SAMPLE_ROWS / 2)
        trial = runner.stage("size-trial", corpus.key, seed, eps, scratch=True)
        work = partial(_trial, corpus, sample, eps, width, runner.cluster.device)
        trial.run([partial(work, span) for span in spans])
        if len(scores := _descending(trial.folder, len(spans))) >= wanted:
            break
    gap = 1 - float(scores[wanted - 1]) if len(scores) >= wanted else 1.0
    eps = min(1.0, _rounded_up(gap)) if gap else 0.0
    return float(stage.note(eps=eps)["eps"])


def _picked(rate: float, seed: int, rows: Array) -> Array:
    return uniform(rows, seed, "size") < rate


def _trial(
    corpus: Corpus, sample: Sample, eps: float, width: int, device: str, span: range, output: Output
) -> None:
    scores = np.zeros(sum(sample.sizes), np.float32)
    for found, _ in block_matches(corpus, sample, eps, width, device, span):
        scores[found.queries] = np.maximum(scores[found.queries], found.scores)
    output.record({"scores": scores})


def _descending(folder: Folder, units: int) -> Array:
    """The scores of the sample's duplicates."""
    scores = reduce(np.maximum, (read_record(folder, unit)["scores"] for unit in range(units)))
    return np.sort(scores[scores > 0])[::-1]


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
