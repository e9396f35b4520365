"""The cluster that a run uses: the user's, or one started for it."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from distributed import Client

from daskdedup.errors import InputError
from daskdedup.execute.clusters import cuda, dashboard, page, preflight
from daskdedup.execute.clusters.local import local_client, require_workers
from daskdedup.execute.parcels import in_process
from daskdedup.execute.progress import Progress
from daskdedup.execute.resources import (
    CUDA_BYTES,
    CrowdedError,
    Resources,
    client_resources,
    gpu_resources,
    local_resources,
)
from daskdedup.kernels.backend import backend
from daskdedup.store.folder import Folder, size_text

_CONNECT_SECONDS = 10
_EMPTY_SECONDS = 5.0
_Planned = TypeVar("_Planned")


@dataclass(frozen=True)
class Cluster:
    """A running cluster. `watch` is called about every second, and raises to end the run.

    `device` is what workers pass to `kernels.backend.backend`. A worker calls `admit`, if there
    is one, before its units; it raises if that worker is unfit for the run. `warn` is told of
    workers' fallbacks; those in this process, or on its terminal, show their own.
    """

    client: Client
    resources: Resources
    watch: Callable[[], None] = lambda: None
    device: str = "cpu"
    admit: Callable[[], None] | None = None
    warn: preflight.Warn = lambda worker, message: None


@dataclass(frozen=True)
class Launch:
    """A cluster that has not started yet, and what it will offer.

    `start(folder, inputs)` is given the run folder, which is held by then, and the input's files.
    """

    resources: Resources
    start: Callable[[Folder, Sequence[str]], contextlib.AbstractContextManager[Cluster]]
    #: Whether it starts on this machine, and so shares this process's cache of kernels.
    local: bool = False
    #: Gives the same cluster at another size, if its resources are elastic.
    resized: Callable[[Resources], "Launch"] | None = None

    def fitted(self, plan: Callable[[Resources], _Planned]) -> tuple["Launch", _Planned]:
        """Make a plan, on a cluster with as many of the threads as its memory has room for."""
        try:
            return self, plan(self.resources)
        except CrowdedError as error:
            assert self.resized is not None
            fewer = replace(self.resources, threads=error.threads)
        return self.resized(fewer).fitted(plan)


@dataclass(frozen=True)
class Where:
    """Where the user asked a run to go: the keywords of `Pipeline.run`."""

    client: Client | str | None = None
    workers: int | None = None
    memory_limit: str | int | None = None
    device: str = "auto"
    slurm: str | os.PathLike[str] | Mapping[str, Any] | None = None
    performance_report: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.device, str):
            raise InputError(f"device is {self.device!r}: choose auto, cpu or cuda")
        if self.client is not None and self.slurm is not None:
            raise InputError("give a cluster that exists or SLURM settings, not both")
        if self.described and self.client is not None:
            raise InputError(
                "workers and a memory limit describe a cluster to start: "
                "leave them out when giving a cluster that exists"
            )
        if self.described and self.slurm is not None:
            raise InputError(
                "workers and a memory limit describe a local cluster: "
                'on SLURM, give "jobs" and "memory" in its settings'
            )

    @property
    def described(self) -> bool:
        """Whether the user has asked for local worker processes."""
        return self.workers is not None or self.memory_limit is not None


@contextlib.contextmanager
def choose(where: Where, progress: Progress) -> Iterator[Launch]:
    """Pick the cluster given or described, else the current client, else this machine."""
    report = where.performance_report
    file = None if report is None else dashboard.report_path(report)
    client = where.client
    if client is None and where.slurm is None and not where.described:
        with contextlib.suppress(ValueError):
            client = Client.current()
    with contextlib.ExitStack() as stack:
        if client is not None:
            launch = _existing(stack.enter_context(_connected(client)), where, progress)
        else:
            launch = (_local if where.slurm is None else _slurm)(where, progress)
        yield launch if file is None else _reported(launch, file)


def _reported(launch: Launch, file: str) -> Launch:
    @contextlib.contextmanager
    def start(folder: Folder, inputs: Sequence[str]) -> Iterator[Cluster]:
        with launch.start(folder, inputs) as cluster, dashboard.reporting(cluster.client, file):
            yield cluster

    resized = launch.resized
    return replace(launch, start=start, resized=resized and (lambda r: _reported(resized(r), file)))


def _local(where: Where, progress: Progress) -> Launch:
    resources = local_resources(where.workers, where.memory_limit)
    gpus, note = cuda.gpus_to_use(where.device, where.workers, where.memory_limit)
    # A process has one GPU, and this one must not start CUDA unless it is the worker.
    processes = where.described or len(gpus) > 1
    device = "cpu" if where.device in ("auto", "cuda") and not gpus else where.device
    profile = where.performance_report is not None

    @contextlib.contextmanager
    def start(size: Resources, folder: Folder, inputs: Sequence[str]) -> Iterator[Cluster]:
        with (
            local_client(size, processes, profile, gpus) as (client, link),
            page.serving(client, link, progress),
        ):
            progress.say(dashboard.directions(link))
            watch = partial(require_workers, client)
            cluster = Cluster(client, replace(size, elastic=False), watch, device)
            if gpus and processes:
                _warn_if_cramped(size, progress)
                with preflight.checked(client, folder, inputs, device, progress) as (admit, warn):
                    yield replace(cluster, admit=admit, warn=warn)
                return
            if where.device != "cpu":
                progress.say(f"Device: {backend(device).name}" + f" ({note})" * bool(note))
            yield cluster

    def launch(size: Resources) -> Launch:
        return Launch(size, partial(start, size), local=True, resized=launch)

    return launch(gpu_resources(len(gpus), where.memory_limit) if gpus else resources)


def _warn_if_cramped(resources: Resources, progress: Progress) -> None:
    if resources.memory <= resources.reserved:
        progress.warn(
            f"a GPU worker's memory limit is {size_text(resources.memory)}, and CUDA alone can "
            f"take {size_text(resources.reserved)}: if workers die, raise it or choose the CPU"
        )


def _slurm(where: Where, progress: Progress) -> Launch:
    from daskdedup.execute.clusters.slurm.client import slurm_client
    from daskdedup.execute.clusters.slurm.settings import load

    assert where.slurm is not None
    settings = load(where.slurm)
    device = settings.device(where.device)
    resources, profile = settings.resources(device), where.performance_report is not None

    @contextlib.contextmanager
    def start(folder: Folder, inputs: Sequence[str]) -> Iterator[Cluster]:
        _warn_if_cramped(resources, progress)
        with (
            slurm_client(settings, device, folder, progress, profile) as (client, watch),
            preflight.checked(client, folder, inputs, device, progress) as (admit, warn),
        ):
            yield Cluster(client, resources, watch, device, admit, warn)

    return Launch(resources, start)


def _existing(client: Client, where: Where, progress: Progress) -> Launch:
    resources = _await_workers(client, progress)
    if where.device != "auto":
        resources = replace(resources, reserved=CUDA_BYTES * (where.device == "cuda"))
    cluster = Cluster(client, resources, device=where.device)

    @contextlib.contextmanager
    def start(folder: Folder, inputs: Sequence[str]) -> Iterator[Cluster]:
        with page.serving(client, client.dashboard_link, progress):
            if isinstance(where.client, str):
                progress.say(f"Dashboard: {client.dashboard_link}")
            if in_process(client):
                progress.say(f"Device: {backend(where.device).name}")
                yield cluster
                return
            with preflight.checked(client, folder, inputs, where.device, progress) as (admit, warn):
                watch = _telling_when_empty(client, progress)
                yield replace(cluster, watch=watch, admit=admit, warn=warn)

    return Launch(cluster.resources, start)


def _telling_when_empty(client: Client, progress: Progress) -> Callable[[], None]:
    """A watch that says so when a cluster that is not ours has lost its last worker."""
    due, empty = time.monotonic() + _EMPTY_SECONDS, False

    def watch() -> None:
        nonlocal due, empty
        if time.monotonic() > due:
            was, empty = empty, client_resources(client) is None
            if empty and not was:
                progress.say("The cluster has no workers left; waiting for one")
            due = time.monotonic() + _EMPTY_SECONDS

    return watch


def _connected(client: Client | str) -> contextlib.AbstractContextManager[Client]:
    if not isinstance(client, str):
        return contextlib.nullcontext(client)
    # Made in two steps so that a failure can be closed here. Left to the garbage collector, it
    # may be closed while another client starts, and the two deadlock on a lock of Dask's.
    made = Client.__new__(Client)
    try:
        Client.__init__(made, client, set_as_default=False, timeout=_CONNECT_SECONDS)
        return contextlib.closing(made)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        with contextlib.suppress(Exception):
            made.close()
            made._loop_runner.stop()  # No public call ends the thread of a client that failed.
        hint = "; give its certificates in Dask's distributed.comm.tls settings"
        raise InputError(
            f"no Dask scheduler answers at {client}: {error}" + hint * client.startswith("tls:")
        ) from None


def _await_workers(client: Client, progress: Progress) -> Resources:
    if (resources := client_resources(client)) is None:
        progress.say("The cluster has no workers yet; waiting for one")
        # An adaptive cluster starts workers only when it has a task.
        bait = client.submit(time.time, pure=False)
        while (resources := client_resources(client)) is None:
            time.sleep(0.2)
        bait.cancel()
    return resources
