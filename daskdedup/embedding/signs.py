"""Embedding with the built-in model `minhash`, which is so quick that it writes whole blocks."""

from dataclasses import asdict

import numpy as np

from daskdedup.embedding.notes import Notes
from daskdedup.embedding.reading import Reader
from daskdedup.embedding.texts import batches, present
from daskdedup.execute.stage import Facts
from daskdedup.kernels.minhash import WIDTH, signs
from daskdedup.store.arrays import StoredArray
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
    items, notes = reader.living(dataset), Notes()
    for block in span:
        states, living = dataset.state.read(block).copy(), dataset.living(block)
        values = np.zeros((len(states), vectors.shape[1]), np.int8)
        first = dataset.layout.bounds(block)[0]
        for at, batch in batches(items, living):
            cells = [present(row, values.shape[1] // WIDTH) for row in batch]
            values[at] = signs([cell or "" for row in cells for cell in row]).reshape(len(at), -1)
            blank = at[[row.count(None) == len(row) for row in cells]]
            values[blank], states[blank] = 0, State.INVALID
            notes.note_unreadable(first + at, batch)
            notes.note_invalid(first + blank, np.ones(len(blank), bool))
        output.block(vectors, block, values)
        output.block(state, block, states)
    return {"notes": [asdict(notes)]}
