"""Codes stand in for rows, and cuts find what a plain search of the codes would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.kernels import codes, leaves
from daskdedup.kernels.copies import earliest
from daskdedup.kernels.products import unit_rows
from daskdedup.kernels.sketch import principal_axes
from tests.cases import embeddings


def encoded(vectors, sample=None, eps=0.1):
    sample = vectors if sample is None else sample
    lens = codes.focus(sample, principal_axes(sample)[0], eps)
    return *codes.encode(vectors, np.arange(len(vectors)), lens.axes, lens.offsets), lens


def gaps(left, right):
    a, b = left.astype(np.int64), right.astype(np.int64)
    halves = [(np.square(side).sum(axis=-1) + 1) // 2 for side in (a, b)]
    return halves[0] + halves[1] - (a * b).sum(axis=-1)


def nominated(code, roles=None, edges=None, reach=None, cuts=1):
    rows = np.arange(len(code))
    roles = np.full(len(code), 3, np.uint8) if roles is None else roles
    edges = np.array([0, len(code)] if edges is None else edges)
    return next(leaves.nominate(code, [leaves.Bin(rows, roles, edges, np.arange(cuts) + 7)], reach))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("width", [3, 33, 130, 400])
def test_a_code_is_the_rounded_product_with_the_lens(width, dtype):
    vectors = (20 * embeddings(200, width)).astype(dtype)
    code, _, lens = encoded(vectors)
    expected = np.clip(unit_rows(vectors) @ lens.axes.T + lens.offsets, 0, 127)
    np.testing.assert_allclose(code, expected, atol=0.52)


def test_gaps_estimate_distances_also_where_the_axes_saw_nothing():
    random = np.random.default_rng(0)
    sample, rows = np.zeros((2, 600, 700), np.float32)
    sample[:, :300], rows[:, 300:] = embeddings(600, 300), random.normal(size=(600, 400))
    for vectors in sample, rows:
        others = vectors + 0.4 * vectors[random.permutation(600)]
        (a, _, lens), (b, _, _) = encoded(vectors, sample), encoded(others, sample)
        distances = 1 - (unit_rows(vectors) * unit_rows(others)).sum(axis=1)
        ratios = (gaps(a, b) / lens.scale**2)[distances > 0.03] / distances[distances > 0.03]
        assert 0.9 < np.median(ratios) < 1.1
        assert np.quantile(ratios, 0.95) < 1.4


@pytest.mark.parametrize("width", [3, 40])
def test_hashes_agree_only_for_identical_rows(width):
    vectors = np.tile(embeddings(1, width, "float16"), (2 * width + 2, 1))
    bits = vectors.view(np.uint16)
    bits[np.arange(width), np.arange(width)] ^= 1
    bits[width + np.arange(width), np.arange(width)] ^= 1 << 15
    marks = encoded(vectors)[1]
    assert (marks[-1] == marks[-2]).all()
    assert [len(set(column)) for column in marks.T] == [2 * width + 1] * 2


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(0, 1))
def test_the_earliest_copy_is_that_of_a_loop(seed, label_words):
    random = np.random.default_rng(seed)
    marks, keys = random.integers(3, size=(80, 2)).astype(np.uint64), random.random(80) < 0.3
    order = np.column_stack([random.integers(3, size=80), random.permutation(80)]).astype(np.uint64)
    groups = np.column_stack([marks, order[:, :label_words]])
    expected = [
        min(np.flatnonzero((groups == own).all(axis=1)), key=lambda r: (~keys[r], *order[r]))
        for own in groups
    ]
    np.testing.assert_array_equal(earliest(marks, order, label_words, keys), expected)


@pytest.mark.parametrize(("rows", "asking"), [(1, 1), (70, 1), (500, 0.7), (3000, 0.03)])
def test_a_leaf_gives_each_query_its_nearest_earlier_keys_of_its_label(rows, asking):
    random = np.random.default_rng(rows)
    code, _, lens = encoded(embeddings(rows, 24, copies=0.6))
    roles = ((random.random(rows) < 0.8) | (random.random(rows) < asking) << 1).astype(np.uint8)
    reach, middle, expected = leaves.reach(0.3 * lens.scale**2, 0), rows // 3, []
    for row in np.flatnonzero(roles & 2):
        keys = np.arange(middle * (row >= middle), row)
        keys = keys[roles[keys] & 1 > 0]
        own = np.sort(gaps(code[keys], code[row]) << leaves.KEY_BITS | keys)[: reach.most]
        apart = own >> leaves.KEY_BITS
        widest = min(reach.radius, int(apart[0] * reach.slack) + 32) if len(own) else 0
        expected += [(row, candidate) for candidate in own[apart <= widest]]
    assert len(expected) > rows * asking / 4 or rows == 1
    assert list(zip(*nominated(code, roles, [0, middle, rows], reach), strict=True)) == expected


def test_each_cut_finds_more_and_every_gap_is_true():
    vectors = embeddings(4000, 64, copies=0)
    noisy = vectors + 0.4 * embeddings(4000, 64, seed=1, copies=0)
    code, _, lens = encoded(np.vstack([vectors, noisy]))
    reach, shares = leaves.reach(0.15 * lens.scale**2, 0), []
    for cuts in 1, 3, 12:
        rows, found = nominated(code, reach=reach, cuts=cuts)
        keys = found & leaves.KEY_MASK
        np.testing.assert_array_equal(found >> leaves.KEY_BITS, gaps(code[rows], code[keys]))
        shares.append(np.count_nonzero(keys == rows - 4000) / 4000)
    assert 0.3 < shares[0] < shares[1] < 0.99 < shares[2]


@pytest.mark.parametrize("noise", [0, 1, 3])
def test_a_flood_leaves_only_its_first_row_without_a_candidate(noise):
    code = 60 + np.random.default_rng(0).integers(noise + 1, size=(30_000, 128)).astype(np.uint8)
    rows, _ = nominated(code, reach=leaves.reach(2000, 0), cuts=2)
    np.testing.assert_array_equal(np.unique(rows), np.arange(1, 30_000))


@pytest.mark.parametrize("count", [1, 5, 200])
def test_a_code_is_routed_to_its_nearest_direction(count):
    code = encoded(embeddings(500, 48))[0]
    directions = unit_rows(code[:count] - np.float32(63.5))
    products = (code - np.float32(codes.MIDDLE)) @ directions.T
    chosen = products[np.arange(500), leaves.route(code, [directions])[0]]
    np.testing.assert_allclose(chosen, products.max(axis=1), atol=1.5)
