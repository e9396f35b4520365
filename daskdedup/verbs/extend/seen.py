"""Checking that the rows whose ids an earlier run has are the records that it saw."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from daskdedup.errors import InputError
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Facts, Runner, Stage
from daskdedup.ingest.picks import Picks, narrowed
from daskdedup.ingest.source import Source
from daskdedup.kernels.hashing import uniform
from daskdedup.results.result import Result
from daskdedup.results.selected import select
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output
from daskdedup.verbs import read
from daskdedup.verbs.against.reference import of_run
from daskdedup.verbs.base import Outlook
from daskdedup.verbs.extend.unseen import keep, known_stretches, outside
from daskdedup.verbs.rerun import open_earlier
from daskdedup.wording import rows_text

if TYPE_CHECKING:
    from daskdedup.verbs.extend.agreement import Agreement

# Of the rows that need a model, this share is embedded to check them, within those bounds.
_SAMPLE_SHARE, _SAMPLE_ROWS = 0.01, (64, 4096)
# More than this share of the rows, and at least this number, are no edits but other records.
_MANY_SHARE, _MANY_ROWS = 0.1, 5
_AS_NEW = '--changed-as-new (changed="new")'


@dataclass(frozen=True)
class Check:
    """The input, opened and with its ids stored, beside the run that it will extend."""

    runner: Runner
    earlier: Result
    outlook: Outlook
    source: Source
    ids: Ids

    def settle(self, unseen: Picks, as_new: bool) -> tuple[Picks, list[str]]:
        """The rows to add, and warnings. Unless they count `as_new`, many changes are refused."""
        made = self.outlook.made
        media = made.records.media if made and made.records else None
        # A table's stamp says nothing of the files that it may name.
        if as_new or (media and media.column):
            return self._compared(unseen, as_new)
        key = self.source.identity, self.earlier.dataset.key, unseen.digest, self.outlook.model
        stage = self.runner.stage("seen-verdict", *key, self.outlook.text)
        done = stage.reuse(1)
        facts = done.facts[0] if done else stage.note(warnings=self._compared(unseen, False)[1])
        return unseen, list(facts["warnings"])

    def _compared(self, unseen: Picks, as_new: bool) -> tuple[Picks, list[str]]:
        layout, records = self.ids.layout, self.source.records
        # A folder's stamp says nothing of the images in it.
        known = [] if records and records.root else known_stretches(self.earlier, self.source)
        if self.source.rows in (len(unseen), sum(stop - start for start, stop in known)):
            return unseen, []
        before = set(self.runner.stages)
        try:
            stage = self.runner.stage("seen-rows", unseen.digest, known, scratch=True)
            seen = self._picked(stage, partial(_seen, layout, unseen, known))
            if not len(seen):
                return unseen, []
            sample = seen
            if (found := self._by_files(seen) or self._by_texts(seen)) is None:
                found = self._by_vectors(sample := self._sample(seen))
            if not as_new:
                return unseen, self._judge(found, len(seen), len(sample) < len(seen))
            if len(sample) < len(seen) and found.differing < found.compared:
                found = self._by_vectors(seen)
            stage = self.runner.stage("new-rows", unseen.digest, seen.digest, found.digest)
            added = self._picked(stage, partial(_added, layout, unseen, seen, found.same))
            before.add(stage.path)
        finally:
            for path in self.runner.stages.keys() - before:
                Stage(self.runner, "", path, scratch=True).discard()
        taken = len(added) - len(unseen)
        note = (
            f"{rows_text(taken)} counted as new in spite of an id that the earlier run has. "
            "A list of ids cannot tell such rows apart; row numbers can"
        )
        return added, [note] * bool(taken)

    def _picked(self, stage: Stage, work: "partial[Facts]") -> Picks:
        from daskdedup.ingest.id_buckets import id_spans

        return Picks.of(stage.run([partial(work, span) for span in id_spans(self.ids.layout)]))

    @property
    def _needs_model(self) -> bool:
        return self.outlook.recipe is not None and self.outlook.kind != "signs"

    def _by_files(self, rows: Picks) -> "Agreement | None":
        """Compare images and clips by the hashes of their bytes, if the earlier run has those."""
        made, outlook = self.outlook.made, self.outlook
        media = made.records.content if made and made.records and not outlook.text else None
        if media is None or outlook.recipe is None or media.column in outlook.assigned:
            return None
        from daskdedup.embedding.media.hashes import file_hashes, stored_hashes
        from daskdedup.embedding.media_choice import media_items
        from daskdedup.verbs.extend.agreement import Side, compare

        if (theirs := stored_hashes(self.earlier)) is None:
            return None
        source = narrowed(self.source, rows)
        ids, ours = read.store_ids(self.runner, source, outlook), media_items(source, media)
        before = Side(self.earlier.ids, theirs, self.earlier.dataset.key)
        # A table's stamp says nothing of the files that it names.
        now = Side(ids, file_hashes(ours), uuid.uuid4().hex)
        return compare(self.runner, before, now, rows, self.ids.layout)

    def _by_texts(self, rows: Picks) -> "Agreement | None":
        """Compare the texts themselves, if that spares a model and the earlier ones can be had."""
        from daskdedup.embedding.texts import column_texts
        from daskdedup.verbs.extend.agreement import Side, compare

        outlook, source, old = self.outlook, narrowed(self.source, rows), open_earlier(self.earlier)
        text, made = outlook.text, outlook.made
        assigned = any({name, name.partition(".")[0]} & outlook.assigned for name in text)
        if not (self._needs_model and text and made and source.table and old.table) or assigned:
            return None
        if not old.records or tuple(old.records.text) != text or old.altered:
            return None
        # Its files may then hold edits that it left out.
        if self.earlier.manifest.source.aligned is False:
            return None
        try:
            theirs, ours = (column_texts(s.table, text, made.way.roles) for s in (old, source))
        except InputError:
            return None
        self.runner.watched.add(old.tables)
        key, ids = (text, made.way.roles), read.store_ids(self.runner, source, outlook)
        before = Side(self.earlier.ids, theirs, [old.table.identity, key])
        now = Side(ids, ours, [source.table.identity, key])
        return compare(self.runner, before, now, rows, self.ids.layout)

    def _sample(self, seen: Picks) -> Picks:
        """All the rows, unless a model must embed them."""
        size = float(np.clip(_SAMPLE_SHARE * len(seen), *_SAMPLE_ROWS))
        if not self._needs_model or size >= len(seen):
            return seen
        stage = self.runner.stage("seen-sample", seen.digest, scratch=True)
        return self._picked(stage, partial(_drawn, seen, size / len(seen)))

    def _by_vectors(self, rows: Picks) -> "Agreement":
        """Give those rows their vectors, by the very steps that the new rows will take."""
        from daskdedup.verbs.extend.agreement import Side, compare

        runner, outlook, source = self.runner, self.outlook, narrowed(self.source, rows)
        ids = read.store_ids(runner, source, outlook)
        lenient = replace(outlook, given=replace(outlook.given, on_invalid="drop"))
        run = read.begin(runner, lenient, source, ids, [])
        for step in outlook.steps[: outlook.making]:
            run = step.effect(run)
        width = run.dataset.width if run.dataset.alive else None
        of_run(select(self.earlier)).require_comparable(width)
        old, new = self.earlier.dataset, run.dataset
        before, now = Side(self.earlier.ids, old.vectors, old.key), Side(ids, new.vectors, new.key)
        return compare(runner, before, now, rows, self.ids.layout)

    def _judge(self, found: "Agreement", seen: int, sampled: bool) -> list[str]:
        start = f"{rows_text(seen)} of the input {'has an id' if seen == 1 else 'have ids'} that"
        start += f" the run in {self.earlier.root.path} has"
        if not found.compared:
            return [
                f"{start}, and no vectors by which to tell if they are the same records: they "
                f"were left out. To add them, give {_AS_NEW}"
            ]
        if found.first is None:
            return []
        block, within = divmod(found.first, self.ids.layout.block)
        among = f"of a sample of {found.compared:,}" if sampled else "of them"
        finding = (
            f"{start}, but {found.differing:,} {among} differ{'s' * (found.differing == 1)} from "
            f"what it stored, such as the id {self.ids.block(block)[within].as_py()!r:.200} in "
            f"{self.source.chain.locate(found.first)[0].name}"
        )
        if found.differing >= _MANY_ROWS and found.differing > _MANY_SHARE * found.compared:
            raise InputError(
                f"{finding}. If the ids start again, give {_AS_NEW} to add the rows that differ. "
                'To leave them out, give --skip-changed (changed="skip")'
            )
        return [f"{finding}. Such rows were left out: to add them, give {_AS_NEW}"]


def _seen(
    layout: Layout, unseen: Picks, known: Sequence[tuple[int, int]], span: range, output: Output
) -> Facts:
    """The rows with a seen id, but for those in files that the earlier run read as they are."""
    picked = outside(layout, known, span)
    picked[unseen.share(output.unit) - layout.bounds(span)[0]] = False
    return keep(layout, span, picked, output)


def _drawn(seen: Picks, share: float, span: range, output: Output) -> Facts:
    rows = seen.share(output.unit)
    output.record({"row": (rows := rows[uniform(rows, 0, "seen rows") < share])})
    return {"rows": len(rows)}


def _added(
    layout: Layout, unseen: Picks, seen: Picks, same: Shuffled, span: range, output: Output
) -> Facts:
    """The unseen rows, and the seen ones that were not shown to be the same."""
    start, stop = layout.bounds(span)
    picked = np.zeros(stop - start, bool)
    for picks in unseen, seen:
        picked[picks.share(output.unit) - start] = True
    for told in same.receive(output.unit):
        picked[told["row"] - start] = False
    return keep(layout, span, picked, output)
