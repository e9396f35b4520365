"""`RecordDataset`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch.utils.data import Dataset

from daskdedup.arguments import require_whole
from daskdedup.errors import InputError
from daskdedup.paths import Path, is_path

if TYPE_CHECKING:
    from daskdedup.pipeline.run import Run


class RecordDataset(Dataset[Any]):
    """The records that a run read, by row number: item `row` is `transform(record)`.

    A record is a dict. `run` is a finished run or its folder. A file is opened when one of its rows
    is first wanted, and is refused if it has changed since the run.

    The last `cache` files are kept ready on a local disk, where all loader workers share them.
    That is in `cache_dir`, which other processes may share too, or else in a temporary folder that
    lasts as long as the dataset.
    """

    def __init__(
        self,
        run: Run | Path,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        *,
        cache: int = 32,
        cache_dir: Path | None = None,
    ) -> None:
        # Here and not above, so that a sampler's users do not wait for Arrow.
        from daskdedup.export.originals import recorded
        from daskdedup.pipeline.run import Run, open_run
        from daskdedup.training.records.cache import ShardCache
        from daskdedup.training.records.folder import FolderRecords
        from daskdedup.training.records.sharded import ShardedRecords

        if not isinstance(run := open_run(run) if is_path(run) else run, Run):
            raise InputError(
                f"run is a {type(run).__name__}: give a finished run or its folder, "
                "and give a selection's stream() to the loader as its sampler"
            )
        if transform is not None and not callable(transform):
            raise InputError(f"transform is {transform!r:.80}: give a function of one record")
        self.transform, self._result = transform, run._result
        shards = ShardCache(require_whole("cache", cache, 1), cache_dir)
        if (records := recorded(self._result)) is None:
            made = "a frame" if self._result.manifest.source.records else "no files of records"
            raise InputError(
                f"the run in {run.path} was made from {made}, so there are none to read: give the "
                "loader a dataset of your own, with an item for each of the run's rows"
            )
        self._records = (
            ShardedRecords(self._result, records, shards)
            if records.root is None
            else FolderRecords(self._result, records.root, records.content)
        )
        self._rows = run.rows

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, row: int) -> Any:
        return self._items([row])[0]

    def __getitems__(self, rows: Iterable[int]) -> list[Any]:
        """A batch of items, for which the missing files are fetched side by side."""
        # A loader calls this alone, and would pass over a subclass's own way of making an item.
        if type(self).__getitem__ is not RecordDataset.__getitem__:
            return [self[row] for row in rows]
        return self._items(rows)

    def __repr__(self) -> str:
        return f"<RecordDataset {self._result.root.path}: {len(self):,} records>"

    @cached_property
    def ids(self) -> Any:
        """The run's ids as an Arrow array, or None if it has none."""
        ids = self._result.ids
        return ids.read(ids.kind) if self._result.manifest.ids else None

    def _items(self, rows: Iterable[int]) -> list[Any]:
        records = self._records.read(list(map(self._row, rows)))
        return records if self.transform is None else list(map(self.transform, records))

    def _row(self, index: int) -> int:
        if not -self._rows <= (row := operator.index(index)) < self._rows:
            raise IndexError(f"there is no row {row:,}: the run has {self._rows:,}")
        return row % self._rows
