from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.sampling.weights import weight_table
from daskdedup.training import DistributedWeightedSampler, MixtureSampler


def concatenation(*sizes, **attributes):
    dataset = ConcatDataset([range(size) for size in sizes])
    vars(dataset).update(attributes)
    return dataset


@pytest.mark.parametrize("name", ["sample_weights", "merged_datapoint_weights"])
def test_weights_come_from_the_argument_or_else_the_dataset(name):
    dataset = concatenation(4, **{"sample_weights": None, name: torch.tensor([0, 1.0, 3, 0])})
    sampler = DistributedWeightedSampler(dataset, seed=3)
    assert sampler.sample_probabilities.tolist() == [0, 0.25, 0.75, 0]
    assert sampler.stream == streams.weighted([0, 1, 3, 0], size=4, seed=3)
    assert list(DistributedWeightedSampler(dataset, [1, 0, 0, 0])) == [0] * 4
    assert list(DistributedWeightedSampler(None, [0, 1])) == [1, 1]


def test_weights_come_from_the_folder_of_a_table(tmp_path):
    weight_table([1, 0, 3], tmp_path)
    sampler = DistributedWeightedSampler(range(3), tmp_path, 8, method="even")
    assert sorted(sampler) == [0] * 2 + [2] * 6


@pytest.mark.parametrize("method", ["independent", "even", "distinct"])
def test_more_than_2_to_the_24_weights_work_with_all_the_mass_at_the_end(method):
    weights = np.zeros(2**24 + 1, dtype=np.float32)
    weights[-2:] = 1
    size = 2 if method == "distinct" else 100
    sampler = DistributedWeightedSampler(range(len(weights)), weights, size, method=method)
    assert set(sampler) == {2**24 - 1, 2**24}


def test_float32_weights_keep_their_share_past_2_to_the_24():
    weights = np.ones(2**24 + 2**22, dtype=np.float32)
    rows = np.array(list(DistributedWeightedSampler(range(len(weights)), weights, 20_000)))
    assert (rows >= 2**24).mean() == pytest.approx(0.2, abs=0.01)


def test_without_replacement_no_two_ranks_share_a_row():
    options = {"replacement": False, "num_replicas": 4, "drop_last": True}
    ranks = [
        DistributedWeightedSampler(range(12), range(12), 10, rank=rank, **options)
        for rank in range(4)
    ]
    assert [len(sampler) for sampler in ranks] == [2] * 4
    assert len(set().union(*ranks) - {0}) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no sample_weights or merged_datapoint_weights"),
        ({"weights": [1, 1]}, "2 weights for a dataset of 3"),
        ({"weights": [1, -1, 1]}, r"weights\[1\] is -1"),
        ({"weights": [1, np.nan, 1]}, "nan"),
        ({"weights": [0, 0, 0]}, "zero"),
        ({"weights": [1, 0, 1], "replacement": False}, "3 rows without replacement from 2"),
        ({"weights": [1, 1, 1], "num_samples": 0}, "num_samples is 0"),
        ({"weights": [1, 1, 1], "replacement": False, "method": "even"}, "contradicts"),
        ({"weights": [1, 1, 1], "drop_last": True, "remainder": "pad"}, "contradicts"),
    ],
)
def test_a_bad_weighted_sampler_is_refused_when_it_is_made(options, message):
    with pytest.raises(InputError, match=message):
        DistributedWeightedSampler(range(3), **options)


@pytest.mark.parametrize(("method", "size"), [("even", 32), ("independent", 800)])
def test_sizes_15_and_3_on_8_ranks_reach_every_row(method, size):
    dataset = concatenation(15, 3, dataset_weights=[1, 1])
    ranks = [
        MixtureSampler(dataset, None, size, method=method, num_replicas=8, rank=r) for r in range(8)
    ]
    assert set().union(*ranks) == set(range(18))


def test_no_row_of_a_source_comes_twice_before_all_have_come_once_across_epochs():
    sampler, rows = MixtureSampler(concatenation(100, 7), [0.7, 1.3], seed=2), []
    for epoch in range(20):
        sampler.set_epoch(epoch)
        rows += sampler
    for source in range(100), range(100, 107):
        own = [row for row in rows if row in source]
        passes = np.reshape(own[: 7 * len(source)], (7, -1))
        assert (np.sort(passes) == source).all()
        assert len(np.unique(passes, axis=0)) == 7


def test_sources_of_one_size_are_shuffled_differently():
    rows = np.array(list(MixtureSampler(concatenation(50, 50), [1, 1])))
    assert rows[rows < 50].tolist() != (rows[rows >= 50] - 50).tolist()


@pytest.mark.parametrize("method", ["even", "independent"])
def test_each_of_8_ranks_sees_both_sources_in_proportion(method):
    for rank in range(8):
        options = {"method": method, "num_replicas": 8, "rank": rank}
        rows = np.array(list(MixtureSampler(concatenation(90, 10), [1, 1], 16_000, **options)))
        assert (rows < 90).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("shuffle", [True, False])
def test_weights_1_and_1_009_stay_apart(shuffle):
    sampler = MixtureSampler(concatenation(5, 5), [1, 1.009], 2009, shuffle=shuffle)
    assert sum(row >= 5 for row in sampler) == 1009


@pytest.mark.parametrize("world", [1, 2, 4])
def test_the_round_robin_covers_sizes_10_and_10(world):
    dataset = concatenation(10, 10, dataset_weights=[1, 1])
    ranks = [
        MixtureSampler(dataset, shuffle=False, num_replicas=world, rank=r) for r in range(world)
    ]
    assert sorted(row for sampler in ranks for row in sampler) == list(range(20))


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (range(3), {"weights": [1]}, "no `datasets`"),
        (concatenation(2, 2), {}, "no dataset_weights"),
        (concatenation(2, 2), {"weights": [1] * 4}, "4 weights for 2"),
        (concatenation(2, 0), {"weights": [1, 1]}, "source 1 is empty"),
        (concatenation(2), {"weights": [1], "method": "distinct"}, "'distinct'"),
        (concatenation(2), {"weights": [1], "endless": True, "num_samples": 4}, "contradicts"),
    ],
)
def test_a_bad_mixture_is_refused_when_it_is_made(dataset, options, message):
    with pytest.raises(InputError, match=message):
        MixtureSampler(dataset, **options)


def test_weights_need_no_dataset_and_a_dataset_no_length():
    assert list(DistributedWeightedSampler(weights=[0, 1])) == [1, 1]
    assert list(DistributedWeightedSampler(SimpleNamespace(sample_weights=[0, 1]))) == [1, 1]


def test_an_endless_mixture_is_true_though_it_has_no_len():
    assert MixtureSampler(concatenation(2, 2), [1, 1], endless=True)
