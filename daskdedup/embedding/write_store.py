"""Embedding raw input into a store."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from daskdedup.embedding import store as stores
from daskdedup.embedding.items import open_records
from daskdedup.embedding.job import Job, open_job
from daskdedup.embedding.media.vectors import MEASURED
from daskdedup.embedding.stage import embed
from daskdedup.embedding.store import IDS, Store
from daskdedup.execute.attempt import attempt
from daskdedup.execute.clusters.choice import Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.stage import Runner
from daskdedup.formats.doubts import split_warnings
from daskdedup.formats.media.folder import LABEL, TARGET
from daskdedup.formats.media.headers import measured_schema
from daskdedup.ingest import columns
from daskdedup.ingest.checksums import with_checksums
from daskdedup.ingest.input import Input, Recipe
from daskdedup.ingest.source import Source
from daskdedup.ingest.vectors import blank, source_layout
from daskdedup.paths import Path, absolute, forget_listings
from daskdedup.store.arrays import METADATA
from daskdedup.store.folder import Folder, tidy_parents
from daskdedup.store.lease import LEASES
from daskdedup.store.manifest import STAGES, fingerprint, require_usable
from daskdedup.wording import NO_ROWS, rows_text

# Holds the stages until the store is finished.
_WORK = "work"
_SUMMARY = ("model", "invalid", "truncated", "warnings")


def write_store(given: Input, path: Path, where: Where, dry_run: bool = False) -> dict[str, Any]:
    """Write a store, or go on with one, and give its summary. A dry run gives only its shape."""
    progress, start, root = Progress(), time.monotonic(), Folder(absolute(path))
    with (
        tidy_parents(root.path),
        choose(where, progress) as launch,
        contextlib.ExitStack() as stack,
    ):
        require_usable(root, "store", stores.attributes)
        forget_listings(given.paths)
        source = open_records(given)
        source.require_outside(root.path)
        inputs = [found.path for found in source.found]
        source = replace(source, warnings=(*source.warnings, *split_warnings(given.paths, inputs)))
        job = open_job(source, given.recipe or Recipe())
        width, wanted = job.row_width, _wanted(source)
        source = replace(source, room=width * np.dtype(job.dtype).itemsize)
        shape = {"store": root.path, "rows": source.rows, "width": width, "dtype": job.dtype}
        kinds = {name: stores.stored_type(schema.types[0]) for name, schema in wanted.items()}
        kinds |= dict.fromkeys(job.measured(source), "int64")
        block = source_layout(source).block
        store = Store(root, source.rows, block, width, job.dtype, {IDS: "int64", **kinds})
        # Two copies of the vectors lie side by side for a moment.
        root.require_room(2 * source.rows * source.room)
        if dry_run:
            return {**shape, "model": job.model.name}
        progress.say(f"Embedding {rows_text(source.rows)} with {job.model.name}")
        stack.callback(_unclaim_if_empty, root)
        progress.expect(["read", "embed", "store"])
        runner, lease = stack.enter_context(attempt(launch, root, _claim, inputs, progress))
        progress.step("read")
        facts, source = stores.attributes(root) or {}, with_checksums(runner, source)
        keys = _keys(runner, job, source, wanted)
        former = _keys(runner, replace(job, identity=job.former_identity), source, wanted)
        same = any(facts.get(name) in (keys[name], former[name]) for name in keys)
        if not same or not stores.is_whole(runner, store):
            facts = {**_fill(runner, store, job, source, wanted), **keys}
            lease.check(fresh=True)
            stores.describe(root, **facts)
        elif facts["model"] != job.model.name:
            # The same weights have moved, and later rows must find them.
            facts = {name: value for name, value in facts.items() if name != stores.MARK}
            stores.describe(root, **(facts := {**facts, "model": job.model.name}))
    return {**shape, **{name: facts[name] for name in _SUMMARY}, "seconds": runner.timings(start)}


@contextlib.contextmanager
def _claim(root: Folder) -> Iterator[Folder]:
    if stores.attributes(root) is None:
        stores.describe(root)
    yield root / _WORK
    root.remove(_WORK)


def _unclaim_if_empty(root: Folder) -> None:
    """Leave nothing of an attempt that embedded nothing."""
    stages = (root / _WORK / STAGES).names()
    if LEASES in root.names() or any(
        name.startswith(("embed-", "ingest-", "minhash-")) for name in stages
    ):
        return
    root.remove(_WORK)
    if root.names() == [METADATA]:
        root.remove(METADATA)
        root.remove_if_empty()


def _wanted(source: Source) -> dict[str, pa.Schema]:
    """By array, the column to copy. A table's other columns stay in its own files."""
    wanted = {} if (ids := columns.find_ids(source)) is None else {IDS: ids}
    if source.records and source.records.kind == "images" and source.table is not None:
        names = source.table.chain.parts[0].schema.names
        wanted |= {
            name: columns.find_keys(source, [name]) for name in (LABEL, TARGET) if name in names
        }
    return wanted


def _keys(runner: Runner, job: Job, source: Source, wanted: dict[str, pa.Schema]) -> dict[str, str]:
    """What the store's content depends on: by the files' stamps, as in every release, and not."""
    tables = {name: source.ids if name == IDS else source.table for name in wanted}
    named = [[name, table and table.identity, wanted[name].names] for name, table in tables.items()]
    key = job.identity, named
    return {"key": fingerprint(*key), "content_key": runner.watched.fingerprint(*key)}


def _fill(
    runner: Runner, store: Store, job: Job, source: Source, wanted: dict[str, pa.Schema]
) -> dict[str, Any]:
    """Embed, write the arrays, and give the attributes. An earlier store stands until then."""
    copied = {
        name: columns.store_ids(runner, source, schema, name).folder
        if name == IDS
        else columns.store_keys(runner, name, source, schema).folder
        for name, schema in wanted.items()
    }
    runner.progress.step("embed")
    dataset, embedded, measured, _ = embed(runner, job, source, blank(runner, source))
    runner.progress.step("store")
    for name in job.measured(source) if measured else ():
        copied[name] = columns.store_keys(runner, name, embedded, measured_schema([name])).folder
    stores.describe(store.root)
    for name in (LABEL, TARGET, *MEASURED):
        store.root.remove(name)
    stores.write(runner, store, dataset.vectors, copied)
    source = replace(embedded, warnings=source.warnings + embedded.warnings)
    return {
        "model": source.model,
        "way": msgspec.to_builtins(source.way),
        "kind": dataset.kind,
        "records": msgspec.to_builtins(source.records),
        "file_rows": source.file_rows,
        "ids": source.id_column if IDS in copied else None,
        "arrays": {name: value for name, value in asdict(store).items() if name != "root"},
        "invalid": source.invalid,
        "fault": source.fault,
        "truncated": source.truncated,
        "warnings": [*source.warnings, *[NO_ROWS] * (not source.rows)],
    }
