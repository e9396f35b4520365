"""Vectors of signs, and inputs that are read as MinHash's are."""

from dataclasses import replace

import numpy as np
import pytest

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
    chosen = np.unpackbits(masks.view(np.uint8), axis=1, count=vectors.shape[1]).astype(bool)
    bands = np.array([[hash(row[mask].tobytes()) for mask in chosen] for row in vectors])
    return lambda row, rows: (bands[rows] == bands[row]).any(axis=1)


def slow(*values):
    """A case of a test that only the whole suite runs."""
    return pytest.param(*values, marks=pytest.mark.system)


def read_int8_as_signs(monkeypatch):
    open_source = read.open_source

    def as_signs(*arguments, **keywords):
        source = open_source(*arguments, **keywords)
        return replace(source, kind="signs") if source.dtype == "int8" else source

    monkeypatch.setattr(read, "open_source", as_signs)
