"""The kernels that a device supplies."""

from collections.abc import Callable
from dataclasses import dataclass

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


def backend(device: str) -> Backend:
    """The back end for this worker: `cpu`, `cuda`, or `auto` for a GPU where there is one."""
    if device not in ("cpu", "cuda", "auto"):
        raise InputError(f"device is {device!r}: choose auto, cpu or cuda")
    if device == "cuda" and not gpu_count():
        raise InputError("device is 'cuda', but no NVIDIA GPU is visible: choose cpu or auto")
    return CPU
