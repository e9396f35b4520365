"""Real jobs of each trainer, on several processes. `trainers.py` runs them all in one launch."""

import json
import os
import subprocess
import sys
from collections import Counter
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from torch.utils.data import BatchSampler, ChainDataset, DataLoader

from daskdedup.errors import InputError
from daskdedup.training import EpochLoader, use_sampler
from tests.training import trainers
from tests.training.trainers import BATCH, BATCHED, EPOCHS, ROWS, SAMPLERS, STREAM, stops

pytestmark = [pytest.mark.system, pytest.mark.timeout(1200)]


def launch(folder, world):
    shared = {
        **os.environ,
        "WORLD_SIZE": str(world),
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    command = [sys.executable, trainers.__file__, folder]
    ranks = [
        subprocess.Popen(command, env={**shared, "RANK": str(r), "LOCAL_RANK": str(r)}, cwd=folder)
        for r in range(world)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0] * world
    finally:
        for rank in ranks:
            rank.kill()


@pytest.fixture(scope="module")
def ran(tmp_path_factory, worker_id):
    """Each rank's result of a run, or its warnings. xdist's workers share the launches."""
    base = tmp_path_factory.getbasetemp()
    (folder := (base if worker_id == "master" else base.parent) / "trainers").mkdir(exist_ok=True)

    @cache
    def records(world):
        if world != 2:
            records(2)
        with FileLock(folder / "lock"):
            if not (tried := folder / f"{world}.tried").exists():
                tried.touch()
                launch(folder, world)
        return [json.loads((folder / f"{world}-{rank}.json").read_text()) for rank in range(world)]

    def outcomes(run, world=2, key="result"):
        ranks = [rank[run] for rank in records(world)]
        assert key == "error" or not any("error" in rank for rank in ranks), ranks[0]["error"]
        return [rank[key] for rank in ranks]

    return outcomes


def batches_of(job, epoch, **place):
    """What the sampler gives with no trainer."""
    sampler = SAMPLERS[job.sampler](**place, remainder="uneven")
    sampler.set_epoch(epoch)
    return list(sampler if job.sampler in BATCHED else BatchSampler(sampler, BATCH, False))


def rows_in(batches):
    return Counter(row for batch in batches for row in batch)


def require_all_rows(job, ranks, fill):
    """Each epoch has each of its rows, and beyond them only repeats that fill its last step."""
    for epoch in range(EPOCHS):
        got = rows_in(rows for rank in ranks for at, rows in rank if at == epoch)
        wanted = rows_in(batches_of(job, epoch, num_replicas=1))
        assert not wanted - got, epoch
        assert (got - wanted).total() <= fill, epoch


def padding(job, world):
    """The most rows that can fill a last step: Accelerate fills it to whole batches."""
    prepared = job.trainer.startswith(("accelerate", "trans")) and job.way not in (
        "loader",
        "plain",
    )
    return world * BATCH - 1 if prepared or job.sampler in BATCHED else world - 1


@pytest.mark.parametrize("job", trainers.JOBS, ids=str)
def test_each_row_comes_once_an_epoch_in_a_new_order(ran, job):
    ranks = ran(f"{job} None")
    require_all_rows(job, ranks, padding(job, 2))
    for rank, seen in enumerate(ranks):
        epochs = [[rows for at, rows in seen if at == epoch] for epoch in range(EPOCHS)]
        assert len({str(batches) for batches in epochs}) == EPOCHS
        assert [len(batches) for batches in epochs] == [8] * EPOCHS
        if job.way != "one_rank":  # the rank has its own rows, so that costs stay balanced
            for epoch, batches in enumerate(epochs):
                assert batches[:7] == batches_of(job, epoch, num_replicas=2, rank=rank)[:7]
    assert ran(f"{job} None", key="warnings") == [[], []]


@pytest.mark.parametrize("job", trainers.JOBS, ids=str)
def test_a_resume_in_the_second_epoch_equals_the_unbroken_run(ran, job):
    for stop in stops(job):
        assert ran(f"{job} {stop}") == [seen[stop:] for seen in ran(f"{job} None")], stop
        assert ran(f"{job} {stop}", key="warnings") == [[], []]


def test_accelerate_can_dispatch_all_batches_from_one_rank(ran):
    job = trainers.DISPATCH
    require_all_rows(job, ran(f"{job} None"), fill=1)
    require_all_rows(job, [seen[:11] for seen in ran(f"{job} None")] + ran(f"{job} 11"), fill=1)


@pytest.mark.parametrize("job", trainers.ENDLESS, ids=str)
def test_an_endless_sampler_resumes(ran, job):
    for rank in range(2):
        rows = list(STREAM.repeat().shard(rank, 2)[: 24 * BATCH])
        for stop, step in {None: 0, **trainers.STEPS}.items():
            got = np.ravel([rows for _, rows in ran(f"{job} {stop}")[rank]]).tolist()
            assert got == rows[step * trainers.ACCUMULATE * BATCH :]


@pytest.mark.parametrize("world", [1, 3])
@pytest.mark.parametrize("job", trainers.ANY_RANKS, ids=str)
def test_a_resume_on_other_ranks_loses_and_repeats_no_row(ran, job, world):
    for stop in stops(job):
        before = [seen[:stop] for seen in ran(f"{job} None")]
        require_all_rows(job, before + ran(f"{job} {stop}", world), padding(job, max(world, 2)))
        assert ran(f"{job} {stop}", world, "warnings") == [[]] * world


@pytest.mark.parametrize(
    ("run", "remedy"),
    [
        ("trainer with a loaded sampler", "leave out load_state_dict"),
        ("trainer with larger steps", "keep the product of ranks"),
        ("accelerate with other ranks", "leave out num_replicas and rank"),
        ("accelerate with no consumed", "state_dict(consumed="),
        ("accelerate with the loader's checkpoint", "leave it out of prepare"),
        ("lightning divides", "use_distributed_sampler=False"),
    ],
)
def test_what_cannot_be_made_right_gets_a_warning_with_the_remedy(ran, run, remedy):
    for warnings in ran(run, key="warnings"):
        assert warnings
        assert all(remedy in warning for warning in warnings)


def test_a_prepared_loader_s_last_batch_needs_no_count(ran):
    assert ran("accelerate with no consumed at the end") == [ROWS, ROWS]
    assert ran("accelerate with no consumed at the end", key="warnings") == [[], []]


@pytest.mark.parametrize("sampler", BATCHED)
def test_lightning_names_the_remedy_for_a_batch_sampler_in_a_plain_loader(ran, sampler):
    for error in ran(f"lightning rebuilds {sampler}", key="error"):
        assert "use_distributed_sampler=False" in error.splitlines()[-1]


def test_lightning_predicts_each_rank_s_share(ran):
    assert ran("lightning predicts rows") == [list(STREAM.shard(rank, 2)) for rank in range(2)]
    assert set(rows_in(ran("lightning predicts neighbors"))) == set(range(ROWS))


@pytest.mark.parametrize("run", ["mesh", "mesh under accelerate"])
def test_ranks_that_share_a_model_get_the_same_rows(ran, run):
    assert ran(run) == [list(STREAM)] * 2


@pytest.mark.parametrize("kind", [DataLoader, EpochLoader])
@pytest.mark.parametrize("sampler", ["rows", "batches", "torch's batches"])
def test_a_loader_whose_sampler_accelerate_would_drop_gets_a_warning(kind, sampler):
    from accelerate import Accelerator, DataLoaderConfiguration

    # On one process, Accelerate itself fails on torch's batches unless it dispatches them.
    options = DataLoaderConfiguration(dispatch_batches=sampler not in SAMPLERS)
    made = SAMPLERS.get(sampler, lambda: BatchSampler(SAMPLERS["rows"](), BATCH, False))()
    with pytest.warns(RuntimeWarning, match="leave the loader out of prepare"):
        Accelerator(cpu=True, dataloader_config=options).prepare(
            kind(range(ROWS), None, sampler=made)
        )


def test_use_sampler_names_what_it_cannot_use(tmp_path):
    from transformers import Trainer, TrainingArguments

    def trainer(dataset):
        arguments = TrainingArguments(tmp_path, max_steps=1, use_cpu=True, report_to=[])
        return Trainer(trainers.Model(), arguments, train_dataset=dataset)

    with pytest.raises(InputError, match="give a transformers Trainer"):
        use_sampler(SimpleNamespace(), STREAM)
    with pytest.raises(InputError, match="IterableDataset"):
        use_sampler(trainer(ChainDataset([])), STREAM)
    with pytest.raises(InputError, match="is a list"):
        use_sampler(trainer(trainers.DATA), [1, 2])
