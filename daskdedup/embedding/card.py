"""A model on a worker's GPU: whether it can go there, and the turns that threads take at it.

Every thread of a worker reads, decodes and tokenizes. They share one copy of the model, and only
two at a time may call it, so the card holds the activations of two batches at most.
"""

import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from daskdedup.embedding.encoder import Encoder
from daskdedup.errors import InputError
from daskdedup.kernels.gpu import driver, fallbacks

Encode = Callable[[list[Any]], Any]

# One batch is copied while the other is computed.
_TURNS = threading.Semaphore(2)


def place(device: str) -> str:
    """Where this worker's model goes, "cpu" or "cuda", for a cluster's `device`."""
    if not _offered(device):
        return "cpu"
    if not (fault := _fault()):
        return "cuda"
    if device == "auto":
        return "cpu"
    raise InputError(f"device is {device!r}, and {fault}, or choose cpu or auto")


def note_fallback(device: str) -> None:
    """Warn if this worker has a GPU for a cluster's `device`, and a model cannot use it."""
    if _offered(device) and (fault := _fault()):
        fallbacks.warn(f"the model runs on the CPU, as {fault}", lasting=False)


def _offered(device: str) -> bool:
    return device.endswith("cuda") or (device == "auto" and driver.gpu_count() > 0)


@cache
def _fault() -> str | None:
    """Why torch cannot compute on the GPU, with the remedy.

    It calls a card available even if it has no code for it, or if another process has filled it.
    """
    try:
        import torch
    except ImportError:
        return None  # The model is the user's own function, which finds its own way.
    if not torch.cuda.is_available():
        problem = f"torch {torch.__version__} cannot use CUDA on this worker"
        return f"{problem}: install a CUDA build of torch"
    # These products are exact at any precision that torch may choose.
    square = torch.arange(64.0).reshape(8, 8)
    try:
        held = square.cuda()
        if not torch.equal((held @ held).cpu(), square @ square):
            raise ArithmeticError("a product is wrong")
    except Exception as error:  # A broken CUDA installation raises all kinds.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        remedy = "see that it is free, and that this build of torch supports it"
        return f"this worker's GPU failed its check ({reason}): {remedy}"
    return None


def placed(encoder: Encoder, device: str, module: Any = None) -> Encoder:
    """The encoder of a model that was put on `device`. On a card, its calls take turns.

    If the encoder tokenizes too, give its torch `module`: a turn then covers only that.
    """
    if device != "cpu" and module is not None:
        module.register_forward_pre_hook(_take_turn, prepend=True)
        module.register_forward_hook(lambda *_: _TURNS.release(), always_call=True)
    elif device != "cpu":
        encoder = replace(encoder, encode=partial(_in_turn, encoder.encode))
    return replace(encoder, device=device)


def _take_turn(*_: Any) -> None:
    _TURNS.acquire()


def _in_turn(encode: Encode, batch: list[Any]) -> Any:
    with _TURNS:
        return encode(batch)


def in_turn_if_on_card(function: Encode) -> Encode:
    """A user's function takes turns, until a call shows that it leaves the card alone."""
    on_card = True

    def call(batch: list[Any]) -> Any:
        nonlocal on_card
        if not on_card:
            return function(batch)
        with _TURNS:
            before, vectors = _allocations(), function(batch)
            on_card = _allocations() > before
        return vectors

    return call


def _allocations() -> int:
    """How often torch has asked for the card's memory. Asking this does not start CUDA."""
    torch = sys.modules.get("torch")
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0) if torch else 0
