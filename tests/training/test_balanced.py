import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training import CostBalancedSampler

TOKENS = np.random.default_rng(0).integers(20, 2000, 1003)


def ranks_of(world, *args, **options):
    return [CostBalancedSampler(*args, num_replicas=world, rank=r, **options) for r in range(world)]


def test_each_row_comes_once_in_equal_counts_and_near_equal_cost():
    hands = [list(sampler) for sampler in ranks_of(8, TOKENS, power=2)]
    assert sorted(itertools.chain(*hands)) == list(range(1003))
    assert {len(hand) for hand in hands} == {125, 126}
    loads = [(TOKENS[hand] ** 2).sum() for hand in hands]
    assert max(loads) <= 1.001 * np.mean(loads)


def test_padding_repeats_cheap_rows_and_dropping_drops_the_cheapest_of_a_rank():
    padded = [list(sampler)[-1] for sampler in ranks_of(8, TOKENS, remainder="pad")[3:]]
    dropped = set(range(1003)).difference(*ranks_of(8, TOKENS, remainder="drop"))
    assert len(dropped) == 3
    assert TOKENS[[*padded, *dropped]].max() < 100


def test_the_seed_breaks_ties_and_epochs_change_nothing():
    one, other = (ranks_of(2, [1] * 20, seed=seed)[0] for seed in (0, 1))
    before = list(one)
    one.set_epoch(1)
    assert list(one) == before != list(other)


@pytest.mark.parametrize(
    "table",
    [
        {"n": [3, 1, 2]},
        pa.table({"n": ["3", "1", "2"]}),
        np.array([(3,), (1,), (2,)], dtype=[("n", "i4")]),
        [pa.table({"n": ["3", "9"]}), {"n": np.array([1, 9])}, {"n": 2}],
    ],
)
def test_costs_come_from_a_table_or_a_dataset_s_indices_list(table):
    for source in table, SimpleNamespace(indices_list=table):
        assert CostBalancedSampler(source, key="n", power=2)._costs.values.tolist() == [9, 1, 4]


def test_the_first_value_of_a_pandas_group_is_taken_by_position():
    frame = pd.DataFrame({"id": list("aabb"), "n": list("4499")})
    dataset = SimpleNamespace(indices_list=[group for _, group in frame.groupby("id")])
    assert CostBalancedSampler(dataset, "n", power=0.5)._costs.values.tolist() == [2, 3]
    assert CostBalancedSampler(frame["n"].astype(int))._costs.values.tolist() == [4, 4, 9, 9]


@pytest.mark.parametrize("stream", [None, streams.weighted(TOKENS, 500)])
def test_the_training_form_keeps_each_global_batch_and_evens_its_cost(stream):
    ranks = ranks_of(4, TOKENS, power=2, batch_size=8, stream=stream, seed=5)
    plain = CostBalancedSampler(TOKENS, batch_size=1, stream=stream, seed=5)
    for sampler in plain, *ranks:
        sampler.set_epoch(2)
    steps = len(plain) // 32
    dealt = np.array([list(sampler)[: 8 * steps] for sampler in ranks]).reshape(4, steps, 8)
    drawn = np.reshape(list(plain)[: 32 * steps], (steps, 32))
    assert (np.sort(np.hstack(dealt)) == np.sort(drawn)).all()
    loads = (TOKENS[dealt] ** 2).sum(axis=2)
    assert (loads.max(axis=0) / loads.mean(axis=0)).max() < 1.02


@pytest.mark.parametrize("batch_size", [None, 4])
def test_it_resumes_on_the_same_number_of_ranks_and_no_other(batch_size):
    sampler, fresh = (ranks_of(2, TOKENS, batch_size=batch_size)[1] for _ in range(2))
    rows = iter(sampler)
    list(itertools.islice(rows, 13))
    fresh.load_state_dict(sampler.state_dict())
    with pytest.raises(InputError, match="over 2 ranks, and there are now 3"):
        ranks_of(3, TOKENS, batch_size=batch_size)[1].load_state_dict(sampler.state_dict())
    assert list(fresh) == list(rows)


class Short:
    indices_list = pa.table({"n": [1, 2]})

    def __len__(self):
        return 1


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([1, -1], {}, r"costs\[1\] is -1"),
        ({"n": [1, np.nan]}, {"key": "n"}, r"costs\[1\] is nan"),
        ({"n": [1]}, {}, "key="),
        ({"n": [1]}, {"key": "m"}, "no column 'm'"),
        ({"n": ["many"]}, {"key": "n"}, "not numeric"),
        ([{"n": []}], {"key": "n"}, "table 0 has no rows"),
        (Short(), {"key": "n"}, "2 rows and the dataset 1"),
        ([1], {"power": -1}, "power is -1"),
        ([1e200], {"power": 2}, "overflow"),
        ([1], {"stream": streams.arange(1)}, "batch_size="),
        ([1], {"stream": streams.arange(2), "batch_size": 1}, "row 1, but there are 1 costs"),
    ],
)
def test_bad_costs_are_named(source, options, message):
    with pytest.raises(InputError, match=message):
        list(CostBalancedSampler(source, **options))
