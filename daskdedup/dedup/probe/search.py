"""The `probe` search from start to finish: it adds cuts until the audit shows its recall."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus
from daskdedup.dedup.estimate import costs
from daskdedup.dedup.options import Options
from daskdedup.dedup.probe.cells import Field, lay_out
from daskdedup.dedup.probe.copies import set_aside
from daskdedup.dedup.probe.encode import Coded, encode
from daskdedup.dedup.probe.nominate import nominate
from daskdedup.dedup.probe.recheck import best_pairs, picked, recheck
from daskdedup.dedup.recall.audit import Audit, audit
from daskdedup.dedup.search.compare import Search
from daskdedup.dedup.search.merge import Merge, Prior
from daskdedup.dedup.search.roles import cast
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels import leaves
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.binomial import most_misses
from daskdedup.kernels.products import cosines
from daskdedup.store.chunks import join
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output

_FIRST_CUTS, _MOST_CUTS = 2, 128
# From this round on, the codes' error may be what hides the last duplicates, so the reach widens.
_PLAIN_ROUNDS = 5
# The logarithm of the share that is missed grows a little more slowly than the cuts.
_GROWTH = 0.85


@dataclass(frozen=True)
class Probe:
    """A search of a corpus, or of its rows against a `reference`, in rounds of cuts.

    With no `audit`, the distinct keys are so few that they are searched exactly.
    """

    corpus: Corpus
    eps: float
    seed: int
    #: For each round, how many cuts are done by its end.
    rounds: tuple[int, ...] = ()
    audit: Audit | None = None
    twins: bool = False
    reference: Corpus | None = None
    #: The exact search of the corpus, for whatever is small enough.
    exact: Search | None = None

    @property
    def name(self) -> str:
        return "probe" if self.audit else "exact"

    @property
    def gave_up(self) -> bool:
        """Whether it ran out of cuts, as it does where codes are too coarse to tell rows apart."""
        return max(self.rounds, default=0) >= _MOST_CUTS

    @property
    def key(self) -> str:
        """A fingerprint of the pairs that it compares."""
        return fingerprint(self.corpus.key, self.reference and self.reference.key, *self.pairing)

    @property
    def pairing(self) -> tuple[object, ...]:
        """All but the corpus that decides which pairs match."""
        return self.name, self.eps, self.seed, self.rounds, self.twins

    def over(self, corpus: Corpus) -> "Probe | Search":
        """The search for other roles. No audit speaks for those, so it takes twice the cuts."""
        assert self.exact is not None
        if not self.rounds or costs.exact_is_cheap(
            corpus.keys, corpus.queries, corpus.dataset.width
        ):
            return self.exact.over(corpus)
        return replace(self, corpus=corpus, rounds=tuple(2 * n for n in self.rounds), twins=False)

    def merge(self, runner: Runner, prior: Prior = None) -> Merge:
        """The stage that will turn its matches into scores."""
        stage = runner.stage("merge", self.key, self.audit and self.audit.digest)
        return Merge(stage, self.corpus, self.eps, self.audit, prior)

    def run(self, runner: Runner) -> list[Shuffled]:
        if not self.corpus.queries or not (self.reference or self.corpus).keys:
            return []
        sides, copies = distinct(runner, self.corpus, self.eps, self.reference)
        if self.exact is not None and self.audit is None:
            roles = partial(_distinct_keys, sides[0].corpus, self.corpus)
            return self.exact.over(cast(runner, self.corpus, roles, "distinct")).run(runner)
        if not sides[-1].corpus.queries:
            return copies
        field = lay_out(runner, sides, self.seed, self.twins)
        found, reach = _nominated(runner, self, field)
        return [*copies, recheck(runner, self.key, field, found, reach, self.eps)]


def _distinct_keys(keys: Corpus, queries: Corpus, block: int) -> tuple[Array, Array]:
    return keys.having(KEY, block), queries.having(QUERY, block)


def distinct(
    runner: Runner, corpus: Corpus, eps: float, reference: Corpus | None = None
) -> tuple[tuple[Coded, ...], list[Shuffled]]:
    """The rows to search, and the matches of the copies that were set aside.

    Rows that are held against a reference are not compared with each other, so they all stay.
    """
    if reference is not None:
        return (encode(runner, reference, eps), encode(runner, corpus, eps)), []
    coded, copies = set_aside(runner, encode(runner, corpus, eps))
    return (coded,), [copies]


def calibrate(
    runner: Runner, corpus: Corpus, options: Options, reference: Corpus | None = None
) -> Probe:
    """The search with enough rounds. Their candidates are left for it to use."""
    eps, seed = options.eps, options.seed

    def compared() -> tuple[Corpus, Corpus]:
        sides, _ = distinct(runner, corpus, eps, reference)
        return sides[0].corpus, sides[-1].corpus

    whole = fingerprint(corpus.key, reference and reference.key, "distinct")
    seen = audit(runner, whole, compared, options, previews=bool(reference or not corpus.roles))
    # Too few real duplicates cannot vouch for the recall, so made-up ones must be found too.
    twins = not seen.census and most_misses(int((~seen.crowds()).sum()), options.recall) < 0
    task = Probe(corpus, eps, seed, (), seen, twins, reference)
    stage = runner.stage("calibrate", task.key, seen.digest, options.recall)
    done = stage.reuse(1)
    facts = done.facts[0] if done else stage.note(rounds=_rounds(runner, task, options.recall))
    return replace(task, rounds=tuple(facts["rounds"]))


def _rounds(runner: Runner, task: Probe, recall: float) -> list[int]:
    sides, _ = distinct(runner, task.corpus, task.eps, task.reference)
    if not sides[-1].corpus.queries or not sides[0].corpus.keys:
        return []
    field, rounds = lay_out(runner, sides, task.seed, task.twins), [_FIRST_CUTS]
    verdicts: dict[tuple[int, int], bool] = {}
    while rounds[-1] < _MOST_CUTS:
        found, reach = _nominated(runner, replace(task, rounds=tuple(rounds)), field)
        growth = max(
            _growth(missed, count, allowed)
            for missed, count, allowed in _misses(
                runner, task, field, found, reach, recall, verdicts
            )
        )
        if growth == 1:
            break
        least = rounds[-1] + max(1, len(rounds) - _PLAIN_ROUNDS + 1) ** 2
        rounds.append(min(_MOST_CUTS, max(least, round(rounds[-1] * min(growth, 4)))))
    return rounds


def _growth(missed: int, count: int, allowed: int) -> float:
    """By how much the cuts must be multiplied for no more than the `allowed` misses."""
    if missed <= allowed:
        return 1
    shares = (allowed + 0.75) / (count + 1), missed / (count + 1)
    return float((math.log(shares[0]) / math.log(shares[1])) ** (1 / _GROWTH))


def _nominated(runner: Runner, task: Probe, field: Field) -> tuple[list[Shuffled], leaves.Reach]:
    """The candidates of all the rounds, and the reach of the last."""
    assert task.audit is not None
    found = []
    for number, cuts in enumerate(map(range, (0, *task.rounds), task.rounds), 1):
        reach = leaves.reach(field.sides[0].gap, min(4, max(0, number - _PLAIN_ROUNDS)))
        with runner.progress.within(f"round {number}"):
            found += nominate(runner, field, cuts, reach, task.audit)
    return found, reach


def _misses(
    runner: Runner,
    task: Probe,
    field: Field,
    found: Sequence[Shuffled],
    reach: leaves.Reach,
    recall: float,
    verdicts: dict[tuple[int, int], bool],
) -> list[tuple[int, int, int]]:
    """The misses, the count and the misses allowed: of lone duplicates, of crowds and of twins.

    `verdicts` remembers which of the audit's pairs are duplicates, from one round to the next.
    """
    assert task.audit is not None
    rows, count = task.audit.rows(), task.audit.duplicates
    watched = join(piece for sent in found for piece in sent.receive(sent.pieces - 1))
    real, twins = watched["row"] >= 0, len(field.twins()["row"])
    own = {
        "row": np.searchsorted(rows, watched["row"][real]),
        "candidate": watched["candidate"][real],
    }
    pairs = list(
        zip(*(part.tolist() for part in best_pairs(iter([own]), 0, count, reach)), strict=True)
    )
    if fresh := [pair for pair in pairs if pair not in verdicts]:
        verdicts |= _check(runner, task, field, np.array(fresh))
    missed, crowds, tallies = np.ones(count, bool), task.audit.crowds(), []
    missed[[pair[0] for pair in pairs if verdicts[pair]]] = False
    for part in missed[~crowds], missed[crowds]:
        size = len(part)
        allowed = int((1 - recall) * size) if task.audit.census else most_misses(size, recall)
        tallies.append((int(part.sum()), size, max(allowed, 0)))
    lonely = twins - len(np.unique(watched["row"][~real]))
    return [*tallies, (lonely, twins, int((1 - recall) / 2 * twins))]


def _check(runner: Runner, task: Probe, field: Field, pairs: Array) -> dict[tuple[int, int], bool]:
    """Whether each pair, of a place in the audit and a key, is a duplicate."""
    assert task.audit is not None
    layout, pairs = field.sides[0].code.layout, pairs[np.argsort(pairs[:, 1], kind="stable")]
    spans = layout.spans(max(len(layout.spans()[0]), layout.blocks // 8))
    parts = split(pairs[:, 1] // (len(spans[0]) * layout.block), len(spans))
    stage = runner.stage("check", field.key, task.audit.digest, pairs.tolist(), scratch=True)
    done = stage.run([partial(_verdicts, task, field, pairs[part]) for part in parts if len(part)])
    verdicts = (verdict for facts in done.facts for verdict in facts["verdicts"])
    return dict(zip(map(tuple, pairs.tolist()), verdicts, strict=True))


def _verdicts(task: Probe, field: Field, pairs: Array, output: Output) -> Facts:
    assert task.audit is not None
    keys = picked(field.sides[0].corpus.dataset.vectors, pairs[:, 1])
    scores = cosines(task.audit.vectors(), pairs[:, 0], keys, np.arange(len(keys)))
    return {"verdicts": (scores > threshold(task.eps)).tolist()}
