"""The progress of a run at one moment, and its wording. `status --json` prints these fields."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

#: What a run counts as it goes, as the words for one and for several.
FINDINGS = {
    "invalid": ("invalid row", "invalid rows"),
    "filtered": ("row filtered out", "rows filtered out"),
    "matched": ("row in a reference", "rows in a reference"),
    "duplicates": ("duplicate", "duplicates"),
    "pruned": ("row pruned", "rows pruned"),
}


class StepRecord(Struct, frozen=True):
    """One of the few steps that are known when a run starts."""

    name: str
    state: Literal["done", "running", "waiting"]
    seconds: float


class StageRecord(Struct, frozen=True):
    """The latest of a step's stages, whose number is not known ahead."""

    name: str
    #: Which part of the step it serves, such as "round 2".
    detail: str
    units_done: int
    units: int
    #: These three are None for a stage that does not go through the rows.
    rows_done: int | None
    rows: int | None
    rows_per_second: float | None
    share: float
    seconds: float
    seconds_left: float | None

    def __str__(self) -> str:
        figures = self.units_text, self.rows_text, self.rate_text, self.time_text
        return f"{self.title}: {', '.join(filter(None, figures))}"

    @property
    def title(self) -> str:
        return f"{self.name} ({self.detail})" if self.detail else self.name

    @property
    def over(self) -> bool:
        return self.units_done == self.units

    @property
    def units_text(self) -> str:
        return f"{self.units_done:,} of {self.units:,} units"

    @property
    def rows_text(self) -> str:
        return "" if self.rows is None else f"{self.rows_done:,} of {self.rows:,} rows"

    @property
    def rate_text(self) -> str:
        if (rate := self.rows_per_second) is None:
            return ""
        rounded = float(f"{rate:.3g}")
        return f"{rounded:,.0f} rows/s" if rounded >= 100 else f"{rounded:g} rows/s"

    @property
    def time_text(self) -> str:
        """The time that it took, or else the time left."""
        if self.over:
            return f"{self.seconds:.1f} s"
        if self.seconds_left is None:
            return f"{duration(self.seconds)} elapsed"
        return f"{duration(max(self.seconds_left, 1))} left"


class Record(Struct, frozen=True):
    """All that is shown of a run's progress."""

    steps: list[StepRecord]
    #: The running step's place among them, from 1. It is 0 until the workers are ready.
    step: int
    stage: StageRecord | None
    #: The counts so far, by the names of `FINDINGS`. One that is missing has not been counted yet.
    found: dict[str, int]
    #: How many of SLURM's jobs are not yet working, by their state and its reason.
    queue: dict[str, int]
    seconds: float
    #: The address of the dashboard's page.
    page: str | None

    @property
    def step_text(self) -> str:
        if not self.step:
            return "Waiting for workers"
        return f"Step {self.step} of {len(self.steps)}: {self.steps[self.step - 1].name}"

    @property
    def found_text(self) -> str:
        counts = ((self.found.get(name), words) for name, words in FINDINGS.items())
        return ", ".join(f"{count:,} {words[count != 1]}" for count, words in counts if count)

    def __str__(self) -> str:
        steps = ", ".join(f"[{s.name}]" if s.state == "running" else s.name for s in self.steps)
        lines = {
            "steps": steps,
            "stage": self.stage and str(self.stage),
            "so far": self.found_text,
            "SLURM": queue_text(self.queue),
            "running": duration(self.seconds),
            "page": self.page,
        }
        told = (f"  {name:<9}{text}" for name, text in lines.items() if text)
        return "\n".join([self.step_text, *told])

    def line(self, counts: bool) -> str:
        """For a log: the step, its stage, and perhaps the `counts` so far."""
        if (stage := self.stage) is None:
            return self.step_text
        line = str(stage)
        if self.step:
            line = f"[{self.step}/{len(self.steps)} {self.steps[self.step - 1].name}] {line}"
        return f"{line}; so far {self.found_text}" if counts and self.found_text else line


def queue_text(queue: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(queue.items()))


def duration(seconds: float) -> str:
    """A time in its two largest units.

    >>> duration(7.4), duration(59.6), duration(372), duration(7300), duration(200_000)
    ('7 s', '1 min 0 s', '6 min 12 s', '2 h 1 min', '55 h 33 min')
    """
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
