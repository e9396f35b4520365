"""Samplers that draw by weight: over rows, or over the datasets of a concatenation."""

import itertools
from typing import Any

from daskdedup import streams
from daskdedup.arguments import require_choice
from daskdedup.errors import InputError
from daskdedup.paths import is_path
from daskdedup.store.tables import open_weight_table
from daskdedup.streams.checks import whole
from daskdedup.streams.weights import Floats, tabulate
from daskdedup.training.sampler import StreamSampler


class DistributedWeightedSampler(StreamSampler):
    """Draws rows in proportion to their weights, `num_samples` an epoch over all ranks.

    `weights` is anything `streams.weighted` takes, or the folder of a weight table. It defaults to
    `dataset.sample_weights`, then `dataset.merged_datapoint_weights`, and is read once.
    `num_samples` defaults to the dataset's length. `method="even"` keeps each row within one of its
    expected count, and `replacement=False` is `method="distinct"`. `drop_last=True` is
    `remainder="drop"`. Draws are in random order whatever `shuffle` says. Given `weights`,
    `dataset` may be left out.

    >>> sampler = DistributedWeightedSampler("abc", weights=[1, 0, 3], num_samples=100)
    >>> set(sampler), sampler.sample_probabilities
    ({0, 2}, array([0.25, 0.  , 0.75]))
    """

    def __init__(
        self,
        dataset: Any = None,
        weights: Any = None,
        num_samples: int | None = None,
        *,
        replacement: bool = True,
        method: str | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
        remainder: str | None = None,
        drop_last: bool = False,
        shuffle: bool = True,
    ) -> None:
        weights = _weights(dataset, weights, "sample_weights", "merged_datapoint_weights")
        self._table = tabulate(open_weight_table(weights) if is_path(weights) else weights)
        if hasattr(dataset, "__len__") and len(self._table) != len(dataset):
            raise InputError(
                f"{len(self._table):,} weights for a dataset of {len(dataset):,} rows: "
                "give one for each row"
            )
        if not replacement and method not in (None, "distinct"):
            raise InputError(f"replacement=False contradicts method={method!r}: give one of them")
        if method is None:
            method = "independent" if replacement else "distinct"
        size = len(self._table) if num_samples is None else whole("num_samples", num_samples, 1)
        super().__init__(
            streams.weighted(self._table, size, method=method),
            num_replicas=num_replicas,
            rank=rank,
            seed=seed,
            remainder=_remainder(remainder, drop_last),
        )
        self.dataset, self.shuffle, self.replacement = dataset, shuffle, method != "distinct"

    @property
    def sample_probabilities(self) -> Floats:
        """The weights, divided by their sum."""
        return self._table.probabilities()


class MixtureSampler(StreamSampler):
    """Mixes the datasets of a concatenation, drawing from each by its weight.

    `weights` has one entry a dataset, and defaults to `dataset.dataset_weights`. `num_samples`
    counts over all ranks and defaults to the total length; with `endless=True` there is no `len`.

    - `method="even"`: no row of a dataset comes twice, on any rank, before all have come once.
    - `method="independent"`: draws with replacement.
    - `shuffle=False`: a fixed round robin, each dataset in order, whatever the method.

    >>> from torch.utils.data import ConcatDataset
    >>> list(MixtureSampler(ConcatDataset([range(4), range(2)]), [1, 1], shuffle=False))
    [0, 4, 1, 5, 2, 4]
    """

    def __init__(
        self,
        dataset: Any,
        weights: Any = None,
        num_samples: int | None = None,
        *,
        method: str = "even",
        shuffle: bool = True,
        endless: bool = False,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
        remainder: str | None = None,
        drop_last: bool = False,
    ) -> None:
        require_choice("method", method, ("even", "independent"), quoted=True)
        if not hasattr(dataset, "datasets"):
            raise InputError(
                f"dataset is a {type(dataset).__name__}, which has no `datasets`: "
                "give a concatenation, such as a torch ConcatDataset"
            )
        if endless and num_samples is not None:
            raise InputError(
                f"endless=True contradicts num_samples={num_samples}: give one of them"
            )
        sizes = [len(part) for part in dataset.datasets]
        starts = list(itertools.accumulate(sizes, initial=0))
        sources = []
        for number, rows in enumerate(map(streams.arange, sizes)):
            rows = rows.shuffle(seed=number) if shuffle and method == "even" else rows
            sources.append(rows.offset(starts[number]))
        size = starts[-1] if num_samples is None else whole("num_samples", num_samples, 1)
        stream = streams.mix(
            sources,
            _weights(dataset, weights, "dataset_weights"),
            None if endless else size,
            method=method if shuffle else "round_robin",
        )
        super().__init__(
            stream,
            num_replicas=num_replicas,
            rank=rank,
            seed=seed,
            remainder=_remainder(remainder, drop_last),
        )
        self.dataset, self.shuffle = dataset, shuffle


def _weights(dataset: Any, weights: Any, *attributes: str) -> Any:
    for found in itertools.chain([weights], (getattr(dataset, name, None) for name in attributes)):
        if found is not None:
            return found
    raise InputError(
        f"dataset is a {type(dataset).__name__} with no {' or '.join(attributes)}: give weights="
    )


def _remainder(remainder: str | None, drop_last: bool) -> str:
    if drop_last and remainder not in (None, "drop"):
        raise InputError(f"drop_last=True contradicts remainder={remainder!r}: give one of them")
    return "drop" if drop_last else "pad" if remainder is None else remainder
