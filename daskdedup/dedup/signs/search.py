"""The search of a corpus of signs: by bands or exact, and the audit of what it found."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus
from daskdedup.dedup.clustering.sample import Picked, draw
from daskdedup.dedup.estimate.bits import AUDIT_ROWS, Bands, Load, choose_bands
from daskdedup.dedup.estimate.budget import BitShape
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.audit import AUDIT, telling
from daskdedup.dedup.recall.scoring import best_scores
from daskdedup.dedup.recall.wider import count_more, riding
from daskdedup.dedup.search.merge import Merge, Prior, Scores
from daskdedup.dedup.signs.packed import Packed
from daskdedup.dedup.signs.units import Comparison, Side, compare
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.bits import most_differing
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.dataset import State
from daskdedup.store.manifest import fingerprint

# An audit aims at this many duplicates for each miss that the target allows: enough to show that
# the target is met, even if the sample has fewer than expected.
_AUDITED_A_MISS = 6


@dataclass(frozen=True)
class BitSearch:
    """Which pairs of a corpus to compare: those that share a bucket, or with no `bands` all."""

    corpus: Corpus
    eps: float
    bands: Bands | None
    seed: int

    @property
    def name(self) -> str:
        return "bands" if self.bands and self.bands.number else "exact"

    @property
    def key(self) -> str:
        """A fingerprint of the pairs that it compares."""
        return fingerprint(self.corpus.key, self.pairing)

    @property
    def pairing(self) -> tuple[object, ...]:
        """All but the corpus that decides which pairs match."""
        return self.eps, self.bands, self.seed

    @property
    def comparison(self) -> Comparison:
        corpus, dataset = self.corpus, self.corpus.dataset
        side = Side(dataset.layout, corpus.acting, partial(_acting_rows, corpus))
        shape = BitShape(dataset.layout, dataset.width, corpus.order.shape[1])
        limit = most_differing(self.eps, dataset.width)
        return Comparison((side,), shape, corpus.label_words, limit, self.bands, self.seed)

    def over(self, corpus: Corpus) -> "BitSearch":
        """The same search, with other roles."""
        return replace(self, corpus=corpus)

    def merge(self, runner: Runner, prior: Prior = None) -> Merge:
        """The stage that will turn its matches into scores."""
        return Merge(runner.stage("merge", self.key), self.corpus, self.eps, prior=prior)

    def run(self, runner: Runner) -> list[Shuffled]:
        if not self.corpus.keys or not self.corpus.queries:
            return []
        return compare(runner, self.key, self.comparison)


def _acting_rows(corpus: Corpus, block: int) -> Record:
    record = corpus.read(block)
    living = record.pop("cluster") >= 0
    record.setdefault("role", living * np.uint8(KEY | QUERY))
    return record if record["role"].all() else take(record, np.flatnonzero(record["role"]))


def choose_bit_search(corpus: Corpus, packed: Packed, options: Options) -> BitSearch:
    keys, queries, width = corpus.keys, corpus.queries, corpus.dataset.width
    pairs, limit = keys * queries - min(keys, queries) ** 2 / 2, most_differing(options.eps, width)
    load = Load(keys, keys, pairs, width, limit, packed.sampled_pairs())
    bands = choose_bands(load, options.search, options.recall)
    return BitSearch(corpus, options.eps, bands, options.seed)


def audit(runner: Runner, task: BitSearch, searched: Scores, recall: float) -> Facts:
    """Score a sample against all rows: how many duplicates it held, and how many were `found`.

    The fact `wider` is what it counted for the preview.
    """
    corpus = task.corpus
    stage = runner.stage("audit", task.key, searched.done.digest, recall)
    if (done := stage.reuse(1)) is not None:
        return done.facts[0]
    # The curve's last point counts the identical rows.
    near = sum(facts["removed"][0] - facts["removed"][-1] for facts in searched.done.facts)
    wanted = _AUDITED_A_MISS / (1 - recall) / max(near, 1) * corpus.queries
    rate = min(1.0, float(np.clip(wanted, *AUDIT_ROWS)) / max(corpus.queries, 1))
    pick = Picked(rate, task.seed, AUDIT)
    drawing = runner.stage("draw", stage.path, scratch=True)
    arrays = {**corpus.arrays, "state": searched.state}
    sample = draw(drawing, corpus.dataset, arrays, pick, partial(corpus.having, QUERY))
    # An extension's sample holds only new rows, so it cannot speak for the whole.
    wide = riding(corpus, task.eps, pick) if corpus.roles is None else None
    scores = best_scores(runner, "survey", corpus, sample, task.eps, wide=wide)
    duplicates = telling(scores, task.eps)
    found = duplicates & (join(sample.records())["state"] == State.DUPLICATE)
    wider = wide and {"rate": wide.rate, "counts": count_more(scores, task.eps)}
    return stage.note(
        sampled=int(duplicates.sum()), found=int(found.sum()), census=rate == 1, wider=wider
    )
