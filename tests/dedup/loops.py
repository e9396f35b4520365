"""The rules as plain loops, and inputs to try them on."""

import numpy as np
from hypothesis import strategies as st


@st.composite
def lattices(draw, most=60):
    """Small whole-numbered vectors: many exact ties, copies and chains."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    vectors = random.integers(-1, 4, size=(draw(st.integers(1, most)), 3))
    vectors[~vectors.any(axis=1)] = 1
    return vectors.astype(np.float32)


def circle(degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def cosines(keys, query):
    keys, query = keys.astype(np.float64), query.astype(np.float64)
    return (keys @ query / (np.linalg.norm(keys, axis=1) * np.linalg.norm(query))).astype("f4")


def by_loop(vectors, eps, rule, order=None, compared=None):
    """Scores and partners. `compared(row, rows)` says which of `rows` the row meets."""
    scores, partners = np.full(len(vectors), np.nan, np.float32), np.full(len(vectors), -1)
    keys = []
    for row in range(len(vectors)) if order is None else order:
        met = np.array(keys, int)
        met = met if compared is None else met[compared(row, met)]
        near = cosines(vectors[met], vectors[row])
        if len(met) and (near.max() > np.float32(1 - eps) or near.max() == 1):
            scores[row], partners[row] = near.max(), met[near.argmax()]
        if rule == "earlier" or partners[row] < 0:
            keys.append(row)
    return scores, partners


def same(values):
    return lambda row, rows: values[rows] == values[row]
