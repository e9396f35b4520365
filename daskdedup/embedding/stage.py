"""Embed: run a model over raw items in small pieces, then store the pieces as the run's vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from daskdedup.embedding.batches import Batcher, Row
from daskdedup.embedding.items import ItemPart, Unreadable
from daskdedup.embedding.job import Job
from daskdedup.embedding.models import Model, inference, place
from daskdedup.embedding.notes import Notes, merged, warnings
from daskdedup.errors import InputError
from daskdedup.execute.parcels import Parcel, in_process, sent
from daskdedup.execute.stage import Facts, Runner, Stage
from daskdedup.formats.parts import Chain, Stretch
from daskdedup.ingest.vectors import source_layout, store_vectors
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import MANIFEST
from daskdedup.store.units import Output, marked

# The fewest and most rows of a piece. Texts need many to sort by length; images are slow.
_TEXT_ROWS, _OTHER_ROWS = (512, 8192), (32, 1024)
# Enough pieces that the last leaves few cores idle, and not so many that files swamp a folder.
_USUAL_PIECES, _MOST_PIECES = 32, 1 << 16
# Reading a row costs far less than embedding one, so a unit may skip this many for each of its own.
_LEAD_IN = 32
_BATCH_SIZES = {"cpu": 32, "cuda": 256}
_GPU_IMAGES = 64


def _pieces(job: Job) -> Layout:
    """Pieces follow from the count of rows alone, so batches and their rounding do too."""
    rows, (fewest, most) = job.rows, _TEXT_ROWS if job.textual else _OTHER_ROWS
    piece = max(fewest, min(most, rows // _USUAL_PIECES), -(-rows // _MOST_PIECES))
    return Layout(rows, max(1, min(rows, piece)))


@dataclass(frozen=True)
class _Shared:
    """What goes to each worker once. `chain` is a dataset, which cannot be sent in parts."""

    model: Model
    chain: Chain[ItemPart] | None


@dataclass(frozen=True)
class _Task:
    shared: Parcel[_Shared]
    device: str
    batch_size: int | None
    textual: bool
    columns: int
    target: StoredArray


def embed_pieces(runner: Runner, job: Job) -> tuple[Stage, StoredArray, Notes]:
    """Run the model. The stage is scratch: it holds the vectors with a piece to each chunk."""
    layout, chain, client = _pieces(job), job.chain, runner.cluster.client
    stage = runner.stage("embed", job.identity, layout.block, scratch=True)
    target = stage.array("vectors", layout, job.dtype, job.width)
    whole = job.records is None
    if not in_process(client):
        job.embedder.unload()
    shared = _Shared(job.embedder, chain if whole else None)
    try:
        with sent(client, shared, "the model or the dataset") as parcel:
            options = runner.cluster.device, job.batch_size, job.textual, max(1, len(job.text))
            task = _Task(parcel, *options, target)
            works = [
                partial(_embed, task, () if whole else chain.stretches(*layout.bounds(span)), span)
                for span in _spans(chain, layout)
            ]
            done = stage.run(works)
    except InputError:
        if not marked(stage.folder):
            stage.discard()
        raise
    finally:
        job.embedder.unload()
    try:
        job.require_unchanged()
    except InputError:
        stage.discard()
        raise
    return stage, target, merged(done.facts)


def _spans(chain: Chain[ItemPart], layout: Layout) -> list[range]:
    """A piece to each unit, but more where it starts deep inside a compressed file."""
    spans, first = [], 0
    while first < layout.blocks:
        count = max(1, chain.lead_in(first * layout.block) // (_LEAD_IN * layout.block))
        spans.append(range(first, min(first + count, layout.blocks)))
        first += count
    return spans


def _embed(
    task: _Task, stretches: Sequence[Stretch[ItemPart]], span: range, output: Output
) -> Facts:
    shared, target, device = task.shared.open(), task.target, place(task.device)
    layout, notes = target.layout, Notes()
    if shared.chain is not None:
        stretches = shared.chain.stretches(*layout.bounds(span))
    usual = _BATCH_SIZES[device] if task.textual or device == "cpu" else _GPU_IMAGES
    encoder = shared.model.encoder(device)
    batcher = Batcher(encoder, target.shape[1] // task.columns, task.batch_size or usual)
    rows = _rows(stretches)
    for piece in span:
        start, stop = layout.bounds(piece)
        with inference():
            if task.textual:
                own = [_prepared(batcher, row) for row in islice(rows, stop - start)]
                vectors, faults = batcher.texts(own, task.columns, notes)
            else:
                own = []
                vectors, faults = batcher.items(islice(rows, stop - start), stop - start)
        with np.errstate(over="ignore"):
            vectors = vectors.astype(target.dtype, copy=False)
        for at in np.flatnonzero(~(np.isfinite(vectors).all(1) & vectors.any(1))).tolist():
            blank = own and not isinstance(row := own[at], Unreadable) and not any(row)
            fault = "has no text" if blank else "has a vector that is NaN, infinite or all zero"
            where = _where(stretches, start + at - layout.bounds(span)[0])
            notes.fault(start + at, faults.get(at) or f"{where} {fault}")
        output.block(target, piece, vectors)
    return asdict(notes)


def _prepared(batcher: Batcher, row: Row) -> Row:
    return row if isinstance(row, Unreadable) else [batcher.encoder.prepare(one) for one in row]


def _rows(stretches: Sequence[Stretch[ItemPart]]) -> Iterator[Row]:
    for stretch in stretches:
        count = 0
        for row in stretch.part.items(stretch.start, stretch.stop):
            count += 1
            yield row
        if count < stretch.stop - stretch.start:
            raise InputError(f"{stretch.part.name} changed while it was being read: run again")


def _where(stretches: Sequence[Stretch[ItemPart]], offset: int) -> str:
    for stretch in stretches:
        if offset < stretch.stop - stretch.start:
            break
        offset -= stretch.stop - stretch.start
    return stretch.part.where(stretch.start + offset)


def embed(runner: Runner, job: Job) -> tuple[Dataset, Job]:
    """The stored vectors. Invalid rows are marked, so that a refusal of them loses no work."""
    try:
        job.require_outside(runner.root)
    except InputError:
        # The folder must not stay there, unless it holds an earlier result.
        for path in () if MANIFEST in runner.root.names() else runner.stages:
            runner.root.remove(path)
        raise
    layout = source_layout(job)
    stage, spans = runner.stage("ingest", job.identity), layout.spans()
    vectors = stage.array("vectors", layout, job.dtype, job.width)
    state = stage.array("state", layout, "uint8")
    if not spans:
        return Dataset(layout, vectors, state, 0, stage.run([]).digest), job
    if (done := stage.reuse(len(spans))) is None:
        scratch, pieces, notes = embed_pieces(runner, job)
        # The first unit's mark keeps the notes, since the pieces do not stay.
        join = partial(_join, pieces, vectors, state)
        done = stage.run([partial(join, None if s.start else asdict(notes), s) for s in spans])
        scratch.discard()
    notes = replace(Notes(**done.facts[0]["notes"]), invalid=done.total("invalid"))
    return Dataset(layout, vectors, state, layout.rows - notes.invalid, done.digest), noted(
        job, notes
    )


def noted(job: Job, notes: Notes) -> Job:
    """The job with what was noticed while it was embedded."""
    return replace(
        job,
        warnings=(*job.warnings, *warnings(notes, job.text)),
        truncated=notes.truncated,
        invalid=notes.invalid,
        fault=notes.faults[0][1] if notes.faults else None,
    )


def _join(
    pieces: StoredArray,
    vectors: StoredArray,
    state: StoredArray,
    notes: Facts | None,
    span: range,
    output: Output,
) -> Facts:
    blocks = ((np.concatenate([*pieces.rows(*vectors.layout.bounds(b))]), None) for b in span)
    return {**store_vectors(blocks, vectors, state, span, output), "notes": notes}
