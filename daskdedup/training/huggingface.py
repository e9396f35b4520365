"""Give a sampler to transformers' `Trainer`, which has no argument for one."""

from functools import partial
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from daskdedup.errors import InputError
from daskdedup.streams import Stream
from daskdedup.training.sampler import StreamSampler

_KEPT = (
    "collate_fn",
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "worker_init_fn",
)


def use_sampler(trainer: Any, sampler: StreamSampler | Stream) -> None:
    """Make a transformers `Trainer`, or a subclass, train on the rows of a sampler or a stream.

    The trainer keeps its collator and its workers. It also keeps its batch size, unless the sampler
    yields batches. `resume_from_checkpoint` goes on with the rows of an unbroken run.
    """
    if not hasattr(type(trainer), "get_train_dataloader"):
        raise InputError(f"trainer is a {type(trainer).__name__}: give a transformers Trainer")
    if isinstance(trainer.train_dataset, IterableDataset):
        raise InputError("train_dataset is an IterableDataset: give one that is read by row number")
    sampler = sampler if isinstance(sampler, StreamSampler) else StreamSampler(sampler)
    trainer.get_train_dataloader = partial(_loader, trainer, sampler)


def _loader(trainer: Any, sampler: StreamSampler) -> Any:
    usual = type(trainer).get_train_dataloader(trainer)
    batches: Any = sampler
    if sampler._source.width is None:
        batches = BatchSampler(
            sampler, trainer._train_batch_size, trainer.args.dataloader_drop_last
        )
    options = {name: getattr(usual, name) for name in _KEPT}
    return trainer.accelerator.prepare(DataLoader(usual.dataset, batch_sampler=batches, **options))
