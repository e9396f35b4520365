"""Choose the kernels that a worker searches with: its CPU's, or a GPU's."""

import os
import threading
from functools import cache

from daskdedup.errors import InputError
from daskdedup.kernels.gpu.driver import gpu_count
from daskdedup.kernels.search import CPU, Backend

# Libraries by name, for tests and benchmarks. The first two run the GPU's code without one.
_INTERNAL = ("numpy", "torch:cpu", "torch:cuda", "cupy:cuda")
# A worker's threads ask at the same moment, and must share one answer.
_CHOOSING = threading.Lock()


def backend(device: str) -> Backend:
    """The back end for this worker: `cpu`, `cuda`, or `auto` for a GPU where it has a usable one.

    The first call for a GPU checks and times its kernels. The result's `name` says what won:
    `triton:cuda`, `torch:cuda`, `cupy:cuda`, or `cpu` after a warning.
    """
    if device not in ("auto", "cpu", "cuda", *_INTERNAL):
        raise InputError(f"device is {device!r}: choose auto, cpu or cuda")
    if device == "cpu" or (device == "auto" and not gpu_count()):
        return CPU
    if device.endswith("cuda") and not gpu_count():
        setting = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if setting is None else f" (CUDA_VISIBLE_DEVICES is {setting!r})"
        raise InputError(
            f"device is {device!r}, but no NVIDIA GPU is visible{hint}: "
            "run where nvidia-smi lists one, or choose cpu or auto"
        )
    with _CHOOSING:
        return _started(device)


@cache
def _started(device: str) -> Backend:
    from daskdedup.kernels.gpu import choice  # Here, so that a run on CPUs never loads it.

    return choice.named(device) if device in _INTERNAL else choice.choose(device == "cuda")
