"""Choosing which rows of a result are kept: its own, those at a smaller eps, or an exact size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskdedup.arguments import require_share, require_whole
from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.results.cuts import Cut, Scored, cut_at, eps_of
from daskdedup.results.manifest import Deduplication
from daskdedup.results.result import Result
from daskdedup.store.dataset import is_kept


@dataclass(frozen=True)
class Size:
    """How much of the whole input to keep: a `count` or a `fraction`, never both."""

    count: int | None
    fraction: float | None

    def __str__(self) -> str:
        return f"count={self.count}" if self.fraction is None else f"fraction={self.fraction}"

    def of(self, rows: int) -> int:
        """How many of those rows it keeps. A fraction is rounded to the nearest row."""
        return (self.count or 0) if self.fraction is None else round(self.fraction * rows)


def choose_size(eps: Any, count: Any, fraction: Any) -> Size | None:
    """The size asked for, if any. At most one of the three may be given."""
    values = {"eps": eps, "count": count, "fraction": fraction}
    if len(given := [name for name, value in values.items() if value is not None]) > 1:
        raise InputError(f"give one of eps, count and fraction, not {' and '.join(given)}")
    if count is not None:
        return Size(require_whole("count", count, 0), None)
    return None if fraction is None else Size(None, require_share("fraction", fraction))


@dataclass(frozen=True, repr=False)
class Selected:
    """The rows that a selection keeps: what lies behind the public `Selection`."""

    result: Result
    eps: float | None
    #: None for the run's own selection.
    cut: Cut | None = None
    #: How many rows the cut keeps, where that is known without counting.
    count: int | None = None

    def __repr__(self) -> str:
        eps = "" if self.eps is None else f", eps {self.eps:g}"
        return f"<Selection: {self.kept:,} of {self.result.layout.rows:,} rows{eps}>"

    @cached_property
    def kept(self) -> int:
        if self.cut is None:
            return self.result.manifest.summary.kept
        if self.count is not None:
            return self.count
        with self.result.reading():
            return sum(int(np.count_nonzero(kept)) for _, _, kept in self.blocks())

    @property
    def removed(self) -> int:
        return self.result.layout.rows - self.kept

    @property
    def key(self) -> Cut | str | None:
        """What tells it from the run's other selections. None for the run's own."""
        return self.cut

    def states(self, block: int) -> Array:
        root, manifest = self.result.root, self.result.manifest
        state = manifest.state.open(root)
        if self.cut is None:
            return state.read(block)
        return Scored.of(root, manifest.dedups[-1]).states(self.cut, state, block)

    def alone(self, block: int) -> Array:
        """States in which the valid rows that it keeps are alive, and no others are."""
        return self.states(block)

    def keeps(self, block: int) -> Array:
        return is_kept(self.states(block), self.result.manifest.keep_invalid)

    def blocks(self) -> Iterator[tuple[int, Array, Array]]:
        """Go through the blocks, with each one's number, its rows' states, and which are kept."""
        for block in range(self.result.layout.blocks):
            state = self.states(block)
            yield block, state, is_kept(state, self.result.manifest.keep_invalid)


def select(result: Result, eps: float | None = None, size: Size | None = None) -> Selected:
    own = Selected(result, result.dedup.own_eps if result.dedup else None)
    if size is not None:
        return own if size.of(result.layout.rows) == own.kept else _sized(result, size)
    sized = result.dedup is not None and result.dedup.size is not None
    if eps is None or ((eps := require_share("eps", eps)) == own.eps and not sized):
        return own
    dedup = _choosable(result, f"eps {eps:g}")
    if threshold(eps) < threshold(dedup.eps):
        raise InputError(
            f"eps is {eps:g}, and the run scored duplicates only up to {dedup.eps:g}: "
            f"choose at most that, or run dedup again with eps {eps:g}"
        )
    return Selected(result, eps, cut_at(eps) if dedup.arrays else None)


def _choosable(result: Result, choice: str) -> Deduplication:
    """The deduplication from whose scores another selection can be made."""
    if (dedup := result.dedup) is None:
        raise InputError("the run has no dedup step, so there is no eps or size to choose")
    if dedup.rule == "greedy":
        raise InputError(
            f"the run used the greedy rule, whose survivors hold for eps {dedup.eps:g} "
            'only: run dedup again with another eps, or with rule "earlier" to choose afterwards'
        )
    if not result.manifest.ends_with_dedup:
        raise InputError(
            "another selection would bring back rows that the steps after dedup never saw: "
            f"run the pipeline again with {choice}"
        )
    return dedup


def _sized(result: Result, size: Size) -> Selected:
    dedup, rows = _choosable(result, str(size)), result.layout.rows
    count, most = size.of(rows), result.manifest.summary.kept + dedup.duplicates
    # An extended run to a size has also removed rows that score exactly 1 - eps.
    least = most - max(dedup.curve[0][1], dedup.duplicates)
    if count > most:
        others = f", less {rows - most:,} removed for other reasons" * (most < rows)
        raise InputError(
            f"{count:,} rows cannot be kept: the input has {rows:,}{others}. Keep at most {most:,}"
        )
    if count < least:
        flag = "--" + str(size).replace("=", " ")
        raise InputError(
            f"{count:,} rows cannot be reached: the run scored duplicates up to eps "
            f"{dedup.eps:g}, which leaves {least:,} of {rows:,}. Keep at least {least:,}, "
            f"or run dedup again with a larger eps, or with {size} ({flag}), which finds one"
        )
    with result.reading():
        cut = Scored.of(result.root, dedup).cut(most - count)
    return Selected(result, eps_of(cut), cut, count)
