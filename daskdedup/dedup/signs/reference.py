"""Comparing a dataset of signs with a reference of signs."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY
from daskdedup.dedup.clustering.sample import Picked
from daskdedup.dedup.estimate.bits import Bands, Load, choose_bands
from daskdedup.dedup.estimate.budget import BitShape
from daskdedup.dedup.recall.wider import affordable
from daskdedup.dedup.signs.packed import store_bits
from daskdedup.dedup.signs.units import Comparison, Side
from daskdedup.execute.stage import Runner
from daskdedup.kernels.bits import most_differing
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record
from daskdedup.store.dataset import Dataset

# A row that a reference should have removed costs more than a duplicate that stays.
_RECALL = 0.9999


def _load(dataset: Dataset, reference: Dataset, eps: float) -> Load:
    rows, keys, width = dataset.alive, reference.alive, dataset.width
    return Load(rows + keys, keys, rows * keys, width, most_differing(eps, width))


def _bands(dataset: Dataset, reference: Dataset, eps: float) -> Bands | None:
    return choose_bands(_load(dataset, reference, eps), "auto", _RECALL)


def least_recall(dataset: Dataset, reference: Dataset, eps: float) -> float | None:
    """The chance that a match right at eps is found, or None if every pair is covered."""
    bands = dataset.kind == reference.kind == "signs" and _bands(dataset, reference, eps)
    return _RECALL if bands and bands.number else None


def preview_rate(dataset: Dataset, reference: Dataset, eps: float) -> float:
    """The share of the rows that can be compared with the reference at the wider `eps`."""
    row_cost = reference.alive * _load(dataset, reference, eps).pair_cost()
    return affordable(dataset, row_cost, row_cost)


@dataclass(frozen=True)
class PackedPair:
    """A dataset and a reference, each with its rows as bits."""

    dataset: Dataset
    reference: Dataset
    ours: StoredArray
    theirs: StoredArray

    @classmethod
    def of(cls, runner: Runner, dataset: Dataset, reference: Dataset) -> "PackedPair":
        bits = (store_bits(runner, side, scratch=True) for side in (dataset, reference))
        return cls(dataset, reference, *bits)

    def comparison(self, eps: float, only: Picked | None = None) -> Comparison:
        """The search of all the rows, or the exact search of `only` some."""
        dataset, reference = self.dataset, self.reference
        # Our rows are later than every key, so that each meets them all.
        queries = partial(_rows, dataset, self.ours, QUERY, reference.layout.rows, only)
        keys = partial(_rows, reference, self.theirs, KEY, 0, None)
        sides = (
            Side(reference.layout, reference.alive, keys),
            Side(dataset.layout, dataset.alive, queries),
        )
        longer = max(dataset.layout, reference.layout, key=lambda layout: layout.block)
        shape = BitShape(longer, dataset.width, 1)
        bands = None if only else _bands(dataset, reference, eps)
        return Comparison(sides, shape, 0, most_differing(eps, dataset.width), bands, seed=0)


def _rows(
    dataset: Dataset, bits: StoredArray, role: int, first: int, only: Picked | None, block: int
) -> Record:
    start, living = dataset.layout.bounds(block)[0], dataset.living(block)
    living = living[only(start + living)] if only else living
    return {
        "row": start + living,
        "bits": bits.read(block).take(living, axis=0),
        "order": (first + start + living).astype(np.uint64)[:, None],
        "role": np.full(len(living), role, np.uint8),
    }
