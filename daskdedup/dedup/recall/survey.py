"""Survey: score sampled rows against all rows, to calibrate the margin and to audit the search.

The two samples are drawn independently, so the audit knows nothing of how the margin was chosen.
A sampled duplicate's *need* is the least margin with which it meets an earlier row within eps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import KEY, Corpus, acting
from daskdedup.dedup.clustering.sample import Picked, Sample, draw
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.wider import count_more, riding, widest
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.backend import backend
from daskdedup.kernels.hashing import uniform
from daskdedup.kernels.pairs import Places, arrange, home_pairs, place
from daskdedup.kernels.products import unit_rows
from daskdedup.kernels.search import Matches, match
from daskdedup.kernels.sketch import Sketched, sketch
from daskdedup.store.chunks import Record, join
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record

PURPOSES = CALIBRATION, AUDIT = "calibration", "audit"
_MOST_ROUNDS = 5
# With this many misses expected at the target, the margin need not overshoot it by much.
_EXPECTED_MISSES = 8


@dataclass(frozen=True)
class Round:
    """The rows whose hash for either purpose lies from `low` to `high`, and in no earlier round."""

    low: float
    high: float
    seed: int
    first: int

    def __call__(self, rows: Array) -> Array:
        least = np.minimum(*(uniform(rows, self.seed, purpose) for purpose in PURPOSES))
        picked: Array = (self.low <= least) & (least < self.high) & (rows >= self.first)
        return picked


@dataclass(frozen=True)
class Survey:
    """The rows surveyed so far, with the margin that each needs: infinite for a unique row.

    The calibration and the audit each sample the share `rate` of all rows.
    """

    samples: tuple[Sample, ...]
    rate: float
    seed: int
    rows: Array
    needs: Array
    #: The `rate` and the `counts` of the preview, which the first round scores on its way.
    wider: Facts | None = None

    def duplicates(self, purpose: str) -> Array:
        """Which surveyed rows are duplicates, and in that purpose's sample."""
        found: Array = np.isfinite(self.needs) & (
            uniform(self.rows, self.seed, purpose) < self.rate
        )
        return found


def survey(runner: Runner, corpus: Corpus, options: Options, width: int) -> Survey:
    """Survey in rounds, until there are enough duplicates to go by or the cost is too high."""
    dataset, seed, eps = corpus.dataset, options.seed, options.eps
    wanted = _EXPECTED_MISSES / max(1 - options.recall, 1e-9)
    result = Survey((), 0.0, seed, np.empty(0, np.int64), np.empty(0, np.float32))
    more, first = costs.SURVEY_ROWS // 2, 0 if corpus.roles is None else corpus.roles.first
    for _ in range(_MOST_ROUNDS):
        this = Round(result.rate, min(1.0, result.rate + more / corpus.queries), seed, first)
        key = corpus.key, this.low, this.high, seed
        sample = draw(runner.stage("draw", *key, scratch=True), dataset, corpus.arrays, this)
        stage, spans = runner.stage("survey", *key, eps, scratch=True), dataset.layout.spans()
        wide = None if this.low else riding(corpus, eps, Picked(this.high, seed, AUDIT))
        work = partial(_survey, corpus, sample, eps, wide, width, runner.cluster.device)
        stage.run([partial(work, span) for span in spans])
        rows, needs, scores = _combined(stage.folder, len(spans))
        wider = {"rate": wide.rate, "counts": count_more(scores, eps)} if wide else result.wider
        rows, needs = np.append(result.rows, rows), np.append(result.needs, needs)
        result = Survey((*result.samples, sample), this.high, seed, rows, needs, wider)
        found = int(result.duplicates(CALIBRATION).sum())
        if found >= wanted or result.rate == 1:
            break
        lacking = 1.1 * wanted / max(found, 1) - 1
        more = min(costs.ROUND_ROWS, math.ceil(lacking * result.rate * corpus.queries))
    return result


def _combined(folder: Folder, units: int) -> tuple[Array, Array, Array]:
    """The sampled rows, each with its least need and its best score."""
    first = read_record(folder)
    needs, scores = first["needs"].copy(), first["scores"].copy()
    for record in (read_record(folder, unit) for unit in range(1, units)):
        np.minimum(needs, record["needs"], out=needs)
        np.maximum(scores, record["scores"], out=scores)
    return first["row"], needs, scores


@lru_cache(maxsize=1)
def _queries(sample: Sample, model: Model, width: int) -> tuple[Record, Sketched]:
    record = join(sample.records())
    return record, sketch(record["vectors"], model.load()[0], width)


def block_matches(
    corpus: Corpus,
    sample: Sample,
    eps: float,
    width: int,
    device: str,
    span: range,
    wide: Picked | None = None,
) -> Iterator[tuple[Matches, Array]]:
    """Compare a sample with each block. Gives its duplicates, and their partners' clusters.

    The rows that `wide` picks are compared at the preview's widest eps.
    """
    model = corpus.clustering.model
    record, queries = _queries(sample, model, width)
    picked = wide(record["row"]) if wide else np.zeros(len(queries), bool)
    for rows in map(corpus.read, span):
        living = np.flatnonzero(acting(rows, KEY))
        sketches = sketch(rows["vectors"], model.load()[0], width, living)
        keys = arrange(sketches, rows["order"][living], label_words=corpus.label_words)
        places = place(keys, record["order"])
        for own, chosen in ((eps, ~picked), (widest(eps), picked)):
            if chosen.any():
                pairs = home_pairs(keys, Places(*(a[chosen[places.queries]] for a in places)))
                found = match(keys, queries, [pairs], own, backend(device))
                yield found, rows["cluster"][keys.index[found.ranks]]


def _survey(
    corpus: Corpus,
    sample: Sample,
    eps: float,
    wide: Picked | None,
    width: int,
    device: str,
    span: range,
    output: Output,
) -> None:
    model = corpus.clustering.model
    centroids, record = model.load()[1], _queries(sample, model, width)[0]
    needs = np.full(len(record["row"]), np.inf, np.float32)
    scores = np.zeros_like(needs)
    # Only each block's nearest row counts, which can overstate a need and never understates it.
    for found, clusters in block_matches(corpus, sample, eps, width, device, span, wide):
        scores[found.queries] = np.maximum(scores[found.queries], found.scores)
        duplicates = found.scores > threshold(eps)
        asked, clusters = found.queries[duplicates], clusters[duplicates]
        abroad = clusters != record["cluster"][asked]
        needs[asked[~abroad]] = 0
        asked, clusters = asked[abroad], clusters[abroad]
        units = unit_rows(record["vectors"], asked), unit_rows(centroids.vectors, clusters)
        gaps = 1 - record["distance"][asked] - np.einsum("ij,ij->i", *units)
        needs[asked] = np.minimum(needs[asked], np.maximum(gaps, 0))
    output.record(
        {"needs": needs, "scores": scores} | ({"row": record["row"]} if output.unit == 0 else {})
    )
