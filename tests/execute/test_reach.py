"""A worker that gives the scheduler an address at which nothing listens."""

import contextlib
import logging
import socket
import threading

import dask.config
import pytest
from distributed import Client, Scheduler, SpecCluster, Worker

import daskdedup
from daskdedup import DaskdedupError, InputError
from daskdedup.execute import parcels, reach

pytestmark = pytest.mark.system


@pytest.fixture
def address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture
def mixed(address):
    """A client of two workers, of which the scheduler can call one."""
    place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    workers = {
        "near": {"cls": Worker, "options": place},
        "far": {"cls": Worker, "options": {**place, "contact_address": address}},
    }
    scheduler = {"cls": Scheduler, "options": {**place, "port": 0}}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL) as cluster,
        contextlib.closing(Client(cluster, set_as_default=False)) as client,
    ):
        yield client


def test_a_run_names_the_worker_before_any_work(mixed, address, vectors_file, tmp_path):
    with pytest.raises(InputError, match=f"the worker far at {address}, although.*--interface"):
        daskdedup.read(vectors_file).dedup().run(tmp_path / "run", client=mixed, progress=False)
    assert not (tmp_path / "run").exists()


def test_sending_a_value_to_all_workers_names_it(mixed, address):
    with (
        pytest.raises(DaskdedupError, match=f"the worker far at {address}"),
        parcels.sent(mixed, "value", "the value"),
    ):
        pass
    assert not [name for name in mixed.cluster.scheduler.worker_plugins if "daskdedup" in name]


def test_a_value_reaches_the_others_if_a_worker_is_lost_as_it_is_sent(mixed):
    leaving = threading.Timer(1, mixed.sync, [mixed.cluster.workers["far"].close])
    leaving.start()
    with parcels.sent(mixed, "value", "the value") as parcel:
        assert mixed.submit(parcel.open).result() == "value"
    leaving.join()


def test_a_worker_that_answers_again_or_has_left_is_no_fault(mixed):
    assert reach.one_way(mixed, [mixed.cluster.workers["near"].address, "gone"]) is None
