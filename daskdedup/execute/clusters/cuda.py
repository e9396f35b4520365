"""This machine's GPUs: which of them get a worker."""

from daskdedup.errors import InputError
from daskdedup.execute.resources import CUDA_BYTES, local_resources
from daskdedup.kernels.backend import backend
from daskdedup.kernels.gpu.driver import gpus


def gpus_to_use(
    device: str, workers: int | None, memory_limit: str | int | None
) -> tuple[list[str], str]:
    """The card or MIG slice of each worker; or else none, and the reason for the user."""
    if device not in ("auto", "cuda"):
        backend(device)
        return [], ""
    if not (cards := gpus()):
        if device == "cuda":
            backend(device)
        return [], "no GPU is visible"
    if workers is not None and workers > len(cards):
        problem = f"workers is {workers}, and each needs a GPU of its own"
        if device == "cuda":
            raise InputError(f"{problem}: give at most {len(cards)}")
        return [], f"{problem}; to use GPUs, give at most {len(cards)}"
    cards = cards[:workers]
    if device == "auto" and local_resources(len(cards), memory_limit).memory <= CUDA_BYTES:
        return [], "a worker's memory is too small for CUDA"
    return cards, ""
