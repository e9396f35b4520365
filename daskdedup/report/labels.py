"""What becomes of a row at each stop of the slider: whether it stays, and who stays for it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from daskdedup.report.thresholds import Slider
from daskdedup.results.groups import successors
from daskdedup.store.dataset import State


class Label(NamedTuple):
    """What the page says of a row at some `stops`.

    The chain of a removed row's matches stops at its `end`, which is None if the row beside it
    says all. That is its survivor, unless another step removed it for the reason `lost`.
    """

    stops: range
    word: str
    end: int | None
    lost: str | None


@dataclass(frozen=True)
class Fates:
    """Some rows, and all that survive them at any stop."""

    #: By row, the first stop that removes it as a duplicate, and the next match to outlast it.
    links: dict[int, tuple[int, int]]
    #: The rows that are removed, but not as duplicates, each with its reason.
    lost: dict[int, str]

    @classmethod
    def of(cls, slider: Slider, rows: Iterable[int]) -> "Fates":
        result, links, lost = slider.result, dict[int, tuple[int, int]](), dict[int, str]()
        levels, nexts = successors(result, slider.levels, len(slider.values))
        for row in rows:
            while row not in links:
                links[row] = int(levels[row]), int(nexts[row])
                row = links[row][1]
        states, size = result.array(result.manifest.state), result.layout.block
        for block, some in groupby(sorted(links), lambda row: row // size):
            state = states.read(block)
            for row in some:
                if (own := State(state[row % size])) not in (State.ALIVE, State.DUPLICATE):
                    lost[row] = own.name.lower()
        return cls(links, lost)

    def end(self, row: int, stop: int) -> int:
        """The first row on the chain of its matches that is no duplicate at that stop."""
        while self.links[row][0] <= stop:
            row = self.links[row][1]
        return row

    def goes(self, row: int, stop: int) -> bool:
        return self.links[row][0] <= stop or row in self.lost

    def labels(
        self, row: int, stops: range, under: int | None = None, over: int | None = None
    ) -> Iterator[Label]:
        """A row's labels, where it is shown `under` an earlier row, or `over` its own duplicate."""

        def said(stop: int) -> tuple[str, int | None, str | None]:
            if not self.goes(row, stop):
                return "stays", None, None
            word = "also goes" if over is not None and self.goes(over, stop) else "goes"
            end = self.end(row, stop)
            if under is not None and end == self.end(under, stop):
                return word, None, None
            return word, end, self.lost.get(end)

        for label, same in groupby(stops, said):
            some = list(same)
            yield Label(range(some[0], some[-1] + 1), *label)
