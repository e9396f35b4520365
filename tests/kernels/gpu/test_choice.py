import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from daskdedup.errors import InputError
from daskdedup.kernels import backend as backends
from daskdedup.kernels.backend import CPU, backend
from daskdedup.kernels.gpu import choice, trial
from daskdedup.kernels.gpu.devices import numpy_device, torch_device
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.tiles import BATCHED, Scorer


def missing():
    raise ModuleNotFoundError("No module named 'cupy'")


def coarse():
    """Keeps bfloat16's seven bits of float16's ten."""

    def cast(values, kind):
        values = values.astype(kind)
        return (values.view(np.uint16) & 0xFFF8).view(kind) if kind == "float16" else values

    return replace(numpy_device(), cast=cast)


def altered(change):
    """An engine whose tops, slots and seconds pass through `change`."""
    scorer = Scorer(BATCHED.group, lambda *given: change(*BATCHED.peaks(*given)))
    return Engine(numpy_device(), scorer)


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="'tpu': choose auto, cpu or cuda"):
        backend("tpu")


def test_cuda_with_no_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match=r"no NVIDIA GPU is visible \(CUDA_VISIBLE_DEVICES is ''"):
        backend("cuda")


def test_neither_auto_with_no_gpu_nor_the_shared_code_loads_a_gpu_library(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = (
        "import sys; from daskdedup.kernels.backend import backend; backend('numpy');"
        "print(backend('auto').name, {'torch', 'cupy', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "cpu set()\n"


def test_a_gpu_with_no_library_is_an_error_for_cuda_and_a_warning_for_auto():
    with pytest.raises(InputError, match=r"No module named 'cupy'.*\.\[cuda12\]"):
        choice.choose(True, {"cupy:cuda": missing})
    with pytest.warns(RuntimeWarning, match=r"uses its CPU.*\.\[cuda12\]"):
        assert choice.choose(False, {"cupy:cuda": missing}) is CPU


@pytest.mark.filterwarnings("error")
def test_one_library_is_enough():
    assert choice.choose(True, {"first": missing, "second": numpy_device}).name == "second"


def test_cupy_says_why_torch_is_not_used_and_how_to_get_the_fused_kernel(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    libraries = {"torch:cuda": partial(torch_device, "cuda"), "cupy:cuda": numpy_device}
    with pytest.warns(RuntimeWarning, match=r"cannot use CUDA.*fused kernel.*\.\[cuda13\]"):
        assert choice.choose(True, libraries).name == "cupy:cuda"


def test_torch_without_triton_says_how_to_get_the_fused_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.warns(RuntimeWarning, match=r"fused kernel needs Triton.*\.\[cuda13\]"):
        assert choice.choose(True, {"torch": numpy_device}).name == "torch"


def test_a_library_that_fails_its_check_gives_way_with_a_warning():
    with pytest.warns(RuntimeWarning, match="first failed its check.*float16 products are off"):
        assert choice.choose(True, {"first": coarse, "second": numpy_device}).name == "second"
    with pytest.warns(RuntimeWarning) as caught:
        assert choice.choose(True, {"only": coarse}) is CPU
    assert "uses its CPU" in str(caught[-1].message)


def test_a_fused_kernel_that_cannot_launch_gives_way_to_torch_with_a_warning():
    # With tensors on the host and no interpreter, the launch really fails.
    with pytest.warns(RuntimeWarning, match=r"triton:cuda failed its check.*Python\.h"):
        assert choice.choose(True, {"torch:cpu": choice.STAND_INS["torch:cpu"]}).name == "torch:cpu"


def test_a_fused_kernel_that_spoils_the_device_leaves_the_work_to_the_cpu(tune):
    faults = []

    def put(values):
        if faults:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return np.asarray(values)

    tune(fused_engines=lambda device: faults.append(device) or [])
    with pytest.warns(RuntimeWarning) as caught:
        assert choice.choose(True, {"torch": lambda: replace(numpy_device(), put=put)}) is CPU
    assert "illegal memory access" in str(caught[0].message)


@pytest.mark.parametrize(
    "change",
    [
        lambda tops, slots, seconds: (tops, np.maximum(slots - 1, 0), seconds),
        lambda tops, slots, seconds: (tops, slots, np.full_like(seconds, -np.inf)),
        lambda tops, slots, seconds: (np.where(slots < 512, tops, -np.inf), slots, seconds),
    ],
    ids=["wrong-slot", "no-second", "one-segment"],
)
def test_the_check_catches_a_faulty_kernel(change):
    with pytest.raises(ArithmeticError):
        trial.check(altered(change))


def test_the_faster_kernel_is_chosen(tune):
    tune(timed_shape=(64, 8))
    slow = altered(lambda *peaks: time.sleep(0.1) or peaks)
    quick = Engine(numpy_device(), BATCHED)
    assert choice.fastest([slow, quick]) is quick
    assert choice.fastest([quick, slow]) is quick


def test_threads_that_ask_at_once_share_one_check(tune):
    checks = []
    tune(
        backend_gpu_count=lambda: 1,
        choose_engine=lambda needed: time.sleep(0.1) or checks.append(needed),
    )
    backends._started.cache_clear()
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(backend, ["cuda", "cuda"]))
    finally:
        backends._started.cache_clear()
    assert checks == [True]


def test_a_card_that_is_too_old_for_the_fused_kernel_is_told_so(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda: (7, 5))
    with pytest.warns(RuntimeWarning, match="needs a newer card"):
        assert not list(choice.fused(numpy_device()))
