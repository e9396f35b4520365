"""Why one row stays or goes: its state, its match, and the chain of matches to its survivor."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.ids import positions
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.store.dataset import State, is_kept

_HELD_BLOCKS, _MOST_LINKS = 32, 20


class Link(NamedTuple):
    """A row, with its match if it has one: an earlier row, or a row of that `reference`."""

    row: int
    state: State
    kept: bool
    match: int | None
    score: float | None
    reference: int | None


@dataclass(frozen=True)
class Story:
    """A row, and then each removed duplicate's match in turn.

    A long chain leaves out `skipped` links before its last.
    """

    links: list[Link]
    skipped: int

    @property
    def survivor(self) -> int | None:
        """The kept row that stands for it, which is itself if it stays."""
        return self.links[-1].row if self.links[-1].kept else None


def rows_by_id(result: Result, ids: Iterable[str]) -> dict[str, list[int]]:
    """Every row that has each of those ids. Without ids, a row's id is its number."""
    found: dict[str, list[int]] = {name: [] for name in ids}
    names = list(found)
    wanted = pa.array([name.encode(errors="surrogateescape") for name in names], pa.large_binary())
    for block in range(result.layout.blocks):
        own = result.ids.block(block).cast(pa.large_string()).cast(pa.large_binary())
        places = positions(own, wanted)
        for at in np.flatnonzero(places >= 0).tolist():
            found[names[places[at]]].append(result.layout.bounds(block)[0] + at)
    return found


def find_rows(result: Result, ids: Sequence[str]) -> list[int]:
    """For each id in turn, every row that has it. An id that none has is refused."""
    found = rows_by_id(result, ids)
    if missing := [name for name, rows in found.items() if not rows]:
        hint = f"it has no ids, so give row numbers, below {result.layout.rows:,}"
        if result.manifest.ids and result.layout.rows:
            hint = f"its ids are like {str(result.ids.block(0)[0].as_py())[:80]!r}"
        others = f", nor {len(missing) - 1:,} more of those given" * (len(missing) > 1)
        raise InputError(
            f"no row of the run in {result.root.path} has the id {missing[0]!r}{others}: {hint}"
        )
    return [row for name in ids for row in found[name]]


def stories(selected: Selected, rows: Sequence[int]) -> list[Story]:
    result, keep_invalid = selected.result, selected.result.manifest.keep_invalid

    @lru_cache(_HELD_BLOCKS)
    def read(block: int) -> dict[str, Array]:
        states = selected.states(block)
        columns = {name: result.column(name, block) for name in result.columns}
        return columns | {"state": states, "kept": is_kept(states, keep_invalid)}

    def link(row: int) -> Link:
        block, at = divmod(row, result.layout.block)
        own = {name: column[at].item() for name, column in read(block).items()}
        state, match, score, reference = (
            State(own["state"]),
            own["duplicate_of"],
            own["score"],
            None,
        )
        if state == State.REFERENCE:
            match, score, reference = own["reference_row"], own["reference_score"], own["reference"]
        match, score = None if match < 0 else match, None if np.isnan(score) else score
        return Link(row, state, own["kept"], match, score, reference)

    def chain(row: int) -> Iterator[Link]:
        yield (last := link(row))
        while last.state == State.DUPLICATE and last.match is not None:
            yield (last := link(last.match))

    def story(row: int) -> Story:
        links = chain(row)
        first, rest = list(islice(links, _MOST_LINKS)), deque(enumerate(links), 1)
        return Story([*first, rest[0][1]], rest[0][0]) if rest else Story(first, 0)

    told = {row: story(row) for row in sorted(set(rows))}
    return [told[row] for row in rows]
