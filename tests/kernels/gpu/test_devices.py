from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from daskdedup.kernels.gpu import fused, trial
from daskdedup.kernels.gpu.choice import LIBRARIES
from daskdedup.kernels.gpu.devices import torch_device
from daskdedup.kernels.gpu.driver import gpu_count
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.tiles import BATCHED, Scorer
from tests.cases import embeddings
from tests.kernels.gpu.pretend import Remote, SecondDevice
from tests.kernels.gpu.searches import assert_assigns_alike, assert_scans_alike, flood


def exercise(device, scorer=BATCHED):
    engine = Engine(device, scorer)
    with SecondDevice():
        trial.check(engine)
        kernels = trial.as_backend("second", engine)
        assert_scans_alike(kernels, flood(1300, 2e-3), cells=2, probes=True)
        assert_assigns_alike(kernels, embeddings(300), embeddings(600), np.arange(0, 300, 5))


@pytest.mark.system
def test_the_torch_path_never_mixes_devices():
    exercise(torch_device("meta"))


def test_the_fused_kernel_is_handed_only_device_arrays():
    handed = []

    def peaks(device, launch, room):
        handed.extend(fused.arguments(device, launch)[:-1])
        return BATCHED.peaks(device, launch, room)

    exercise(torch_device("meta"), Scorer(BATCHED.group, peaks))
    assert handed
    assert all(isinstance(array, Remote) and array.is_contiguous() for array in handed)


def test_an_array_that_travels_in_pieces_arrives_whole(tune):
    tune(pinned_bytes=100)
    device, values = torch_device("meta"), embeddings(70, 9)
    with SecondDevice():
        for part in values, values[::2, ::3], values[:0]:
            np.testing.assert_array_equal(device.get(device.put(part)), part, strict=True)


def test_a_programs_default_device_does_not_move_the_staging_buffers():
    device, values = torch_device("cpu"), embeddings(7, 9)
    with torch.device("meta"):
        sent = device.put(values)
    np.testing.assert_array_equal(device.get(sent), values, strict=True)


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_large_array_reaches_a_card_whole_through_little_pinned_memory(library):
    device, process = LIBRARIES[library](), psutil.Process()
    values = np.arange(1 << 27).reshape(-1, 128)
    assert device.get(device.put(values[:9]).sum()) == values[:9].sum()
    before = process.memory_info().rss
    assert device.get(device.put(values).sum()) == values.sum()
    assert process.memory_info().rss - before < values.nbytes / 2


@pytest.mark.parametrize(
    "mistake",
    [
        {"put": torch.tensor},
        {"full": torch_device("cpu").full},
        {"cast": lambda values, kind: values.cpu().to(getattr(torch, kind))},
        {"maximum_at": lambda out, at, values: out.scatter_reduce_(0, at.cpu(), values, "amax")},
        {"get": np.asarray},
        {"arange": torch.arange},
    ],
    ids=["not-sent", "made-on-host", "moved-home", "host-index", "not-fetched", "counted-on-host"],
)
def test_the_check_catches_a_planted_mix_up(mistake):
    with pytest.raises((TypeError, RuntimeError), match=r"two devices|numpy"):
        exercise(replace(torch_device("meta"), **mistake))
