"""Tune: count on a sample how well sketches of each width prune at this eps."""

from functools import partial

from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.fit import Model
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.sketch import pass_rates
from daskdedup.store.units import Output, read_record


def tune(runner: Runner, model: Model, eps: float) -> dict[int, float]:
    """For each sketch width, the share of pairs that pass the bound."""
    done = runner.stage("tune", model.digest, eps).run([partial(_count, model, eps)])
    return dict(done.facts[0]["rates"])


def _count(model: Model, eps: float, output: Output) -> Facts:
    with threadpool_limits(1):
        rates = pass_rates(read_record(model.start)["vectors"], model.axes.read(), eps)
    return {"rates": list(rates.items())}
