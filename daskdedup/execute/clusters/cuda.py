"""This machine's GPUs: whether to use them, and a cluster with one worker for each."""

import importlib.util
import logging
from contextlib import AbstractContextManager
from functools import partial

from distributed import Client

from daskdedup.errors import InputError
from daskdedup.execute.clusters.dashboard import LOOPBACK, PRIVATE_ADDRESS
from daskdedup.execute.clusters.local import started
from daskdedup.execute.resources import Resources
from daskdedup.extras import how_to_install
from daskdedup.kernels.backend import backend
from daskdedup.kernels.gpu.driver import gpu_count


def has_dask_cuda() -> bool:
    return importlib.util.find_spec("dask_cuda") is not None


def gpus_to_use(device: str, workers: int | None) -> tuple[int, str]:
    """How many GPU workers to start, and what the user should know about that number."""
    if device not in ("auto", "cuda"):
        backend(device)
        return 0, ""
    if not (gpus := gpu_count()):
        if device == "cuda":
            backend(device)
        return 0, "no GPU is visible"
    usable = gpus if has_dask_cuda() else 1
    if workers is not None and workers > usable:
        problem = f"workers is {workers}, and each needs a GPU of its own"
        remedy = how_to_install("cuda") if workers <= gpus else f"give at most {gpus}"
        if device == "cuda":
            raise InputError(f"{problem}: {remedy}")
        return 0, f"{problem}; to use GPUs, {remedy}"
    # Where dask-cuda starts the workers, they decide: this process must not start CUDA.
    if not has_dask_cuda() and backend(device).name == "cpu":
        return 0, "neither torch nor CuPy can use the GPU"
    if workers is None and usable < gpus:
        return usable, f"on 1 of {gpus} GPUs; to use all, {how_to_install('cuda')}"
    return workers or usable, ""


def cuda_client(resources: Resources, profile: bool) -> AbstractContextManager[tuple[Client, str]]:
    """Start one worker on each of the first visible GPUs; give the client and the dashboard."""
    try:
        dask_cuda = importlib.import_module("dask_cuda")
    except ImportError as error:
        raise InputError(f"dask-cuda does not import ({error}): {how_to_install('cuda')}") from None
    make = partial(
        dask_cuda.LocalCUDACluster,
        n_workers=resources.workers,
        threads_per_worker=resources.threads,
        memory_limit=resources.memory,
        # Units hand back nothing worth spilling, from the device or from memory.
        data={},
        device_memory_limit=None,
        host=LOOPBACK,
        security=True,
        dashboard_address=PRIVATE_ADDRESS,
        worker_dashboard_address=PRIVATE_ADDRESS,
        silence_logs=logging.CRITICAL,
    )
    return started(make, processes=True, profile=profile)
