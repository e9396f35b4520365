"""Inside a unit: saying how far it has come. Outside a metered unit, these calls do nothing.

They only set a number, so a loop may call them often. A thread sends it about once a second.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

_Item = TypeVar("_Item")
_THREAD = threading.local()


class Beat(NamedTuple):
    """A unit's report on itself. Times are lengths, so that no two clocks are compared."""

    unit: int
    share: float
    #: The seconds since it started.
    busy: float
    #: Of those that were no warm-up: how many it took to reach `share`, and how many have followed.
    spent: float
    since: float = 0.0
    ended: bool = False
    #: Whether an earlier attempt had done its work.
    reused: bool = False


#: Passes beats to the driver.
Send = Callable[[list[Beat]], None]


class _Meter:
    def __init__(self, unit: int) -> None:
        self.unit, self.start, self.reused = unit, time.monotonic(), False
        #: The shares between which the item in hand lies.
        self.part = 0.0, 1.0
        #: The share, and the seconds spent on reaching it.
        self.mark = 0.0, 0.0
        #: The seconds of finished warm-ups, and the start of one that is under way.
        self.warming: tuple[float, float | None] = 0.0, None
        self.last: Beat | None = None

    def steady(self) -> float:
        seconds, since = self.warming
        return (since or time.monotonic()) - self.start - seconds

    def reach(self, share: float) -> None:
        if share > self.mark[0]:
            self.mark = min(float(share), 1.0), self.steady()  # Dask sends no NumPy number.

    def beat(self) -> Beat:
        (share, spent), busy = self.mark, time.monotonic() - self.start
        return self.last or Beat(self.unit, share, busy, spent, self.steady() - spent)

    def end(self) -> Beat:
        busy = time.monotonic() - self.start
        self.last = Beat(self.unit, 1.0, busy, self.steady(), ended=True, reused=self.reused)
        return self.last


def _meter() -> _Meter:
    return getattr(_THREAD, "meter", None) or _Meter(0)


def along(items: Sequence[_Item], costs: Sequence[float] | None = None) -> Iterator[_Item]:
    """The items, each of which is a share of the unit, or of the item of an outer `along`."""
    meter = _meter()
    costs = [1] * len(items) if costs is None else costs
    low, high = whole = meter.part
    scale = (high - low) / (sum(costs) or 1)
    for item, cost in zip(items, costs, strict=True):
        meter.part = low, (low := low + cost * scale)
        yield item
        meter.reach(low)
    meter.part = whole


def reached(done: float, total: float) -> None:
    """So much is done of the unit, or of the item that `along` gave last."""
    meter = _meter()
    low, high = meter.part
    meter.reach(low + (high - low) * min(1.0, done / (total or 1)))


@contextlib.contextmanager
def warming_up() -> Iterator[None]:
    """Leave the block out of the rate: later units will not repeat it."""
    meter, start = _meter(), time.monotonic()
    meter.warming = (before := meter.warming[0]), start
    try:
        yield
    finally:
        meter.warming = before + time.monotonic() - start, None


def reused() -> None:
    """Leave the unit out of the rate: it had been done already."""
    _meter().reused = True


@contextlib.contextmanager
def every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    """Repeat the action on a thread while the block lasts. Showing progress never ends a run."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            with contextlib.suppress(OSError):
                action()

    thread = threading.Thread(target=repeat, name="daskdedup-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def beating(connect: Callable[[], Send], seconds: float) -> Iterator[None]:
    """Around a task: send the beats of its units, since it gives their results only together.

    `connect` is called where the task runs. A task that ends within `seconds` sends nothing.
    """
    send = connect()
    meters = _THREAD.meters = deque[_Meter]()

    def beat() -> None:
        beats = [meter.beat() for meter in meters.copy()]
        for _ in filter(lambda beat: beat.ended, beats):
            meters.popleft()
        send(beats)

    try:
        with every(seconds, beat):
            yield
    finally:
        del _THREAD.meters


def metered(unit: int, work: Callable[..., Any], *needed: Any) -> tuple[Any, Beat]:
    """Do a unit inside `beating`, and give its last beat with its result."""
    _THREAD.meters.append(meter := _Meter(unit))
    _THREAD.meter = meter
    try:
        return work(*needed), meter.end()
    finally:
        del _THREAD.meter
