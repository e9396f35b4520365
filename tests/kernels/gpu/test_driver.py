import os
import subprocess
import sys

import pytest

from daskdedup.kernels.gpu.driver import gpu_count, gpus, visible
from tests.kernels.gpu import nvml

INSTALLED = {"GPU-a1": [], "GPU-b2": [], "GPU-c3": [], "GPU-d4": ["MIG-x", "MIG-y"]}


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        (None, "GPU-a1 GPU-b2 GPU-c3 MIG-x MIG-y"),
        ("", ""),
        ("-1", ""),
        ("2", "2"),
        ("2, 0,1", "2 0 1"),
        ("0,2,-1,1", "0 2"),
        ("0,7,1", "0"),
        ("1,1", ""),
        ("NoDevFiles", ""),
        ("GPU-b,GPU-a1", "GPU-b GPU-a1"),
        ("MIG-y,MIG-x", "MIG-y MIG-x"),
        ("0,3", "0 MIG-x MIG-y"),
        ("GPU-d", "MIG-x MIG-y"),
    ],
)
def test_each_visible_card_or_slice_is_named_once(setting, names):
    assert visible(setting, INSTALLED) == names.split()
    assert visible(setting, {}) == []


@pytest.mark.system
def test_the_driver_is_asked_for_its_cards_and_their_slices(tmp_path):
    env = nvml.environment(tmp_path)
    code = "from daskdedup.kernels.gpu.driver import gpus; print(*gpus())"
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.split() == nvml.GPUS


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
def test_cuda_takes_the_name_that_the_driver_gives():
    code = "import torch; print(torch.cuda.device_count(), int(torch.ones(2, device='cuda').sum()))"
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": gpus()[-1]}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "1 2\n"
