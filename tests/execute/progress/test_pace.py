"""The estimate, on a simulated cluster whose clock is the test's own."""

import heapq

import numpy as np
import pytest

from daskdedup.execute.progress.meter import Beat
from daskdedup.execute.progress.pace import Pace

ROWS = 1000


def beats(seconds, threads, steps=1, load=0.0, reused=0, joining=0.0):
    """When each beat comes, for units of those lengths that report `steps` times on the way.

    Each thread's first unit loads a model, and all threads but one are `joining` late.
    """
    free, loaded, found = [(joining * (n > 0), n) for n in range(threads)], set(), []
    for unit, length in enumerate(seconds):
        start, thread = heapq.heappop(free)
        if unit < reused:
            last = Beat(unit, 1.0, 0.01, 0.01, ended=True, reused=True)
        else:
            warming = load * (thread not in loaded)
            loaded.add(thread)
            last = Beat(unit, 1.0, warming + length, length, ended=True)
            for busy in np.arange(1, last.busy):
                steady = max(0, busy - warming)
                share = np.floor(steps * steady / length) / steps
                spent = share * length
                found.append((start + busy, Beat(unit, share, busy, spent, steady - spent)))
        found.append((start + last.busy, last))
        heapq.heappush(free, (start + last.busy, thread))
    return sorted(found)


def readings(units, heard):
    """After each beat: the time, the rows done, the estimate, and the true time left."""
    pace, end = Pace([ROWS] * units, 1.0, 0.0), heard[-1][0]
    for now, beat in heard:
        pace.hear(beat, now)
        yield now, pace.done, pace.estimate(now), end - now


def lengths(units, seconds, spread=0.05):
    return seconds * np.random.default_rng(0).uniform(1 - spread, 1 + spread, units)


@pytest.mark.parametrize(
    ("units", "seconds", "options"),
    [
        pytest.param(18, 45, {"threads": 2}, id="two threads that finish together"),
        pytest.param(18, 45, {"threads": 16}, id="a last wave of two units on sixteen threads"),
        pytest.param(18, 45, {"threads": 16, "steps": 20}, id="the same, seen from inside"),
        pytest.param(2, 300, {"threads": 2, "steps": 50}, id="one wave"),
        pytest.param(32, 4, {"threads": 2, "steps": 8, "load": 60}, id="a model that loads slowly"),
        pytest.param(32, 20, {"threads": 2, "steps": 8, "reused": 24}, id="a resumed run"),
        pytest.param(1000, 0.4, {"threads": 8}, id="units that end before their first beat"),
        pytest.param(256, 20, {"threads": 8, "joining": 30}, id="workers that join late"),
    ],
)
def test_past_a_tenth_the_time_left_is_within_a_factor_of_two(units, seconds, options):
    before = options.get("reused", 0) * ROWS
    tenth = before + (units * ROWS - before) / 10
    ratios = [
        estimate.left / left
        for _, done, estimate, left in readings(units, beats(lengths(units, seconds), **options))
        if done >= tenth and left > max(2, seconds / 10)
    ]
    assert len(ratios) > 30
    assert 0.5 < min(ratios) <= max(ratios) < 2
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("options", [{"reused": 24}, {"load": 60}, {}])
def test_the_first_rate_is_the_steady_one(options):
    heard = beats([20] * 32, threads=2, steps=10, **options)
    rates = [estimate.rate for _, _, estimate, _ in readings(32, heard) if estimate]
    assert rates[1:] == pytest.approx([2 * ROWS / 20] * (len(rates) - 1), rel=0.25)


def test_reused_units_count_as_done_and_give_no_estimate():
    *_, (_, done, estimate, _) = readings(8, beats([9] * 6, threads=2, reused=6))
    assert (done, estimate) == (6 * ROWS, None)


def test_the_estimate_follows_a_change_of_speed():
    heard = beats([30] * 20 + [5] * 300, threads=2, steps=5)
    late = [e.left / left for _, done, e, left in readings(320, heard) if 100 < done / ROWS < 300]
    assert late == pytest.approx([1] * len(late), abs=0.1)


def test_a_unit_that_starts_again_or_reports_late_is_counted_once():
    pace = Pace([ROWS] * 2, 1.0, 0.0)
    pace.hear(Beat(0, 0.8, 8, 8), 8)
    pace.hear(Beat(0, 0.1, 1, 1), 12)
    assert pace.done == 100
    for beat in Beat(0, 1, 10, 10, ended=True), Beat(0, 0.9, 9, 9), Beat(0, 1, 10, 10, ended=True):
        pace.hear(beat, 21)
    assert (pace.done, pace.ended) == (ROWS, {0})


def test_there_is_no_estimate_while_no_worker_is_heard_from():
    pace = Pace([ROWS] * 2, 1.0, 0.0)
    pace.hear(Beat(0, 0.5, 5, 5), 5)
    assert pace.estimate(5) == pytest.approx((100, 15))
    assert pace.estimate(60) is None


def test_the_rate_falls_while_a_unit_is_stuck():
    pace = Pace([ROWS] * 10, 1.0, 0.0)
    pace.hear(Beat(0, 1.0, 1, 1, ended=True), 1)
    assert pace.estimate(1).rate == ROWS
    pace.hear(Beat(1, 0.0, 100, 0, since=100), 101)
    assert pace.estimate(101).rate == pytest.approx(ROWS / 100)
