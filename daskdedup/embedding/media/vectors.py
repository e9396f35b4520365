"""The vectors and the measures of one piece's images or clips."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

from daskdedup.embedding.batches import Batcher
from daskdedup.embedding.media.decoding import Decoder, Measures, ahead
from daskdedup.embedding.media.earlier import Earlier
from daskdedup.embedding.notes import EMBEDDED, HIDDEN
from daskdedup.errors import InputError
from daskdedup.formats.media.encoded import FILE_HASH, Encoded, UnreadableError, fingerprint
from daskdedup.formats.media.headers import SIZES
from daskdedup.kernels.arrays import Array
from daskdedup.store.chunks import Record

FIDELITY = "fidelity"
#: The columns that decoding gives a run.
MEASURED = (*SIZES, FIDELITY, FILE_HASH)
#: What a piece holds of each file, beside its vector.
FACTS = dict.fromkeys((FILE_HASH, "bytes", *Measures._fields), "int64")


@dataclass(frozen=True)
class _Read:
    """One file: its pictures for the model, or its vector from an earlier attempt, or a fault."""

    facts: dict[str, int] = field(default_factory=dict)
    pictures: list[Any] = field(default_factory=list)
    vector: Array | None = None
    flags: int = EMBEDDED
    fault: str | None = None


def _read(
    decoder: Decoder, prepare: Callable[[Any], Any], earlier: Earlier, item: Encoded | None
) -> _Read:
    if item is None or item.hidden:
        return _Read(flags=0 if item is None else HIDDEN)
    try:
        with item.opened(decoder.what) as file:
            key, size = fingerprint(file)
            if found := earlier.find(key, size):
                return _Read(found[0], vector=found[1])
            pictures, measures = decoder(file, size, partial(_prepared, prepare))
    except UnreadableError as error:
        return _Read(flags=0, fault=str(error))
    return _Read({FILE_HASH: key, "bytes": size, **measures._asdict()}, pictures)


def _prepared(prepare: Callable[[Any], Any], picture: Any) -> Any:
    """A fault of the model's own must not pass for one of the file."""
    try:
        return prepare(picture)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the model cannot take an image of {picture.size}: {error}") from None


def fault_of(decoder: Decoder, item: Encoded | None) -> str | None:
    """Why an item cannot be decoded, if it cannot."""
    return _read(decoder, id, Earlier((), 0, 0, 0), item).fault


def embed_media(
    decoder: Decoder,
    batcher: Batcher,
    earlier: Earlier,
    cells: Array,
    items: Iterable[Encoded | None],
    refuse: Callable[[int, str | None], None],
) -> Record:
    """A piece of those cells. `refuse` is told at once of each that is invalid, with its fault."""
    reads: list[_Read] = []
    # A user's function gets pictures at their full size, of which few can be held.
    batch = batcher.size // (decoder.way.frames or 1) if batcher.encoder.shrinks else 0

    def pictures() -> Iterator[Any]:
        read = partial(_read, decoder, batcher.encoder.prepare, earlier)
        for cell, one in zip(cells.tolist(), ahead(read, items, CPU_COUNT + batch), strict=True):
            if not one.flags:
                refuse(cell, one.fault)
            reads.append(_Read(one.facts, [None] * len(one.pictures), one.vector, one.flags))
            yield from one.pictures

    made = batcher.prepared(pictures(), len(cells) * (decoder.way.frames or 1))
    if frames := decoder.way.frames:
        made = _mean(made.reshape(-1, frames, made.shape[1])) if len(made) else made
    lent = {at: one.vector for at, one in enumerate(reads) if one.vector is not None}
    for vector in lent.values():
        batcher.width = len(vector)
    vectors = np.zeros((len(reads), batcher.width or 1), np.float32)
    if len(made):
        vectors[[bool(one.pictures) for one in reads]] = made
    for at, vector in lent.items():
        vectors[at] = vector
    facts = {
        name: np.array([one.facts.get(name, 0) for one in reads], kind)
        for name, kind in FACTS.items()
    }
    flags = np.array([one.flags for one in reads], np.uint8)
    return {"cell": cells, "vectors": vectors, "flags": flags, **facts}


def _mean(frames: Array) -> Array:
    """Each clip's mean direction, so that every frame has the same say."""
    norms = np.linalg.norm(frames.astype(np.float64), axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        mean: Array = (frames / np.where(norms == 0, 1, norms)).mean(axis=1)
    return mean


def measured_table(block: Record) -> pa.Table:
    """A block's facts as columns, which are null where no file was decoded."""
    facts, absent = {name: block[name] for name in FACTS}, block["flags"] != EMBEDDED
    facts["pixels"] = facts["width"] * facts["height"]
    return pa.table({name: pa.array(values, mask=absent) for name, values in facts.items()})
