"""Choosing the search: exact or across clusters, and how wide its sketches are."""

import math
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.calibrate import Calibration, calibrate
from daskdedup.dedup.recall.wider import sample_rate, widest
from daskdedup.dedup.search.compare import Search
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.sketch import cheapest_width, pass_rates
from daskdedup.store.units import Output, read_record

# `auto` turns to the exact search if `probe` would compare this share of all pairs anyway.
_NEARLY_ALL = 0.4


def choose_search(
    runner: Runner, corpus: Corpus, options: Options, calibration: Calibration | None = None
) -> Search:
    """Tune the sketches and, unless the search is exact or a `calibration` is given, calibrate."""
    rows, width, model = corpus.keys, corpus.dataset.width, corpus.clustering.model
    rates, name = tune(runner, model, options.eps), options.search
    exact_width, pair_cost = cheapest_width(rates, width, partners=max(corpus.queries, 1) / 4)
    exact = Search("exact", corpus, options.eps, None, exact_width, runner.cluster.device)
    if name == "exact" or (name != "cluster" and options.recall == 1):
        return exact
    if name == "auto" and costs.exact_is_cheap(rows, width, model.clusters, pair_cost):
        return exact
    if calibration is None:
        survey_width = _survey_width(runner, corpus, options.eps, rates)
        calibration = calibrate(runner, corpus, options, survey_width, probing=name != "cluster")
    if name == "auto" and calibration.share > _NEARLY_ALL:
        return exact
    partners = calibration.share * corpus.queries / 2 / math.sqrt(calibration.visits)
    sketch_width, _ = cheapest_width(rates, width, calibration.share, partners)
    name = "cluster" if name == "cluster" else "probe"
    return replace(exact, name=name, calibration=calibration, width=sketch_width)


def _survey_width(runner: Runner, corpus: Corpus, eps: float, rates: dict[int, float]) -> int:
    """The sketch width for a survey, a few of whose rows are scored at the preview's eps."""
    wide = tune(runner, corpus.clustering.model, widest(eps))
    share = min(1.0, sample_rate(corpus, eps) * corpus.queries / costs.SURVEY_ROWS)
    mixed = {width: rate + share * (wide[width] - rate) for width, rate in rates.items()}
    return cheapest_width(mixed, corpus.dataset.width, partners=costs.SURVEY_ROWS / 2)[0]


def tune(runner: Runner, model: Model, eps: float) -> dict[int, float]:
    """For each sketch width, the share of pairs that pass the bound."""
    done = runner.stage("tune", model.digest, eps).run([partial(_count, model, eps)])
    return dict(done.facts[0]["rates"])


def _count(model: Model, eps: float, output: Output) -> Facts:
    with threadpool_limits(1):
        rates = pass_rates(read_record(model.start)["vectors"], model.axes.read(), eps)
    return {"rates": list(rates.items())}
