"""Array libraries behind one face: the few operations in which NumPy, CuPy and torch differ."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.kernels.arrays import Array

#: An array of the device's library, in the device's memory.
Tensor = Any

# What a stand-in for a GPU claims to have free.
_HOST_BYTES = 1 << 29
# Large arrays travel in pieces, so that one is copied to pinned memory while another is on its way.
# Both libraries also keep every pinned buffer for good, rounded up to a power of two.
_PINNED_BYTES = 1 << 24


@dataclass(frozen=True)
class Device:
    """The operations that the GPU kernels need from an array library.

    `xp` is the library's namespace. Types are given by name, such as "float16".
    """

    xp: Any
    put: Callable[[Array], Tensor]
    get: Callable[[Tensor], Array]
    full: Callable[[tuple[int, ...], float, str], Tensor]
    arange: Callable[[int], Tensor]
    cast: Callable[[Tensor, str], Tensor]
    maximum_at: Callable[[Tensor, Tensor, Tensor], object]  # as `np.maximum.at`
    free: Callable[[], int] = lambda: _HOST_BYTES  # with what the library's own pool holds idle
    release: Callable[[], object] = lambda: None  # hands that pool back


def out_of_memory(error: Exception) -> bool:
    """Whether an error says that the device's memory ran out.

    Each library has its own class for this, and cuBLAS has only a status.
    """
    words = ("out of memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(word in str(error) for word in words)


def _pieces(values: Array) -> Iterator[tuple[slice, Array]]:
    """The flattened values in pieces, each with its place."""
    flat, step = np.ravel(values), _PINNED_BYTES // values.itemsize
    for start in range(0, len(flat), step):
        yield slice(start, start + step), flat[start : start + step]


def numpy_device() -> Device:
    return Device(np, np.asarray, np.asarray, np.full, np.arange, np.ndarray.astype, np.maximum.at)


def cupy_device() -> Device:
    import cupy

    cupy.cuda.runtime.getDeviceCount()  # Raises if this build of CuPy cannot use the driver.
    pool = cupy.get_default_memory_pool()

    def put(values: Array) -> Tensor:
        sent = cupy.empty(values.size, values.dtype.name)
        for part, piece in _pieces(values):
            sent[part] = cupy.asarray(piece)  # It copies by way of pinned memory.
        return sent.reshape(values.shape)

    return Device(
        cupy,
        put,
        cupy.asnumpy,
        cupy.full,
        cupy.arange,
        lambda values, kind: values.astype(kind),
        cupy.maximum.at,
        lambda: int(cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()),
        pool.free_all_blocks,
    )


def torch_device(name: str) -> Device:
    import torch

    cuda = torch.cuda
    if name == "cuda" and not cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} cannot use CUDA here")
    # Numbered, because the current device is a setting of each thread.
    place = torch.device(name, cuda.current_device()) if name == "cuda" else torch.device(name)

    def free() -> int:
        if name != "cuda":
            return _HOST_BYTES
        idle = cuda.memory_reserved(place) - cuda.memory_allocated(place)
        return cuda.mem_get_info(place)[0] + idle

    copier = cuda.Stream(place) if name == "cuda" else None

    def put(values: Array) -> Tensor:
        """Copy on a stream of its own, beside whatever the card computes for other threads."""
        kind, pinned = getattr(torch, values.dtype.name), copier is not None
        with cuda.stream(copier) if pinned else contextlib.nullcontext():
            sent = torch.empty(values.size, dtype=kind, device=place)
            for part, piece in _pieces(values):
                # torch takes these from a pool, and reuses one only after its copy has ended.
                staged = torch.empty(len(piece), dtype=kind, device="cpu", pin_memory=pinned)
                np.copyto(staged.numpy(), piece)
                sent[part].copy_(staged, non_blocking=True)
        if copier is not None:
            copier.synchronize()
            # Or its memory could take the next copy while kernels still read it.
            sent.record_stream(cuda.current_stream(place))
        return sent.view(values.shape)

    return Device(
        torch,
        put,
        lambda values: values.cpu().numpy(),
        lambda shape, fill, kind: torch.full(shape, fill, dtype=getattr(torch, kind), device=place),
        lambda count: torch.arange(count, device=place),
        lambda values, kind: values.to(getattr(torch, kind)),
        lambda target, index, values: target.scatter_reduce_(0, index, values, "amax"),
        free,
        cuda.empty_cache,
    )
