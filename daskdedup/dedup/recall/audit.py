"""Audit: find a sample's duplicates by brute force, to tell what share of them a search finds.

Only those count that a search could well miss. Rows that are all but identical to their match are
left out, and so are crowds, or they would fill the sample and hide the misses among the rest.

A crowd is easy only if its rows may match each other. One that faces a reference, or is spread over
many labels, can be missed all at once. Such rows count, and must reach the recall by themselves.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import QUERY, Corpus
from daskdedup.dedup.clustering.sample import Picked, Sample, draw
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.scoring import best_scores, crowded, tune
from daskdedup.dedup.recall.wider import count_more, riding, widest
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.binomial import interval, most_misses
from daskdedup.kernels.sketch import cheapest_width
from daskdedup.results.manifest import Recall
from daskdedup.store.chunks import join, take
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record

AUDIT = "audit"
_MOST_ROUNDS = 5
# Duplicates for each miss that the target allows. With the first number a sample can show the
# target despite one miss. If it has to grow, it aims at the second.
_ENOUGH, _AIM = 5.6, 8
# A match within this share of eps is all but identical.
_TIGHT = 0.01


@dataclass(frozen=True)
class Audit:
    """How many `duplicates` a sample holds. A `census` is a sample of every row."""

    folder: Folder
    digest: str
    duplicates: int
    census: bool
    #: What it counted for the preview of a wider eps.
    wider: Facts | None = field(compare=False)

    def rows(self) -> Array:
        """The duplicates, ascending."""
        return read_record(self.folder)["row"]

    def crowds(self) -> Array:
        """Which of them lie in a crowd."""
        return read_record(self.folder)["crowd"]

    def vectors(self) -> Array:
        return read_record(self.folder)["vectors"]


def telling(scores: Array, eps: float) -> Array:
    """Which scores mark a duplicate that is not all but identical to its match."""
    counted: Array = (scores > threshold(eps)) & (scores <= threshold(_TIGHT * eps))
    return counted


def measured(sampled: int, found: int, census: bool, target: float) -> Recall:
    """The share of the audit's duplicates that the search found. A `census` audits every row."""
    if census:
        share = found / sampled if sampled else 1.0
        return Recall(share, share, share, sampled, enough=True, target=target)
    low, high = interval(found, sampled)
    # Enough to tell: finding them all would have shown that the target is met.
    enough = most_misses(sampled, min(target, 1 - 1e-9)) >= 0
    return Recall(found / sampled if sampled else None, low, high, sampled, enough, target)


def audit(
    runner: Runner,
    key: str,
    compared: Callable[[], tuple[Corpus, Corpus]],
    options: Options,
    previews: bool,
) -> Audit:
    """Find a sample's near duplicates, unless an earlier attempt has.

    `compared` gives the corpus of the keys and that of the queries. `key` fingerprints both.
    """
    stage = runner.stage("audit", key, options.eps, options.seed, options.recall)
    if (done := stage.reuse(1)) is None:
        counted, facts = _survey(runner, *compared(), options, previews)
        done = stage.run([partial(_keep, counted, facts)])
    return Audit(done.folder, done.digest, **done.facts[0])


def _survey(
    runner: Runner, keys: Corpus, queries: Corpus, options: Options, previews: bool
) -> tuple[list[Folder], Facts]:
    """Sample in rounds, until there are enough duplicates to go by or the cost is too high."""
    eps, allowed, rows = options.eps, max(1 - options.recall, 1e-9), max(queries.queries, 1)
    rate, more, found, wider, counted = 0.0, float(costs.SURVEY_ROWS), 0, None, []
    apart, lone = keys.key != queries.key, 0
    for _ in range(_MOST_ROUNDS):
        pick = Picked(min(1.0, rate + more / rows), options.seed, AUDIT, rate)
        drawing = runner.stage("draw", queries.key, repr(pick), scratch=True)
        sample = draw(
            drawing, queries.dataset, queries.arrays, pick, partial(queries.having, QUERY)
        )
        wide = riding(keys, eps, pick) if previews and not rate else None
        width = _sketch_width(runner, keys, eps, wide.rate / pick.rate if wide else 0)
        scores = best_scores(runner, "survey", keys, sample, eps, width, wide, crowds=apart)
        wider = {"rate": wide.rate, "counts": count_more(scores, eps)} if wide else wider
        counting = runner.stage("count", keys.key, sample.digest, eps, scratch=True)
        duplicates, labels = np.flatnonzero(telling(scores, eps)), keys.label_words
        done = counting.run([partial(_count, sample, duplicates, eps, labels, apart)])
        rate, found, lone = pick.rate, found + done.total("duplicates"), lone + done.total("lone")
        counted.append(done.folder)
        if rate == 1 or lone * allowed >= _ENOUGH:
            break
        more = min(costs.ROUND_ROWS, (_AIM / allowed / max(lone, 1) - 1) * rate * rows)
    return counted, {"duplicates": found, "census": rate == 1, "wider": wider}


def _sketch_width(runner: Runner, keys: Corpus, eps: float, previewed: float) -> int:
    """The width for a survey, that share of whose rows is scored at the preview's eps."""
    rates, wide = (tune(runner, keys.clustering.model, e) for e in (eps, widest(eps)))
    mixed = {width: rate + previewed * (wide[width] - rate) for width, rate in rates.items()}
    return cheapest_width(mixed, keys.dataset.width, partners=costs.SURVEY_ROWS / 2)[0]


def _count(
    sample: Sample, duplicates: Array, eps: float, label_words: int, apart: bool, output: Output
) -> Facts:
    """A group may be few of the rows, and still a crowd among the duplicates."""
    record = take(join(sample.records()), duplicates)
    record["crowd"] = crowded(record, eps)
    if not apart:
        record = take(record, np.flatnonzero(~crowded(record, eps, label_words)))
    output.record({name: record[name] for name in ("row", "vectors", "crowd")})
    return {"duplicates": len(record["row"]), "lone": int(np.count_nonzero(~record["crowd"]))}


def _keep(counted: list[Folder], facts: Facts, output: Output) -> Facts:
    record = join(map(read_record, counted))
    output.record(take(record, np.argsort(record["row"])))
    return facts
