"""Choosing the search, and how wide its sketches are."""

from dataclasses import replace

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.options import Options
from daskdedup.dedup.probe.search import Probe, calibrate, distinct
from daskdedup.dedup.recall.audit import audit
from daskdedup.dedup.recall.scoring import tune
from daskdedup.dedup.search.compare import Search
from daskdedup.execute.stage import Runner
from daskdedup.kernels.sketch import cheapest_width

# Some hours of one core. Beyond that, a `probe` that gave up stands, with its warning.
_MOST_FALLBACK_PAIRS = 1e14


def choose_search(runner: Runner, corpus: Corpus, options: Options) -> Search | Probe:
    """The search that the options ask for, audited unless it is exact."""
    width, eps, name = corpus.dataset.width, options.eps, options.search
    rates = tune(runner, corpus.clustering.model, eps)
    exact_width, pair_cost = cheapest_width(rates, width, partners=max(corpus.queries, 1) / 4)
    exact = Search(corpus, eps, None, exact_width, runner.cluster.device)
    if name == "cluster":
        seen = audit(runner, corpus.key, lambda: (corpus, corpus), options, corpus.roles is None)
        share = (
            max(float(corpus.sizes(KEY) @ (corpus.sizes(QUERY) / corpus.queries)), 1) / corpus.keys
        )
        own, _ = cheapest_width(rates, width, share, share * corpus.queries / 2)
        return replace(exact, audit=seen, width=own)
    if name == "exact" or options.recall == 1:
        return exact
    if name == "auto":
        if costs.exact_is_cheap(corpus.keys, corpus.queries, width, pair_cost):
            return exact
        if costs.exact_is_cheap(
            _distinct_keys(runner, corpus, eps), corpus.queries, width, pair_cost
        ):
            return Probe(corpus, eps, options.seed, exact=exact)
    probe = replace(calibrate(runner, corpus, options), exact=exact)
    if name == "auto" and probe.gave_up and corpus.keys * corpus.queries <= _MOST_FALLBACK_PAIRS:
        return exact
    return probe


def _distinct_keys(runner: Runner, corpus: Corpus, eps: float) -> int:
    stage = runner.stage("distinct", corpus.key)
    if (done := stage.reuse(1)) is not None:
        return int(done.facts[0]["keys"])
    return int(stage.note(keys=distinct(runner, corpus, eps)[0][0].corpus.keys)["keys"])
