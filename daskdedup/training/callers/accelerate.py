"""Accelerate's `prepare`, which deals a sampler's batches to the ranks itself."""

import sys
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler

from daskdedup.errors import warn
from daskdedup.training.callers.stack import frames, wrappers

_MODULE = "accelerate.data_loader"


@dataclass(frozen=True)
class Division:
    """Each of `world` ranks in turn gets the sampler's next `turn` items.

    If it `fills`, a short last round is completed with the items that the pass began with.
    """

    rank: int
    world: int
    turn: int = 1
    fills: bool = False


def division(sampler: Any) -> Division | None:
    """How the prepared loader that is calling divides what the sampler yields, if it does."""
    for frame in frames(_MODULE):
        caller: Any = frame.f_locals.get("self")
        kind, path = type(caller).__name__, wrappers(caller, sampler)
        if kind == "BatchSamplerShard":
            # One process is how users tell it that their sampler divides the rows.
            return _division(caller, caller, path) if caller.num_processes > 1 else None
        if kind == "DataLoaderDispatcher" and path:
            return _division(caller, caller.state, path)
        prepared = path and getattr(caller, "_is_accelerate_prepared", False)
        if prepared and frame.f_globals["PartialState"]().num_processes > 1:
            return Division(rank=0, world=1)  # the processes all hold parts of one model
    return None


def _division(divider: Any, ranks: Any, path: list[Any]) -> Division:
    rank, world = ranks.process_index, ranks.num_processes
    if path and type(path[-1]) is BatchSampler:
        turn = path[-1].batch_size // (world if divider.split_batches else 1)
    elif path == [divider] and not divider.split_batches:  # the sampler's items are batches
        turn = 1
    else:
        return Division(rank, world)
    fills = getattr(divider, "even_batches", False) and not divider.drop_last
    return Division(rank, world, max(turn, 1), fills)


def check_kept(sampler: Any) -> None:
    """Warn if `prepare` is making a loader anew without this sampler."""
    for frame in frames(_MODULE, function="prepare_data_loader"):
        given = frame.f_locals
        loader = given["dataloader"]
        if loader.batch_sampler is None and (path := wrappers(loader, sampler)):
            divides = given["num_processes"] != 1 and not given["dispatch_batches"]
            if not (divides and len(path) > 1 and isinstance(path[1], BatchSampler)):
                warn(
                    "Accelerate drops the sampler of a loader with batch_size=None: "
                    "leave the loader out of prepare, or give it a batch_size"
                )


def passes(sampler: Any) -> int | None:
    """The number of the pass that a prepared loader is beginning over the sampler, if one is."""
    for frame in frames(_MODULE, function="__iter__"):
        loader = frame.f_locals["self"]
        if hasattr(loader, "iteration") and wrappers(loader, sampler):
            return int(loader.iteration)
    return None


def is_counting() -> bool:
    """Whether `set_epoch` is being given a loader's count of passes, and not a user's choice."""
    calls = [frame.f_code.co_name for frame in frames(_MODULE)]
    return calls[:2] == ["set_epoch", "__iter__"]


def is_ahead(sampler: Any) -> bool:
    """Whether a prepared loader has read more of the sampler than the caller has been given."""
    state = sys.modules.get("accelerate.state")
    if state is None or any(frames(_MODULE)):  # its own checkpoints allow for that
        return False
    reading = state.GradientState().dataloader_references
    return any(wrappers(loader, sampler) and not loader.end_of_dataloader for loader in reading)
