import math
import tracemalloc

import numpy as np
import pytest
from scipy.stats import chisquare

from daskdedup import streams

SIZES = sorted({0, *(2**k + step for k in range(19) for step in (-1, 0, 1))})


def orders(size, count):
    return streams.arange(size).shuffle(0).repeat(count).to_numpy().reshape(count, size)


@pytest.mark.parametrize("size", SIZES)
def test_shuffle_is_a_permutation(size):
    for epoch in 0, 3:
        rows = streams.arange(size).shuffle(size).epoch(epoch).to_numpy()
        assert (np.sort(rows) == np.arange(size)).all()


@pytest.mark.parametrize("across", ["repeats", "seeds"])
def test_all_orders_of_five_are_equally_likely(across):
    seeded = (list(streams.arange(5).shuffle(seed)) for seed in range(2400))
    drawn = orders(5, 60_000) if across == "repeats" else list(seeded)
    _, counts = np.unique(drawn, axis=0, return_counts=True)
    assert len(counts) == math.factorial(5)
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("size", [65, 128])
@pytest.mark.parametrize("other", [1, 8])
def test_two_positions_of_the_smallest_networks_take_all_pairs_of_rows_equally(size, other):
    many = streams.arange(size).shuffle(0).repeat(200_000)
    cells = many[::size].to_numpy() * size + many[other::size].to_numpy()
    counts = np.bincount(cells, minlength=size**2).reshape(size, size)
    assert chisquare(counts[~np.eye(size, dtype=bool)]).pvalue > 0.001


@pytest.mark.parametrize("size", [81, 128])
def test_odd_and_even_permutations_both_come(size):
    inversions = [np.triu(order[:, None] > order).sum() for order in orders(size, 400)]
    assert 150 < np.count_nonzero(np.array(inversions) % 2) < 250


@pytest.mark.parametrize("size", [10**7, 10**12, 2**62])
def test_neighbouring_positions_of_a_large_shuffle_are_unrelated(size):
    rows = streams.arange(size).shuffle(0)[:100_000].to_numpy()
    assert len(np.unique(rows)) == len(rows)
    assert 0 <= rows.min() <= rows.max() < size
    for digit in rows // -(-size // 16), rows % 16:
        assert chisquare(np.bincount(digit[::2] * 16 + digit[1::2])).pvalue > 0.001


def test_seeds_epochs_and_repeats_never_share_an_order():
    rows = streams.arange(30)
    seen = [tuple(rows.shuffle(seed).epoch(epoch)) for seed in range(5) for epoch in range(5)]
    assert len(set(seen)) == 25
    twice = rows.shuffle(0).repeat(2)
    passes = [tuple(twice.epoch(epoch)[at : at + 30]) for epoch in range(3) for at in (0, 30)]
    assert len(set(passes)) == 6


def test_shuffling_twice_with_one_seed_is_still_uniform():
    firsts = streams.arange(2).shuffle(0).shuffle(0).repeat(1000)[::2].to_numpy()
    assert 430 < firsts.sum() < 570


def test_a_trillion_rows_shuffle_in_constant_memory():
    tracemalloc.start()
    try:
        for _ in streams.arange(10**12).shuffle(0).shard(3, 8)[:100_000]:
            pass
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
