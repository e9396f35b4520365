"""Which rows of a run are kept, and getting that out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from daskdedup.arguments import require_choice, require_share, require_whole
from daskdedup.execute.keywords import WorkerKeywords
from daskdedup.kernels.arrays import Array
from daskdedup.paths import Path
from daskdedup.pipeline.notebook import selection_html
from daskdedup.results import groups
from daskdedup.results.kept_rows import kept_table
from daskdedup.results.selected import Selected
from daskdedup.streams import Stream, of

_WEIGHTS = {"group": groups.group_weights, "cluster": groups.cluster_weights}


@dataclass(frozen=True, repr=False)
class Selection:
    """The rows kept, from `Run.select`. `len` counts them."""

    _selected: Selected

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_selected" not in state:  # A pickle of release 0.1.0.
            fields = (state[name] for name in ("_result", "eps", "_cut", "_count"))
            state = {"_selected": Selected(*fields)}
        vars(self).update(state)

    def __repr__(self) -> str:
        return repr(self._selected)

    def _repr_html_(self) -> str:
        return selection_html(self._selected)

    def __len__(self) -> int:
        return self.kept

    @property
    def eps(self) -> float | None:
        """The eps that the selection stands for, or None if the run has no dedup step.

        For a selection by size, it is one less the lowest score removed.
        """
        return self._selected.eps

    @property
    def kept(self) -> int:
        """How many rows are kept."""
        return self._selected.kept

    @property
    def removed(self) -> int:
        """How many rows are not kept, for any reason."""
        return self._selected.removed

    def export(
        self,
        path: Path,
        *,
        rows: str = "kept",
        eps: Iterable[float] | None = None,
        columns: str | Sequence[str] | None = None,
        dataset: bool | Path | Sequence[Path] | None = False,
        shards: int | None = None,
        copy: bool = False,
        progress: bool = True,
        **where: Unpack[WorkerKeywords],
    ) -> None:
        """Write the "kept", the "removed" or "all" rows, in row order. The file appears whole.

        A .parquet, .csv, .tsv or .jsonl file has each row's id, decision and scores; .txt has one
        id a line; .npy has row numbers. `columns` chooses among a table's columns and the
        source's, and the list `eps` adds one for each of its values.

        With `dataset=True`, or a source, the original records are written instead, on workers
        chosen as for `Pipeline.run`, less its `device`; `shards` is the number of WebDataset tars.
        A folder's images become links, or with `copy` files of their own.
        """
        from daskdedup.export.request import export

        export(self._selected, path, rows, eps, columns, dataset, shards, progress, where, copy)

    def apply(self, data: Any) -> Any:
        """The kept rows of `data`, as the same kind of object and in its own order.

        It is a pandas, Dask, Polars or Arrow frame, a Hugging Face dataset, an array or a list.
        If it has the run's column of ids, rows are matched by that, and otherwise by position. A
        Dask frame stays lazy; it must be in the run's order, which is checked as it is computed.
        """
        from daskdedup.results.apply import apply

        with self._selected.result.reading():
            return apply(self._selected, data)

    def stream(self, dataset: Any = None) -> Stream:
        """The kept rows' numbers, ascending, as a stream over a memory-mapped file.

        With `dataset`, they are its indices, matched by its `ids` or by its column with the name
        of the run's ids. Where neither side has ids, they are matched by position.
        """
        with self._selected.result.reading():
            if dataset is None:
                return of(kept_table(self._selected))
            from daskdedup.results.matching import dataset_stream

            return dataset_stream(self._selected, dataset)

    def groups(self, *, min_size: int = 1) -> Iterator[tuple[int, Array]]:
        """Each kept row, ascending, with the rows that it stands for, itself among them.

        A duplicate belongs to the kept row that following `duplicate_of` leads to. Groups of
        fewer than `min_size` rows are left out.
        """
        return groups.groups(self._selected, require_whole("min_size", min_size, 1))

    def weights(self, by: str = "group", *, power: float = 1.0) -> Array:
        """A float64 weight for every row, for `streams.weighted`; memory-mapped when large.

        By "group", each row of a group weighs one over its size, removed duplicates included. By
        "cluster", each kept row weighs one over the number kept in its cluster. Other rows weigh
        0. A `power` under 1 evens out less: weights are sizes to the power of `-power`.
        """
        require_choice("by", by, _WEIGHTS)
        with self._selected.result.reading():
            return _WEIGHTS[by](self._selected, require_share("power", power))
