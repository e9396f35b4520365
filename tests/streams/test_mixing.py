import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from daskdedup import streams
from daskdedup.errors import InputError

APART = 10**17  # a row's source is row // APART, and its place in the source row % APART
weight_lists = st.lists(st.just(0.0) | st.floats(1e-3, 1e3), min_size=1, max_size=12).filter(any)


def numbered(weights, size, **options):
    sources = [streams.arange(APART).offset(i * APART) for i in range(len(weights))]
    return streams.mix(sources, weights, size, **options)


@settings(deadline=None, max_examples=60)
@given(
    weight_lists, st.integers(1, 200), st.integers(0, 9), st.sampled_from(["even", "round_robin"])
)
def test_sources_keep_their_share_and_their_order_across_epochs(weights, size, seed, method):
    stream = numbered(weights, size, seed=seed, method=method)
    rows = np.concatenate([stream.epoch(epoch).to_numpy() for epoch in range(4)])
    done = np.arange(1, len(rows) + 1)
    block_ends = done % size % 16 == 0
    for source, weight in enumerate(weights):
        own = rows // APART == source
        assert (rows[own] % APART == np.arange(own.sum())).all()
        assert np.abs(own.cumsum() - done * weight / sum(weights))[block_ends].max() < 4
        assert weight or not own.any()


@pytest.mark.parametrize("method", ["even", "round_robin"])
def test_shares_and_order_hold_far_into_an_endless_mixture(method):
    weights, start = np.array([np.pi, 1, 0.37]), 16 * 10**12
    rows = numbered(weights, None, method=method)[start : start + 1000].to_numpy()
    firsts = []
    for source in range(3):
        places = rows[rows // APART == source] % APART
        assert (np.diff(places) == 1).all()
        firsts.append(places[0])
    assert sum(firsts) == start
    assert np.abs(firsts - start * (weights / weights.sum())).max() < 4


@pytest.mark.parametrize("weights", [[15, 3], [1, 1, 1], [0.7, 0.2, 0.1], [5, 3, 2, 7, 1]])
def test_an_epoch_has_exact_counts_where_the_shares_are_whole(weights):
    for epoch in range(5):
        counts = np.bincount(numbered(weights, 90).epoch(epoch).to_numpy() // APART)
        np.testing.assert_allclose(counts, 90 * np.array(weights) / sum(weights))


def test_nearly_equal_weights_are_not_rounded_to_equal():
    assert np.bincount(numbered([1, 1.009], 20_090).to_numpy() // APART).tolist() == [10000, 10090]


@pytest.mark.parametrize("world", [2, 8, 32, 64])
@pytest.mark.parametrize("weights", [[1, 1], [31, 1], [2, 1, 1], [60, 2, 1, 1]])
def test_every_rank_sees_every_source_in_proportion(weights, world):
    sources = numbered(weights, 4000 * world).to_numpy().reshape(-1, world) // APART
    for source, weight in enumerate(weights):
        expected = 4000 * weight / sum(weights)
        assert np.abs((sources == source).sum(axis=0) - expected).max() < 4.5 * expected**0.5


def test_all_orders_of_sources_in_a_block_are_equally_likely():
    blocks = numbered([2, 1, 1], 4).repeat(12_000).to_numpy().reshape(-1, 4) // APART
    _, counts = np.unique(blocks, axis=0, return_counts=True)
    assert len(counts) == 12
    assert chisquare(counts).pvalue > 0.001


def test_a_source_that_runs_out_goes_on_reshuffled_and_a_large_one_is_seen_whole():
    small, large = streams.arange(10).shuffle(0), streams.arange(200).shuffle(1).offset(10)
    stream = streams.mix([small, large], [1, 1], size=50)
    rows = np.concatenate([stream.epoch(epoch).to_numpy() for epoch in range(8)])
    assert rows[rows < 10].tolist() == list(small.repeat(20))
    assert rows[rows >= 10].tolist() == list(large)


def test_each_epoch_of_an_endless_mixture_starts_a_new_pass():
    stream = streams.mix([streams.arange(30).shuffle(0)], [1], None)
    firsts = [list(stream.epoch(epoch)[:30]) for epoch in range(3)]
    assert all(sorted(rows) == list(range(30)) for rows in firsts)
    assert firsts[0] != firsts[1] != firsts[2]


@pytest.mark.parametrize("size", [40, None])
def test_mixtures_nest(size):
    outer = streams.mix([numbered([1, 3], size), streams.of([5 * APART])], [4, 1], 500)
    inner = [row for row in outer if row < 5 * APART]
    assert inner == list(
        numbered([1, 3], size).repeat(10) if size else numbered([1, 3], None)[:400]
    )


@pytest.mark.parametrize("count", range(1, 12))
def test_round_robin_of_equal_weights_takes_sources_in_turn(count):
    rows = numbered([1] * count, 3 * count, method="round_robin").to_numpy()
    assert (rows // APART).tolist() == list(range(count)) * 3


def test_independent_mixture_draws_rows_by_their_source_s_weight():
    sources = [streams.arange(3), streams.arange(0), streams.arange(2).offset(3)]
    counts = np.bincount(streams.mix(sources, [3, 0, 4], 70_000, method="independent").to_numpy())
    assert chisquare(counts, [10_000] * 3 + [20_000] * 2).pvalue > 0.001


def test_batched_sources_give_batches_of_one_source():
    sources = [streams.arange(5).batch(2), streams.arange(2).offset(5).batch(2)]
    assert sorted(streams.mix(sources, [3, 1], 4)) == [[0, 1], [2, 3], [4], [5, 6]]


ONE = streams.arange(1)


@pytest.mark.parametrize(
    ("sources", "weights", "options", "message"),
    [
        ([ONE, ONE], [1], {}, "1 weights for 2 sources"),
        ([ONE], [-1], {}, r"weights\[0\] is -1"),
        ([ONE, streams.arange(0)], [1, 1], {}, "source 1 is empty"),
        ([ONE, [1, 2]], [1, 1], {}, "source 1 is a list"),
        (ONE, [1], {}, "list of streams"),
        ([ONE, ONE.batch(2)], [1, 1], {}, "batch size"),
        ([ONE.repeat()], [1], {"method": "independent"}, "endless"),
    ],
)
def test_bad_mixtures_are_refused(sources, weights, options, message):
    with pytest.raises(InputError, match=message):
        streams.mix(sources, weights, 10, **options)


@pytest.mark.parametrize("method", ["even", "independent", "round_robin"])
def test_a_mixture_keeps_the_padding_marks_of_its_sources(method):
    padded = streams.arange(3).shard(1, 2)  # row 1, then row 0 as padding
    both = streams.mix([padded, streams.arange(3).offset(10)], [1, 1], 40, method=method)
    assert both.is_padding().any()
    assert (both.is_padding() == (both.to_numpy() == 0)).all()


@pytest.mark.parametrize("method", ["even", "round_robin"])
def test_a_thousand_sources_of_halving_weight_pickle_after_a_long_read(method):
    sources = [streams.arange(2**15).offset(n << 15) for n in range(1000)]
    many = streams.mix(sources, 0.5 ** np.arange(1000), 2**15, method=method)
    rows = many.to_numpy()
    assert rows[rows < 2**15].tolist() == list(range(2**14))
    assert (pickle.loads(pickle.dumps(many))[::97].to_numpy() == rows[::97]).all()
