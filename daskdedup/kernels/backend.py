"""The kernels that a device supplies."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from daskdedup.errors import InputError
from daskdedup.kernels import centroids, triangle
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.centroids import Centroids
from daskdedup.kernels.gpu.driver import gpu_count
from daskdedup.kernels.pairs import Best, Keys, Pairs
from daskdedup.kernels.sketch import Sketched

__all__ = ["CPU", "Backend", "backend", "gpu_count"]


@dataclass(frozen=True)
class Backend:
    """Every back end gives the answers of `triangle.scan` and `centroids.assign`, bit for bit."""

    name: str
    scan: Callable[[Keys, Sketched, Pairs, Best], None]
    assign: Callable[[Sketched, Centroids], tuple[Array, Array]]


CPU = Backend("cpu", triangle.scan, centroids.assign)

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
    from daskdedup.kernels.gpu import choice  # It builds on this module.

    return choice.named(device) if device in _INTERNAL else choice.choose(device == "cuda")
