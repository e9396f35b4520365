"""Telling a worker that the scheduler cannot connect to from one that has died or is cut off.

A worker connects to the scheduler, and the scheduler connects back to it for each result. If only
the first way is open, Dask keeps the worker and asks for its results for ever.
"""

import time
from collections.abc import Collection
from typing import Any

from distributed import Client

from daskdedup.errors import DaskdedupError
from daskdedup.execute.resources import client_workers

# Dask's heartbeats are at most 5 seconds apart on a cluster of up to 800 workers.
_SECONDS = 10.0


def require_reachable(client: Client, addresses: Collection[str] | None = None) -> None:
    """Raise if any of these workers, by default all, sends heartbeats and takes no calls."""
    if problem := one_way(client, _uncallable(client, addresses)):
        raise DaskdedupError(problem)


def one_way(client: Client, failed: Collection[str]) -> str | None:
    """What is wrong with workers that a call has just failed to reach, unless they are gone."""
    # A node that was only cut off for a while can be called as soon as it is heard again.
    suspects = list(_heard(client, failed))
    if not (found := _heard(client, _uncallable(client, suspects))):
        return None
    address, name = min(found.items())
    named = f"{name} " * (name != address)
    return (
        f"the scheduler cannot connect to the worker {named}at {address}"
        + f", or to {len(found) - 1:,} more" * (len(found) > 1)
        + ", although it hears from it: name a network that is open both ways, as "
        '"interface: ib0" in the SLURM settings or "--interface ib0" for dask worker'
    )


def _uncallable(client: Client, addresses: Collection[str] | None) -> list[str]:
    """Those workers that the scheduler cannot connect to in Dask's time for that."""
    workers = None if addresses is None else list(addresses)
    replies: Any = client.run(int, workers=workers, on_error="return") if workers != [] else {}
    return [address for address, reply in replies.items() if isinstance(reply, OSError)]


def _heard(client: Client, addresses: Collection[str]) -> dict[str, str]:
    """The names of those workers that send a heartbeat from now on, by address."""

    def listed() -> dict[str, Any]:
        workers = client_workers(client)
        return {address: workers[address] for address in addresses if address in workers}

    first, deadline = listed() if addresses else {}, time.monotonic() + _SECONDS
    while first:
        time.sleep(0.5)
        now = listed()
        heard = {
            address: str(worker["name"])
            for address, worker in now.items()
            if address in first and worker["last_seen"] > first[address]["last_seen"]
        }
        if len(heard) == len(now) or time.monotonic() > deadline:
            return heard
    return {}
