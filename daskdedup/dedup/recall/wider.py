"""The sums behind the preview, which says how many more rows a wider eps would remove.

It scores every row where that is cheap. Otherwise it scores a sample, for a small share of what
the run costs. Costs are counted, in nanoseconds of a usual core.
"""

from dataclasses import replace

import numpy as np

from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.clustering.sample import Picked
from daskdedup.dedup.estimate.bits import Load
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.bits import most_differing
from daskdedup.results.manifest import Wider
from daskdedup.store.dataset import Dataset

_POINTS, _SHOWN = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5), 2
#: What one multiply-add of a sketch takes. At full width it takes twice that.
MULTIPLY_ADD = 0.01
# What a whole run takes for each value that it stores.
_RUN_A_VALUE = {"dense": 100, "signs": 40}
# Any run can spare this much, and these shares of its cost: for a sample, and to cover every row.
_NEGLIGIBLE, _FOR_A_SAMPLE, _FOR_ALL = 2e8, 0.01, 0.1
_FEWEST_ROWS, _HELD_BYTES = 256, 1 << 25


def wider_points(eps: float) -> list[float]:
    """The next round values of eps.

    >>> wider_points(0.05), wider_points(0.45)
    ([0.1, 0.15], [0.5])
    """
    return [point for point in _POINTS if point > eps][:_SHOWN]


def widest(eps: float) -> float:
    return max([eps, *wider_points(eps)])


def count_more(scores: Array, eps: float) -> list[int]:
    """How many of the scores are no duplicates at `eps`, but are at each of its wider points."""
    spared = scores[scores <= threshold(eps)]
    return [int(np.count_nonzero(spared > threshold(point))) for point in wider_points(eps)]


def estimated(eps: float, rate: float, counts: list[int]) -> Wider:
    """The preview from what `count_more` gave for the share `rate` of the rows."""
    return Wider(rate, list(zip(wider_points(eps), (round(n / rate) for n in counts), strict=True)))


def affordable(dataset: Dataset, sampled: float, covered: float, search: float = 0) -> float:
    """The share of the rows to score.

    A row costs `sampled` in a sample and `covered` if all are scored, and cost the run `search`.
    """
    rows, run = max(dataset.alive, 1), _RUN_A_VALUE[dataset.kind] * dataset.width + search
    if covered <= max(_NEGLIGIBLE / rows, _FOR_ALL * run):
        return 1.0
    spare = max(_NEGLIGIBLE / rows, _FOR_A_SAMPLE * run)
    return min(1.0, max(_FEWEST_ROWS / rows, spare / sampled))


def _row_cost(corpus: Corpus, eps: float) -> float:
    """What scoring a row at the widest eps costs, if sketches rule nothing out."""
    width = corpus.dataset.width
    pair_cost = 2 * MULTIPLY_ADD * width
    if corpus.bits is not None:
        pair_cost = Load(0, 0, 0, width, most_differing(widest(eps), width)).pair_cost()
    return corpus.keys / 2 * pair_cost


def is_cheap(corpus: Corpus, eps: float) -> bool:
    """Whether one unit can hold all the rows, and score them in no time."""
    layout = corpus.dataset.layout
    small = layout.rows * corpus.dataset.vectors.row_bytes <= _HELD_BYTES
    return small and corpus.keys * _row_cost(corpus, eps) <= _NEGLIGIBLE


def sample_rate(corpus: Corpus, eps: float) -> float:
    return affordable(corpus.dataset, _row_cost(corpus, eps), np.inf)


def riding(corpus: Corpus, eps: float, sample: Picked) -> Picked | None:
    """The part of another stage's sample that is scored at the widest eps, for the preview."""
    if not wider_points(eps):
        return None
    return replace(sample, rate=min(sample.rate, sample_rate(corpus, eps)))
