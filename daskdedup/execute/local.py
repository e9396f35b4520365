"""A Dask cluster on this machine, reachable from loopback only."""

import contextlib
import importlib.machinery
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import dask.config
from distributed import Client, Nanny, Scheduler, SpecCluster, Worker
from distributed.comm import inproc

from daskdedup.execute.resources import Resources

_LOOPBACK = "127.0.0.1"
_ANY_PORT = f"{_LOOPBACK}:0"

#: Dask settings for workers that run nothing but units.
WORKER_CONFIG: dict[str, Any] = {
    # Units hand back nothing that could be spilled, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    # Every death is reported to the driver, which keeps the count by unit.
    "distributed.scheduler.allowed-failures": 0,
}


class _DashboardOnDemand:
    """Attaches the dashboard when it is first asked for; importing Bokeh takes half a second."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler: Scheduler | None = scheduler

    def find_handler(self, *_: Any, **__: Any) -> None:
        scheduler, self._scheduler = self._scheduler, None
        if scheduler is not None:
            from distributed.dashboard.scheduler import connect

            connect(scheduler.http_application, scheduler.http_server, scheduler)


@contextlib.contextmanager
def _children_skip_main() -> Iterator[None]:
    """Keep spawned workers from running the user's script, which may have no `__main__` guard.

    multiprocessing does not import a main module whose spec is named "__main__". Functions
    defined in the script still reach workers, since Dask sends those by value.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    """A nanny sets its workers' variables, such as OMP_NUM_THREADS=1, in this process."""
    names = dask.config.get("distributed.nanny.pre-spawn-environ")
    before = {name: os.environ.get(name) for name in [*names, "PYTHONHASHSEED"]}
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextlib.contextmanager
def local_client(resources: Resources, processes: bool) -> Iterator[tuple[Client, str]]:
    """Start a cluster; give its client and its dashboard's address."""
    network = {"host": _LOOPBACK, "protocol": "tcp://"} if processes else {"protocol": "inproc://"}
    # In-process addresses hold a host only as a label, for which Dask would look up a route.
    inproc.global_manager._ip = inproc.global_manager._ip or _LOOPBACK
    pages = {"dashboard": False, "dashboard_address": _ANY_PORT}
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(dask.config.set(WORKER_CONFIG))
        if processes:
            enter(_children_skip_main())
            enter(_environment_restored())
        worker = {
            **network,
            **pages,
            "nthreads": resources.threads,
            "memory_limit": resources.memory if processes else 0,
            "local_directory": enter(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
            "silence_logs": logging.CRITICAL,
        }
        specification = {"cls": Nanny if processes else Worker, "options": worker}
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": {**network, **pages, "port": 0}},
            workers=dict.fromkeys(range(resources.workers), specification),
            silence_logs=logging.CRITICAL,
        )
        scheduler = enter(cluster).scheduler
        scheduler.http_application.add_application(_DashboardOnDemand(scheduler))
        client = Client(cluster, set_as_default=False)
        stack.callback(client.close)
        yield client, f"http://{_LOOPBACK}:{scheduler.http_server.port}/status"
