import queue
import types

import pytest

from daskdedup.execute.progress import meter
from daskdedup.execute.progress.meter import along, beating, metered, reached, warming_up


def test_nested_loops_divide_a_unit_among_their_items_and_beats_follow():
    beats, shares = queue.SimpleQueue(), []

    def look():
        """The share in a beat that was taken after this call began."""
        while not beats.empty():
            beats.get()
        beats.get(timeout=60)
        shares.append(beats.get(timeout=60)[-1].share)

    def work():
        for piece in along("ab"):
            for _ in along("xy", [3, 1]):
                look()
                if piece == "b":
                    reached(1, 2)
                    look()
        return "result"

    with beating(lambda: beats.put, 0.001):
        result, last = metered(7, work)
    assert shares == [0, 3 / 8, 1 / 2, 11 / 16, 7 / 8, 15 / 16]
    assert (result, last.unit, last.share, last.ended) == ("result", 7, 1, True)


def test_a_task_reports_each_of_its_quick_units_once_while_a_slow_one_goes_on():
    beats, heard = queue.SimpleQueue(), []

    def slow():
        while [beat.unit for beat in heard].count(2) < 3:
            heard.extend(beats.get(timeout=60))

    with beating(lambda: beats.put, 0.001):
        for unit, work in enumerate([int, meter.reused, slow]):
            metered(unit, work)
    assert [(beat.unit, beat.reused) for beat in heard if beat.ended] == [(0, False), (1, True)]


def test_a_warm_up_keeps_a_thread_busy_and_is_no_part_of_the_rate(monkeypatch):
    clock = [100.0]
    monkeypatch.setattr(meter, "time", types.SimpleNamespace(monotonic=lambda: clock[0]))

    def work():
        clock[0] += 1
        with warming_up():
            clock[0] += 30
        clock[0] += 4

    with beating(lambda: print, 3600):
        _, last = metered(0, work)
    assert (last.busy, last.spent) == pytest.approx((35, 5))


def test_outside_a_unit_the_items_pass_unchanged():
    assert list(along([3, 1], [0, 0])) == [3, 1]
    assert list(along([])) == []
