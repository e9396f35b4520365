"""The kernels that a device supplies."""

from collections.abc import Callable
from dataclasses import dataclass

from daskdedup.errors import InputError
from daskdedup.kernels import centroids, triangle
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.centroids import Centroids
from daskdedup.kernels.pairs import Best, Keys, Pairs
from daskdedup.kernels.sketch import Sketched


@dataclass(frozen=True)
class Backend:
    """Every back end gives the answers of `triangle.scan` and `centroids.assign`, bit for bit."""

    name: str
    scan: Callable[[Keys, Sketched, Pairs, Best], None]
    assign: Callable[[Sketched, Centroids], tuple[Array, Array]]


CPU = Backend("cpu", triangle.scan, centroids.assign)


def backend(device: str) -> Backend:
    """The back end for this worker."""
    if device != "cpu":
        raise InputError(f"device is {device!r}: choose cpu")
    return CPU
