"""Embed: give each row that is still alive its vector. The stages read in order here."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from daskdedup.embedding import repeats
from daskdedup.embedding.items import ItemPart
from daskdedup.embedding.job import Job
from daskdedup.embedding.media.earlier import offer
from daskdedup.embedding.media.vectors import measured_table
from daskdedup.embedding.notes import HIDDEN, Notes, merged, warnings
from daskdedup.embedding.pieces import Pieces, Takes, embed_pieces, looked_up
from daskdedup.embedding.reading import Readers, alive, readers
from daskdedup.embedding.signs import store_signs
from daskdedup.errors import InputError
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Done, Facts, Runner, Stage
from daskdedup.formats.media.encoded import FILE_HASH
from daskdedup.formats.media.headers import measured_schema
from daskdedup.formats.parts import Chain
from daskdedup.ingest.source import Source
from daskdedup.ingest.stored_columns import schema_text, with_stored
from daskdedup.ingest.vectors import reading_spans, require_valid
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import join
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.records import TableEntry, encode_table, table_name
from daskdedup.store.units import Output, marked

_Stored = tuple[StoredArray, StoredArray, Done]


class Embedded(NamedTuple):
    """The rows with their vectors, and the source with what was noticed on the way.

    The source's `warnings` and `invalid` are this step's alone.
    """

    dataset: Dataset
    source: Source
    #: The columns that decoding added to the source's table, and the hidden files that it left out.
    columns: list[TableEntry]
    hidden: int


def embed(
    runner: Runner, job: Job, source: Source, dataset: Dataset, on_invalid: str = "keep"
) -> Embedded:
    """Invalid rows are marked, so that a refusal of them loses no work."""
    chain, before = job.items(source), set(runner.stages)
    columns = job.tabular and source.table and source.table.identity
    key = job.identity, job.way.roles, dataset.key, columns
    store = _signs if job.kind == "signs" else partial(_vectors, strict=on_invalid == "error")
    try:
        with readers(runner.cluster.client, chain, job.in_memory) as read:
            vectors, state, done = store(runner, job, key, dataset, chain, read)
    except InputError:
        # What a model has embedded stays for the next attempt.
        if not any(marked(s.folder) for s in _since(runner, before) if s.name == "embed"):
            _discard(runner, before, lambda stage: True)
        raise
    try:
        source.require_unchanged()
    except InputError:
        _discard(runner, before, lambda stage: True)
        raise
    _discard(runner, before, lambda stage: stage.scratch)
    notes = merged(one for facts in done.facts for one in facts["notes"])
    reasons = notes.reasons(chain, job.why_blank)
    layout, table, entries = dataset.layout, source.table, []
    if (names := job.measured(source)) and layout.rows:
        path, schema = done.folder.path.removeprefix(f"{runner.root.path}/"), measured_schema(names)
        entries = [TableEntry(path, schema_text(schema), layout.block, [0, layout.rows])]
        table = with_stored(table, runner.root, entries[0], done.digest, "the input")
    living = dataset.alive - notes.invalid - notes.hidden
    source = replace(
        source,
        model=job.model.name,
        way=job.way,
        records=job.records(source),
        table=table,
        warnings=(*job.doubts, *warnings(notes, job.text, job.whole, reasons)),
        truncated=notes.truncated,
        invalid=notes.invalid,
        fault=next(iter(reasons), None),
    )
    require_valid(source, on_invalid)
    left = Dataset(layout, vectors, state, living, done.digest, job.kind)
    return Embedded(left, source, entries, notes.hidden)


def _since(runner: Runner, before: set[str]) -> list[Stage]:
    begun = (one for path, one in runner.stages.items() if path not in before)
    return [Stage(runner, one["name"], one["path"], one["scratch"]) for one in begun]


def _discard(runner: Runner, before: set[str], chosen: Callable[[Stage], bool]) -> None:
    for stage in filter(chosen, _since(runner, before)):
        stage.discard()


def _signs(
    runner: Runner, job: Job, key: Any, dataset: Dataset, chain: Chain[ItemPart], read: Readers
) -> _Stored:
    layout, stage = dataset.layout, runner.stage("minhash", key)
    vectors = stage.array("vectors", layout, job.dtype, job.row_width)
    state = stage.array("state", layout, "uint8")
    work, spans = partial(store_signs, dataset, vectors, state), reading_spans(chain, layout)
    works = [partial(work, read(*layout.bounds(span)), span) for span in spans]
    return vectors, state, stage.run(works, rows=layout.sizes(spans), tally=_invalid)


def _invalid(facts: Facts) -> dict[str, int]:
    return {"invalid": sum(notes["invalid"] for notes in facts["notes"])}


@dataclass(frozen=True)
class _Found:
    """All that the blocks are put together from."""

    takes: Takes
    pieces: Pieces
    lent: Shuffled | None


def _vectors(
    runner: Runner,
    job: Job,
    key: Any,
    dataset: Dataset,
    chain: Chain[ItemPart],
    read: Readers,
    strict: bool,
) -> _Stored:
    layout, width = dataset.layout, job.width
    embedded = cache(partial(_run_model, runner, job, key, dataset, chain, read, strict))
    if width is None:
        # The pieces do not stay, so a rerun learns the width from this stage.
        shape = runner.stage("embed-width", key)
        kept = shape.reuse(1)
        own = kept.facts[0] if kept else shape.note(width=embedded()[0].pieces.width)
        width = own["width"]
    stage, spans = runner.stage("ingest", key), layout.spans()
    vectors = stage.array("vectors", layout, job.dtype, width * job.columns)
    state = stage.array("state", layout, "uint8")
    if (done := stage.reuse(len(spans))) is None:
        found, notes = embedded()
        work = partial(_join, dataset, found, vectors, state)
        # The first unit's mark keeps the pieces' notes.
        done = stage.run([partial(work, [] if s.start else [asdict(notes)], s) for s in spans])
        offer(stage, job.family, layout, vectors)
    return vectors, state, done


def _run_model(
    runner: Runner,
    job: Job,
    key: Any,
    dataset: Dataset,
    chain: Chain[ItemPart],
    read: Readers,
    strict: bool,
) -> tuple[_Found, Notes]:
    layout, firsts = dataset.layout, None
    if job.textual:
        spans = reading_spans(chain, layout)
        firsts = repeats.find_firsts(runner, key, dataset, job.columns, read, spans)
    takes = firsts or partial(_living, dataset)
    stage = runner.stage("embed", key, scratch=True)
    pieces, noted = embed_pieces(stage, job, chain, read, takes, strict)
    lent = None
    if firsts and firsts.repeats and layout.blocks > 1:
        lent = repeats.lend(runner, key, layout, firsts, pieces)
    return _Found(takes, pieces, lent), merged(noted)


def _living(dataset: Dataset, start: int, stop: int) -> Array:
    return np.where(alive(dataset, start, stop), np.arange(start, stop), -1)[:, None]


def _join(
    dataset: Dataset,
    found: _Found,
    vectors: StoredArray,
    state: StoredArray,
    earlier: list[Facts],
    span: range,
    output: Output,
) -> Facts:
    notes, pieces = Notes(), found.pieces
    borrowed = [join(found.lent.receive(output.unit))] if found.lent else []
    for block in span:
        start, stop = dataset.layout.bounds(block)
        cells, states = found.takes(start, stop), dataset.state.read(block).copy()
        own = looked_up(cells.reshape(-1), [*borrowed, *pieces.covering(start, stop)], pieces)
        values = own["vectors"].reshape(stop - start, -1)
        if FILE_HASH in own:
            states[hidden := own["flags"] == HIDDEN] = State.FILTER
            notes.hidden += int(np.count_nonzero(hidden))
            notes.animated += int(own["animated"].sum())
            output.file(table_name(start), encode_table(measured_table(own)))
        sound = np.isfinite(values).all(axis=1) & values.any(axis=1)
        bad = np.flatnonzero(~sound & (states == State.ALIVE))
        states[bad] = State.INVALID
        notes.note_invalid(start + bad, own["flags"].reshape(cells.shape)[bad].max(axis=1) == 0)
        notes.note_texts(own["flags"])
        output.block(vectors, block, values)
        output.block(state, block, states)
    return {"notes": [*earlier, asdict(notes)]}
