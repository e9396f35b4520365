"""Lightning's `Trainer`, which counts batches itself, and Fabric, which counts passes."""

from types import FrameType
from typing import Any

from daskdedup.training.callers.stack import frames

_PACKAGES = "lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric"


def epoch() -> int | None:
    """The epoch that a starting fit will set, too late for the pass that it is beginning now."""
    if (loop := _fit_loop("setup_data")) is None:
        return None
    epochs = loop.epoch_progress.current
    ending = loop.epoch_loop.batch_progress.is_last_batch and epochs.started > epochs.processed
    return int(epochs.processed + ending)


def recount(batches: int, left: int) -> None:
    """Tell a fit that is loading a checkpoint how many of the epoch's batches are left.

    It saved the number that each rank had done, which is wrong for any other number of ranks.
    """
    if (loop := _fit_loop("_load_combined_loader_states")) is None:
        return
    loaders, done = loop._combined_loader, loop.epoch_loop.batch_progress.current
    ends_the_epoch = batches == (min if loaders._mode == "min_size" else max)(loaders.limits)
    if done.ready and ends_the_epoch:
        more = batches - left - done.ready
        for count in "ready", "started", "processed", "completed":
            setattr(done, count, getattr(done, count) + more)


def read_ahead() -> int:
    """The batches that a fit that is saving has not trained on. It holds one if it has no `len`."""
    loop = _fit_loop("on_save_checkpoint")
    return 0 if loop is None else len(getattr(loop._data_fetcher, "batches", ()))


def is_counting() -> bool:
    """Whether `set_epoch` is being given Fabric's count of passes, and not a user's choice."""
    return bool(_call("utilities.data", "_set_sampler_epoch") and _call("wrappers", "__iter__"))


def is_dividing() -> bool:
    """Whether Lightning has wrapped the sampler, to divide what it yields among the ranks."""
    return bool(_call("utilities.distributed", "reset"))


def is_rebuilding() -> bool:
    """Whether Lightning is about to make the batch sampler anew, as if it were torch's."""
    return bool(_call("utilities.data", "_dataloader_init_kwargs_resolve_sampler"))


def _fit_loop(function: str) -> Any:
    frame = _call("loops.fit_loop", function)
    return frame and frame.f_locals["self"]


def _call(module: str, function: str) -> FrameType | None:
    return next(frames(*(f"{package}.{module}" for package in _PACKAGES), function=function), None)
