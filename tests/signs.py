"""Vectors of signs, and inputs that are read as MinHash's are."""

from dataclasses import replace

import numpy as np

from daskdedup.verbs import read


def flipped(vectors, counts, random):
    """Each row with that many of its signs changed."""
    places = random.random(vectors.shape).argsort(axis=1)
    return np.where(places < np.reshape(counts, (-1, 1)), -vectors, vectors)


def near_copies(rows, width=512, seed=0):
    """Random rows, half of them near another: identical, or with up to a fifth of signs changed."""
    random = np.random.default_rng(seed)
    vectors = random.choice(np.array([-1, 1], np.int8), (rows, width))
    for near in np.array_split(random.permutation(rows)[: rows // 2], 3):
        changes = random.integers(-width // 40, width // 5, len(near)).clip(0)
        vectors[near] = flipped(
            vectors[random.integers(rows or 1, size=len(near))], changes, random
        )
    return vectors


def sharing(vectors, masks):
    """`meets(row, rows)`: which of `rows` agree with the row on all the bits of some mask."""
    chosen = np.unpackbits(masks.view(np.uint8), axis=1, count=vectors.shape[1]).astype("f4")
    return lambda row, rows: ((vectors[rows] != vectors[row]) @ chosen.T == 0).any(axis=1)


def read_int8_as_signs(monkeypatch):
    ingest = read.ingest

    def as_signs(*arguments, **keywords):
        dataset = ingest(*arguments, **keywords)
        return replace(dataset, kind="signs") if dataset.vectors.dtype == "int8" else dataset

    monkeypatch.setattr(read, "ingest", as_signs)
