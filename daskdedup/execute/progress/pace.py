"""A stage's rate and time left, from its units' beats.

Counting finished units by the clock misleads: those that run side by side finish in bursts, reused
ones finish at once, and the first ones load a model. So two things are measured apart: the seconds
that one thread takes for a row, and how many threads are busy.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from daskdedup.execute.progress.meter import Beat

# The busy threads are counted over this many beats' time, so that new and lost workers soon count.
_RECENT_BEATS = 20
# A unit that is silent for this many has lost its worker.
_SILENT_BEATS = 10
# The cost of a row is taken from this share of the work so far: the latest.
_RECENT_WORK = 0.75
# A unit that is overdue is taken to need this share more of its time so far.
_OVERDUE = 0.1


class Estimate(NamedTuple):
    """The weight that is done in a second, and the seconds that are left."""

    rate: float
    left: float


class Pace:
    """Follows units of those `weights`, which beat `every` so many seconds. It reads no clock."""

    def __init__(self, weights: Sequence[float], every: float, now: float) -> None:
        self._weights, self._every = weights, every
        self.total, self._usual = sum(weights), sum(weights) / max(len(weights), 1)
        self.ended: set[int] = set()
        #: The weight of the ended units, and the weight that this attempt has worked through.
        self._whole = self.worked = 0.0
        self._spent = self._busy = 0.0
        #: Each running unit's latest beat, and when it came.
        self._running: dict[int, tuple[Beat, float]] = {}
        self._busy_then = deque([(now, 0.0)])
        self._spent_then = deque([(0.0, 0.0)])
        self._heard = now

    @property
    def done(self) -> float:
        return self._whole + sum(
            self._weights[unit] * beat.share for unit, (beat, _) in self._running.items()
        )

    def hear(self, beat: Beat, now: float) -> None:
        if beat.unit in self.ended:
            return
        weight, fresh = self._weights[beat.unit], Beat(beat.unit, 0.0, 0.0, 0.0)
        before = self._running.pop(beat.unit, (fresh, now))[0]
        if beat.busy < before.busy:  # It has started again.
            before = fresh
        self._busy += beat.busy - before.busy
        if not beat.reused:
            self.worked += weight * (beat.share - before.share)
            self._spent += beat.spent - before.spent
        if beat.ended:
            self.ended.add(beat.unit)
            self._whole += weight
        else:
            self._running[beat.unit] = beat, now
        self._heard = now
        self._remember(now)

    def _remember(self, now: float) -> None:
        busy, spent = self._busy_then, self._spent_then
        if now - busy[-1][0] >= self._every:
            busy.append((now, self._busy))
        while len(busy) > 1 and busy[1][0] <= now - _RECENT_BEATS * self._every:
            busy.popleft()
        if self.worked > 1.01 * spent[-1][0]:
            spent.append((self.worked, self._spent))
        while len(spent) > 1 and spent[1][0] <= (1 - _RECENT_WORK) * self.worked:
            spent.popleft()

    def estimate(self, now: float) -> Estimate | None:
        """None until some work is measured, and while no worker is heard from."""
        (start, busy), (worked, spent) = self._busy_then[0], self._spent_then[0]
        silence = _SILENT_BEATS * self._every
        if self.worked <= worked or self._spent <= spent or now - self._heard > silence:
            return None
        if self._heard <= start or self._busy <= busy:
            return None
        threads = (self._busy - busy) / (self._heard - start)
        # For each running unit: the weight that it has left, and the seconds since that changed.
        running, waiting = [], self.total - self._whole
        for unit, (beat, heard) in self._running.items():
            if now - heard <= silence:
                running.append((self._weights[unit] * (1 - beat.share), beat.since + now - heard))
                waiting -= self._weights[unit]
        cost = (self._spent - spent) / (self.worked - worked)
        # Quick units finish first, so those that are overdue must count before they end.
        cost += sum(max(since - cost * rest, 0) for rest, since in running) / (self.worked - worked)
        remaining = [max(cost * rest - since, _OVERDUE * since) for rest, since in running]
        left = max([(sum(remaining) + cost * max(waiting, 0)) / threads, *remaining])
        if len(self.ended) + len(remaining) < len(self._weights):
            # A unit is not shared among threads, and starts only when one is free.
            free = min(remaining) if len(remaining) >= max(round(threads), 1) else 0
            left = max(left, free + cost * min(waiting, self._usual))
        return Estimate(threads / cost, left)
