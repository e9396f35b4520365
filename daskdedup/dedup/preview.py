"""The preview of a deduplication: how many more rows a wider eps would remove."""

from dataclasses import replace
from functools import partial

from daskdedup.dedup.clustering.priority import KEY, Corpus
from daskdedup.dedup.clustering.sample import Picked, draw
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall import wider
from daskdedup.dedup.recall.scoring import all_scores, best_scores, tune
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.sketch import cheapest_width
from daskdedup.results.manifest import Wider
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output


def preview(
    runner: Runner, corpus: Corpus, options: Options, surveyed: Facts | None
) -> Wider | None:
    """The preview, from every row if that is cheap, and else from a sample.

    An audit or a survey has usually scored one on its way. `surveyed` has its `rate` and `counts`.
    """
    eps, added = options.eps, corpus.queries
    if not wider.wider_points(eps) or options.size:
        return None
    if corpus.roles is not None:
        corpus = replace(corpus, roles=None, key=fingerprint(corpus.key, "every row"))
    stage = runner.stage("wider", corpus.key, eps, options.seed)
    if wider.is_cheap(corpus, eps):
        done = stage.run([partial(_count_all, corpus, eps, runner.cluster.device)])
        return wider.estimated(eps, **done.facts[0])
    if surveyed:
        return wider.estimated(eps, **surveyed)
    if corpus.bits is None and 2 * added < corpus.keys:
        # Reading all the vectors again would add much to a small extension.
        return None
    reused = stage.reuse(1)
    facts = reused.facts[0] if reused else stage.note(**_count_some(runner, corpus, options))
    return wider.estimated(eps, **facts)


def _count_all(corpus: Corpus, eps: float, device: str, output: Output) -> Facts:
    scores = all_scores(corpus, wider.widest(eps), device)
    return {"rate": 1.0, "counts": wider.count_more(scores, eps)}


def _count_some(runner: Runner, corpus: Corpus, options: Options) -> Facts:
    eps, width = wider.widest(options.eps), 0
    pick = Picked(wider.sample_rate(corpus, options.eps), options.seed, "wider")
    if corpus.bits is None:
        rates = tune(runner, corpus.clustering.model, eps)
        width, _ = cheapest_width(rates, corpus.dataset.width, partners=pick.rate * corpus.keys / 2)
    drawing = runner.stage("wider-draw", corpus.key, repr(pick), scratch=True)
    sample = draw(drawing, corpus.dataset, corpus.arrays, pick, partial(corpus.having, KEY))
    scores = best_scores(runner, "wider-survey", corpus, sample, eps, width)
    return {"rate": pick.rate, "counts": wider.count_more(scores, options.eps)}
