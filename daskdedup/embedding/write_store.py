"""Embedding raw input into a store."""

import contextlib
import time
from dataclasses import asdict
from typing import Any

from daskdedup.embedding import notes as embed_notes
from daskdedup.embedding import store as embed_store
from daskdedup.embedding.items import LABEL, TARGET
from daskdedup.embedding.origin import Embedded
from daskdedup.embedding.stage import Job, embed_pieces
from daskdedup.embedding.store import IDS, Store
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.stage import Runner, fingerprint, watching
from daskdedup.ingest import columns
from daskdedup.ingest.vectors import source_layout
from daskdedup.paths import Path, absolute
from daskdedup.store.arrays import METADATA
from daskdedup.store.folder import Folder, tidy_parents, writing
from daskdedup.store.lease import LEASES, Lease
from daskdedup.store.manifest import STAGES, require_usable
from daskdedup.verbs.read import Input, require_outside

# Holds the stages until the store is finished.
_WORK = "work"
_SUMMARY = ("model", "invalid", "truncated", "warnings")


def write_store(given: Input, path: Path, where: Where, dry_run: bool = False) -> dict[str, Any]:
    """Write a store, or go on with one, and give its summary. A dry run gives only its shape."""
    progress, start, root = Progress(), time.monotonic(), Folder(absolute(path))
    with contextlib.ExitStack() as stack:
        stack.enter_context(tidy_parents(root.path))
        launch = stack.enter_context(choose(where, progress))
        require_usable(root, "store", embed_store.attributes)
        source = given.open()
        assert isinstance(source, Embedded)
        assert source.job is not None
        require_outside(root, source)
        wanted = _wanted(source, source.job)
        shape = {"rows": source.rows, "width": source.width, "dtype": source.dtype}
        layout, kinds = source_layout(source), {IDS: "int64"}
        kinds |= {name: embed_store.stored_type(w.schema.types[0]) for name, w in wanted.items()}
        store = Store(root, source.rows, layout.block, source.width, source.dtype, kinds)
        # The pieces and the arrays lie side by side for a moment.
        root.require_room(2 * source.rows * store.arrays[0].row_bytes)
        if dry_run:
            return {"store": root.path, **shape, "model": source.model}
        progress.say(f"Embedding {source.rows:,} rows with {source.model}")
        stack.callback(_unclaim_if_empty, root)
        with writing(root.path):
            lease = stack.enter_context(Lease(root, progress.say))
        if (facts := embed_store.attributes(root)) is None:
            embed_store.describe(root)
        with launch.start(root / _WORK, [found.path for found in source.found]) as cluster:
            runner = Runner(root / _WORK, watching(cluster, lease.check), progress)
            named = [[name, w.columns.identity, w.schema.names] for name, w in wanted.items()]
            key = fingerprint(source.job.key, named)
            if not facts or facts.get("key") != key or not embed_store.is_whole(runner, store):
                facts = {**_fill(runner, store, source, source.job, wanted), "key": key}
                lease.check(fresh=True)
                embed_store.describe(root, **facts)
        root.remove(_WORK)
    seconds = {**runner.seconds, "total": time.monotonic() - start}
    return {
        "store": root.path,
        **shape,
        **{name: facts[name] for name in _SUMMARY},
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
    }


def _unclaim_if_empty(root: Folder) -> None:
    """Leave nothing of an attempt that embedded nothing."""
    stages = (root / _WORK / STAGES).names()
    if LEASES in root.names() or any(name.startswith("embed-") for name in stages):
        return
    root.remove(_WORK)
    if root.names() == [METADATA]:
        root.remove(METADATA)
        root.remove_if_empty()


def _wanted(source: Embedded, job: Job) -> dict[str, columns.Wanted]:
    """By array, the columns to copy. A table's other columns stay in its own files."""
    ids = columns.find_ids(source)
    wanted = {IDS: ids} if ids else {}
    if job.items.kind == "images" and source.table is not None:
        names = source.table.chain.parts[0].schema.names
        wanted |= {n: columns.find_keys(source, [n]) for n in (LABEL, TARGET) if n in names}
    return wanted


def _fill(
    runner: Runner, store: Store, source: Embedded, job: Job, wanted: dict[str, columns.Wanted]
) -> dict[str, Any]:
    """Embed, write the arrays, and give the attributes. An earlier store stands until then."""
    copied = {name: columns.store(runner, name, w, store.layout) for name, w in wanted.items()}
    _, pieces, notes = embed_pieces(runner, job, source)
    embed_store.describe(store.root)
    for name in (LABEL, TARGET):
        store.root.remove(name)
    embed_store.write(runner, store, pieces, {name: done.folder for name, done in copied.items()})
    return {
        "model": source.model,
        "records": source.records,
        "ids": source.id_column if IDS in copied else None,
        "arrays": {name: value for name, value in asdict(store).items() if name != "root"},
        "invalid": notes.invalid,
        "fault": notes.faults[0][1] if notes.faults else None,
        "truncated": notes.truncated,
        "warnings": [*source.warnings, *embed_notes.warnings(notes, job.items.text)],
    }
