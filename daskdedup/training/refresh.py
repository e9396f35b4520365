"""Embed the training set on all ranks, and plan an epoch of neighbour batches from that."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from daskdedup import streams
from daskdedup.errors import DaskdedupError, InputError
from daskdedup.streams.checks import whole
from daskdedup.training.neighbors import NeighborBatchSampler
from daskdedup.training.presets import make_loader
from daskdedup.training.sampler import StreamSampler

_Embed = Callable[[Any, Any], torch.Tensor]
_Plan = NDArray[np.int64]


def refresh_neighbors(
    sampler: NeighborBatchSampler,
    model: torch.nn.Module,
    dataset: Any,
    embed: _Embed,
    *,
    epoch: int,
    clips: bool = False,
    batch_size: int | None = None,
    **options: Any,
) -> None:
    """Set the sampler to `epoch`, with a plan from the model as it is now. Call it on every rank.

    Each rank runs `embed(model, batch)`, which gives one vector an item, over its share of
    `dataset`: in eval mode, with no gradients, and with the batch's tensors on the model's device
    and its floats in the model's dtype. Modes are restored. Rank 0 plans and tells the others. If
    the epoch has a plan already, as after a restart, that is used and nothing is embedded.

    With `clips`, tensors of shape [batch, clips, ...] reach `embed` as [batch * clips, ...], and
    an item's vectors are averaged. `batch_size` (by default the sampler's) and other options, such
    as `collate_fn` and `num_workers`, go to `make_loader`.
    """
    if not isinstance(sampler, NeighborBatchSampler):
        raise InputError(f"sampler is a {type(sampler).__name__}: give a NeighborBatchSampler")
    planned = sampler._source
    if len(dataset) != planned.options.rows:
        raise InputError(
            f"the dataset has {len(dataset):,} items and the sampler {planned.options.rows:,} "
            "rows: give the dataset that the sampler indexes"
        )
    size = sampler.batch_size if batch_size is None else whole("batch_size", batch_size, 1)
    ranks = _Ranks.of(model)
    sampler.set_epoch(epoch)

    def stored() -> _Plan | None:
        sampler._require_same_plan(sampler._next_pass())
        # A plan held only in memory gives way to a new one, unless its epoch is under way.
        resumed = sampler._next_pass().origin.position > 0
        return planned.known(sampler.epoch) if planned.folder or resumed else None

    if (plan := ranks.from_first(stored)) is None:
        with _evaluating(model):
            vectors = _embed_all(model, dataset, embed, clips, size, options, ranks)
        fresh = dataclasses.replace(planned, vectors=vectors, latest={})
        plan = ranks.from_first(lambda: fresh.plan(sampler.epoch))
    assert plan is not None
    sampler._adopt(sampler.epoch, plan)


@dataclasses.dataclass(frozen=True)
class _Ranks:
    """The process group, or one process. `device` is where its collectives want tensors."""

    rank: int = 0
    world: int = 1
    device: torch.device | None = None

    @classmethod
    def of(cls, model: torch.nn.Module) -> Self:
        if not (dist.is_available() and dist.is_initialized()):
            return cls()
        # Such as "cpu:gloo,cuda:nccl". NCCL alone takes no tensor on the CPU.
        kinds = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]
        device = _placement(model)[0]
        if "cpu" in kinds or device.type not in kinds:
            device = torch.device("cpu" if "cpu" in kinds else kinds[0])
        return cls(dist.get_rank(), dist.get_world_size(), device)

    def gather(self, vectors: torch.Tensor) -> torch.Tensor | None:
        """On rank 0, every rank's vectors, interleaved as positions were dealt."""
        if self.world == 1:
            return vectors
        vectors = vectors.to(self.device).contiguous()
        parts = None if self.rank else [torch.empty_like(vectors) for _ in range(self.world)]
        dist.gather(vectors, parts)
        return None if parts is None else torch.stack(parts, dim=1).flatten(0, 1)

    def from_first(self, work: Callable[[], _Plan | None]) -> _Plan | None:
        """What `work()` gives on rank 0. If it fails there, every rank raises and none waits."""
        if self.world == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            if self.rank == 0:
                outcome[0] = work()
        except Exception as error:
            ours = isinstance(error, DaskdedupError)
            outcome[0] = error if ours else DaskdedupError(f"rank 0 could not plan: {error!r}")
            raise
        finally:
            dist.broadcast_object_list(outcome, device=self.device)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        plan: _Plan | None = outcome[0]
        return plan


def _placement(model: torch.nn.Module) -> tuple[torch.device, torch.dtype | None]:
    """The device of the model's first tensor, and the dtype of its first of floats."""
    tensors = list(itertools.chain(model.parameters(), model.buffers()))
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), None)
    return tensors[0].device if tensors else torch.device("cpu"), dtype


@contextlib.contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    # Each module's own mode, since a frozen part may be in eval mode within a training model.
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        # The generator too: a restart that finds a stored plan embeds nothing, and draws nothing.
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        # Parents first. `train` and not the flag, since modules such as LoRA layers act on it.
        for module, mode in modes:
            if module.training != mode:
                module.train(mode)


def _embed_all(
    model: torch.nn.Module,
    dataset: Any,
    embed: _Embed,
    clips: bool,
    batch_size: int,
    options: dict[str, Any],
    ranks: _Ranks,
) -> NDArray[np.float32] | None:
    """Every item's vector, on rank 0. Padding keeps ranks in step, as a sharded model needs."""
    (device, dtype), rows = _placement(model), len(dataset)
    shard = StreamSampler(streams.arange(rows), num_replicas=ranks.world, rank=ranks.rank)
    vectors, done, left = None, 0, len(shard)

    def move(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(device, dtype if tensor.is_floating_point() else None)

    for batch in make_loader(dataset, batch_size, sampler=shard, **options):
        items, batch = min(batch_size, left), _map_tensors(move, batch)
        batch, each = _flatten_clips(batch, items) if clips else (batch, 1)
        found = ranks.gather(_averaged(embed(model, batch), items, each))
        left -= items
        if found is not None:
            vectors = np.empty((rows, found.shape[1]), np.float32) if vectors is None else vectors
            real = found[: rows - done].cpu().numpy()
            vectors[done : done + len(real)] = real
            done += len(real)
    if left:
        raise InputError("the loader left items out: every item needs a vector, so unset drop_last")
    return vectors


def _averaged(output: Any, items: int, clips: int) -> torch.Tensor:
    if isinstance(output, np.ndarray):
        output = torch.tensor(output)
    if not isinstance(output, torch.Tensor) or output.ndim != 2 or len(output) != items * clips:
        shape = getattr(output, "shape", None)
        found = f"a {type(output).__name__}" if shape is None else f"shape {tuple(shape)}"
        raise InputError(
            f"embed returned {found} for {items} items: return a tensor of shape "
            f"({items * clips}, width)" + (", or set clips=True" if clips == 1 else "")
        )
    return output.detach().float().reshape(items, clips, output.shape[1]).mean(dim=1)


def _flatten_clips(batch: Any, items: int) -> tuple[Any, int]:
    """The batch with one row a clip, and the clips an item, going by its tensor of most axes."""
    tensors: list[torch.Tensor] = []
    _map_tensors(tensors.append, batch)
    shapes = [tensor.shape for tensor in tensors if tensor.ndim > 1 and len(tensor) == items]
    if not shapes:
        raise InputError(
            f"clips is set, and the batch has no tensor of shape [{items}, clips, ...]"
        )
    clips = max(shapes, key=len)[1]

    def flatten(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[:2] == (items, clips):
            return tensor.flatten(0, 1)
        # What an item has once, such as its label, goes with each of its clips.
        return tensor.repeat_interleave(clips, dim=0) if tensor.shape[:1] == (items,) else tensor

    return _map_tensors(flatten, batch), clips


def _map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """The same nest of lists, tuples, mappings and dataclasses, with `function` of each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        # A copy keeps the type, such as that of a tokenizer's output.
        mapped = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for name, inner in value.items():
            mapped[name] = _map_tensors(function, inner)
        return mapped
    if isinstance(value, list | tuple):
        parts = [_map_tensors(function, inner) for inner in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        changes = {name: _map_tensors(function, getattr(value, name)) for name in names}
        return dataclasses.replace(value, **changes)
    return value
