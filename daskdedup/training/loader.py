"""A DataLoader that counts epochs and checkpoints what the trainer has been given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from daskdedup import streams
from daskdedup.errors import InputError, warn
from daskdedup.training.callers import lightning
from daskdedup.training.checkpoint import Checkpoint
from daskdedup.training.progress import Progress
from daskdedup.training.sampler import StreamSampler


@dataclass(eq=False)
class _Delivery:
    """How much of a pass the trainer has had."""

    progress: Progress
    batches: int = 0
    exhausted: bool = False


def _require_batched_once(batch_size: int | None, sampler: Any, batch_sampler: Any) -> None:
    """torch would stack batches of batches in silence, or fail on a row that is no batch."""
    if isinstance(batch_sampler, StreamSampler) and batch_sampler._source.width is None:
        raise InputError("batch_sampler yields single rows: give it as sampler=, with a batch_size")
    batched = isinstance(sampler, StreamSampler) and sampler._source.width is not None
    if batched and batch_sampler is None and batch_size is not None:
        raise InputError("sampler yields batches: give it as batch_sampler=, with no batch_size")


class EpochLoader(DataLoader[Any]):
    """A DataLoader whose every pass is the next epoch, unless `set_epoch` has chosen one.

    It takes DataLoader's arguments. With no sampler it shards the dataset over the ranks, shuffled
    by `seed` if `shuffle` is set. `state_dict` counts the batches handed out, not those that the
    workers have read ahead. Samplers from elsewhere get their epochs too, but no checkpoints.

    >>> loader = EpochLoader(range(6), batch_size=2)
    >>> next(iter(loader)), loader.state_dict()["position"]
    (tensor([0, 1]), 2)
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        *args: Any,
        seed: int = 0,
        **options: Any,
    ) -> None:
        if isinstance(dataset, IterableDataset):
            raise InputError(
                f"dataset is a {type(dataset).__name__}, an IterableDataset: "
                "give one with __getitem__ and __len__"
            )
        if sampler is None and batch_sampler is None:
            rows = streams.arange(len(dataset))
            sampler, shuffle = rows.shuffle() if shuffle else rows, None
        own = sampler if batch_sampler is None else batch_sampler
        if not hasattr(own, "__iter__") and not hasattr(own, "__getitem__"):
            raise InputError(
                f"the sampler is a {type(own).__name__}, which yields no indices: "
                "give a sampler or a stream, such as selection.stream()"
            )
        if not isinstance(own, streams.Stream) and seed not in (0, getattr(own, "seed", 0)):
            raise InputError(
                f"seed is {seed}, but a {type(own).__name__} has its own: give it to the sampler"
            )
        sampler, batch_sampler = (
            StreamSampler(given, seed=seed) if isinstance(given, streams.Stream) else given
            for given in (sampler, batch_sampler)
        )
        _require_batched_once(batch_size, sampler, batch_sampler)
        super().__init__(dataset, batch_size, shuffle, sampler, batch_sampler, *args, **options)
        if isinstance(inner := getattr(batch_sampler, "sampler", None), StreamSampler):
            # Lightning looks only here to see that ranks are served.
            # torch refuses to set the attribute once the loader is made.
            vars(self)["sampler"] = inner
        # The sampler that has the epochs, and how many of its items make a batch.
        given = self.sampler if self.batch_sampler is None else self.batch_sampler
        self._epochs: Any = given
        self._per_batch, self._drops = 1, False
        if type(given) is BatchSampler:  # a subclass may batch in its own way
            self._epochs, self._per_batch = given.sampler, given.batch_size
            self._drops = given.drop_last
        self._last: int | None = None  # the epoch of the latest pass
        self._asked: int | None = None  # for a sampler from elsewhere
        self._opened: Checkpoint | None = None  # the loaded checkpoint, once iter() has seen it
        self._delivery: _Delivery | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, so `range(loader.epoch, epochs)` goes on after a load."""
        sampler = self._epochs
        if isinstance(sampler, StreamSampler):
            if sampler._asked:
                return sampler.epoch
            if (resume := sampler._resume) is not None:
                return resume.epoch + (resume.position == sampler.num_samples)
        elif self._asked is not None:
            return self._asked
        current: int = getattr(self._epoch_holder(), "epoch", self._last or 0)
        return current + (current == self._last)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Calling the sampler's `set_epoch` does the same."""
        self._asked = epoch
        if (holder := self._epoch_holder()) is not None:
            holder.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._opened = getattr(self._epochs, "_resume", None)
        return _Batches(self)

    def __len__(self) -> int:
        """Batches in the next pass: between a load and `iter()`, those left in the epoch."""
        sampler = self._epochs
        if not isinstance(sampler, StreamSampler) or sampler._resume is None:
            return super().__len__()
        # Lightning asks after iter(), and applies the answer to every epoch.
        if sampler._resume is self._opened or self.epoch != sampler._resume.epoch:
            return self._count(sampler._pass_from(sampler._start(self.epoch)))
        return super().__len__()

    @property
    def batches_left(self) -> int:
        """Batches that this rank has yet to read in the epoch of `state_dict`."""
        sampler = self._sampler()
        return self._count(sampler._pass_from(sampler._read(self.state_dict())))

    def is_padding(self) -> NDArray[np.bool_]:
        """True for each item of the latest batch that is padding, to be left out of metrics."""
        self._sampler()
        if self._delivery is None or not self._delivery.batches:
            raise InputError("the loader has given no batch yet: call is_padding inside the loop")
        progress, start = self._delivery.progress, (self._delivery.batches - 1) * self._per_batch
        batch = streams.Stream(progress.shard).epoch(progress.origin.epoch)[start:]
        mask = batch[: self._per_batch].is_padding()
        return mask[0, : len(batch[0])] if progress.shard.width else mask

    def state_dict(self) -> dict[str, Any]:
        """The sampler's checkpoint after the batches handed out. Save that of rank 0."""
        sampler, delivery = self._sampler(), self._delivery
        latest = sampler._latest
        if latest and not delivery and sampler._passes is not None:
            warn(
                "Accelerate reads a copy of this loader, so its checkpoint is an epoch's start: "
                "leave it out of prepare, or save sampler.state_dict(consumed=steps * batch_size)",
                stacklevel=2,
            )
        if not (delivery and latest and latest.origin.epoch == delivery.progress.origin.epoch):
            # No pass has begun, or set_epoch or a load has moved the sampler on since.
            return sampler._next_pass().origin.to_dict()
        if delivery.exhausted:
            return delivery.progress.end().to_dict()
        if self.num_workers and not getattr(self, "in_order", True):
            raise InputError("with in_order=False only a finished epoch has a checkpoint: unset it")
        least = self._per_batch if self._drops else 1
        batches = delivery.batches - lightning.read_ahead()
        return delivery.progress.after(batches * self._per_batch, least).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a checkpoint; from an epoch's end, with the next epoch."""
        sampler = self._sampler()
        sampler.load_state_dict(state)
        self._delivery = None
        if sampler.num_samples is not None:
            lightning.recount(self._count(sampler._pass_from(sampler._start(0))), self.batches_left)

    def _sampler(self) -> StreamSampler:
        if not isinstance(self._epochs, StreamSampler):
            raise InputError(
                f"a {type(self._epochs).__name__} has no checkpoints or padding marks: "
                "use a sampler of daskdedup.training"
            )
        return self._epochs

    def _epoch_holder(self) -> Any:
        candidates = self._epochs, getattr(self._epochs, "sampler", None)
        return next((found for found in candidates if hasattr(found, "set_epoch")), None)

    def _count(self, progress: Progress) -> int:
        full, short = divmod(len(streams.Stream(progress.shard)), self._per_batch)
        return full + (short > 0 and not self._drops)

    def _begin(self) -> tuple[Iterator[Any], _Delivery | None]:
        self._last = self.epoch
        self.set_epoch(self._last)
        self._asked = None
        if isinstance(self._epochs, StreamSampler):
            self._delivery = _Delivery(self._epochs._next_pass())
        return super().__iter__(), self._delivery


class _Batches:
    """A pass that picks its epoch at the first batch: Lightning sets it only after `iter()`.

    Not a generator, which could not go on after a dataset's exception as torch's iterators do.
    """

    def __init__(self, loader: EpochLoader) -> None:
        self._loader = loader
        self._batches: Iterator[Any] | None = None
        self._delivery: _Delivery | None = None
        self._tried = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches, self._delivery = self._loader._begin()
        if self._delivery is None:
            return next(self._batches)
        self._tried += 1
        try:
            batch = next(self._batches)
        except StopIteration:
            self._delivery.exhausted = True
            raise
        # A batch that failed counts once the trainer has gone past it.
        self._delivery.batches = self._tried
        return batch
