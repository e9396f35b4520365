import itertools
import json

import numpy as np
import pytest
from torch.utils.data import BatchSampler, ChainDataset, DistributedSampler

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training import EpochLoader, StreamSampler

STREAM = streams.arange(47).shuffle(0)
SPAWN = pytest.param(2, "spawn", marks=pytest.mark.system)


def rows_of(batches):
    return [row for batch in batches for row in np.ravel(batch).tolist()]


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"shuffle": True},
        lambda: {"sampler": STREAM, "batch_size": None},
        lambda: {"sampler": STREAM, "batch_size": 4, "num_workers": 2, "persistent_workers": True},
        lambda: {"batch_sampler": STREAM.batch(4)},
        lambda: {"batch_sampler": BatchSampler(StreamSampler(STREAM), 4, False)},
        lambda: {"sampler": BatchSampler(StreamSampler(STREAM), 4, False), "batch_size": None},
    ],
)
def test_each_pass_is_the_next_epoch_and_a_checkpoint_goes_on_from_the_last_batch(make):
    loader, fresh = (EpochLoader(np.arange(47), **make()) for _ in range(2))
    rows = rows_of(loader) + rows_of(itertools.islice(loader, 3))
    fresh.load_state_dict(loader.state_dict())
    length, rest = len(fresh), list(fresh)
    assert length == len(rest) == loader.batches_left == len(loader) - 3
    assert rows + rows_of(rest) + rows_of(fresh) == list(STREAM.repeat(3))


@pytest.mark.parametrize("on", ["loader", "sampler"])
def test_the_user_s_epoch_is_respected_and_counting_goes_on_from_it(on):
    loader = EpochLoader(range(47), sampler=STREAM)
    for asked, epoch in (0, 0), (0, 0), (None, 1), (7, 7), (None, 8), (8, 8), (2, 2):
        if asked is not None:
            (loader if on == "loader" else loader.sampler).set_epoch(asked)
        assert loader.epoch == epoch
        assert rows_of(loader) == list(STREAM.epoch(epoch))


def test_an_epoch_set_between_iter_and_the_first_batch_still_counts():
    loader = EpochLoader(range(47), 8, sampler=STREAM, num_workers=2)
    batches = iter(loader)
    loader.sampler.set_epoch(5)
    assert rows_of(batches) == list(STREAM.epoch(5))


def test_a_sampler_from_elsewhere_gets_epochs_but_no_checkpoint():
    loader = EpochLoader(range(9), sampler=DistributedSampler(range(9), 1, 0))
    epochs = []
    for asked in None, None, 5, None:
        if asked:
            loader.sampler.set_epoch(asked)
        list(loader)
        epochs.append(loader.sampler.epoch)
    assert epochs == [0, 1, 5, 6]
    with pytest.raises(InputError, match="DistributedSampler has no checkpoints"):
        loader.state_dict()


def loaders(world, **options):
    samplers = (StreamSampler(STREAM, num_replicas=world, rank=rank) for rank in range(world))
    return [EpochLoader(range(47), 4, sampler=sampler, **options) for sampler in samplers]


def train(loader, steps=None):
    """The epochs and rows of up to `steps` batches, by the end of epoch 3, with no padding."""
    passes = ((epoch, batch) for epoch in range(loader.epoch, 4) for batch in loader)
    for epoch, batch in itertools.islice(passes, steps):
        yield from ((epoch, row) for row in batch.numpy()[~loader.is_padding()])


@pytest.mark.parametrize(("workers", "start"), [(0, None), (2, "fork"), SPAWN])
@pytest.mark.system
def test_resume_from_two_ranks_on_three_loses_and_repeats_no_row(workers, start):
    options = {"num_workers": workers, "multiprocessing_context": start}
    two, three = (loaders(n, persistent_workers=start == "spawn", **options) for n in (2, 3))
    for steps, place in (2, (2, 16)), (6, (2, 47)), (7, (3, 8)):
        seen = []
        for loader in two:
            loader.set_epoch(2)
            seen += train(loader, steps)
        state = json.loads(json.dumps(two[0].state_dict()))
        assert (state["epoch"], state["position"]) == place
        for loader in three:
            loader.load_state_dict(state)
            seen += train(loader)
        assert sorted(seen) == [(epoch, row) for epoch in (2, 3) for row in range(47)]


@pytest.mark.parametrize("drop_last", [False, True])
def test_the_last_batch_ends_the_epoch_though_the_loop_never_asks_for_another(drop_last):
    loader, fresh = (EpochLoader(range(47), 5, True, drop_last=drop_last) for _ in range(2))
    list(itertools.islice(loader, len(loader)))
    fresh.load_state_dict(loader.state_dict())
    assert (fresh.epoch, len(fresh)) == (1, len(loader))
    fresh.set_epoch(0)
    assert len(fresh) == 0
    assert list(fresh) == []
    assert rows_of(fresh)[:45] == list(STREAM.epoch(1)[:45])


def test_a_checkpoint_after_set_epoch_is_that_epoch_s_start():
    loader = EpochLoader(range(47), 5)
    next(iter(loader))
    loader.set_epoch(4)
    assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (4, 0)


class FailsAtTwo:
    def __len__(self):
        return 6

    def __getitem__(self, row):
        if row == 2:
            raise OSError("unreadable")
        return row


def test_a_failed_batch_is_consumed_only_once_the_trainer_goes_past_it():
    loader = EpochLoader(FailsAtTwo(), 2)
    batches = iter(loader)
    next(batches)
    with pytest.raises(OSError, match="unreadable"):
        next(batches)
    assert loader.state_dict()["position"] == 2
    assert next(batches).tolist() == [4, 5]
    assert loader.state_dict()["position"] == 6


def test_an_endless_loader_resumes():
    loader, fresh = (EpochLoader(range(47), 5, sampler=STREAM.repeat()) for _ in range(2))
    rows = rows_of(itertools.islice(loader, 30))
    fresh.load_state_dict(loader.state_dict())
    assert rows + rows_of(itertools.islice(fresh, 10)) == list(STREAM.repeat()[:200])


def test_a_padded_batch_is_marked_whole():
    sampler = StreamSampler(streams.arange(5).batch(2), num_replicas=2, rank=1)
    loader = EpochLoader(range(5), batch_sampler=sampler)
    assert [loader.is_padding().tolist() for _ in loader] == [[False, False], [True, True]]


def test_what_cannot_be_checkpointed_is_refused():
    with pytest.raises(InputError, match="IterableDataset"):
        EpochLoader(ChainDataset([]))
    loader = EpochLoader(range(9), num_workers=1, in_order=False)
    next(iter(loader))
    with pytest.raises(InputError, match="in_order"):
        loader.state_dict()


def test_a_seed_that_could_have_no_effect_is_refused():
    with pytest.raises(InputError, match="give it to the sampler"):
        EpochLoader(range(6), sampler=StreamSampler(streams.arange(6).shuffle()), seed=3)


def test_rows_are_batched_exactly_once():
    with pytest.raises(InputError, match="give it as batch_sampler="):
        EpochLoader(range(47), 4, sampler=STREAM.batch(4))
    with pytest.raises(InputError, match="give it as sampler="):
        EpochLoader(range(47), batch_sampler=STREAM)
    whole = EpochLoader(np.arange(47), None, sampler=STREAM.batch(4))
    assert next(iter(whole)).tolist() == list(STREAM[:4])


def test_a_batch_sampler_is_also_where_lightning_looks_for_a_sampler():
    loader = EpochLoader(range(4), batch_sampler=streams.arange(4).batch(2))
    assert loader.sampler is loader.batch_sampler
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
