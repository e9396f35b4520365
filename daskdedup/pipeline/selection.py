"""Which rows of a run are kept, and getting that out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from daskdedup.arguments import require_choice, require_share, require_whole
from daskdedup.dedup.options import Size
from daskdedup.errors import InputError
from daskdedup.execute.keywords import WorkerKeywords
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.paths import Path
from daskdedup.results import groups
from daskdedup.results.cuts import Cut, Scored, cut_at, eps_of
from daskdedup.results.result import Result
from daskdedup.store.dataset import is_kept

if TYPE_CHECKING:
    from daskdedup.streams import Stream

_WEIGHTS = {"group": groups.group_weights, "cluster": groups.cluster_weights}


def select(result: Result, eps: float | None, size: Size | None = None) -> "Selection":
    dedup = result.dedup or {}
    own = Selection(result, dedup["size"]["eps"] if dedup.get("size") else dedup.get("eps"))
    if size is not None:
        return own if size.of(result.layout.rows) == own.kept else _sized(result, size)
    if eps is None or ((eps := require_share("eps", eps)) == own.eps and not dedup.get("size")):
        return own
    _require_choosable(result, f"eps {eps:g}")
    if threshold(eps) < threshold(dedup["eps"]):
        raise InputError(
            f"eps is {eps:g}, and the run scored duplicates only up to {dedup['eps']:g}: "
            f"choose at most that, or run dedup again with eps {eps:g}"
        )
    return Selection(result, eps, cut_at(eps)) if dedup["arrays"] else Selection(result, eps)


def _require_choosable(result: Result, choice: str) -> None:
    if result.dedup is None:
        raise InputError("the run has no dedup step, so there is no eps or size to choose")
    if result.dedup["rule"] == "greedy":
        raise InputError(
            f"the run used the greedy rule, whose survivors hold for eps {result.dedup['eps']:g} "
            'only: run dedup again with another eps, or with rule "earlier" to choose afterwards'
        )
    if not result.manifest["ends_with_dedup"]:
        raise InputError(
            "another selection would bring back rows that the steps after dedup never saw: "
            f"run the pipeline again with {choice}"
        )


def _sized(result: Result, size: Size) -> "Selection":
    _require_choosable(result, str(size))
    dedup, rows = result.manifest["dedups"][-1], result.layout.rows
    count, most = size.of(rows), result.manifest["summary"]["kept"] + dedup["duplicates"]
    # An extended run to a size has also removed rows that score exactly 1 - eps.
    least = most - max(dedup["curve"][0][1], dedup["duplicates"])
    if count > most:
        others = f", less {rows - most:,} removed for other reasons" * (most < rows)
        raise InputError(
            f"{count:,} rows cannot be kept: the input has {rows:,}{others}. Keep at most {most:,}"
        )
    if count < least:
        flag = "--" + str(size).replace("=", " ")
        raise InputError(
            f"{count:,} rows cannot be reached: the run scored duplicates up to eps "
            f"{dedup['eps']:g}, which leaves {least:,} of {rows:,}. Keep at least {least:,}, "
            f"or run dedup again with a larger eps, or with {size} ({flag}), which finds one"
        )
    with result.reading():
        cut = _scored(result).cut(most - count)
    return Selection(result, eps_of(cut), cut, count)


def _scored(result: Result) -> Scored:
    dedup = result.manifest["dedups"][-1]
    score, order = (result.array(dedup["arrays"][name]) for name in ("score", "order"))
    return Scored(score, order, dedup["label_words"])


@dataclass(frozen=True, repr=False)
class Selection:
    """The rows kept, from `Run.select`. `len` counts them.

    `eps` is the one that it stands for: for a selection by size, one less the lowest score removed;
    None if the run has no dedup step.
    """

    _result: Result
    eps: float | None
    #: None for the run's own selection.
    _cut: Cut | None = None
    _count: int | None = None

    def __repr__(self) -> str:
        eps = "" if self.eps is None else f", eps {self.eps:g}"
        return f"<Selection: {self.kept:,} of {self._result.layout.rows:,} rows{eps}>"

    def _repr_html_(self) -> str:
        from daskdedup.pipeline.notebook import selection_html

        return selection_html(self)

    def __len__(self) -> int:
        return self.kept

    @cached_property
    def kept(self) -> int:
        """How many rows are kept."""
        if self._cut is None:
            return int(self._result.manifest["summary"]["kept"])
        if self._count is not None:
            return self._count
        with self._result.reading():
            return sum(int(np.count_nonzero(kept)) for kept in self._masks())

    @property
    def removed(self) -> int:
        """How many rows are not kept, for any reason."""
        return self._result.layout.rows - self.kept

    def _blocks(self) -> Iterator[tuple[int, Array, Array]]:
        """Each block's number, its rows' states, and which of them are kept."""
        result = self._result
        states = result.array(result.manifest["state"])
        for block in range(result.layout.blocks):
            state = states.read(block)
            if self._cut is not None:
                state = _scored(result).states(self._cut, block, state)
            yield block, state, is_kept(state, result.manifest["on_invalid"] == "keep")

    def _masks(self) -> Iterator[Array]:
        return (kept for _, _, kept in self._blocks())

    def export(
        self,
        path: Path,
        *,
        rows: str = "kept",
        eps: Iterable[float] | None = None,
        columns: str | Sequence[str] | None = None,
        dataset: bool | Path | Sequence[Path] | None = False,
        shards: int | None = None,
        progress: bool = True,
        **where: Unpack[WorkerKeywords],
    ) -> None:
        """Write the "kept", the "removed" or "all" rows, in row order. The file appears whole.

        A .parquet, .csv, .tsv or .jsonl file has each row's id, decision and scores; .txt has one
        id a line; .npy has row numbers. `columns` chooses among a table's columns, and the list
        `eps` adds one for each of its values.

        With `dataset=True`, or a source, the original records are written instead, on workers
        chosen as for `Pipeline.run`, less its `device`; `shards` is the number of WebDataset tars.
        """
        from daskdedup.export.decisions import export

        export(self, path, rows, eps, columns, dataset, shards, progress, where)

    def stream(self, dataset: Any = None) -> "Stream":
        """The kept rows' numbers, ascending, as a stream over a memory-mapped file.

        With `dataset`, they are its indices, matched by its `ids` and checked against the run's.
        """
        from daskdedup.results.kept_rows import kept_table
        from daskdedup.streams import of

        with self._result.reading():
            if dataset is None:
                return of(kept_table(self._result, self._masks))
            from daskdedup.results.matching import dataset_stream

            return dataset_stream(self._result, self._masks, dataset)

    def groups(self, *, min_size: int = 1) -> Iterator[tuple[int, Array]]:
        """Each kept row, ascending, with the rows that it stands for, itself among them.

        A duplicate belongs to the kept row that following `duplicate_of` leads to. Groups of
        fewer than `min_size` rows are left out.
        """
        return groups.groups(self, require_whole("min_size", min_size, 1))

    def weights(self, by: str = "group", *, power: float = 1.0) -> Array:
        """A float64 weight for every row, for `streams.weighted`; memory-mapped when large.

        By "group", each row of a group weighs one over its size, removed duplicates included. By
        "cluster", each kept row weighs one over the number kept in its cluster. Other rows weigh
        0. A `power` under 1 evens out less: weights are sizes to the power of `-power`.
        """
        require_choice("by", by, _WEIGHTS)
        with self._result.reading():
            return _WEIGHTS[by](self, require_share("power", power))
