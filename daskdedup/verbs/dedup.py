"""`dedup`: remove each row that is close to one earlier in priority."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from daskdedup.dedup.clustering.fit import given_centroids
from daskdedup.dedup.options import Options
from daskdedup.dedup.plan import SCORE_BYTES, Plan, with_work
from daskdedup.dedup.stages import deduplicate
from daskdedup.errors import InputError
from daskdedup.execute.stage import Done
from daskdedup.ingest.source import Source
from daskdedup.ingest.vectors import source_layout
from daskdedup.results.selected import Size
from daskdedup.verbs.base import Outlook, Step, Underway, Verb
from daskdedup.wording import rows_text

if TYPE_CHECKING:
    import pyarrow as pa

# Searches that the greedy rule adds on usual data. Each is of a part of the rows.
_GREEDY_SEARCHES = 3


@dataclass(frozen=True, eq=False)
class Dedup(Options, Verb):
    def __str__(self) -> str:
        rule = "" if self.rule == "earlier" else f", rule={self.rule!r}"
        return f"dedup({self.size or f'eps={self.eps}'}, keep={self.keep!r}{rule})"

    def check(self, outlook: Outlook) -> Outlook:
        source, clusters = outlook.source, count_clusters(self, outlook)
        if self.size and (count := self.size.of(source.rows)) > source.rows:
            raise InputError(f"count is {count:,}, and the input has {rows_text(source.rows)}")
        known_keys(self, outlook)
        return outlook.then(
            Step(self._effect, partial(estimate, self, source), names=("cluster", "search")),
            reopens=outlook.reopens is not False,
            search=outlook.search or (self.search, clusters),
            side_files=outlook.side_files + self.side_files,
        )

    def _effect(self, run: Underway) -> Underway:
        keys = find_keys(self, run.source)
        excess = None if self.size is None else _excess(run, self.size)
        left, facts = deduplicate(run.runner, run.dataset, self, store_keys(run, keys), excess)
        dedups = [*run.manifest.dedups, structs.replace(facts, label=label_type(self, keys))]
        return run.leaving(left).noting(dedups=dedups, ends_with_dedup=True)


def estimate(options: Options, source: Source, plan: Plan, plain: Plan) -> Plan:
    """The plan with what those options add to a plain dedup."""
    if options.rule == "greedy":
        note = "greedy   more searches, of the duplicates against the survivors"
        units = _GREEDY_SEARCHES * plain.units // 4
        return with_work(plan, plain, units=units, disk=source.rows * SCORE_BYTES, note=note)
    if options.size:
        note = f"size     {rows_text(options.size.of(source.rows))}, at an eps found from a sample"
        units = 3 * len(source_layout(source).spans())
        return with_work(plan, plain, units=units, disk=source.rows, note=note)
    return plan


def count_clusters(options: Options, outlook: Outlook) -> int | None:
    """How many clusters were asked for. Centroids that were given are checked on the way."""
    if options.centroids is None:
        return options.clusters
    return len(given_centroids(options.centroids, outlook.width))


def find_keys(options: Options, source: Source) -> "pa.Schema | None":
    """The input's columns that order and group its rows, if the options name any."""
    if not options.columns or not source.rows:
        return None
    from daskdedup.ingest import columns

    return columns.find_keys(source, options.columns, options.within)


def known_keys(options: Options, outlook: Outlook) -> "pa.Schema | None":
    """What `find_keys` will give, unless one of the columns is yet to be assigned or measured."""
    known = [n for n in options.columns if not {n, n.partition(".")[0]} & outlook.assigned]
    if known == options.columns:
        return find_keys(options, outlook.source)
    if known and outlook.source.rows:
        from daskdedup.ingest import columns

        columns.find_keys(outlook.source, known, options.within)
    return None


def store_keys(run: Underway, keys: "pa.Schema | None") -> Done | None:
    if keys is None or not run.source.rows:
        return None
    from daskdedup.ingest import columns

    return columns.store_keys(run.runner, "columns", run.source, keys)


def label_type(options: Options, keys: "pa.Schema | None") -> str | None:
    """The type of the `within` column, which an extension's must match."""
    return None if options.within is None or keys is None else str(keys.field(0).type)


def _excess(run: Underway, size: Size) -> int:
    """How many rows a dedup must remove to leave that size."""
    count = size.of(run.dataset.layout.rows)
    least = run.kept - max(run.dataset.alive - 1, 0)
    if not least <= count <= run.kept:
        raise InputError(
            f"{size} asks for {rows_text(count)}, and dedup starts from {run.kept:,} and never "
            f"removes the first in priority: keep from {least:,} to {run.kept:,}"
        )
    return run.kept - count
