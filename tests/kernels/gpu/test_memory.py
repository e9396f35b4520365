import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from daskdedup.kernels.gpu.devices import numpy_device, out_of_memory
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.tiles import BATCHED, Scorer
from daskdedup.kernels.gpu.trial import as_backend
from daskdedup.kernels.pairs import home_pairs, place
from daskdedup.kernels.search import match
from tests.cases import embeddings
from tests.kernels.gpu.searches import (
    assert_assigns_alike,
    assert_scans_alike,
    flood,
    laid_out,
    sketched,
)
from tests.tuning import current


def watched(free=1 << 29, before=lambda launch, room: None, **changes):
    """A NumPy back end that reports `free` bytes, and calls `before` at each float16 launch."""

    def peaks(device, launch, room):
        before(launch, room)
        return BATCHED.peaks(device, launch, room)

    device = replace(numpy_device(), free=lambda: free, **changes)
    engine = Engine(device, Scorer(BATCHED.group, peaks))
    return as_backend("watched", engine), engine


def test_keys_that_do_not_fit_go_a_page_at_a_time():
    held = []
    kernels, _ = watched(400_000, lambda launch, _: held.append(launch.keys.nbytes))
    assert_scans_alike(kernels, embeddings(3000))
    assert_scans_alike(kernels, embeddings(3000), cells=9, labels=2, probes=True)
    assert_scans_alike(kernels, flood(2500, 2e-3))
    assert_assigns_alike(kernels, embeddings(700), embeddings(2500, seed=1))
    assert max(held) <= 400_000 // 3


def test_room_is_halved_until_a_launch_fits():
    rooms = []

    def refuse(launch, room):
        rooms.append(room)
        if room > 3_000_000:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    assert_scans_alike(watched(24 * 16_000_000, refuse)[0], embeddings(1000))
    assert rooms == [16_000_000, 8_000_000, 4_000_000, 2_000_000]


def test_running_out_midway_loses_no_duplicate():
    launches = []

    def refuse(launch, room):
        launches.append(room)
        if len(launches) == 2:
            raise MemoryError

    assert_scans_alike(watched(24 * 1_100_000, refuse)[0], embeddings(3000, 256))
    assert launches[-1] == 550_000


def test_a_full_device_leaves_the_work_to_the_cpu_with_a_warning():
    def refuse(launch, room):
        raise MemoryError

    kernels, _ = watched(before=refuse)
    with pytest.warns(RuntimeWarning, match="no memory left"):
        assert_scans_alike(kernels, embeddings(300))
    with pytest.warns(RuntimeWarning, match="no memory left"):
        assert_assigns_alike(kernels, embeddings(300), embeddings(5))


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    def fail(launch, room):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    with pytest.raises(RuntimeError, match="illegal"):
        assert_scans_alike(watched(before=fail)[0], embeddings(300))
    assert out_of_memory(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"))


def test_many_small_cells_share_one_launch():
    tiles = []
    kernels, _ = watched(before=lambda launch, _: tiles.append(len(launch.shifts)))
    assert_scans_alike(kernels, embeddings(3000), cells=200, eps=0.3)
    assert len(tiles) == 1
    assert tiles[0] > 150


def test_keys_and_each_batch_travel_once_and_leave_with_their_unit():
    sent = []

    def put(values):
        sent.append(len(values) if values.dtype == np.float32 and values.ndim == 2 else 0)
        return values

    kernels, engine = watched(put=put)
    keys, *_ = laid_out(embeddings(1000, copies=0))
    for seed in range(1, 4):
        order = np.tile(np.array([0, 5000], np.uint64), (100, 1))
        pairs = home_pairs(keys, place(keys, order))
        match(keys, sketched(embeddings(100, seed=seed)), [pairs, pairs], 0.1, kernels)
    assert sum(sent) == 1000 + 3 * 100
    del keys
    assert not engine.stays


def test_a_flood_stays_within_the_free_memory():
    kernels, vectors = watched(100_000_000)[0], flood(6000, 2e-3, width=16)
    assert_scans_alike(kernels, vectors[:1200])  # Compiling takes memory too.
    tracemalloc.start()
    try:
        assert_scans_alike(kernels, vectors)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Its 18 million pairs would take 144 MB as two int32.
    assert peak < 25_000_000


@pytest.mark.parametrize(
    ("vectors", "share"),
    [(embeddings(4000), 0.01), (flood(4000, 1e-6), 0.3), (flood(4000, 3e-2), 0.3)],
    ids=["plain", "equal-scores", "flood"],
)
def test_the_cpu_is_left_few_of_the_pairs(tune, vectors, share):
    compared, scan = [], current("cpu_scan")

    def counted(keys, queries, pairs, best):
        compared.append((pairs.high - pairs.low).sum())
        scan(keys, queries, pairs, best)

    tune(cpu_scan=counted)
    assert_scans_alike(watched()[0], vectors)
    assert 0 < sum(compared) < share * len(vectors) ** 2 / 2
