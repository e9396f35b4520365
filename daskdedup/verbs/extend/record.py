"""The manifest of an extension: what the earlier run and the new rows say between them."""

from msgspec.structs import replace

from daskdedup.formats.records import FileRows, Stamped
from daskdedup.ingest.source import Source
from daskdedup.results.manifest import Deduplication, Extension, Manifest, Origin, Reference
from daskdedup.results.result import Result
from daskdedup.store.records import TableEntry
from daskdedup.verbs.base import Underway
from daskdedup.verbs.extend.unseen import known_stretches, read_before


def join_references(before: Manifest, now: Manifest) -> tuple[list[Reference], list[int]]:
    """The references of both, each once, and the place among them of each of the new rows'."""
    listed, numbers = list(before.references), []
    for one in now.references:
        keys = [(other.name, other.eps, other.ngram) for other in (*listed, one)]
        numbers.append(at := keys.index(keys[-1]))
        if at == len(listed):
            listed.append(one)
        else:
            both = listed[at].removed + one.removed, listed[at].by_ngram + one.by_ngram
            listed[at] = replace(listed[at], removed=both[0], by_ngram=both[1])
    return listed, numbers


def union_manifest(
    earlier: Result,
    run: Underway,
    whole: Source,
    facts: Deduplication,
    label: str | None,
    ids_reused: bool,
) -> Manifest:
    """The new rows' manifest, made to speak for the union. `whole` still has the seen rows."""
    before, now, added = earlier.manifest, run.manifest, run.dataset.layout.rows
    changed = [path for path, same in read_before(earlier, whole).items() if not same]
    known = sum(stop - start for start, stop in known_stretches(earlier, whole))
    # Aligned files, read in turn, give the union row for row. If they are not, a row's record is
    # the first that has its id.
    aligned = before.source.aligned is not False and not changed and whole.rows - added == known
    warnings = [
        f"{path} has changed since the earlier run read it, and there are no ids to tell its "
        "new rows by: all of its rows were appended"
        for path in (() if before.ids else changed)
    ]
    warnings += [
        f"the earlier rows were held against {one.name}, and the new ones were not: "
        "give it again with --against"
        for one in (() if now.references or not run.dataset.alive else before.references)
    ]
    return replace(
        now,
        given=list(dict.fromkeys(before.given + now.given)),
        inputs=list(dict.fromkeys(before.inputs + now.inputs)),
        source=_join_origins(before.source, now.source, aligned, ids_reused),
        warnings=now.warnings + warnings,
        on_invalid=before.on_invalid if before.summary.invalid else now.on_invalid,
        columns=_join_columns(earlier, run),
        prunes=[replace(one, arrays={}) for one in before.prunes],
        extends=Extension(earlier.root.path, earlier.layout.rows, added, whole.rows - added),
        dedups=[
            replace(facts, label=before.dedups[-1].label if label in (None, "null") else label)
        ],
        ends_with_dedup=True,
    )


def _join_columns(earlier: Result, run: Underway) -> list[TableEntry]:
    """The columns that the earlier run holds itself, such as a frame's, with the new rows'."""
    stored, new = earlier.manifest.columns, run.source.table
    if not stored or (run.source.rows and (new is None or new.here)):
        return []
    from daskdedup.ingest.frames import join_stored  # It needs Arrow, which plain arrays do not.
    from daskdedup.ingest.stored_columns import with_all_stored

    old = with_all_stored(None, earlier.root, stored)
    return join_stored(run.runner, old, new, earlier.dataset.key) if old else []


def _join_origins(before: Origin, now: Origin, aligned: bool, ids_reused: bool) -> Origin:
    old, new, records = before.records, now.records, None
    if old and new and (old.kind, old.root) == (new.kind, new.root):
        records = replace(old, files=_join_files(old.files, new.files))
    files = _join_files(before.files, now.files)
    made = before if before.model else now
    counts = _join_counts(before.file_rows, now.file_rows)
    made = replace(made, ids_reused=before.ids_reused or ids_reused, file_rows=counts)
    return replace(made, files=files, ids=before.ids, records=records, aligned=aligned)


def _join_files(old: list[Stamped], new: list[Stamped]) -> list[Stamped]:
    """Both sides' files, each where it first came; none if one side's rows were in no file."""
    known, now = {file.path for file in old}, {file.path: file for file in new}
    files = [now.get(file.path, file) for file in old]
    return files + [file for file in new if file.path not in known] if old and new else []


def _join_counts(old: FileRows, new: FileRows) -> FileRows:
    """A file comes twice if it gave rows to both sides."""
    known = {path for path, _ in old}
    return old + [one for one in new if one[1] or one[0] not in known] if old and new else []
