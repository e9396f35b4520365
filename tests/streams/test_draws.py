import itertools
import pickle

import numpy as np
import pytest
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.streams.draws import search

METHODS = ["independent", "even", "distinct"]
weight_lists = st.lists(st.just(0.0) | st.floats(1e-6, 1e6), min_size=1, max_size=40).filter(any)


@given(weight_lists, st.lists(st.floats(0, 1, exclude_max=True), max_size=20))
def test_search_matches_searchsorted(weights, fractions):
    cumulative, fractions = np.cumsum(weights), np.array(fractions)
    expected = np.searchsorted(cumulative, fractions * cumulative[-1], side="right")
    assert (search(cumulative, fractions) == expected).all()


@pytest.mark.parametrize("rows", [1, 3, 400_001])
def test_a_long_read_with_its_guide_gives_the_rows_of_short_reads(rows):
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 3, rows) * (np.arange(rows) % 5000 < 3000)
    stream = streams.weighted(weights, 50_000)
    short = [stream[np.arange(start, start + 1000)] for start in range(0, 50_000, 1000)]
    assert (stream.to_numpy() == np.concatenate(short)).all()


def test_independent_draws_follow_the_weights_and_ignore_each_other():
    weights = np.array([1, 2, 3, 0.5])
    rows = streams.weighted(weights, 200_000).to_numpy()
    pairs = np.bincount(rows[::2] * 4 + rows[1::2])
    shares = np.outer(weights, weights).ravel() / weights.sum() ** 2
    assert chisquare(pairs, shares * pairs.sum()).pvalue > 0.001


@settings(deadline=None)
@given(weight_lists, st.integers(0, 500), st.integers(0, 99))
def test_even_keeps_each_row_within_one_of_its_expected_count(weights, size, epoch):
    rows = streams.weighted(weights, size, method="even").epoch(epoch).to_numpy()
    counts = np.bincount(rows, minlength=len(weights))
    assert (np.abs(counts - np.array(weights) / sum(weights) * size) < 1).all()


def test_even_rounds_without_bias():
    weights = np.array([1, 0.2, 3, 0.7, 0, 2.1, 0.01])
    counts = np.bincount(streams.weighted(weights, 3, method="even").repeat(30_000).to_numpy())
    np.testing.assert_allclose(counts / 30_000, 3 * weights / weights.sum(), atol=0.01)


def test_even_does_not_fall_into_step_with_periodic_data():
    rows = streams.weighted(np.ones(2000), 1000, method="even").to_numpy()
    assert 430 < (rows % 2).sum() < 570
    assert abs(np.corrcoef(rows, np.arange(1000))[0, 1]) < 0.12


def test_distinct_draws_like_taking_one_row_after_another():
    weights = np.array([1.0, 2, 5])
    pairs = streams.weighted(weights, 2, method="distinct").repeat(3000).to_numpy().reshape(-1, 2)
    cases = list(itertools.permutations(range(3), 2))
    counts = [(pairs == case).all(axis=1).sum() for case in cases]
    shares = np.array([weights[a] / 8 * weights[b] / (8 - weights[a]) for a, b in cases])
    assert chisquare(counts, shares * 3000).pvalue > 0.001


def test_a_few_distinct_draws_are_the_start_of_all_of_them():
    weights = np.random.default_rng(0).random(200_000) * (np.arange(200_000) % 3 > 0)
    everything = streams.weighted(weights, np.count_nonzero(weights), method="distinct")
    assert (np.sort(everything.to_numpy()) == np.flatnonzero(weights)).all()
    assert list(streams.weighted(weights, 50, method="distinct")) == list(everything[:50])


def test_distinct_orders_weights_of_any_magnitude_and_pickles_no_draws():
    stream = streams.weighted([5e-324, 1e308, 1e-200, 0, 1], 4, method="distinct")
    before = len(pickle.dumps(stream))
    assert list(stream) == [1, 4, 2, 0]
    assert len(pickle.dumps(stream)) == before


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1, 5e-324, 1e308])
def test_zero_weight_is_never_drawn_at_any_scale(method, scale):
    weights = np.array([0, 0, 1, 0, 1, 1, 0]) * scale
    assert set(streams.weighted(weights, 2, method=method).repeat(100)) == {2, 4, 5}


@pytest.mark.parametrize("method", METHODS)
def test_each_seed_and_epoch_draws_anew(method):
    make = [streams.weighted(np.ones(99), 20, seed, method) for seed in range(3)]
    assert len({tuple(stream.epoch(epoch)) for stream in make for epoch in range(3)}) == 9


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        np.float16,
        np.uint8,
        lambda weights: zarr.array(np.array(weights), chunks=2),
        lambda weights: torch.tensor(weights, dtype=torch.bfloat16),
        lambda weights: torch.tensor(weights, dtype=torch.float32, requires_grad=True),
    ],
)
def test_weights_come_from_any_kind_of_array(make):
    assert streams.weighted(make([1, 0, 3]), 9) == streams.weighted([1, 0, 3], 9)


def test_independent_draws_can_be_endless():
    assert list(streams.weighted([1, 2], None)[:99]) == list(streams.weighted([1, 2], 99))


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1, -2], {}, r"weights\[1\] is -2"),
        ([1, 1, np.nan], {}, r"weights\[2\] is nan"),
        ([np.inf], {}, r"weights\[0\] is inf"),
        ([1, None], {}, r"weights\[1\] is None"),
        ([0, 0], {}, "all 2 weights are zero"),
        ([], {}, "empty"),
        (["1"], {}, "real numbers"),
        ([[1, 2]], {}, "shape"),
        ([[1], [1, 2]], {}, "one value a row"),
        ([1, 0, 1], {"method": "distinct"}, "3 rows without replacement from 2"),
        ([1], {"method": "fair"}, "'fair'"),
        ([1], {"method": "even", "size": None}, "size is None"),
    ],
)
def test_bad_weights_are_refused_when_the_stream_is_made(weights, options, message):
    with pytest.raises(InputError, match=message):
        streams.weighted(weights, **{"size": 3, **options})


@pytest.mark.parametrize("make", [list, np.array, torch.tensor, lambda x: [str(n) for n in x]])
def test_class_weights_draw_every_class_equally(make):
    labels = np.array([7] * 90 + [-1] * 9 + [3])
    stream = streams.weighted(streams.class_weights(make(labels.tolist())), 270, method="even")
    assert np.unique(labels[stream.to_numpy()], return_counts=True)[1].tolist() == [90, 90, 90]


def test_labels_with_a_null_are_refused():
    with pytest.raises(InputError, match="nulls"):
        streams.class_weights(["cat", None])
