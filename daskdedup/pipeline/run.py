"""A finished run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from daskdedup.arguments import require_known
from daskdedup.embedding.copies import advice
from daskdedup.execute.keywords import WhereKeywords, where_of
from daskdedup.execute.progress import Progress
from daskdedup.kernels.arrays import Array
from daskdedup.paths import Path
from daskdedup.pipeline.notebook import run_html
from daskdedup.pipeline.selection import Selection
from daskdedup.pipeline.split import Split
from daskdedup.results.result import Result, open_result
from daskdedup.results.selected import choose_size, select
from daskdedup.results.summary import describe, summarise
from daskdedup.splitting.options import split_options
from daskdedup.splitting.stored import find_split, split_name
from daskdedup.store.folder import Folder

if TYPE_CHECKING:
    import dask.array


def open_run(folder: Path) -> "Run":
    """Open a finished run, in any process and with no cluster."""
    return Run(open_result(folder))


@dataclass(frozen=True, repr=False)
class Run:
    """The result of a pipeline, from `Pipeline.run` or `open_run`. `str` gives its summary."""

    _result: Result

    def __repr__(self) -> str:
        summary = self.summary
        return f"<Run {self.path}: {summary['kept']:,} of {summary['rows']:,} rows kept>"

    def __str__(self) -> str:
        manifest = self._result.manifest
        return describe(self.summary, manifest.dedups) + advice(manifest.source)

    def _repr_html_(self) -> str:
        return run_html(self._result)

    @property
    def path(self) -> str:
        """The run folder."""
        return self._result.root.path

    @property
    def rows(self) -> int:
        """How many rows the input had."""
        return self._result.layout.rows

    @property
    def file_rows(self) -> list[int]:
        """How many rows each input file gave, in order: the `blocks` of a stream's `shuffle`.

        An image folder, or an input in memory, counts as one file.
        """
        from daskdedup.export.file_rows import file_rows  # It needs Arrow.

        return [rows for _, rows in file_rows(self._result)]

    @property
    def summary(self) -> dict[str, Any]:
        """Counts, options, recall and timings: what `--json` prints."""
        return summarise(self._result.manifest)

    @property
    def vectors(self) -> "dask.array.Array":
        """Every row's stored vector, lazily. After a `map`, rows removed before it are zeros."""
        import dask.array

        stored, layout = self._result.dataset.vectors, self._result.layout
        meta = np.empty((0, stored.shape[1]), stored.dtype)
        lazy: dask.array.Array = dask.array.from_array(meta)
        if not layout.rows:
            return lazy
        sizes = tuple(stop - start for start, stop in map(layout.bounds, range(layout.blocks)))
        blocks = dask.array.arange(layout.blocks, chunks=1)[:, None]
        lazy = blocks.map_blocks(_read_block, stored, chunks=(sizes, stored.shape[1:]), meta=meta)
        return lazy

    @property
    def centroids(self) -> Array | None:
        """The centroids that `cluster` numbers, or None if no row was clustered."""
        arrays = self._result.clustering
        with self._result.reading():
            return self._result.array(arrays["centroids"]).read().copy() if arrays else None

    def select(
        self, eps: float | None = None, *, count: int | None = None, fraction: float | None = None
    ) -> Selection:
        """The run's own selection, or another. Nothing is searched again.

        `eps` is at most the run's own. `count` or `fraction` keeps exactly that much of the whole
        input: the highest scores go first, and of equal scores the later in priority.
        """
        return Selection(select(self._result, eps, choose_size(eps, count, fraction)))

    def split(
        self,
        sizes: Mapping[str, float],
        *,
        eps: float | None = None,
        seed: int = 0,
        stratify: Any = None,
        duplicates: bool = True,
        search: str = "auto",
        progress: bool = True,
        **where: Unpack[WhereKeywords],
    ) -> Split:
        """Divide the rows into parts of those shares, so that none has a duplicate in another.

        The rows are those that the run kept, and with `duplicates` those that its final dedup
        removed. `eps` is the run's own, or any other. `stratify` names a column, or has a label
        for each row. Rows that would leak may be left out of the smaller parts.

        The parts are searched against each other, on workers chosen as for `Pipeline.run`.
        `search` is "exact", "probe", or "auto", which is exact up to some millions of rows. The
        split is stored with the run, so the same call later needs no workers.
        """
        from daskdedup.splitting.strata import find_strata  # It needs Arrow.

        result, shown = self._result, Progress(progress)
        require_known("split", where, WhereKeywords)
        options = split_options(result, sizes, eps, seed, duplicates, search)
        with result.reading():
            strata = find_strata(result, stratify)
            stored = find_split(result, split_name(result, options, strata.digest))
            if isinstance(stored, Folder):
                from daskdedup.splitting.rounds import make_split  # It needs Dask.

                workers = where_of("split", where)
                stored = make_split(result, stored, options, strata, workers, shown)
        for warning in stored.outcome.warnings:
            shown.warn(warning)
        return Split(result, stored, tuple(map(str, sizes)))


def _read_block(number: Array, stored: Any) -> Array:
    block: Array = stored.read(int(number[0, 0]))
    return block
