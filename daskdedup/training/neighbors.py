"""The batch sampler whose batches hold similar rows: hard negatives for contrastive training."""

import numbers
import os
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskdedup.errors import InputError
from daskdedup.paths import absolute
from daskdedup.sampling.neighbors.files import read_plan, stored_plan
from daskdedup.sampling.neighbors.options import (
    PlanOptions,
    as_sets,
    as_vectors,
    linked_sets,
    plan_options,
)
from daskdedup.store.folder import Folder
from daskdedup.streams import Stream
from daskdedup.streams.hashing import Words, digest
from daskdedup.streams.nodes import Indices, Mask, Node
from daskdedup.training.callers import lightning
from daskdedup.training.progress import Progress
from daskdedup.training.sampler import StreamSampler


@dataclass(frozen=True, eq=False)
class _Planned(Node):
    """Each epoch's plan as a stream of batches. A plan is made when its first batch is read."""

    options: PlanOptions
    sets: Indices | None
    folder: Folder | None
    client: Any
    #: A digest of the vectors, where they alone decide the plans; otherwise None.
    origin: str | None
    vectors: NDArray[Any] | None
    latest: dict[int, Indices] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.options.batches

    @property
    def width(self) -> int:
        return self.options.batch_size

    def rows(self, epochs: Words, positions: Indices) -> Indices:
        rows = np.empty((len(positions), self.width), np.int64)
        for epoch in np.unique(epochs):
            chosen = np.broadcast_to(epochs == epoch, len(positions))
            rows[chosen] = self.plan(int(epoch))[positions[chosen]]
        return rows

    def padding(self, epochs: Words, positions: Indices) -> Mask:
        return positions[:, None] * self.width + np.arange(self.width) >= self.options.rows

    def identity(self) -> tuple[Any, ...]:
        return "neighbors", *astuple(self.options), self.origin

    def describe(self) -> str:
        rows, batch_size, candidates, mode, *_ = astuple(self.options)
        return f"neighbors(<{rows:,} rows>, {batch_size=}, {candidates=}, {mode=})"

    def known(self, epoch: int) -> Indices | None:
        """The epoch's plan, if it has been made."""
        if epoch in self.latest or self.folder is None:
            return self.latest.get(epoch)
        return read_plan(self.folder, epoch, self.options)

    def plan(self, epoch: int) -> Indices:
        if (plan := self.known(epoch)) is None:
            if self.vectors is None:
                raise InputError(
                    f"epoch {epoch} has no plan, and the sampler no vectors: "
                    f"call refresh_neighbors(..., epoch={epoch}) or set_vectors before each epoch"
                )
            make, folder = partial(self._make, epoch), self.folder
            plan = make() if folder is None else stored_plan(folder, epoch, self.options, make)
        self.latest.clear()
        self.latest[epoch] = plan
        return plan

    def _make(self, epoch: int) -> Indices:
        # Here and not above, so that ranks which only read a plan never load Numba or Dask.
        from daskdedup.sampling.neighbors.plan import make_plan

        assert self.vectors is not None
        scratch = self.folder.path if self.folder and self.folder.local else None
        return make_plan(self.vectors, self.options, epoch, self.sets, self.client, scratch)


class NeighborBatchSampler(StreamSampler):
    """Full batches of rows that are near each other by cosine, in a new plan each epoch.

    `vectors` has one row an item: an array, a tensor or the path of a .npy file. It is not
    copied. Give the number of items instead if `refresh_neighbors` will supply the vectors.

    In mode "cover" each row comes once: rows are divided into tight groups of about `candidates`
    (by default two batches), each dealt at random into batches, and the last batch is filled with
    repeats that `is_padding` marks. Mode "anchors" is VideoCLIP's: each batch is a random part of
    the `candidates` nearest neighbours of a random row.

    `duplicates` is a run, its folder, or a label for each row: rows that it links are kept in
    different batches, as far as their number allows. With `folder`, each epoch's first plan is
    stored there and is that epoch's plan from then on. `client` moves the search to Dask. A plan
    does not depend on that, or on the number of ranks, which are dealt whole batches.

    >>> vectors = [[1, 0], [0, 1], [1, 0.1], [0.1, 1]]
    >>> sorted(map(sorted, NeighborBatchSampler(vectors, batch_size=2, candidates=2)))
    [[0, 2], [1, 3]]
    """

    _source: _Planned

    def __init__(
        self,
        vectors: Any,
        batch_size: int,
        candidates: int | None = None,
        *,
        mode: str = "cover",
        duplicates: Any = None,
        folder: str | os.PathLike[str] | None = None,
        client: Any = None,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
        remainder: str = "pad",
    ) -> None:
        held = None if isinstance(vectors, numbers.Integral) else as_vectors(vectors)
        options = plan_options(
            vectors if held is None else len(held), batch_size, candidates, mode, seed
        )
        sets = None if duplicates is None else _sets(duplicates, options.rows)
        options = replace(options, duplicates=None if sets is None else digest(sets))
        place = None if folder is None else Folder(absolute(folder, "folder"))
        origin = digest(held) if held is not None and place is None else None
        stream = Stream(_Planned(options, sets, place, client, origin, held))
        super().__init__(stream, num_replicas=num_replicas, rank=rank, remainder=remainder)
        self.seed, self._refreshed = options.seed, False

    @property
    def batch_size(self) -> int:
        """The rows in each batch."""
        if lightning.is_rebuilding():
            raise AttributeError("batch_size")  # so that it names a remedy, in place of a crash
        return self._source.width

    def set_vectors(self, vectors: Any) -> None:
        """Plan later passes from these vectors, the same on every rank. Stored plans still hold."""
        held, rows = as_vectors(vectors), self._source.options.rows
        if len(held) != rows:
            raise InputError(f"{len(held):,} vectors for {rows:,} rows: give one for each row")
        self._source = replace(self._source, vectors=held, latest={})
        self._refreshed = True

    def _adopt(self, epoch: int, plan: Indices) -> None:
        """Take a plan made elsewhere. The old vectors go, or ranks could plan from stale ones."""
        self._source = replace(self._source, vectors=None, latest={epoch: plan})
        self._refreshed = True

    def _require_same_plan(self, progress: Progress) -> None:
        """Half of one plan and half of another would repeat some rows and miss others."""
        epoch, position = progress.origin.epoch, progress.origin.position
        if 0 < position < self._source.size and self._source.known(epoch) is None:
            folder = self._source.folder
            raise InputError(
                f"the checkpoint is at batch {position:,} of epoch {epoch}, whose plan is not "
                + (f"in {folder.path}: restore it" if folder else "stored: train with folder=")
                + f", or go on from the start of an epoch with set_epoch({epoch + 1})"
            )

    def _begin(self, progress: Progress) -> Iterator[Iterator[Any]]:
        if self._source.origin is None or self._refreshed:
            self._require_same_plan(progress)
        return super()._begin(progress)


def _sets(duplicates: Any, rows: int) -> Indices:
    if isinstance(duplicates, str | os.PathLike):
        from daskdedup.pipeline.run import open_run

        duplicates = open_run(duplicates)
    if hasattr(duplicates, "_selected"):
        raise InputError("duplicates is a selection: give its run")
    if (result := getattr(duplicates, "_result", None)) is None:
        sets = as_sets(duplicates)
    else:
        with result.reading():
            blocks = [result.column("duplicate_of", n) for n in range(result.layout.blocks)]
        sets = linked_sets(np.concatenate([np.empty(0, np.int64), *blocks]))
    if len(sets) != rows:
        raise InputError(
            f"duplicates cover {len(sets):,} rows and the sampler {rows:,}: "
            "give a run over the same rows, or one label for each"
        )
    return sets
