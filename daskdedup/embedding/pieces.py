"""Running the model on small pieces of the input, so that a crash loses little of its work.

A piece is a record of the cells that were embedded, with their vectors and their flags. An item
that is no text is one cell.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from daskdedup.embedding import card
from daskdedup.embedding.batches import Batcher, require_width
from daskdedup.embedding.encoder import Encoder
from daskdedup.embedding.items import ItemPart, Row, Unreadable
from daskdedup.embedding.job import Job
from daskdedup.embedding.media.earlier import Earlier, Lender, find_lenders, offer
from daskdedup.embedding.media.vectors import FACTS, embed_media
from daskdedup.embedding.models import inference
from daskdedup.embedding.notes import CUT, EMBEDDED, Notes
from daskdedup.embedding.reading import Reader, Readers
from daskdedup.errors import InputError
from daskdedup.execute.parcels import Parcel, in_process, sent
from daskdedup.execute.progress.meter import along, warming_up
from daskdedup.execute.stage import Facts, Stage, counting
from daskdedup.formats.images.decoding import upright
from daskdedup.formats.parts import Chain
from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.chunks import Record
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

# The fewest and most rows of a piece. Texts need many to sort by length; images are slow.
_TEXT_ROWS, _OTHER_ROWS = (512, 8192), (32, 1024)
# Enough pieces that the last leaves few cores idle, and not so many that files swamp a folder.
_USUAL_PIECES, _MOST_PIECES = 32, 1 << 16
# Reading a row costs far less than embedding one, so a unit may skip this many for each of its own.
_LEAD_IN = 32
_CPU_BATCH, _GPU_TEXTS, _GPU_IMAGES = 32, 256, 64

#: Gives for the rows from a start to a stop the cell whose vector each of theirs takes, or -1.
Takes = Callable[[int, int], Array]


@dataclass(frozen=True)
class Pieces:
    """The finished pieces. Their vectors have `width` values of `dtype`."""

    folder: Folder
    layout: Layout
    width: int
    dtype: str
    #: The type of each of their other arrays.
    facts: Mapping[str, str]

    def covering(self, start: int, stop: int) -> Iterator[Record]:
        for piece, _ in self.layout.covering(start, stop):
            yield chunks.decode(chunks.read(self.folder, _name(piece)))


def _name(piece: int) -> str:
    return f"pieces/{piece}"


def looked_up(cells: Array, held: Iterable[Record], like: Pieces) -> Record:
    """A piece for those cells, from others whose cells ascend. A cell that none holds is zeros."""
    found = {name: np.zeros(len(cells), kind) for name, kind in like.facts.items()}
    found["vectors"] = np.zeros((len(cells), like.width), like.dtype)
    for piece in held:
        if len(own := piece["cell"]):
            at = np.minimum(np.searchsorted(own, cells), len(own) - 1)
            hit = np.flatnonzero(own[at] == cells)
            for name, values in found.items():
                values[hit] = piece[name][at[hit]]
    return {"cell": cells, **found}


def embed_pieces(
    stage: Stage, job: Job, chain: Chain[ItemPart], read: Readers, takes: Takes, strict: bool
) -> tuple[Pieces, list[Facts]]:
    """Embed each cell that takes its own vector. The notes come second.

    If `strict`, the first file that cannot be decoded is an error.
    """
    layout, cluster = _layout(chain.rows, job.textual), stage.runner.cluster
    if not in_process(cluster.client):
        job.model.unload()
    lenders = find_lenders(stage, job.family)
    offer(stage, job.family, layout)
    try:
        with sent(cluster.client, job, "the model") as parcel:
            work = partial(_embed, parcel, cluster.device, layout, takes, lenders, strict)
            spans = _spans(chain, layout)
            works = [partial(work, read(*layout.bounds(span)), span) for span in spans]
            # Missing texts have been counted already, and never come here.
            tally = None if job.textual else counting(invalid="unread")
            done = stage.run(works, rows=layout.sizes(spans), tally=tally)
    finally:
        job.model.unload()
    places = {facts.get("device") for facts in done.facts} - {None}
    if places and cluster.device != "cpu":
        stage.runner.progress.say(f"The model ran on {' and '.join(sorted(map(str, places)))}")
    width = job.width
    for own in filter(None, (facts["width"] for facts in done.facts)):
        width = require_width(own, width)
    kinds = {"flags": "uint8", **(FACTS if job.media else {})}
    pieces = Pieces(done.folder, layout, width or 1, job.dtype, kinds)
    return pieces, [facts["notes"] for facts in done.facts]


def _layout(rows: int, textual: bool) -> Layout:
    """Pieces follow from the count of rows alone, so batches and their rounding do too."""
    fewest, most = _TEXT_ROWS if textual else _OTHER_ROWS
    piece = max(fewest, min(most, rows // _USUAL_PIECES), -(-rows // _MOST_PIECES))
    return Layout(rows, max(1, min(rows, piece)))


def _spans(chain: Chain[ItemPart], layout: Layout) -> list[range]:
    """A piece to each unit, but more where it starts deep inside a compressed file."""
    spans, first = [], 0
    while first < layout.blocks:
        count = max(1, chain.lead_in(first * layout.block) // (_LEAD_IN * layout.block))
        spans.append(range(first, min(first + count, layout.blocks)))
        first += count
    return spans


def _embed(
    parcel: Parcel[Job],
    device: str,
    layout: Layout,
    takes: Takes,
    lenders: Sequence[Lender],
    strict: bool,
    reader: Reader,
    span: range,
    output: Output,
) -> Facts:
    job, place, notes = parcel.open(), card.place(device), Notes()
    taken = takes(reader.start, reader.stop)
    numbers = reader.start * job.columns + np.arange(taken.size).reshape(taken.shape)
    own = taken == numbers
    items = reader.items(own.any(axis=1))
    usual = _CPU_BATCH if place == "cpu" else _GPU_TEXTS if job.textual else _GPU_IMAGES
    # A worker that is given no row never loads the model.
    with warming_up():
        encoder = job.model.encoder(place) if own.any() else Encoder(list)
    if encoder.device == "cpu":
        card.note_fallback(device)
    batcher = Batcher(encoder, job.batch_size or usual, job.width)
    unread = 0
    for piece in along(span):
        part = slice(*(row - reader.start for row in layout.bounds(piece)))
        cells, rows = numbers[part][own[part]], islice(items, own[part].any(axis=1).sum())
        with inference():
            if job.media:
                earlier = Earlier(lenders, *layout.bounds(piece), layout.rows)
                files = (None if isinstance(row, Unreadable) else row[0] for row in rows)
                refuse = partial(_refuse, job, reader if strict else None)
                found = embed_media(job.decoder, batcher, earlier, cells, files, refuse)
            else:
                found = (_texts if job.textual else _items)(job, batcher, cells, rows, notes)
        with np.errstate(over="ignore"):
            found = {**found, "vectors": found["vectors"].astype(job.dtype, copy=False)}
        output.file(_name(piece), chunks.encode(found))
    noted = asdict(replace(notes, limit=encoder.limit))
    return {"width": batcher.width, "notes": noted, "unread": unread, "device": encoder.device}


def _refuse(job: Job, reader: Reader | None, row: int, fault: str | None) -> None:
    if reader is not None and job.media is not None:
        raise InputError(
            f"{fault or f'{reader.where(row)} has no {job.media.kind}'}. To go on, delete or mend "
            'it, or give on_invalid="drop" or "keep" (--on-invalid): what has been embedded is kept'
        )


def _items(job: Job, batcher: Batcher, cells: Array, rows: Iterable[Row], notes: Notes) -> Record:
    read = []

    def readable() -> Iterator[Any]:
        for cell, row in zip(cells.tolist(), rows, strict=True):
            if not isinstance(row, Unreadable) and row[0] is not None:
                read.append(cell)
                yield batcher.encoder.prepare(_turned(row[0]) if job.way.upright else row[0])

    vectors = batcher.prepared(readable(), len(cells))
    flags = np.full(len(read), EMBEDDED, np.uint8)
    return {"cell": np.array(read, np.int64), "vectors": vectors, "flags": flags}


def _turned(item: Any) -> Any:
    """A dataset's item, with its Pillow image upright."""
    if type(item) is tuple and item:
        return (_turned(item[0]), *item[1:])
    return upright(item) if hasattr(item, "getexif") else item


def _texts(job: Job, batcher: Batcher, cells: Array, rows: Iterable[Row], notes: Notes) -> Record:
    """Several columns are each made unit length, so that each has the same say."""
    held = [[None] * job.columns if isinstance(row, Unreadable) else row for row in rows]
    at, columns = np.unique(cells // job.columns, return_inverse=True)[1], cells % job.columns
    texts = [held[row][n] or "" for row, n in zip(at.tolist(), columns.tolist(), strict=True)]
    vectors, flags = batcher.texts(texts, job.whole, job.tried)
    # A shared opening does no harm where the rest of a long text counts.
    telling = ~(job.whole & (flags & CUT > 0))
    for column in range(job.columns):
        own = np.flatnonzero(telling & (columns == column)).tolist()
        notes.note_openings(column, [texts[one] for one in own])
    if job.columns > 1:
        norms = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            vectors = (vectors / np.where(norms == 0, 1, norms)).astype(np.float32)
    return {"cell": cells, "vectors": vectors, "flags": flags | EMBEDDED}
