import json
import subprocess
import sys
from collections import UserDict, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from daskdedup.errors import InputError
from daskdedup.training import EpochLoader, NeighborBatchSampler, refresh_neighbors
from tests.cases import embeddings
from tests.training import refreshing

ITEMS = torch.from_numpy(embeddings(50, 6))
Pair = namedtuple("Pair", "label name")


def call(model, batch):
    return model(batch)


def test_the_plan_is_that_of_the_models_vectors():
    sampler = NeighborBatchSampler(50, 4)
    refresh_neighbors(sampler, nn.Tanh(), ITEMS, call, epoch=3, batch_size=16)
    assert sampler.epoch == 3
    assert list(sampler) == list(NeighborBatchSampler(ITEMS.tanh(), 4).stream.epoch(3))
    sampler.set_epoch(4)
    with pytest.raises(InputError, match="epoch 4 has no plan"):
        list(sampler)


@pytest.mark.parametrize("fails", [False, True])
def test_embedding_runs_in_eval_mode_and_restores_each_modules_own(fails):
    model, seen = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(6).eval(), nn.Linear(6, 3)), set()

    def embed(model, batch):
        seen.update([torch.is_grad_enabled(), *(module.training for module in model.modules())])
        return None if fails else model(batch)

    random = torch.get_rng_state()
    try:
        refresh_neighbors(NeighborBatchSampler(50, 4), model, ITEMS, embed, epoch=0)
    except InputError:
        assert fails
    assert seen == {False}
    assert [module.training for module in model.modules()] == [True, True, False, True]
    assert torch.equal(random, torch.get_rng_state())


def test_nested_batches_reach_the_models_device_and_dtype():
    dataset = [UserDict(x=item, more=Pair(7, "text")) for item in ITEMS]
    model, seen = nn.Linear(6, 3, device="meta", dtype=torch.bfloat16), set()

    def embed(model, batch):
        label, name = batch["more"].label, batch["more"].name
        seen.add((type(batch), model(batch["x"]).dtype, label.device.type, label.dtype, name[0]))
        return torch.rand(len(label), 3, dtype=torch.bfloat16)

    refresh_neighbors(NeighborBatchSampler(50, 4), model, dataset, embed, epoch=0)
    assert seen == {(UserDict, torch.bfloat16, "meta", torch.int64, "text")}


def test_clips_are_flattened_and_their_vectors_averaged():
    clips = torch.from_numpy(embeddings(150, 6)).reshape(50, 3, 6)

    def embed(model, batch):
        rows, inputs, masks = batch
        assert masks.shape == rows.shape == inputs.shape[:1]
        assert torch.equal(inputs[1::3], clips[rows[1::3], 1])
        return model(inputs)

    sampler = NeighborBatchSampler(50, 4)
    dataset = torch.utils.data.TensorDataset(torch.arange(50), clips, torch.ones(50, 3))
    refresh_neighbors(sampler, nn.Tanh(), dataset, embed, epoch=0, clips=True)
    assert list(sampler) == list(NeighborBatchSampler(clips.tanh().mean(dim=1), 4))
    with pytest.raises(InputError, match=r"shape \(4, 3, 6\) for 4 items.*clips=True"):
        refresh_neighbors(sampler, nn.Tanh(), clips, call, epoch=0)


def test_with_no_folder_only_the_end_of_an_epoch_can_be_resumed():
    sampler = NeighborBatchSampler(50, 4)
    refresh_neighbors(sampler, nn.Tanh(), ITEMS, call, epoch=0)
    resumed = NeighborBatchSampler(50, 4)
    loader = EpochLoader(ITEMS, batch_sampler=resumed)
    loader.load_state_dict(sampler.state_dict(consumed=5))
    with pytest.raises(InputError, match="train with folder="):
        refresh_neighbors(resumed, nn.Tanh(), ITEMS, call, epoch=loader.epoch)
    loader.load_state_dict(sampler.state_dict(consumed=13))
    refresh_neighbors(resumed, nn.Tanh(), ITEMS, call, epoch=loader.epoch)
    assert (len(list(loader)), resumed.epoch) == (13, 1)


def test_items_must_not_go_missing():
    sampler = NeighborBatchSampler(50, 4)
    with pytest.raises(InputError, match="49 items and the sampler 50 rows"):
        refresh_neighbors(sampler, nn.Tanh(), ITEMS[1:], call, epoch=0)
    with pytest.raises(InputError, match="unset drop_last"):
        refresh_neighbors(sampler, nn.Tanh(), ITEMS, call, epoch=0, drop_last=True)


@pytest.mark.system
def test_two_ranks_refresh_twice_and_one_process_resumes(tmp_path):
    command = [sys.executable, refreshing.__file__, tmp_path]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    logs = [json.loads(Path(tmp_path, f"{rank}.json").read_text()) for rank in range(2)]
    assert all("row 0 is NaN" in log["error"] for log in logs)
    assert [log["embedded"] for log in logs] == [2 * 51] * 2  # 101 rows and one of padding, twice

    plans = [np.load(tmp_path / f"plans/epoch-{epoch}.npz")["batches"].tolist() for epoch in (0, 1)]
    model, dataset, sampler, loader = refreshing.setup(tmp_path)
    for epoch, plan in enumerate(plans):
        model.load_state_dict(torch.load(tmp_path / f"model-{epoch}.pt"))
        vectors = refreshing.embed(model.eval(), dataset.tensors)
        assert plan == list(NeighborBatchSampler(vectors, 4).stream.epoch(epoch))
    for rank, log in enumerate(logs):
        assert log["batches"] == plans[0][rank::2] + plans[1][rank:6:2]

    loader.load_state_dict(logs[0]["checkpoint"])
    refresh_neighbors(sampler, model, dataset, lambda *_: pytest.fail("embedded"), epoch=1)
    assert [rows.tolist() for rows, _ in loader] == plans[1][6:]
    refresh_neighbors(sampler, model, dataset, refreshing.embed, epoch=loader.epoch)
    assert len(list(loader)) == 26
    assert (tmp_path / "plans/epoch-2.npz").exists()
