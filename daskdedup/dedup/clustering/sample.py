"""Samples: the living rows whose hash falls in an interval, gathered span by span."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.execute.stage import Facts, Stage
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import uniform
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join
from daskdedup.store.dataset import Dataset, light_spans
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record


@dataclass(frozen=True)
class Picked:
    """The share `rate` of the rows by their hash for a purpose, less the share `after`."""

    rate: float
    seed: int
    purpose: str
    after: float = 0

    def __call__(self, rows: Array) -> Array:
        draws = uniform(rows, self.seed, self.purpose)
        picked: Array = (self.after <= draws) & (draws < self.rate)
        return picked


@dataclass(frozen=True)
class Sample:
    """One record a unit, with `row` and the arrays asked for, in row order."""

    folder: Folder
    sizes: tuple[int, ...]
    digest: str

    def records(self, units: range | None = None) -> Iterator[Record]:
        for unit in range(len(self.sizes)) if units is None else units:
            yield read_record(self.folder, unit)


def draw(
    stage: Stage,
    dataset: Dataset,
    arrays: dict[str, StoredArray],
    pick: Picked,
    among: Callable[[int], Array] | None = None,
) -> Sample:
    """Store a sample of the living rows, or of those that `among` flags in each block."""
    work = partial(_draw, dataset, arrays, pick, among)
    # With `among`, a sample is small enough for a few units to draw it.
    spans = light_spans(dataset.layout) if among else dataset.layout.spans()
    done = stage.run([partial(work, span) for span in spans])
    return Sample(stage.folder, tuple(facts["rows"] for facts in done.facts), done.digest)


def _draw(
    dataset: Dataset,
    arrays: dict[str, StoredArray],
    pick: Picked,
    among: Callable[[int], Array] | None,
    span: range,
    output: Output,
) -> Facts:
    def picked(block: int) -> Record:
        start = dataset.layout.bounds(block)[0]
        living = np.flatnonzero(among(block)) if among else dataset.living(block)
        taken = living[pick(start + living)]
        return {"row": start + taken, **{name: a.read(block)[taken] for name, a in arrays.items()}}

    record = join(map(picked, span))
    output.record(record)
    return {"rows": len(record["row"])}
