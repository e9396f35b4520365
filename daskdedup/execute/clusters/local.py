"""A Dask cluster on this machine, reachable from loopback only."""

import contextlib
import importlib.machinery
import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Status, Worker
from distributed.comm import inproc

from daskdedup.errors import DaskdedupError
from daskdedup.execute.clusters.dashboard import LOOPBACK, PRIVATE_ADDRESS, OnDemand, link
from daskdedup.execute.resources import Resources

#: Dask's monitor of GPUs raises in any process where they are hidden or their driver is broken.
GPU_MONITOR = "distributed.diagnostics.nvml"


def worker_config(profile: bool = False, gpu: bool = False) -> dict[str, Any]:
    """Dask settings for workers that run nothing but units, and for their scheduler."""
    monitor = {} if gpu else {GPU_MONITOR: False}
    return monitor | {
        # Units hand back nothing that could be spilled, and a paused worker would never resume.
        "distributed.worker.memory.target": False,
        "distributed.worker.memory.spill": False,
        "distributed.worker.memory.pause": False,
        "distributed.worker.profile.enabled": profile,
        # Every death is reported to the driver, which keeps the count by unit.
        "distributed.scheduler.allowed-failures": 0,
    }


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
    """Undo the variables, such as OMP_NUM_THREADS=1, that a nanny sets in this process."""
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
def _interrupt_postponed() -> Iterator[None]:
    """Hold back one Ctrl-C until the block ends, since a half-made cluster cannot be closed."""
    usual, heard = signal.getsignal(signal.SIGINT), list[int]()
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def hear(number: int, _: Any) -> None:
        heard.append(number)
        signal.signal(number, usual)

    signal.signal(signal.SIGINT, hear)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if heard:
        usual(signal.SIGINT, None)


@contextlib.contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Keep Ctrl-C from the workers of a cluster that is made in the block; the driver stops them.

    A terminal signals its whole process group. The cluster's threads inherit this thread's signal
    mask, and pass it to each process that they start, now or later, before it runs a line.
    """
    if sys.platform == "win32":
        yield
        return
    # Undocumented. Left to start with the first worker, it would unblock the signal.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    with _interrupt_postponed():
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def started(
    make: Callable[..., SpecCluster], processes: bool, profile: bool, gpu: bool
) -> Iterator[tuple[Client, str]]:
    """Run a cluster on this machine; give its client and its dashboard's address.

    `make` starts the cluster, given its workers' scratch folder as `local_directory`.
    """
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        # A nanny restarts its worker. Dask would close it for good if that worker were away, even
        # for another restart, 15 seconds after a death.
        patience = {"distributed.deploy.lost-worker-timeout": "3650d"}
        enter(dask.config.set(worker_config(profile, gpu) | patience))
        if processes:
            enter(_children_skip_main())
            enter(_environment_restored())
        scratch = enter(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        with _deaf_to_interrupts() if processes else contextlib.nullcontext():
            cluster = enter(make(local_directory=scratch))
        client = enter(contextlib.closing(Client(cluster, set_as_default=False)))
        yield client, link(cluster.scheduler)


def require_workers(client: Client) -> None:
    """Raise once every worker of a local cluster is gone for good, which Dask would wait out."""
    assert client.cluster is not None
    gone = Status.closed, Status.failed
    if all(worker.status in gone for worker in list(client.cluster.workers.values())):
        raise DaskdedupError("the local workers could not be restarted: run again to go on")


def local_client(
    resources: Resources, processes: bool, profile: bool = False, gpus: Sequence[str] = ()
) -> contextlib.AbstractContextManager[tuple[Client, str]]:
    """Start workers as processes, or else as threads of this one. Each process gets its GPU."""
    # Dask's monitor would ask for a divided card's memory, which takes special rights.
    whole = bool(gpus) and not any(name.startswith("MIG-") for name in gpus)
    return started(partial(_cluster, resources, processes, gpus), processes, profile, whole)


def _cluster(
    resources: Resources, processes: bool, gpus: Sequence[str], local_directory: str
) -> SpecCluster:
    network: dict[str, Any] = {"protocol": "inproc://"}
    if processes:
        # Other users of this machine reach loopback too, and a scheduler runs what it is sent.
        network = {"host": LOOPBACK, "protocol": "tls://", "security": Security.temporary()}
    # In-process addresses hold a host only as a label, for which Dask would look up a route, and
    # warn on a machine with no network. No public setting gives the label.
    inproc.global_manager._ip = inproc.global_manager._ip or LOOPBACK
    shared = {**network, "dashboard": False, "dashboard_address": PRIVATE_ADDRESS}
    worker = {
        "nthreads": resources.threads,
        "memory_limit": resources.memory if processes else 0,
        "local_directory": local_directory,
        "silence_logs": logging.CRITICAL,
    }
    workers: dict[int, dict[str, Any]] = {}
    for n in range(resources.workers):
        own = {"env": {"CUDA_VISIBLE_DEVICES": gpus[n]}} if gpus and processes else {}
        workers[n] = {"cls": Nanny if processes else Worker, "options": shared | worker | own}
    cluster = SpecCluster(
        scheduler={"cls": Scheduler, "options": {**shared, "port": 0}},
        workers=workers,
        security=network.get("security"),
        silence_logs=logging.CRITICAL,
    )
    assert cluster.scheduler is not None
    cluster.scheduler.http_application.add_application(OnDemand(cluster.scheduler))
    return cluster
