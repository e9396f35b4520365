"""`against`: remove the rows that lie within eps of any row of a reference."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from daskdedup.dedup.plan import Plan, estimate, with_work
from daskdedup.ingest.input import Input
from daskdedup.ingest.vectors import source_layout
from daskdedup.results.manifest import Reference
from daskdedup.results.selected import Selected
from daskdedup.store.arrays import entries
from daskdedup.verbs.against.reference import Opened, open_reference
from daskdedup.verbs.against.search import against, unit_count
from daskdedup.verbs.base import Outlook, Step, Underway, Verb

# A row's state, with its match in a reference.
_MATCH_BYTES = 17


@dataclass(frozen=True, eq=False)
class Against(Verb):
    #: A tuple of absolute paths or an array, which is read as the pipeline's input is; an `Input`
    #: with options of its own; or a run's `Selected` rows.
    reference: Any
    eps: float

    def __str__(self) -> str:
        given = self.reference if isinstance(self.reference, tuple) else [self.reference]
        named = isinstance(self.reference, tuple | Input | Selected)
        names = map(repr, given) if named else [type(self.reference).__name__]
        return f"against({', '.join(names)}, eps={self.eps})"

    def check(self, outlook: Outlook) -> Outlook:
        other = open_reference(self.reference, outlook.given)
        other.require_comparable(outlook.width, outlook.model)
        return outlook.then(
            Step(partial(self._effect, other), partial(self._estimate, other, outlook)),
            inputs=outlook.inputs + other.paths,
            runs={other.name: 0, **outlook.runs} if other.is_run else outlook.runs,
        )

    def _estimate(self, other: Opened, outlook: Outlook, plan: Plan, plain: Plan) -> Plan:
        own = estimate(other.rows, other.width, other.dtype, None, None, outlook.resources)
        units = unit_count(source_layout(outlook.source), own, outlook.resources)
        disk = plain.rows * _MATCH_BYTES
        if not other.is_run:
            units, disk = units + own.units, disk + own.disk
        note = f"against  {other.name}: {other.rows:,} rows, at eps {self.eps:g}, exact search"
        return with_work(plan, own, units=units, disk=disk, note=note)

    def _effect(self, other: Opened, run: Underway) -> Underway:
        runner, listed = run.runner, run.manifest.references
        # After a map, the width is known only now.
        other.require_comparable(run.dataset.width if run.dataset.alive else None, None)
        left, matches, wider = against(
            runner, run.dataset, other.load(runner), self.eps, len(listed), run.manifest.matches
        )
        removed = run.dataset.alive - left.alive
        given = list(other.given) * (len(other.given) > 1)
        entry = Reference(other.name, self.eps, removed, given, wider)
        return run.leaving(left, matched=removed).noting(
            references=[*listed, entry],
            matches=entries(runner.root, matches),
            warnings=[*run.manifest.warnings, *other.warnings],
        )
