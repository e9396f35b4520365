import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training import (
    CostBalancedSampler,
    DistributedWeightedSampler,
    MixtureSampler,
    StreamSampler,
)

PARTS = ConcatDataset([range(15), range(3)])
ANY_RANKS = {
    "stream": lambda n, **kw: StreamSampler(streams.arange(n).shuffle(4), **kw),
    "weighted": lambda n, **kw: DistributedWeightedSampler(range(50), range(50), n, **kw),
    "distinct": lambda n, **kw: DistributedWeightedSampler(
        range(50), range(50), n, replacement=False, **kw
    ),
    "mixture": lambda n, **kw: MixtureSampler(PARTS, [2, 1], n, **kw),
    "independent": lambda n, **kw: MixtureSampler(PARTS, [2, 1], n, method="independent", **kw),
}
ALL = {
    **ANY_RANKS,
    "round robin": lambda n, **kw: MixtureSampler(PARTS, [2, 1], n, shuffle=False, **kw),
    "balanced": lambda n, **kw: CostBalancedSampler(np.arange(n) % 4, **kw),
    "batches": lambda n, **kw: CostBalancedSampler(np.arange(n) % 4, batch_size=2, **kw),
}
STREAM = streams.arange(40).shuffle(0)


def interleave(ranks):
    return [row for step in itertools.zip_longest(*ranks) for row in step if row is not None]


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("remainder", ["pad", "drop", "uneven"])
@pytest.mark.parametrize(("size", "world"), [(10, 4), (3, 8), (12, 3)])
def test_len_is_what_is_yielded_and_padding_is_marked(kind, remainder, size, world):
    ranks = [ALL[kind](size, num_replicas=world, rank=r, remainder=remainder) for r in range(world)]
    lengths = [len(sampler) for sampler in ranks]
    assert lengths == [len(list(sampler)) for sampler in ranks]
    assert max(lengths) - min(lengths) <= (remainder == "uneven")
    assert sum(lengths) == ranks[0].total_size
    real = interleave(itertools.compress(sampler, ~sampler.is_padding()) for sampler in ranks)
    assert real == list(ranks[0].stream)[: size - size % world * (remainder == "drop")]


@pytest.mark.parametrize("kind", [*ANY_RANKS, "round robin"])
def test_ranks_interleave_to_the_stream_of_one_process(kind):
    alone = ALL[kind](23, rank=0, seed=5)
    ranks = [ALL[kind](23, num_replicas=4, rank=r, seed=5, remainder="uneven") for r in range(4)]
    for sampler in alone, *ranks:
        sampler.set_epoch(2)
    assert interleave(ranks) == list(alone)


@pytest.mark.parametrize("kind", [*ANY_RANKS, "batches"])
def test_seeds_and_epochs_give_new_orders_and_a_repeated_pass_the_same(kind):
    orders = set()
    for seed, epoch in itertools.product(range(3), range(3)):
        sampler = ALL[kind](40, seed=seed)
        sampler.set_epoch(epoch)
        orders |= {tuple(sampler), tuple(sampler)}
    assert len(orders) == 9


@settings(deadline=None)
@given(
    st.sampled_from(list(ANY_RANKS)),
    st.integers(1, 45),
    st.integers(0, 3),
    st.lists(st.tuples(st.integers(1, 5), st.integers(0, 6)), max_size=4),
)
def test_any_series_of_restarts_on_any_ranks_loses_and_repeats_no_row(kind, size, epoch, runs):
    first = ALL[kind](size)
    first.set_epoch(epoch)
    state, seen = first.state_dict(), []
    for world, steps in [*runs, (3, None)]:
        ranks = [ALL[kind](size, num_replicas=world, rank=r) for r in range(world)]
        parts = []
        for sampler in ranks:
            sampler.load_state_dict(json.loads(json.dumps(state)))
            length, rows = len(sampler), list(itertools.islice(iter(sampler), steps))
            assert steps is not None or len(rows) == length
            parts.append(itertools.compress(rows, ~sampler.is_padding()))
        seen += interleave(parts)
        state = ranks[0].state_dict()
        assert all(sampler.state_dict() == state for sampler in ranks)
    assert seen == list(first)


def test_the_position_is_exact_across_windows():
    sampler = StreamSampler(streams.arange(10**6), num_replicas=2, rank=1)
    for count in 0, 255, 256, 257, 30_000:
        list(itertools.islice(iter(sampler), count))
        assert sampler.state_dict()["position"] == 2 * count


def resumed_at(position, epoch=3):
    sampler = StreamSampler(STREAM)
    sampler.set_epoch(epoch)
    fresh = StreamSampler(STREAM)
    fresh.load_state_dict(sampler.state_dict(consumed=position))
    return fresh


def test_a_checkpoint_outlasts_its_own_epoch_being_set_and_unread_iterators_but_applies_once():
    sampler = resumed_at(7)
    sampler.set_epoch(3)
    iter(sampler)
    assert list(pickle.loads(pickle.dumps(sampler))) == list(STREAM.epoch(3)[7:])
    assert list(sampler) == list(STREAM.epoch(3)[7:])
    assert list(sampler) == list(STREAM.epoch(3))


def test_after_an_epoch_s_end_nothing_is_left_of_it_and_the_next_is_whole():
    assert list(resumed_at(40)) == []
    sampler = resumed_at(40)
    sampler.set_epoch(4)
    assert list(sampler) == list(STREAM.epoch(4))


def test_an_endless_sampler_resumes_though_the_trainer_counts_its_own_epochs():
    sampler, fresh = (MixtureSampler(PARTS, [1, 1], endless=True) for _ in range(2))
    with pytest.raises(TypeError, match="endless"):
        len(sampler)
    rows = iter(sampler)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        list(itertools.islice(rows, 100))
    fresh.load_state_dict(sampler.state_dict())
    fresh.set_epoch(3)
    assert list(itertools.islice(fresh, 50)) == list(itertools.islice(rows, 50))


def test_over_a_batched_stream_it_is_a_batch_sampler():
    sampler = StreamSampler(streams.arange(7).batch(2), num_replicas=2, rank=1)
    loader = DataLoader(range(7), batch_sampler=sampler)
    assert [batch.tolist() for batch in loader] == [[2, 3], [6]]


@pytest.mark.parametrize("kind", ALL)
def test_the_checkpoint_of_another_stream_is_refused(kind):
    for other in ALL[kind](21), ALL[kind](20, seed=1):
        with pytest.raises(InputError, match="another stream"):
            ALL[kind](20).load_state_dict(other.state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"format": 2}, "format 2.*upgrade"),
        (lambda state: {**state, "position": 41}, "position is 41"),
        (lambda state: {**state, "epoch": "3"}, "epoch is '3'"),
        (lambda state: {"model": state}, r"keys \['model'\]"),
        (lambda state: None, "is None"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_changes_nothing(change, message):
    sampler = resumed_at(7)
    with pytest.raises(InputError, match=message):
        sampler.load_state_dict(change(sampler.state_dict()))
    assert list(sampler) == list(STREAM.epoch(3)[7:])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: StreamSampler([1, 2]), "is a list"),
        (lambda: StreamSampler(STREAM, num_replicas=2, rank=2), "rank is 2"),
        (lambda: len(StreamSampler(STREAM, rank=1)), "rank is 1 and num_replicas is 1"),
        (lambda: StreamSampler(STREAM, num_replicas=0), "num_replicas is 0"),
        (lambda: StreamSampler(STREAM, remainder="keep"), "'keep'"),
        (lambda: StreamSampler(STREAM).set_epoch(-1), "epoch is -1"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def stateful_run(world, workers, batch_size, state, epochs, stop=None):
    """Rows and rank 0's checkpoint from a loop that calls set_epoch, as trainers do."""
    parts = []
    for rank in reversed(range(world)):
        sampler = StreamSampler(streams.arange(48).shuffle(0), num_replicas=world, rank=rank)
        loader = StatefulDataLoader(range(48), batch_size, sampler=sampler, num_workers=workers)
        loader.load_state_dict(state)
        rows = []
        for epoch in epochs:
            if epoch is not None:
                sampler.set_epoch(epoch)
            for batch in itertools.islice(loader, stop):
                rows += np.ravel(batch).tolist()
        parts.insert(0, rows)
    return interleave(parts), loader.state_dict()


@pytest.mark.filterwarnings("ignore:'set_vital'")
@pytest.mark.parametrize(("workers", "batch_size"), [(0, 2), (0, None), (2, 2)])
@pytest.mark.parametrize(
    ("rows_a_rank", "epochs"), [(6, [3, 4]), (6, [None, 4]), (24, [4]), (None, [4])]
)
@pytest.mark.system
def test_torchdata_resumes_from_two_ranks_on_three(workers, batch_size, rows_a_rank, epochs):
    stop = rows_a_rank and rows_a_rank // (batch_size or 1)
    before, state = stateful_run(2, workers, batch_size, {}, [3], stop)
    after, _ = stateful_run(3, workers, batch_size, state, epochs)
    assert before + after == list(streams.arange(48).shuffle(0).repeat(5)[3 * 48 :])


def test_without_torch_the_error_names_the_install_command():
    code = "import sys; sys.modules['torch'] = None; import daskdedup.training"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[torch]"' in result.stderr


def test_a_sampler_has_what_the_init_of_torchs_would_have_set():
    """That `__init__` is never called. A stream has no dataset, and may or may not be shuffled."""
    theirs, ours = DistributedSampler(range(4), 1, 0), StreamSampler(streams.arange(4))
    assert {name for name in vars(theirs) if not hasattr(ours, name)} == {"dataset", "shuffle"}
