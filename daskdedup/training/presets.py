"""From datasets to loaders in one call."""

from collections.abc import Callable, Mapping
from typing import Any

from daskdedup import streams
from daskdedup.errors import InputError
from daskdedup.training.balanced import CostBalancedSampler
from daskdedup.training.loader import EpochLoader
from daskdedup.training.sampler import StreamSampler
from daskdedup.training.weighted import DistributedWeightedSampler


def make_loader(
    dataset: Any,
    batch_size: int | None = 1,
    *,
    train: bool = True,
    shuffle: bool | None = None,
    sampler: Any = None,
    collate_fn: Callable[[Any], Any] | None = None,
    num_workers: int = 0,
    pin_memory: bool = False,
    drop_last: bool = False,
    num_replicas: int | None = None,
    rank: int | None = None,
    seed: int = 0,
    **options: Any,
) -> EpochLoader:
    """This rank's loader over a dataset.

    For training, rows are shuffled each epoch and ranks are padded to one length. For evaluation
    each row comes once, in order. `shuffle` overrules either order. `sampler` is a stream or a
    sampler to read instead; one that yields batches can be given as `batch_sampler`.
    `batch_size=None` gives items as the dataset returns them; `drop_last` drops a short last batch.
    Other options go to DataLoader; those that need workers are ignored where there are none.

    >>> list(make_loader(range(3), batch_size=2, train=False))
    [tensor([0, 1]), tensor([2])]
    """
    role = "sampler"
    if (batches := options.pop("batch_sampler", None)) is not None:
        if sampler is not None or batch_size not in (1, None) or drop_last:
            raise InputError(
                "batch_sampler makes the batches: leave out sampler, batch_size and drop_last"
            )
        role, sampler, batch_size = "batch_sampler", batches, 1
    if sampler is None:
        rows = streams.arange(len(dataset))
        sampler = rows.shuffle() if (train if shuffle is None else shuffle) else rows
    elif shuffle:
        raise InputError(
            f"shuffle=True contradicts {role}=, which sets the order: give one of them"
        )
    if isinstance(sampler, streams.Stream):
        remainder = "pad" if train else "uneven"
        sampler = StreamSampler(
            sampler, num_replicas=num_replicas, rank=rank, seed=seed, remainder=remainder
        )
    elif (num_replicas, rank, seed) != (None, None, 0):
        raise InputError(
            f"sampler is a {type(sampler).__name__}, which has its own num_replicas, rank and "
            "seed: give them to the sampler"
        )
    if not num_workers:
        for name in "multiprocessing_context", "persistent_workers", "prefetch_factor":
            options.pop(name, None)
    options[role] = sampler
    return EpochLoader(
        dataset,
        batch_size=batch_size,
        collate_fn=_unchanged if collate_fn is None and batch_size is None else collate_fn,
        num_workers=num_workers,
        pin_memory=pin_memory,
        drop_last=drop_last and batch_size is not None,
        **options,
    )


def make_loaders(
    train_dataset: Any,
    eval_datasets: Mapping[str, Any] | None = None,
    *,
    weights: Any = None,
    num_samples: int | None = None,
    replacement: bool = True,
    costs: Mapping[str, Any] | None = None,
    key: str = "num_tokens",
    power: float = 1,
    batch_size: int | None = None,
    drop_last: bool = False,
    num_replicas: int | None = None,
    rank: int | None = None,
    seed: int = 0,
    **options: Any,
) -> tuple[EpochLoader, dict[str, EpochLoader]]:
    """A weighted training loader, and a cost-balanced loader for each evaluation dataset.

    `weights`, `num_samples` and `replacement` go to `DistributedWeightedSampler`. A dataset's costs
    are `costs[name]`, else the column `key` of its `indices_list`; with neither, its rows count as
    equal. Items come unbatched unless `batch_size` is given, and `drop_last` is for training only.
    Other options go to `make_loader`.
    """
    datasets, costs = {} if eval_datasets is None else eval_datasets, costs or {}
    if not isinstance(datasets, Mapping):
        raise InputError(f"eval_datasets is a {type(datasets).__name__}: give a dict of datasets")
    if unknown := [name for name in costs if name not in datasets]:
        raise InputError(f"costs are given for {unknown}: name some of {list(datasets)}")
    place: dict[str, Any] = {"num_replicas": num_replicas, "rank": rank, "seed": seed}
    draws = DistributedWeightedSampler(
        train_dataset, weights, num_samples, replacement=replacement, **place
    )
    train = make_loader(train_dataset, batch_size, sampler=draws, drop_last=drop_last, **options)
    evaluation = {}
    for name, dataset in datasets.items():
        sampler: StreamSampler
        if name in costs:
            sampler = CostBalancedSampler(costs[name], power=power, **place)
        elif hasattr(dataset, "indices_list"):
            sampler = CostBalancedSampler(dataset, key, power, **place)
        else:
            sampler = StreamSampler(streams.arange(len(dataset)), remainder="uneven", **place)
        if sampler.num_samples != len(dataset):
            raise InputError(
                f"{sampler.num_samples:,} costs for the {len(dataset):,} rows of {name!r}: "
                "give one for each row"
            )
        evaluation[name] = make_loader(dataset, batch_size, sampler=sampler, **options)
    return train, evaluation


def _unchanged(item: Any) -> Any:
    """Leave an item as it is. Spawned workers could not unpickle a lambda that did so."""
    return item
