"""`extend`: append the input's unseen rows to an earlier run, and deduplicate them as it did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskdedup.dedup.options import Options
from daskdedup.dedup.plan import Plan, estimate, with_work
from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.execute.stage import Runner
from daskdedup.ingest.append import append_ids, union_layout
from daskdedup.ingest.picks import narrowed
from daskdedup.ingest.source import Source
from daskdedup.results.result import Result, open_result
from daskdedup.results.selected import select
from daskdedup.verbs import dedup, read
from daskdedup.verbs.against.reference import of_run
from daskdedup.verbs.base import Loading, Outlook, Step, Underway, Verb
from daskdedup.verbs.extend import record
from daskdedup.verbs.extend.seen import Check
from daskdedup.verbs.extend.union import unite
from daskdedup.verbs.extend.unseen import find_unseen
from daskdedup.verbs.prune import Prune
from daskdedup.verbs.rerun import Earlier
from daskdedup.wording import rows_text

CHANGED = ("check", "new", "skip")


@dataclass(frozen=True)
class Extend(Verb):
    #: The earlier run's folder.
    run: str
    #: What becomes of a row that has a seen id and other content: one of `CHANGED`.
    changed: str = "check"

    def __str__(self) -> str:
        return f"extend({self.run!r})"

    def require_place(self, verbs: Sequence[Verb]) -> None:
        if (last := verbs[-1]) is not self:
            raise InputError(f"{last} would change the earlier run's decisions: {_instead(last)}")
        if any(isinstance(verb, dedup.Dedup | Prune) for verb in verbs):
            raise InputError(
                "extend deduplicates the new rows itself, as the earlier run did: "
                "leave out the dedup or prune before it"
            )

    def precedent(self) -> Precedent | None:
        made = of_run(select(open_result(self.run))).made
        return made and replace(made, joined=True)

    def check(self, outlook: Outlook) -> Outlook:
        earlier, source = open_result(self.run), outlook.source
        if isinstance(source, Earlier):
            raise InputError("the input of extend is a run: give the records or vectors to add")
        of_run(select(earlier)).require_comparable(outlook.width, outlook.embedded, outlook.kind)
        options = earlier_options(earlier)
        _require_label(earlier, dedup.label_type(options, dedup.known_keys(options, outlook)))
        if source.rows:
            _require_alike(earlier, outlook)
        step = Step(
            partial(_effect, earlier, source, self.changed),
            partial(_estimate, earlier, outlook),
            partial(_narrow, earlier, outlook, self.changed),
        )
        return outlook.then(
            step,
            inputs=(*outlook.inputs, self.run),
            runs={**outlook.runs, self.run: _linked_bytes(earlier, outlook)},
            known=earlier.manifest.source.files,
            first_row=earlier.layout.rows,
            search=(options.search, earlier.manifest.dedups[-1].clusters),
        )


def _instead(verb: Verb) -> str:
    """What to do with a verb that cannot follow extend."""
    if isinstance(verb, Prune):
        return "leave it out, or start afresh with dedup and prune over all the rows"
    if isinstance(verb, dedup.Dedup | Extend):
        return "leave it out, since extend deduplicates the new rows as the earlier run did"
    return "put it before extend"


def earlier_options(result: Result) -> Options:
    """The options with which a run deduplicated, and so with which it is extended."""
    manifest, last = result.manifest, result.dedup
    if last is None or len(manifest.dedups) > 1 or not manifest.ends_with_dedup:
        raise InputError(
            f"the run in {result.root.path} cannot be extended, since its last step is not its "
            "only dedup: extend a run that stops there, or hold the new rows against this one"
        )
    if not last.arrays:
        raise InputError(f"the run in {result.root.path} compared no rows: run dedup instead")
    return Options(
        eps=last.own_eps,
        keep=last.keep,
        within=last.within,
        seed=last.seed,
        rule=last.rule,
        search=last.asked.search,
        recall=last.asked.recall,
    )


def _require_label(earlier: Result, label: str | None) -> None:
    last = earlier.manifest.dedups[-1]
    if len({label, last.label} - {None, "null"}) > 1:
        raise InputError(
            f'column "{last.within}" holds {label}, and in the run in {earlier.root.path} it held '
            f"{last.label}: store both as one type"
        )


def _require_alike(earlier: Result, outlook: Outlook) -> None:
    """Refuse an input whose ids or invalid rows cannot join the run's."""
    manifest, path = earlier.manifest, earlier.root.path
    has_ids, on_invalid = outlook.ids is not None, outlook.given.on_invalid
    if has_ids != bool(manifest.ids):
        raise InputError(
            f"the run in {path} has {'no ids' if has_ids else 'ids'}, and the input has "
            f"{'some' if has_ids else 'none'}: give ids to both (--ids, --ids-file), or to neither"
        )
    if manifest.summary.invalid and on_invalid not in ("error", manifest.on_invalid):
        raise InputError(
            f'on_invalid is "{on_invalid}", and the run in {path} has invalid rows under '
            f'"{manifest.on_invalid}": give the same'
        )


def _linked_bytes(earlier: Result, outlook: Outlook) -> int:
    """The earlier run's vectors that the union links to, and need not write again."""
    stored = earlier.dataset.vectors
    dtype = np.result_type(stored.dtype, outlook.dtype)
    layout = union_layout(earlier.dataset, outlook.source.rows, dtype.name)
    if (layout.block, dtype.name) != (stored.block, stored.dtype):
        return 0
    return earlier.layout.rows // stored.block * stored.block * stored.row_bytes


def _estimate(earlier: Result, outlook: Outlook, plan: Plan, plain: Plan) -> Plan:
    last, stored, source = earlier.manifest.dedups[-1], earlier.manifest.vectors, outlook.source
    (rows, width), dtype = stored.shape, np.result_type(stored.dtype, outlook.dtype).name
    search = last.asked.search if last.search == "exact" else last.search
    union = estimate(rows + source.rows, width, dtype, search, last.clusters, outlook.resources)
    plan = with_work(
        plan,
        union,
        units=union.units // 2,
        disk=union.disk - _linked_bytes(earlier, outlook),
        scratch=union.scratch - plain.scratch,
        note=f"extend   {earlier.root.path}: its {rows_text(rows)}, "
        f"and up to {source.rows:,} unseen",
    )
    files = plan.files + union.files - 2 * union.units
    plan = replace(plan, search=union.search, clusters=union.clusters, files=files)
    return dedup.estimate(earlier_options(earlier), source, plan, plain)


def _narrow(
    earlier: Result, outlook: Outlook, changed: str, runner: Runner, loading: Loading
) -> Loading:
    source, ids = loading
    picks = find_unseen(runner, earlier, source, ids)
    if picks is not None and ids.folder is not None and changed != "skip":
        picks, told = Check(runner, earlier, outlook, source, ids).settle(picks, changed == "new")
        source = replace(source, warnings=(*source.warnings, *told))
    if picks is None or len(picks) == source.rows:
        return source, ids
    source = narrowed(source, picks)
    return source, read.store_ids(runner, source, outlook)


def _effect(earlier: Result, whole: Source, changed: str, run: Underway) -> Underway:
    options, new, before = earlier_options(earlier), run.dataset, earlier.manifest.summary
    # After a map, the width is known only now.
    other, keys = of_run(select(earlier)), dedup.find_keys(options, run.source)
    other.require_comparable(new.width if new.alive else None)
    _require_label(earlier, label := dedup.label_type(options, keys))
    run = run.noting(warnings=run.manifest.warnings + other.doubts(run.manifest))
    references, numbers = record.join_references(earlier.manifest, run.manifest)
    columns, matches = dedup.store_keys(run, keys), run.manifest.matches
    union, facts, matches = unite(run.runner, earlier, new, options, columns, matches, numbers)
    whole = replace(whole, checksums=run.source.checksums)
    manifest = record.union_manifest(earlier, run, whole, facts, label, changed == "new")
    run = replace(
        run, manifest=manifest, ids=append_ids(run.runner, union.layout, earlier.ids, run.ids)
    )
    return run.noting(references=references, matches=matches).leaving(
        union,
        invalid=before.invalid,
        filtered=before.filtered,
        matched=before.matched,
        pruned=before.pruned,
    )
