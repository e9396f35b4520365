"""Which rows of a run are kept, and getting that out."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.pipeline.result import Result
from daskdedup.stages.dataset import State, is_kept
from daskdedup.stages.options import require_share

if TYPE_CHECKING:
    from daskdedup.streams import Stream


def select(result: Result, eps: float | None) -> "Selection":
    own = result.dedup["eps"] if result.dedup else None
    if eps is None or (eps := require_share("eps", eps)) == own:
        return Selection(result, own)
    if own is None:
        raise InputError("the run has no dedup step, so there is no eps to choose")
    if threshold(eps) < threshold(own):
        raise InputError(
            f"eps is {eps:g}, and the run scored duplicates only up to {own:g}: "
            f"choose at most that, or run dedup again with eps {eps:g}"
        )
    if not result.manifest["ends_with_dedup"]:
        raise InputError(
            "a smaller eps would bring back rows that the steps after dedup never saw: "
            f"run the pipeline again with eps {eps:g}"
        )
    return Selection(result, eps)


@dataclass(frozen=True, repr=False)
class Selection:
    """The rows kept at `eps`, from `Run.select`. `len` counts them."""

    _result: Result
    eps: float | None

    def __repr__(self) -> str:
        return f"<Selection: {self.kept:,} of {self._result.layout.rows:,} rows, eps {self.eps}>"

    def __len__(self) -> int:
        return self.kept

    @property
    def _own(self) -> bool:
        return self._result.dedup is None or self.eps == self._result.dedup["eps"]

    @cached_property
    def kept(self) -> int:
        """How many rows are kept."""
        if self._own:
            return int(self._result.manifest["summary"]["kept"])
        with self._result.reading():
            return sum(int(np.count_nonzero(kept)) for _, _, kept in self._blocks())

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
            if self.eps is not None and not self._own:
                spared = result.column("score", block, last_only=True) <= threshold(self.eps)
                state = np.where(spared, np.uint8(State.ALIVE), state)
            yield block, state, is_kept(state, result.manifest["on_invalid"] == "keep")

    def export(self, path: str | os.PathLike[str], *, rows: str = "kept", **options: Any) -> None:
        """Write the "kept", the "removed" or "all" rows, in row order. The file appears whole.

        A .parquet file has each row's id, decision and scores; .txt has one id a line; .npy has
        row numbers.
        """
        from daskdedup.pipeline.export import export

        with self._result.reading():
            export(self, path, rows, **options)

    def stream(self) -> "Stream":
        """The kept rows' numbers, ascending, as a stream over a memory-mapped file."""
        from daskdedup.pipeline.kept_rows import kept_table
        from daskdedup.streams import of

        with self._result.reading():
            return of(kept_table(self._result, lambda: (kept for _, _, kept in self._blocks())))
