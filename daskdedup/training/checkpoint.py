"""A sampler's checkpoint: one epoch, one global position and the stream's fingerprint."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from daskdedup.errors import InputError, newer_format
from daskdedup.streams.checks import LIMIT, whole

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    """The place from which a sampler resumes.

    All positions before `position` in `epoch` have been read, by one rank or another.
    """

    stream: str
    epoch: int
    position: int
    ranks: int | None = None  # set where the stream depends on their number

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}


def read_checkpoint(state: Any, stream: str, size: int | None, ranks: int | None) -> Checkpoint:
    """The checkpoint in `state`, if it belongs to the stream of this fingerprint and size."""
    keys = list(state) if isinstance(state, Mapping) else []
    if "format" in keys and whole("the checkpoint's format", state["format"], 1) > FORMAT:
        raise newer_format("the checkpoint", state["format"], FORMAT)
    if not {"format", "stream", "epoch", "position"}.issubset(keys):
        found = f"has the keys {keys}" if keys else f"is {state!r:.40}"
        raise InputError(f"the checkpoint {found}: give what state_dict() returned")
    if ranks is not None and state.get("ranks") not in (ranks, None):
        raise InputError(
            f"the checkpoint is of costs balanced over {state['ranks']} ranks, and there are now "
            f"{ranks}: load it once {state['ranks']} ranks have joined, or use set_epoch instead"
        )
    if state["stream"] != stream:
        raise InputError(
            f"the checkpoint is of another stream ({state['stream']}, not {stream}): make the "
            "sampler with the same rows, weights, size and seed, or use set_epoch instead"
        )
    epoch = whole("the checkpoint's epoch", state["epoch"])
    end = LIMIT if size is None else size
    position = whole("the checkpoint's position", state["position"], high=end)
    return Checkpoint(stream, epoch, position, ranks)
