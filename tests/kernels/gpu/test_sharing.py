"""How a worker's threads share one device, and what stays on it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from daskdedup.kernels.gpu import closest
from daskdedup.kernels.gpu.devices import numpy_device
from daskdedup.kernels.gpu.memory import TURNS, Engine, Stay
from daskdedup.kernels.gpu.tiles import BATCHED, Scorer
from daskdedup.kernels.gpu.trial import as_backend
from daskdedup.kernels.pairs import home_pairs
from daskdedup.kernels.search import match
from tests.cases import embeddings
from tests.kernels.gpu import searches


def watched(before=lambda visits: None, free=1 << 29):
    """A NumPy back end that calls `before` at each launch on codes, and lists the codes sent."""
    sent = []

    def put(values):
        sent.append(len(values) * (values.dtype == np.int8))
        return values

    def launch(device, visits, *rest):
        before(visits)
        return closest.batched(device, visits, *rest)

    engine = Engine(replace(numpy_device(), put=put, free=lambda: free), BATCHED, launch)
    return as_backend("watched", engine), engine, sent


def test_the_leaves_of_many_bins_share_a_launch_and_their_codes_travel_once():
    launches = []
    kernels, _, sent = watched(launches.append)
    bins = searches.binned([300] * 10, cuts=3)
    searches.assert_nominates_alike(kernels, *searches.coded(embeddings(3000)), bins)
    assert len(launches) == 3
    assert sum(sent) == 3000


def test_named_codes_stay_from_one_cut_to_the_next_and_go_when_unused(tune):
    (kernels, engine, sent), (made, reach) = watched(), searches.coded(embeddings(900))
    for sizes in [400, 500], [900]:
        searches.assert_nominates_alike(kernels, made.copy(), reach, searches.binned(sizes), "a")
    assert sum(sent) == 900
    tune(linger_seconds=0)
    searches.assert_nominates_alike(kernels, made, reach, name="a")
    deadline = time.monotonic() + 60
    while engine.stays and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not engine.stays


def test_threads_that_start_together_send_one_copy_of_the_codes_that_they_share():
    stay, loads, together = Stay(1), [], threading.Barrier(TURNS)

    def load():
        loads.append(codes := np.zeros(9))
        time.sleep(0.1)
        return codes

    def ask(_):
        together.wait(60)
        return stay.page((0, 9), load)

    with ThreadPoolExecutor(TURNS) as pool:
        assert all(codes is loads[0] for codes in list(pool.map(ask, range(TURNS))))
    assert len(loads) == 1


def test_threads_that_run_out_of_memory_together_halve_their_room_once():
    engine, together = watched(free=24 * 64_000_000)[1], threading.Barrier(TURNS)

    def attempt(stay):
        room = stay.room
        together.wait(60)
        if room == 64_000_000:
            raise MemoryError
        return stay.room

    with ThreadPoolExecutor(TURNS) as pool:
        rooms = pool.map(lambda _: engine.run(together, 1, attempt, int), range(TURNS))
        assert set(rooms) == {32_000_000}


def test_fewer_bins_go_together_when_memory_runs_out():
    def refuse(visits):
        if len(visits.codes) > 5000:
            raise MemoryError

    kernels, bins = watched(refuse, 24 * 2_200_000)[0], searches.binned([400] * 15)
    searches.assert_nominates_alike(kernels, *searches.coded(embeddings(6000, 16)), bins)


def test_a_full_device_leaves_the_codes_to_the_cpu_with_a_warning():
    def refuse(visits):
        raise MemoryError

    kernels, (made, reach) = watched(refuse)[0], searches.coded(embeddings(600))
    with pytest.warns(RuntimeWarning, match="no memory left"):
        searches.assert_nominates_alike(kernels, made, reach, searches.binned([200, 400]))
    with pytest.warns(RuntimeWarning, match="no memory left"):
        searches.assert_routes_alike(kernels, made, [9])


def test_other_threads_keys_give_way_before_the_room_is_halved():
    rooms = []

    def peaks(device, launch, room):
        rooms.append(room)
        if sum(stay.size > 0 for stay in engine.stays.values()) > 1:
            raise MemoryError
        return BATCHED.peaks(device, launch, room)

    device = replace(numpy_device(), free=lambda: 24 * 400_000)
    kernels = as_backend("shared", engine := Engine(device, Scorer(BATCHED.group, peaks)))
    keys, rows, places, _ = searches.laid_out(embeddings(2000, 128))
    match(keys, rows, [home_pairs(keys, places)], 0.1, kernels)
    searches.assert_scans_alike(kernels, embeddings(300))
    assert min(rooms) == 400_000


def test_threads_without_a_turn_do_brief_work_on_their_cores_and_wait_with_long_work():
    engine, inside, release = (
        Engine(numpy_device(), BATCHED),
        threading.Barrier(5),
        threading.Event(),
    )

    def hold(stay):
        inside.wait(60)
        return release.wait(60)

    def run(cost, attempt=lambda stay: "device"):
        return engine.run(engine.turns, cost, attempt, lambda: "cpu")

    with ThreadPoolExecutor(5) as pool:
        holders = [pool.submit(run, 1, hold) for _ in range(4)]
        inside.wait(60)
        waiting = pool.submit(run, 1e12)
        assert run(1e9) == "cpu"
        assert not waiting.done()
        release.set()
    assert [job.result() for job in (*holders, waiting)] == [True] * 4 + ["device"]


def test_a_busy_device_changes_no_answer():
    _, engine, sent = watched()
    vectors, engine = embeddings(900), replace(engine, turns=threading.Semaphore(0))
    kernels, (made, reach) = as_backend("busy", engine), searches.coded(vectors)
    searches.assert_scans_alike(kernels, vectors)
    searches.assert_assigns_alike(kernels, vectors, embeddings(9, seed=1), np.arange(0, 900, 3))
    searches.assert_encodes_alike(kernels, vectors)
    searches.assert_routes_alike(kernels, made, [5])
    searches.assert_nominates_alike(kernels, made, reach, searches.binned([400, 500]))
    assert not sent
