"""The cluster that a run uses: the user's, or one started for it."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from distributed import Client

from daskdedup.errors import InputError
from daskdedup.execute.local import local_client
from daskdedup.execute.progress import Progress
from daskdedup.execute.resources import Resources, client_resources, local_resources
from daskdedup.store.folder import Folder

_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Cluster:
    """A running cluster. `watch` is called about every second, and raises to end the run.

    `device` is what workers pass to `kernels.backend.backend`.
    """

    client: Client
    resources: Resources
    watch: Callable[[], None] = lambda: None
    device: str = "cpu"


@dataclass(frozen=True)
class Launch:
    """A cluster that has not started yet, and what it will offer.

    `start(folder, inputs)` is given the run folder, which is held by then, and the input's files.
    """

    resources: Resources
    start: Callable[[Folder, Sequence[str]], contextlib.AbstractContextManager[Cluster]]


@dataclass(frozen=True)
class Where:
    """The user's words on where to run: the keywords of `Pipeline.run`."""

    client: Client | str | None = None
    workers: int | None = None
    memory_limit: str | int | None = None


@contextlib.contextmanager
def choose(where: Where, progress: Progress) -> Iterator[Launch]:
    """The client given, else processes if described, else the current client, else threads."""
    client, described = where.client, where.workers is not None or where.memory_limit is not None
    if client is not None and described:
        raise InputError(
            "workers and a memory limit describe a cluster to start: "
            "leave them out when giving a cluster that exists"
        )
    if client is None and not described:
        with contextlib.suppress(ValueError):
            client = Client.current()
    if client is not None:
        with _connected(client) as connected:
            cluster = Cluster(connected, _await_workers(connected, progress))
            yield Launch(cluster.resources, lambda *_: contextlib.nullcontext(cluster))
        return
    resources = local_resources(where.workers, where.memory_limit)

    @contextlib.contextmanager
    def start(folder: Folder, inputs: Sequence[str]) -> Iterator[Cluster]:
        with local_client(resources, processes=described) as (started, dashboard):
            progress.say(f"Dashboard: {dashboard}")
            yield Cluster(started, resources)

    yield Launch(resources, start)


def _connected(client: Client | str) -> contextlib.AbstractContextManager[Client]:
    if not isinstance(client, str):
        return contextlib.nullcontext(client)
    try:
        return contextlib.closing(Client(client, set_as_default=False, timeout=_CONNECT_SECONDS))
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {client}: {error}") from None


def _await_workers(client: Client, progress: Progress) -> Resources:
    if (resources := client_resources(client)) is None:
        progress.say("The cluster has no workers yet; waiting for one")
        # An adaptive cluster starts workers only when it has a task.
        bait = client.submit(time.time, pure=False)
        while (resources := client_resources(client)) is None:
            time.sleep(0.2)
        bait.cancel()
    return resources
