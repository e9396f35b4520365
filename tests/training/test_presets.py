from collections import UserList

import numpy as np
import pytest

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training import StreamSampler, make_loader, make_loaders


def dataset(size, **attributes):
    """Of a standard class, which spawned workers can import."""
    items = UserList({"row": row, "atoms": np.zeros(row)} for row in range(size))
    vars(items).update(attributes)
    return items


def test_training_shuffles_each_epoch_and_gives_ranks_equal_steps():
    options = {"collate_fn": list, "num_replicas": 3, "seed": 4, "drop_last": True}
    loaders = [make_loader(range(25), 4, rank=rank, **options) for rank in range(3)]
    for epoch in range(2):
        order = streams.arange(25).shuffle(4).epoch(epoch)
        for rank, loader in enumerate(loaders):
            assert list(loader) == list(order.shard(rank, 3).batch(4)[:2])


def test_evaluation_reads_each_row_once_in_order():
    options = {"train": False, "collate_fn": list, "num_replicas": 2, "persistent_workers": True}
    batches = [list(make_loader(range(5), 2, rank=rank, **options)) for rank in range(2)]
    assert batches == [[[0, 2], [4]], [[1, 3]]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param(
            {"num_workers": 1, "multiprocessing_context": "spawn"}, marks=pytest.mark.system
        ),
    ],
)
def test_make_loaders_gives_weighted_and_balanced_items_as_the_dataset_returns_them(options):
    train, evaluation = make_loaders(
        dataset(4, merged_datapoint_weights=[0, 1, 0, 1]),
        {
            "table": dataset(4, indices_list={"num_tokens": [9, 5, 5, 1]}),
            "given": dataset(4),
            "plain": dataset(3),
        },
        costs={"given": [1, 9, 5, 5]},
        num_samples=40,
        num_replicas=2,
        rank=0,
        **options,
    )
    items = list(train)
    assert len(items) == 20
    assert {(item["row"], type(item["atoms"])) for item in items} == {
        (1, np.ndarray),
        (3, np.ndarray),
    }
    rows = {name: [item["row"] for item in loader] for name, loader in evaluation.items()}
    assert rows == {"table": [0, 3], "given": [1, 0], "plain": [0, 2]}


def test_drop_last_never_reaches_evaluation():
    train, evaluation = make_loaders(
        range(5), {"val": range(5)}, weights=[1] * 5, batch_size=2, drop_last=True
    )
    assert (len(list(train)), len(list(evaluation["val"]))) == (2, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_loader("a", sampler=StreamSampler(streams.arange(1)), seed=1), "its own"),
        (lambda: make_loader("a", sampler=[0], shuffle=True), "contradicts sampler="),
        (lambda: make_loader("a", 2, batch_sampler=[[0]]), "leave out"),
        (lambda: make_loaders("a", ["b"], weights=[1]), "dict"),
        (lambda: make_loaders("a", {"b": "b"}, weights=[1], costs={"c": [1]}), r"\['c'\]"),
        (lambda: make_loaders("a", {"b": "bb"}, weights=[1], costs={"b": [1]}), "2 rows of 'b'"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("shuffle", [True, False])
def test_shuffle_overrules_the_order_of_training_and_of_evaluation(train, shuffle):
    rows = list(make_loader(range(20), None, train=train, shuffle=shuffle))
    assert rows == list(streams.arange(20).shuffle() if shuffle else range(20))


def test_a_batch_sampler_is_sharded_and_checkpointed():
    batches = streams.arange(7).batch(2)
    loader = make_loader(range(7), batch_sampler=batches, collate_fn=list, num_replicas=2, rank=1)
    assert list(loader) == [[2, 3], [6]]
    assert loader.state_dict()["position"] == 4
