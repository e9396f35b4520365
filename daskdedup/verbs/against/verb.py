"""`against`: remove the rows that lie within eps of any row of a reference, or hold its words."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from daskdedup.dedup.options import Options
from daskdedup.dedup.plan import Plan, estimate, with_work
from daskdedup.dedup.signs.reference import least_recall
from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.formats.registry import format_of
from daskdedup.formats.tars import is_tar
from daskdedup.ingest.input import Input
from daskdedup.ingest.vectors import source_layout
from daskdedup.results.manifest import Reference
from daskdedup.results.selected import Selected
from daskdedup.store.arrays import entries
from daskdedup.store.dataset import Dataset
from daskdedup.verbs.against.probe import against_by_probe
from daskdedup.verbs.against.reference import Opened, open_reference, precedent_of
from daskdedup.verbs.against.search import against, unit_count
from daskdedup.verbs.base import Outlook, Step, Underway, Verb
from daskdedup.wording import rows_text

if TYPE_CHECKING:
    from daskdedup.verbs.against.words import Words

# A row's state, with its match in a reference.
_MATCH_BYTES = 17
# What `probe` keeps for a row of either side: its cluster, distance, order and role.
_SIDE_BYTES = 21


@dataclass(frozen=True, eq=False)
class Against(Verb):
    #: A tuple of absolute paths or an array, which is read as the pipeline's input is; an `Input`
    #: with options of its own; or a run's `Selected` rows.
    reference: Any
    eps: float
    text: tuple[str, ...] = ()
    ngram: int | None = None
    recall: float = 1.0

    needs_vectors = False

    def __str__(self) -> str:
        given = self.reference if isinstance(self.reference, tuple) else [self.reference]
        named = isinstance(self.reference, tuple | Input | Selected)
        names = map(repr, given) if named else [type(self.reference).__name__]
        ngram = f", ngram={self.ngram}" * bool(self.ngram)
        recall = f", recall={self.recall}" * (self.recall < 1)
        return f"against({', '.join(names)}, eps={self.eps}{ngram}{recall})"

    def precedent(self) -> Precedent | None:
        return precedent_of(self.reference)

    def check(self, outlook: Outlook) -> Outlook:
        if not self.ngram:
            outlook.require_vectors(self)
        other, words = open_reference(self.reference, self.text, outlook, bool(self.ngram)), None
        if by_vectors := "none" not in (outlook.kind, other.shape.kind):
            other.require_comparable(outlook.width, outlook.embedded, outlook.kind)
        if self.ngram:
            from daskdedup.verbs.against.words import check_words

            words = check_words(self.ngram, self.text, outlook, other)
        elif not by_vectors:
            model = outlook.model or "the input's model"
            raise InputError(
                f"{other.name} has no vectors: embed it with {model}, "
                "or compare words with ngram (--against-ngram)"
            )
        return outlook.then(
            Step(
                partial(self._effect, other, by_vectors, words),
                partial(self._estimate, other, by_vectors, outlook),
            ),
            inputs=outlook.inputs + other.paths,
            runs={other.name: 0, **outlook.runs} if other.is_run else outlook.runs,
        )

    def _estimate(
        self, other: Opened, by_vectors: bool, outlook: Outlook, plan: Plan, plain: Plan
    ) -> Plan:
        rows, (width, dtype, _), layout = (
            other.source.rows,
            other.shape,
            source_layout(outlook.source),
        )
        own = estimate(rows, width, dtype, None, None, outlook.resources)
        units = unit_count(layout, own, outlook.resources) * by_vectors
        units += 2 * len(layout.spans()) * bool(self.ngram)
        disk = plain.rows * _MATCH_BYTES
        if not other.is_run:
            units, disk = units + own.units, disk + own.disk
        probing = self.recall < 1 and by_vectors and outlook.kind == "dense"
        if probing:
            both = estimate(rows + plain.rows, width, dtype, "probe", 1, outlook.resources)
            own = replace(own, memory=both.memory)
            units, disk = both.units, disk + both.rows * _SIDE_BYTES
        ways = [f"at eps {self.eps:g}, {'probe' if probing else 'exact'} search"] * by_vectors
        ways += [f"by runs of {self.ngram} words"] * bool(self.ngram)
        note = f"against  {other.name}: {rows_text(rows)}, {', and '.join(ways)}"
        scratch = both.scratch if probing else 0
        return with_work(plan, own, units=units, disk=disk, scratch=scratch, note=note)

    def _effect(
        self, other: Opened, by_vectors: bool, words: "Words | None", run: Underway
    ) -> Underway:
        # After a map, the width is known only now.
        if by_vectors and run.dataset.alive:
            other.require_comparable(run.dataset.width)
        with run.runner.progress.within("the reference", counted=False):
            reference, source = other.load(run.runner)
        given, text = (
            list(other.given) * (len(other.given) > 1),
            other.job.text if other.job else (),
        )
        named = isinstance(self.reference, Input) and not self.reference.ids_apart
        entry = Reference(
            other.name,
            self.eps * by_vectors,
            0,
            given,
            text=list(text),
            media=other.job.media if other.job else None,
            ids=self.reference.ids if named else None,
            files=[one for one in source.files if format_of(one.path) or is_tar(one.path)],
        )
        run = run.noting(
            references=[*run.manifest.references, entry],
            warnings=run.manifest.warnings + other.doubts(run.manifest),
        )
        if by_vectors:
            run = self._by_vectors(run, reference)
            run.runner.progress.settle(**run.found)
        return words.effect(run, reference, source) if words else run

    def _by_vectors(self, run: Underway, reference: Dataset) -> Underway:
        runner, dataset, (*listed, entry) = run.runner, run.dataset, run.manifest.references
        place, probed = (len(listed), run.manifest.matches), None
        if self.recall < 1 and dataset.kind == "dense":
            options = Options(eps=self.eps, recall=self.recall)
            probed = against_by_probe(runner, dataset, reference, options, *place)
        left, matches, wider, audit = probed or (
            *against(runner, dataset, reference, self.eps, *place),
            None,
        )
        entry = structs.replace(
            entry, audit=audit, recall=least_recall(dataset, reference, self.eps)
        )
        removed = dataset.alive - left.alive
        return run.leaving(left, matched=removed).noting(
            references=[*listed, structs.replace(entry, removed=removed, wider=wider)],
            matches=entries(runner.root, matches),
        )
