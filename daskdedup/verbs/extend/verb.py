"""Extending a run: whether it can be, which of the input's rows are new, and the union's record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.dedup.options import Options
from daskdedup.dedup.stages import Deduplicated
from daskdedup.embedding.origin import Embedded
from daskdedup.errors import InputError
from daskdedup.execute.stage import Done, Runner
from daskdedup.formats.parts import Columns
from daskdedup.ingest.source import Source
from daskdedup.ingest.vectors import source_layout
from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result
from daskdedup.store.dataset import REFERENCE_BLANKS, Dataset
from daskdedup.store.layout import Layout
from daskdedup.store.records import read_table
from daskdedup.verbs.against.reference import dataset_of
from daskdedup.verbs.against.search import Matched
from daskdedup.verbs.extend.append import Joined, Side, append_ids
from daskdedup.verbs.extend.union import Earlier, extend
from daskdedup.verbs.extend.unseen import Ids, Picks, outside, unseen_ids

if TYPE_CHECKING:
    import pyarrow as pa


def earlier_options(result: Result) -> Options:
    """The options with which a run deduplicated, and so with which it is extended."""
    manifest, dedup = result.manifest, result.dedup
    if dedup is None or len(manifest["dedups"]) > 1 or not manifest["ends_with_dedup"]:
        raise InputError(
            f"the run in {result.root.path} cannot be extended, since its last step is not its "
            "only dedup: extend a run that stops there, or hold the new rows against this one"
        )
    if not dedup["arrays"]:
        raise InputError(f"the run in {result.root.path} compared no rows: run dedup instead")
    eps = dedup["size"]["eps"] if dedup.get("size") else dedup["eps"]
    settings = {name: dedup[name] for name in ("keep", "within", "seed", "rule")}
    return Options(eps, **settings, **dedup["asked"])


def require_alike(result: Result, has_ids: bool, label: str | None, on_invalid: str) -> None:
    """`label` is the type of the input's `within` column."""
    manifest, dedup, path = result.manifest, result.manifest["dedups"][-1], result.root.path
    if has_ids != bool(manifest["ids"]):
        raise InputError(
            f"the run in {path} has {'no ids' if has_ids else 'ids'}, and the input has "
            f"{'some' if has_ids else 'none'}: give ids to both (--ids, --ids-file), or to neither"
        )
    if len({label, dedup["label"]} - {None, "null"}) > 1:
        raise InputError(
            f'column "{dedup["within"]}" holds {label}, and in the run in {path} it held '
            f"{dedup['label']}: store both as one type"
        )
    if manifest["summary"]["invalid"] and on_invalid not in ("error", manifest["on_invalid"]):
        raise InputError(
            f'on_invalid is "{on_invalid}", and the run in {path} has invalid rows under '
            f'"{manifest["on_invalid"]}": give the same'
        )


def _earlier_ids(result: Result) -> Ids:
    return Ids(result.root / result.manifest["ids"], result.layout, result.manifest["ids"])


def _id_type(earlier: Ids, new: Done | None) -> "pa.DataType":
    """The type that holds the ids of both."""
    import pyarrow as pa

    folders = [earlier.folder, *([new.folder] if new else [])]
    kinds = {read_table(folder, 0).schema.field(0).type for folder in folders}
    return kinds.pop() if len(kinds) == 1 else pa.large_string()


@dataclass(frozen=True)
class Arrival:
    """An input beside an earlier run. `picks` are its unseen rows, unless all of them are.

    `known` counts its rows in files that the earlier run read, as they are now.
    """

    earlier: Result
    whole: Source
    picks: Picks | None
    known: int

    @property
    def skipped(self) -> int:
        return 0 if self.picks is None else self.whole.rows - len(self.picks)

    def columns(self, columns: Columns) -> Columns:
        if (picks := self.picks) is None:
            return columns
        return Columns(picks.narrow(columns.chain), [columns.identity, picks.digest], columns.here)

    def source(self, with_table: bool) -> Source:
        """The unseen rows. Opening a table may take a pass, so it is left out unless wanted."""
        source, picks = self.whole, self.picks
        if picks is None:
            return source
        source = replace(
            source,
            vectors=picks.narrow(source.vectors),
            identity={**source.identity, "unseen": picks.digest},
            table=self.columns(source.table) if with_table and source.table else None,
            ids=None,
        )
        if source.lazy is not None:
            rows = np.concatenate([np.empty(0, np.int64), *picks.between(0, len(picks))])
            source = replace(source, lazy=source.lazy[rows])
        if isinstance(source, Embedded) and (job := source.job):
            items = replace(job.items, chain=picks.narrow(job.items.chain))
            source = replace(source, job=replace(job, items=items, key=[job.key, picks.digest]))
        return source

    def describe(self, record: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The union's `source` record, from the input's, and any warning.

        It is `aligned` if its files, read in turn, give the union row for row. If not, a row's
        record is the first that has its id.
        """
        before = self.earlier.manifest["source"]
        stamps = {file["path"]: file["stamp"] for file in before["files"]}
        changed = [
            file["path"]
            for file in record["files"]
            if stamps.get(file["path"], file["stamp"]) != file["stamp"]
        ]
        old, new, records = before["records"], record["records"], None
        if old and new and (old["kind"], old["root"]) == (new["kind"], new["root"]):
            records = {**old, "files": _joined(old["files"], new["files"])}
        union = {
            "files": _joined(before["files"], record["files"]),
            "ids": before["ids"],
            "model": before["model"] or record["model"],
            "records": records,
            "aligned": before.get("aligned", True) and not changed and self.skipped == self.known,
        }
        warnings = [
            f"{path} has changed since the earlier run read it, and there are no ids to tell its "
            "new rows by: all of its rows were appended"
            for path in (() if self.earlier.manifest["ids"] else changed)
        ]
        return union, warnings


def _joined(old: list[dict[str, str]], new: list[dict[str, str]]) -> list[dict[str, str]]:
    """Both sides' files, each where it first came; none if one side's rows were in no file."""
    known, now = {file["path"] for file in old}, {file["path"]: file for file in new}
    files = [now.get(file["path"], file) for file in old]
    return files + [file for file in new if file["path"] not in known] if old and new else []


def arrive(runner: Runner, earlier: Result, source: Source, ids: Done | None) -> Arrival:
    """Without ids, a row is unseen unless it is in a file that the earlier run read."""
    read = {(file["path"], file["stamp"]) for file in earlier.manifest["source"]["files"]}
    now = zip((found.path for found in source.found), source.identity["stamps"], strict=True)
    same, parts = {path for path, _ in read.intersection(now)}, source.vectors.parts
    ends = accumulate(part.rows for part in parts)
    known = [(end - p.rows, end) for p, end in zip(parts, ends, strict=True) if p.name in same]
    layout, picks = source_layout(source), None
    if ids is not None:
        before = _earlier_ids(earlier)
        before = replace(before, key=f"{before.key} {dataset_of(earlier).key}")
        own = Ids(ids.folder, layout, ids.digest)
        picks = unseen_ids(runner, own, before, _id_type(before, ids))
    elif known:
        picks = outside(runner, layout, known)
    picks = None if picks is None or len(picks) == source.rows else picks
    return Arrival(earlier, source, picks, sum(stop - start for start, stop in known))


def unite(
    runner: Runner,
    earlier: Result,
    new: Dataset,
    columns: Done | None,
    matched: Matched | None,
    references: Sequence[dict[str, Any]],
) -> tuple[Deduplicated, dict[str, Any], list[dict[str, Any]]]:
    """The deduplicated union, the arrays of its matches with references, and those references."""
    manifest, facts = earlier.manifest, earlier.manifest["dedups"][-1]
    listed, numbers = [dict(one) for one in manifest["references"]], []
    for one in references:
        keys = [(other["name"], other["eps"]) for other in listed] + [(one["name"], one["eps"])]
        numbers.append(keys.index(keys[-1]))
        if numbers[-1] == len(listed):
            listed.append({**one, "removed": 0})
        listed[numbers[-1]]["removed"] += one["removed"]
    changes, others = {"reference": partial(_renumbered, numbers)}, {}
    for name, blank in REFERENCE_BLANKS.items() if listed else ():
        old = earlier.array(manifest["matches"][name]) if manifest["matches"] else None
        own = Side(matched.arrays[name] if matched else None, blank, changes.get(name))
        others[name] = Joined(Side(old, blank), own, blank.dtype.name)
    arrays = {name: earlier.array(entry) for name, entry in facts["arrays"].items()}
    before = Earlier(dataset_of(earlier), facts, arrays, earlier.root / facts["start"])
    key = matched and matched.key, numbers, manifest["matches"]
    return *extend(runner, before, new, earlier_options(earlier), columns, others, key), listed


def _renumbered(numbers: list[int], references: Array) -> Array:
    renumbered: Array = np.array([*numbers, -1], np.int32)[references]
    return renumbered


def unite_ids(
    runner: Runner, earlier: Result, layout: Layout, ids: Done | None, new: Layout
) -> Done | None:
    if not earlier.manifest["ids"]:
        return None
    before, own = _earlier_ids(earlier), Ids(ids.folder, new, ids.digest) if ids else None
    return append_ids(runner, layout, before, own, _id_type(before, ids))
