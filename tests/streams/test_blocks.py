import pickle
import tracemalloc
from collections import Counter
from functools import lru_cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training import StreamSampler


def reads(shards, cache):
    """How often a cache of the latest shards must read one."""
    read = lru_cache(cache)(lambda shard: None)
    for shard in shards.tolist():
        read(shard)
    return read.cache_info().misses


def most_open(shards):
    """The most shards that have been begun and not finished."""
    left, begun, most = Counter(shards), set(), 0
    for shard in shards:
        begun.add(shard)
        most, left[shard] = max(most, len(begun)), left[shard] - 1
        if not left[shard]:
            begun.remove(shard)
    return most


@settings(deadline=None, max_examples=60)
@given(st.lists(st.integers(0, 60), max_size=20), st.integers(1, 6), st.floats(0, 1))
def test_kept_rows_come_once_each_from_a_window_of_blocks_at_a_time(sizes, window, share):
    kept = np.flatnonzero(np.random.default_rng(0).random(sum(sizes)) < share)
    stream = streams.of(kept).shuffle(3, blocks=sizes, window=window)
    rows = stream.to_numpy()
    assert sorted(rows) == kept.tolist()
    assert most_open(np.repeat(np.arange(len(sizes)), sizes)[rows].tolist()) <= window
    assert stream[np.arange(len(rows))[::-3]].tolist() == rows[::-3].tolist()


def test_a_hundred_million_rows_are_read_sixteen_shards_at_a_time_in_little_memory():
    tracemalloc.start()
    stream = streams.arange(10**8).shuffle(0, blocks=[10_000] * 10_000)
    assert stream[-1] < 10**8
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    shards = stream[100:][:512_000].to_numpy() // 10_000
    assert {len(set(batch)) for batch in shards.reshape(-1, 256).tolist()} == {16, 32}
    assert reads(shards, 32) == len(np.unique(shards)) == 64


def test_empty_blocks_take_no_place_and_the_last_window_is_not_left_short():
    sizes = [100, 0, 0] * 17
    shards = streams.arange(1700).shuffle(0, blocks=sizes).to_numpy() // 100
    assert (len(set(shards[:800])), len(set(shards[800:]))) == (8, 9)


def test_every_order_that_the_windows_allow_is_equally_likely():
    orders = streams.arange(6).shuffle(0, blocks=[2, 2, 2], window=2).repeat(28_800).to_numpy()
    counts = np.unique(orders.reshape(-1, 6), axis=0, return_counts=True)[1]
    assert len(counts) == 3 * 2 * 24  # the block that is alone, its order, and the other rows'
    assert chisquare(counts).pvalue > 0.001


def test_a_row_is_equally_likely_at_every_position():
    orders = streams.arange(120).shuffle(1, blocks=[20] * 6, window=4).repeat(2400).to_numpy()
    large = streams.arange(160).shuffle(1, blocks=[20] * 8, window=4).repeat(2400).to_numpy()
    for rows, size in (orders, 120), (large, 160):  # windows that are sorted, and enciphered
        counts = np.bincount(rows * size + np.arange(len(rows)) % size, minlength=size**2)
        # Each epoch is a permutation, which fixes the sums of both margins.
        statistic = chisquare(counts).statistic * (size - 1) / size
        assert abs(statistic - (size - 1) ** 2) < 4 * 2**0.5 * (size - 1)


@pytest.mark.parametrize("blocks", [3, 9000])
def test_epochs_differ_and_are_the_same_whether_read_alone_or_together(blocks):
    stream = streams.arange(2 * blocks + 1).shuffle(0, blocks=[2] * blocks + [1], window=2)
    alone = [stream.epoch(epoch).to_numpy() for epoch in range(3)]
    assert len({rows.tobytes() for rows in alone}) == 3
    assert np.array_equal(stream.repeat(3)[np.arange(3 * len(stream))], np.concatenate(alone))
    assert np.array_equal(pickle.loads(pickle.dumps(stream)).epoch(2), alone[2])


def test_blocks_are_in_row_numbers_after_a_slice_or_an_offset():
    rows = streams.arange(300)[25::2].offset(100).shuffle(0, blocks=[100] * 4, window=1).to_numpy()
    assert sorted(rows) == list(range(125, 400, 2))
    assert np.count_nonzero(np.diff(rows // 100)) == 2


def mixture():
    web = streams.arange(6000).shuffle(0, blocks=[50] * 120, window=2)
    books = streams.arange(2000).shuffle(1, blocks=[50] * 40, window=2).offset(6000)
    return streams.mix([web, books], [3, 1], size=8000)


def test_a_mixture_reads_each_shard_once():
    assert reads(mixture().to_numpy() // 50, 8) == 160


@pytest.mark.parametrize("stream", [mixture(), mixture().batch(10)])
def test_by_rank_shares_only_the_windows_where_stretches_meet(stream):
    ranks = [stream.by_rank(3).shard(rank, 3, "uneven").to_numpy().ravel() for rank in range(3)]
    assert np.array_equal(np.concatenate(ranks), stream.to_numpy().ravel())
    assert 160 <= sum(reads(rows // 50, 8) for rows in ranks) <= 160 + 2 * 4


@pytest.mark.parametrize(
    ("world", "windows", "readers"), [(8, 1, 1), (4, 2, 1), (16, 1, 2), (7, 8, 7)]
)
def test_a_resume_on_other_ranks_repeats_no_row_at_the_cost_that_the_manual_gives(
    world, windows, readers
):
    stream = streams.arange(12_800).shuffle(0, blocks=[200] * 64, window=2).by_rank(8)
    first = StreamSampler(stream, num_replicas=8, rank=0, seed=5)
    first.set_epoch(1)
    state, rest = first.state_dict(consumed=400), []
    for rank in range(world):
        sampler = StreamSampler(stream, num_replicas=world, rank=rank, seed=5, remainder="uneven")
        sampler.load_state_dict(state)
        rest.append(np.array(list(sampler)))
    assert sorted([*first.stream.epoch(1)[:3200], *np.concatenate(rest)]) == list(range(12_800))
    assert sum(reads(rows // 200, 4 * windows) for rows in rest) == 48 * readers
    assert not np.array_equal(first.stream, stream)


def test_each_option_changes_the_fingerprint():
    rows = streams.arange(8)
    made = [
        rows.shuffle(0),
        rows.shuffle(0, blocks=[4, 4]),
        rows.shuffle(1, blocks=[4, 4]),
        rows.shuffle(0, blocks=[3, 5]),
        rows.shuffle(0, blocks=[4, 4], window=1),
        rows.by_rank(2),
        rows.by_rank(3),
    ]
    assert len(set(made)) == len(made)
    assert rows.shuffle(0, blocks=np.array([4, 0, 4], np.uint8)) == made[1]


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (streams.arange(9), {"blocks": [4, 4]}, "blocks hold 8 rows, and the stream has row 8"),
        (streams.of([0, 7]), {"blocks": [1, 1]}, "kept or not"),
        (streams.arange(9), {"blocks": [10, -1]}, r"blocks\[1\] is -1"),
        (streams.arange(9), {"blocks": [4.5, 4.5]}, "float64"),
        (streams.arange(9), {"blocks": 3}, "give a list"),
        (streams.arange(9), {"blocks": [2**62] * 4}, "the sum of blocks"),
        (streams.arange(9), {"blocks": [9], "window": 0}, "window is 0"),
        (streams.arange(9), {"window": 4}, "counts blocks"),
        (streams.of([0, 2, 1]), {"blocks": [9]}, "ascending"),
        (streams.arange(9)[::-1], {"blocks": [9]}, "ascending"),
        (streams.arange(9).shuffle(), {"blocks": [9]}, "ascending"),
        (streams.arange(9).batch(2), {"blocks": [9]}, "before you batch"),
    ],
)
def test_what_cannot_be_shuffled_by_blocks_is_refused(stream, options, message):
    with pytest.raises(InputError, match=message):
        stream.shuffle(0, **options)
