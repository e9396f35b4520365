"""In the driver: a run's messages, its steps, the stage under way and the counts so far."""

import contextlib
import itertools
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from daskdedup.errors import say, warn
from daskdedup.execute.progress.meter import Beat
from daskdedup.execute.progress.pace import Pace
from daskdedup.execute.progress.record import Record, StageRecord, StepRecord


@dataclass
class _Stage:
    number: int
    name: str
    detail: str
    units: int
    by_rows: bool
    pace: Pace
    start: float
    end: float | None = None
    found: Counter[str] = field(default_factory=Counter)

    def record(self, now: float) -> StageRecord:
        pace, seconds = self.pace, (self.end or now) - self.start
        rate, left = pace.estimate(now) or (None, None)
        if len(pace.ended) == self.units:
            rate, left = (pace.worked / seconds if pace.worked and seconds else None), 0.0
        return StageRecord(
            name=self.name,
            detail=self.detail,
            units_done=len(pace.ended),
            units=self.units,
            rows_done=round(pace.done) if self.by_rows else None,
            rows=round(pace.total) if self.by_rows else None,
            rows_per_second=rate if self.by_rows else None,
            share=round(pace.done / pace.total, 4) if pace.total else 1,
            seconds=round(seconds, 3),
            seconds_left=None if left is None else round(left, 1),
        )


class Progress:
    """Where a run's messages go, and how far it has come. Any thread may ask for the `record`.

    If it is not `shown`, nothing is printed, but `status` and the dashboard still have the record.
    """

    def __init__(self, shown: bool = True) -> None:
        self.shown = shown
        #: Names the run's events on the scheduler.
        self.topic = f"daskdedup-progress-{uuid.uuid4().hex}"
        #: Where the run writes, and the address of its page on the dashboard.
        self.place = ""
        self.page: str | None = None
        #: Gives the record's `queue`.
        self.queue: Callable[[], Mapping[str, int]] = dict
        #: Called with the record at the end of each stage.
        self.on_stage: Callable[[Record], None] = lambda record: None
        self._lock, self._start = threading.Lock(), time.monotonic()
        self._steps: Sequence[str] = ()
        self._step, self._stepped, self._seconds = 0, self._start, dict[int, float]()
        self._numbers = itertools.count()
        self._stage: _Stage | None = None
        self._details: list[tuple[str, bool]] = []
        self._settled, self._found = dict[str, int](), dict[str, int]()

    def say(self, message: str) -> None:
        if self.shown:
            say(message)

    def warn(self, message: str) -> None:
        """Warn the user, also where progress is hidden."""
        warn(message, line=self.shown, stacklevel=2)

    def expect(self, steps: Sequence[str]) -> None:
        """Name the run's steps, in order."""
        self._steps = steps

    def step(self, name: str) -> None:
        """Begin the next step of that name. Any that lie before it were not needed."""
        with self._lock:
            now = time.monotonic()
            self._seconds[self._step] = now - self._stepped
            self._step = self._steps.index(name, self._step) + 1
            self._stepped, self._stage = now, None

    def settle(self, **found: int) -> None:
        """The run's counts, in place of those of the stages so far. Later stages add to them."""
        with self._lock:
            self._settled = found
            self._found = {name: n for name, n in found.items() if n or name in self._found}

    @contextlib.contextmanager
    def within(self, detail: str, counted: bool = True) -> Iterator[None]:
        """Say what the block's stages serve. If not `counted`, their rows are not the run's."""
        self._details.append((detail, counted))
        try:
            yield
        finally:
            self._details.pop()

    @contextlib.contextmanager
    def stage(
        self, name: str, units: int, rows: int | Sequence[float], every: float
    ) -> Iterator[int]:
        """Follow a stage, and give the number by which to `hear` its beats.

        `rows` are each unit's, or all that the units share evenly, or 0.
        """
        weights = [(rows or units) / max(units, 1)] * units if isinstance(rows, int) else rows
        detail, now = ", ".join(text for text, _ in self._details), time.monotonic()
        pace = Pace(weights, every, now)
        self._stage = stage = _Stage(
            next(self._numbers), name, detail, units, bool(rows), pace, now
        )
        yield stage.number
        stage.end = time.monotonic()
        self.on_stage(self.record())

    def hear(self, stage: int, beats: Sequence[Beat]) -> None:
        with self._lock:
            if self._stage is not None and self._stage.number == stage:
                for beat in beats:
                    self._stage.pace.hear(beat, time.monotonic())

    def count(self, found: Mapping[str, int]) -> None:
        """Add a unit's counts. A stage's replace those of others since the last `settle`."""
        with self._lock:
            if self._stage is not None and all(counted for _, counted in self._details):
                self._stage.found.update(found)
                for name in found:
                    self._found[name] = self._settled.get(name, 0) + self._stage.found[name]

    def record(self) -> Record:
        with self._lock:
            now, at = time.monotonic(), self._step
            seconds = {**self._seconds, at: now - self._stepped}
            steps = [
                StepRecord(
                    name,
                    "done" if number < at else "running" if number == at else "waiting",
                    round(seconds.get(number, 0.0), 1),
                )
                for number, name in enumerate(self._steps, 1)
            ]
            return Record(
                steps=steps,
                step=at,
                stage=None if self._stage is None else self._stage.record(now),
                found=dict(self._found),
                queue=dict(self.queue()),
                seconds=round(now - self._start, 1),
                page=self.page,
            )
