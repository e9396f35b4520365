"""Leaks: searching the rows of each part for duplicates in the larger parts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.choice import choose_search
from daskdedup.dedup.clustering.assign import Clustering, assign
from daskdedup.dedup.clustering.fit import fit
from daskdedup.dedup.clustering.priority import KEY, Corpus
from daskdedup.dedup.options import Options
from daskdedup.dedup.probe.search import Probe
from daskdedup.dedup.search.compare import Search
from daskdedup.dedup.search.merge import best_matches, merge_spans
from daskdedup.dedup.search.roles import cast
from daskdedup.dedup.signs.packed import Packed, assign_bits, packed
from daskdedup.dedup.signs.search import BitSearch, choose_bit_search
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Done, Facts, Runner, Stage
from daskdedup.kernels.arrays import Array
from daskdedup.splitting.options import SplitOptions
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output, read_record

# About an hour of one core. Up to this, "auto" compares every pair.
_EXACT_PAIRS = 4e12
# A row's place in the order is its part and then its number, so larger parts are earlier.
_PART_SHIFT = np.uint64(56)


@dataclass(frozen=True)
class Leaks:
    """The rows that have a duplicate in a larger part, each with the closest that was found."""

    done: Done

    @property
    def count(self) -> int:
        return self.done.total("leaks")

    @property
    def exact(self) -> bool:
        return bool(self.done.facts[0]["exact"])

    def pairs(self) -> Iterator[tuple[Array, Array]]:
        for unit in range(len(self.done.facts)):
            record = read_record(self.done.folder, unit)
            yield record["row"], record["partner"]


@dataclass(frozen=True)
class Searcher:
    """The rows that have vectors to compare, made ready for any number of searches."""

    dataset: Dataset
    clustering: Clustering
    signs: Packed | None
    options: SplitOptions

    @classmethod
    def of(cls, runner: Runner, dataset: Dataset, options: SplitOptions) -> "Searcher":
        if dataset.kind != "signs":
            model = fit(runner, dataset, Options(clusters=1))
            return cls(dataset, assign(runner, dataset, model), None, options)
        signs = packed(runner, dataset, 0)
        return cls(dataset, assign_bits(runner, dataset, signs.bits, signs.model), signs, options)

    def leaks(self, runner: Runner, number: int, parts: Array, unsure: Array) -> Leaks:
        """The leaks of round `number`. Two rows are compared only if one of them is `unsure`."""
        layout = self.dataset.layout
        stage, units = runner.stage("leaks", number), len(merge_spans(layout))
        if (done := stage.reuse(units)) is not None:
            return Leaks(done)
        earlier, found, exact = set(runner.stages), list[Shuffled](), True
        dealing = runner.stage("deal", number, scratch=True)
        order = dealing.array("order", layout, "uint64", 1)
        flags = dealing.array("unsure", layout, "bool")
        digest = dealing.run([partial(_store, order, flags, parts, unsure)], here=True).digest
        key, bits = fingerprint(self.dataset.key, digest), self.signs.bits if self.signs else None
        corpus = Corpus(self.dataset, self.clustering, order, 0, key, bits=bits)
        for part in range(1, len(self.options.shares)):
            for sure in (False, True) if number else (False,):
                roles = partial(_roles, corpus, flags, part, sure)
                sides = cast(runner, corpus, roles, (part, sure))
                if sides.keys and sides.queries:
                    task = self._search(runner, sides)
                    found, exact = found + task.run(runner), exact and task.name == "exact"
        done = stage.run([partial(_gather, found, layout, exact)] * units)
        for path in set(runner.stages) - earlier - {stage.path}:
            Stage(replace(runner, inherited=set()), "", path, scratch=True).discard()
        return Leaks(done)

    def _search(self, runner: Runner, corpus: Corpus) -> Search | Probe | BitSearch:
        options = Options(self.options.eps, search=self.options.search)
        if options.search == "auto" and corpus.keys * corpus.queries <= _EXACT_PAIRS:
            options = replace(options, search="exact")
        if self.signs is None:
            return choose_search(runner, corpus, options)
        return choose_bit_search(corpus, self.signs, options)


def _store(
    order: StoredArray, flags: StoredArray, parts: Array, unsure: Array, output: Output
) -> None:
    for block in range(order.layout.blocks):
        rows = order.layout.numbers(block)
        words = parts[rows].astype(np.uint64) << _PART_SHIFT | rows.astype(np.uint64)
        output.block(order, block, words[:, None])
        output.block(flags, block, unsure[rows])


def _roles(
    corpus: Corpus, flags: StoredArray, part: int, sure: bool, block: int
) -> tuple[Array, Array]:
    """A part's unsure rows meet all rows of larger parts; its `sure` ones, only the unsure."""
    parts, living = corpus.order.read(block)[:, 0] >> _PART_SHIFT, corpus.having(KEY, block)
    keys, queries, unsure = living & (parts < part), living & (parts == part), flags.read(block)
    return (keys & unsure, queries & ~unsure) if sure else (keys, queries & unsure)


def _gather(found: list[Shuffled], layout: Layout, exact: bool, output: Output) -> Facts:
    _, partners = best_matches(found, layout, 1, output.unit)
    at, start = np.flatnonzero(partners >= 0), layout.bounds(merge_spans(layout)[output.unit])[0]
    output.record({"row": start + at, "partner": partners[at]})
    return {"leaks": len(at), "exact": exact}
