import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import daskdedup
from daskdedup.errors import DamageError, InputError
from daskdedup.training import EpochLoader, NeighborBatchSampler
from tests.cases import embeddings

VECTORS, OTHERS = embeddings(203), embeddings(203, seed=1)
STORED = Path(__file__).parents[1] / "stored/neighbor-plan"


@pytest.mark.parametrize("mode", ["cover", "anchors"])
@pytest.mark.parametrize("world", [2, 3, 40])
def test_ranks_are_dealt_whole_batches_of_one_plan(mode, world):
    whole = list(NeighborBatchSampler(VECTORS, batch_size=8, candidates=16, mode=mode))
    assert len(whole) == {"cover": 26, "anchors": 25}[mode]
    for rank in 0, world - 1:
        sampler = NeighborBatchSampler(VECTORS, 8, 16, mode=mode, num_replicas=world, rank=rank)
        assert list(sampler) == (whole * 2)[rank::world][: -(-len(whole) // world)]
        assert len(sampler) == -(-len(whole) // world)


def test_unmarked_items_are_each_row_once():
    real = []
    for rank in range(3):
        sampler = NeighborBatchSampler(VECTORS, 8, num_replicas=3, rank=rank)
        loader = EpochLoader(range(203), batch_sampler=sampler)
        for batch in loader:
            assert len(batch) == 8
            real += batch[~loader.is_padding()].tolist()
    assert sorted(real) == list(range(203))


def test_each_epoch_has_its_own_plan_in_any_loader():
    sampler = NeighborBatchSampler(VECTORS, 8)
    first, second = (sampler.stream.epoch(e).to_numpy().tolist() for e in (0, 1))
    assert first != second
    assert sampler.stream.repeat(2).to_numpy().tolist() == first + second
    sampler.set_epoch(1)
    loader = DataLoader(range(203), batch_sampler=pickle.loads(pickle.dumps(sampler)))
    assert [batch.tolist() for batch in loader] == second


def test_vectors_come_in_any_container(tmp_path):
    vectors = torch.from_numpy(VECTORS).bfloat16()
    array = vectors.float().numpy()
    np.save(tmp_path / "v.npy", array)
    forms = [vectors.requires_grad_(), tmp_path / "v.npy", np.asfortranarray(array), array.tolist()]
    for given in *forms, da.from_array(array, 50), array.astype(">f4"):
        assert list(NeighborBatchSampler(given, 8)) == list(NeighborBatchSampler(array, 8))


def test_a_checkpoint_resumes_on_other_ranks_and_refuses_other_vectors():
    sampler = NeighborBatchSampler(VECTORS, 8, num_replicas=2, rank=0)
    sampler.set_epoch(3)
    state, resumed = sampler.state_dict(consumed=5), NeighborBatchSampler(VECTORS, 8)
    resumed.load_state_dict(state)
    assert list(resumed) == list(sampler.stream.epoch(3))[10:]
    with pytest.raises(InputError, match="another stream"):
        NeighborBatchSampler(OTHERS, 8).load_state_dict(state)


def test_new_vectors_change_the_next_pass_and_not_the_one_under_way():
    sampler = NeighborBatchSampler(VECTORS, 8)
    running = iter(sampler)
    sampler.set_vectors(OTHERS)
    assert list(running) == list(NeighborBatchSampler(VECTORS, 8))
    assert list(sampler) == list(NeighborBatchSampler(OTHERS, 8))


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_a_stored_plan_outlives_the_vectors_that_made_it(tmp_path, scheme):
    folder = f"{scheme}{tmp_path}/plans"
    sampler = NeighborBatchSampler(VECTORS, 8, folder=folder)
    plan, state = list(sampler), sampler.state_dict(consumed=4)
    for vectors in OTHERS, 203:
        resumed = NeighborBatchSampler(vectors, 8, folder=folder, num_replicas=2, rank=1)
        resumed.load_state_dict(state)
        assert list(resumed) == plan[5::2]


@pytest.mark.parametrize("locks", [True, False])
def test_ranks_that_race_for_one_folder_all_read_the_first_plan(tmp_path, monkeypatch, locks):
    if not locks:
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
    samplers = [NeighborBatchSampler(embeddings(203, seed=n), 8, folder=tmp_path) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        plans = list(pool.map(list, samplers))
    assert plans == [np.load(tmp_path / "epoch-0.npz")["batches"].tolist()] * 4


def test_the_rest_of_an_epoch_is_never_read_from_another_plan(tmp_path):
    sampler = NeighborBatchSampler(VECTORS, 8, folder=tmp_path)
    sampler.load_state_dict(sampler.state_dict(consumed=4))
    with pytest.raises(InputError, match=r"batch 4 of epoch 0, whose plan is not in .*set_epoch"):
        list(sampler)


def test_a_failed_write_leaves_no_plan_and_no_scratch(tmp_path, monkeypatch):
    (tmp_path / ".neighbors-of-a-killed-planner").mkdir()
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(NeighborBatchSampler(VECTORS, 8, folder=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == [".lock"]


def stored_sampler(folder, **changes):
    options = {"duplicates": [0, 0, 1, 1, 2, 2, -1, -1, -1, -1], "seed": 7, **changes}
    return NeighborBatchSampler(10, 4, 4, folder=folder, **options)


def test_a_plan_and_a_checkpoint_of_format_1_still_open():
    sampler = stored_sampler(STORED / "format-1")
    expected = json.loads((STORED / "format-1/expected.json").read_text())
    sampler.set_epoch(2)
    assert list(sampler) == expected["batches"]
    sampler.load_state_dict(expected["checkpoint"])
    assert list(sampler) == expected["batches"][1:]


def test_a_plan_that_cannot_be_used_is_named(tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "plans")
    with pytest.raises(InputError, match=r"epoch-2\.npz was planned with seed=7, not 8"):
        list(stored_sampler(folder, seed=8).stream.epoch(2))
    content = bytearray((folder / "epoch-2.npz").read_bytes())
    flipped = content.copy()
    flipped[content.rindex(b"\x93NUMPY") + 128] ^= 1
    for damaged in content[:-30], flipped:
        (folder / "epoch-2.npz").write_bytes(damaged)
        with pytest.raises(DamageError, match=r"epoch-2\.npz is damaged"):
            list(stored_sampler(folder).stream.epoch(2))
    np.savez(folder / "epoch-2.npz", manifest=json.dumps({"format": 2}))
    with pytest.raises(InputError, match=r"format 2.*upgrade"):
        list(stored_sampler(folder).stream.epoch(2))


def test_a_runs_duplicates_are_kept_apart(tmp_path, client):
    run = daskdedup.read(VECTORS).dedup(eps=0.1).run(tmp_path / "r", client=client, progress=False)
    run.select().export(tmp_path / "removed.parquet", rows="removed")
    table = pq.read_table(tmp_path / "removed.parquet")
    pairs = list(zip(table["row"].to_pylist(), table["duplicate_of"].to_pylist(), strict=True))

    def together(**options):
        batches = map(set, NeighborBatchSampler(run.vectors, 8, **options))
        return sum(set(pair) <= batch for batch in batches for pair in pairs)

    assert together() > 5
    assert together(duplicates=run) == together(duplicates=run.path, mode="anchors") == 0
    with pytest.raises(InputError, match="duplicates cover 203 rows and the sampler 100"):
        NeighborBatchSampler(VECTORS[:100], 8, duplicates=run)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((VECTORS, 0), {}, "batch_size is 0"),
        ((VECTORS, 8, 4), {}, "candidates is 4.*at least 8"),
        ((VECTORS, 8), {"mode": "near"}, "mode is 'near'"),
        ((VECTORS[:5], 8), {"mode": "anchors"}, "5 rows give no batch of 8"),
        ((VECTORS[0], 8), {}, r"shape \(32,\)"),
        ((VECTORS[:0], 8), {}, r"shape \(0, 32\)"),
        (("missing.npy", 8), {}, "cannot map missing.npy"),
        ((VECTORS, 8), {"duplicates": VECTORS[:, 0]}, "duplicates have type float32"),
        ((203, 8), {}, "epoch 0 has no plan.*refresh_neighbors"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        list(NeighborBatchSampler(*arguments, **options))


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "unmounted").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match=r"unmounted.*another folder="):
        list(NeighborBatchSampler(np.eye(4), 2, folder=tmp_path / "unmounted/plans"))
