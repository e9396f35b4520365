"""The search of packed signs, held against plain loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.dedup.estimate.bits import Load, choose_bands
from daskdedup.kernels import bands, bits
from daskdedup.kernels.reference import triangular_max
from tests.signs import flipped, near_copies, sharing, slow


def in_order(vectors):
    everyone, order = np.ones(len(vectors), bool), np.arange(len(vectors), dtype=np.uint64)
    return bits.Rows(bits.pack(vectors), order[:, None], 0, everyone, everyone)


def as_dict(found):
    return {int(q): (int(d), int(k)) for q, k, d in zip(*found, strict=True)}


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([0, 1, 7, 120]),
    width=st.sampled_from([70, 512, 1024]),
    eps=st.sampled_from([0, 0.1, 0.2, 0.6, 1]),
    length=st.sampled_from([None, 2, 12]),
)
def test_each_query_gets_the_nearest_earlier_key_that_it_meets(seed, count, width, eps, length):
    random, vectors = np.random.default_rng(seed), near_copies(count, width, seed)
    order = np.column_stack([random.integers(2, size=count), random.permutation(count)])
    keys, queries = random.random((2, count)) < 0.8
    masks, limit = length and bands.masks(width, length, 3, seed), bits.most_differing(eps, width)
    meets = sharing(vectors, masks) if length else lambda row, rows: np.ones(len(rows), bool)
    expected = {}
    for row in np.flatnonzero(queries):
        met = np.flatnonzero(keys & (order[:, 0] == order[row, 0]) & (order[:, 1] < order[row, 1]))
        met = met[meets(row, met)]
        apart = (vectors[met] != vectors[row]).sum(axis=1)
        if len(met) and apart.min() <= limit:
            expected[row] = apart.min(), min(met[apart == apart.min()], key=lambda k: order[k, 1])
    rows = bits.Rows(bits.pack(vectors), order.astype(np.uint64), 1, keys, queries)
    assert as_dict(bits.nearest(rows, limit, masks)) == expected


@pytest.mark.parametrize(("width", "eps"), [(512, 0.25), (100, 0.3)])
def test_scores_are_the_cosines_of_the_dense_search(width, eps):
    vectors = near_copies(600, width)
    found = bits.nearest(in_order(vectors), bits.most_differing(eps, width))
    scores, partners = triangular_max(vectors, eps)
    np.testing.assert_array_equal(found.queries, np.flatnonzero(partners >= 0))
    np.testing.assert_array_equal(found.keys, partners[found.queries])
    np.testing.assert_array_equal(bits.cosines(found.differing, width), scores[found.queries])


@pytest.mark.parametrize(("length", "differing", "recall"), [(20, 51, 0.9), slow(9, 100, 0.6)])
def test_the_bands_counted_are_the_fewest_that_find_the_share_asked_for(length, differing, recall):
    random, count = np.random.default_rng(0), bands.band_count(512, length, differing, recall)
    differences = bits.pack(-flipped(np.ones((20_000, 512), np.int8), differing, random))
    masks = bands.masks(512, length, count, seed=1)[1:]
    agree = ~(differences[:, None] & masks).any(axis=2)
    assert agree[:, :-1].any(axis=1).mean() < recall + 0.005
    assert agree.any(axis=1).mean() > recall - 0.005
    assert agree.mean() == pytest.approx(bands.agreeing(512, length)[differing], rel=0.03)


def test_a_flood_loses_no_duplicate_and_its_copies_get_their_first():
    random = np.random.default_rng(0)
    vectors = flipped(np.ones((3000, 512), np.int8), 12, random)
    vectors[2500:] = vectors[2000:2500]
    found = bits.nearest(in_order(vectors), 51, bands.masks(512, 20, 32, 0))
    np.testing.assert_array_equal(found.queries, np.arange(1, 3000))
    apart = (vectors[found.queries] != vectors[found.keys]).sum(axis=1)
    np.testing.assert_array_equal(found.differing, apart)
    np.testing.assert_array_equal(found.keys[-500:], np.arange(2000, 2500))
    # In one bucket, each row meets only its first match and the next 128 keys.
    found = bits.nearest(in_order(vectors[:2500]), 51, np.zeros((1, 8), np.uint64))
    first = (vectors[129:2500] @ vectors[:129].T.astype("f4")).argmax(axis=1)
    np.testing.assert_array_equal(found.keys[128:], first)


def test_the_keys_that_count_find_what_all_keys_find(tune):
    tune(bucket_keys=5)
    vectors, mask = near_copies(400, 512), bands.masks(512, 3, 1, 0)[1]
    rows = in_order(vectors)
    keys = np.isin(np.arange(400), bits.counting_keys(rows, mask))
    assert keys.sum() == 5 * 2**3
    whole, thinned = (
        as_dict(bits.nearest(r, 51, mask[None])) for r in (rows, rows._replace(keys=keys))
    )
    # The band of every bit finds the identical rows.
    assert {q: m for q, m in whole.items() if m[0]}.items() <= thinned.items() != set()
    assert thinned.keys() <= whole.keys()


def test_bands_grow_with_the_rows_and_with_rows_that_are_alike():
    def chosen(rows, search="auto", sampled=None, limit=51):
        return choose_bands(Load(rows, rows, rows**2 / 2, 512, limit, sampled), search, 0.99)

    assert chosen(20_000) is None
    assert chosen(10**6, "exact") is None
    assert chosen(20_000, "probe") < chosen(10**6) < chosen(10**9)
    assert chosen(10**6, sampled=np.bincount([100, 256, 256], minlength=513)) > chosen(10**6)
    assert chosen(10**6, limit=255) is None
