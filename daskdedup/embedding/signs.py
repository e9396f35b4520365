"""Embedding with the built-in model `minhash`, which is so quick that it writes whole blocks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from daskdedup.embedding.notes import Notes
from daskdedup.embedding.reading import Reader
from daskdedup.execute.stage import Facts
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.minhash import signs
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import zeros
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.units import Output


def store_signs(
    dataset: Dataset,
    vectors: StoredArray,
    state: StoredArray,
    reader: Reader,
    span: range,
    output: Output,
) -> Facts:
    """Write a span's vectors and states. A row with no text in any column is invalid."""
    notes = Notes()
    for block, batches in reader.texts(dataset, span):
        states = dataset.state.read(block).copy()
        first = dataset.layout.bounds(block)[0]
        output.file(vectors.chunk_name(block), _pieces(vectors, batches, states, first, notes))
        output.block(state, block, states)
    return {"notes": [asdict(notes)]}


def _pieces(
    vectors: StoredArray,
    batches: Iterable[tuple[Array, Sequence[Any]]],
    states: Array,
    first: int,
    notes: Notes,
) -> Iterator[Any]:
    """A block's chunk, a batch at a time while that is in cache. It marks the blank rows."""
    written = 0
    for at, columns in batches:
        values = signs(columns[0]) if len(columns) == 1 else np.hstack(list(map(signs, columns)))
        if all(texts.null_count for texts in columns):
            blank = np.all([texts.is_null().tolist() for texts in columns], axis=0)
            values[blank], states[at[blank]] = 0, State.INVALID
            notes.note_invalid(first + at[blank], np.ones(blank.sum(), bool))
        if len(at):
            yield from zeros((at[0] - written) * vectors.row_bytes)
            if (written := at[-1] + 1) - at[0] > len(at):
                values, given = np.zeros((written - at[0], vectors.shape[1]), np.int8), values
                values[at - at[0]] = given
            yield values
    yield from zeros((vectors.block - written) * vectors.row_bytes)
