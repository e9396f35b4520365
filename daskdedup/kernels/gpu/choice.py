"""Which library and which kernel a worker uses."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from daskdedup.errors import InputError
from daskdedup.extras import how_to_install
from daskdedup.kernels.gpu import trial
from daskdedup.kernels.gpu.devices import Device, cupy_device, numpy_device, torch_device
from daskdedup.kernels.gpu.fallbacks import warn
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.tiles import BATCHED
from daskdedup.kernels.search import CPU, Backend

#: Ways to a GPU, in order of preference: only torch leads to the fused kernel.
LIBRARIES: Mapping[str, Callable[[], Device]] = {
    "torch:cuda": partial(torch_device, "cuda"),
    "cupy:cuda": cupy_device,
}
#: The same code with no GPU under it.
STAND_INS: Mapping[str, Callable[[], Device]] = {
    "numpy": numpy_device,
    "torch:cpu": partial(torch_device, "cpu"),
}
_FUSED_NEEDS = "the faster fused kernel needs a CUDA build of torch"
_TRITON_NEEDS = "it needs Triton 3.6 or later, a C compiler and Python's headers (Python.h)"


def named(name: str) -> Backend:
    """One library's tiles, unchecked and with no fallback: for tests and benchmarks."""
    return trial.as_backend(name, Engine({**LIBRARIES, **STAND_INS}[name](), BATCHED))


def choose(required: bool, libraries: Mapping[str, Callable[[], Device]] = LIBRARIES) -> Backend:
    """The first library that passes its check, else the CPU.

    If no library even starts, that is an error where a GPU is `required`.
    """
    absent = []
    for name, start in libraries.items():
        try:
            engine = Engine(start(), BATCHED)
        except Exception as error:  # A broken CUDA installation raises all kinds.
            absent.append(f"{name}: {_reason(error)}")
            continue
        if not _passes(name, engine):
            continue
        winner = engine
        if name.startswith("cupy"):
            warn(
                f"{name} is the slowest way to use the GPU ({'; '.join(absent) or 'torch failed'})"
                f": {_FUSED_NEEDS}, so uninstall any other and {how_to_install('cuda')}"
            )
        if name.startswith("torch"):
            winner = fastest([engine, *fused(engine.device)])
            # A fused kernel that faults leaves CUDA unusable in this process, for torch too.
            if winner is engine and not _passes(name, engine):
                continue
        engine.device.release()
        return trial.as_backend(name if winner is engine else "triton:cuda", winner)
    if len(absent) < len(libraries):
        warn("no GPU library passed its check, so this worker uses its CPU")
        return CPU
    problem = f"neither torch nor CuPy can use this worker's GPU ({'; '.join(absent)})"
    remedy = how_to_install("cuda")
    if required:
        raise InputError(f"device is 'cuda', but {problem}: {remedy}")
    warn(f"{problem}, so it uses its CPU: {remedy}")
    return CPU


def fastest(engines: list[Engine]) -> Engine:
    """The first, unless there are others and one of them proves faster."""
    try:
        return min(engines, key=trial.seconds) if len(engines) > 1 else engines[0]
    except Exception as error:
        warn(f"the fused kernel is not used, as timing it failed: {_reason(error)}")
        return engines[0]


def fused(device: Device) -> Iterator[Engine]:
    """The fused kernel, in each shape that this card can hold and gets right."""
    if importlib.util.find_spec("triton") is None:
        if sys.platform == "linux":  # Triton is made for no other.
            warn(f"the faster fused kernel needs Triton: {how_to_install('cuda')}")
        return
    try:
        import torch
        from triton import OutOfResources

        from daskdedup.kernels.gpu.closest_fused import closest
        from daskdedup.kernels.gpu.fused import scorers
    except Exception as error:
        warn(f"Triton is installed but does not load: {_reason(error)}")
        return
    # For an older card Triton fails, and prints hundreds of lines about it.
    if torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0):
        warn("the faster fused kernel needs a newer card, of compute capability 8.0 or more")
        return
    for scorer in scorers():
        if not _passes("triton:cuda", engine := Engine(device, scorer, closest), OutOfResources):
            return  # Shapes ascend, so a larger one would fare no better.
        yield engine


def _passes(name: str, engine: Engine, *expected: type[Exception]) -> bool:
    try:
        trial.check(engine)
    except Exception as error:
        if not isinstance(error, expected):
            needs = f"; {_TRITON_NEEDS}" * name.startswith("triton")
            warn(f"{name} failed its check and is not used: {_reason(error)}{needs}")
        return False
    return True


def _reason(error: Exception) -> str:
    # A compiler's message quotes the source first and ends with the cause.
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
