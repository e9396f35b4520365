"""Embedding with the built-in model `minhash`, which is so quick that it writes whole blocks."""

from dataclasses import asdict

import numpy as np

from daskdedup.embedding.notes import Notes
from daskdedup.embedding.reading import Reader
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
    notes = Notes()
    for block, batches in reader.texts(dataset, span):
        states = dataset.state.read(block).copy()
        values = np.zeros((len(states), vectors.shape[1]), np.int8)
        for at, columns in batches:
            for number, texts in enumerate(columns):
                values[at, number * WIDTH : (number + 1) * WIDTH] = signs(texts)
            if all(texts.null_count for texts in columns):
                blank = at[np.all([texts.is_null().tolist() for texts in columns], axis=0)]
                values[blank], states[blank] = 0, State.INVALID
                first = dataset.layout.bounds(block)[0]
                notes.note_invalid(first + blank, np.ones(len(blank), bool))
        output.block(vectors, block, values)
        output.block(state, block, states)
    return {"notes": [asdict(notes)]}
