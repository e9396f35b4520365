"""Dask's dashboard: where it listens, how a user reaches it, and its saved report."""

import contextlib
import os
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from distributed import Client, Scheduler, performance_report

from daskdedup.errors import InputError
from daskdedup.paths import absolute, is_url

LOOPBACK = "127.0.0.1"
#: Dask's own default listens on every interface, whatever the host.
PRIVATE_ADDRESS = f"{LOOPBACK}:0"


class OnDemand:
    """Attaches the dashboard when it is first asked for; importing Bokeh takes half a second.

    Dask's public option attaches it at the start or never, so this uses the scheduler's internals.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler: Scheduler | None = scheduler

    def find_handler(self, *_: Any, **__: Any) -> None:
        scheduler, self._scheduler = self._scheduler, None
        if scheduler is not None:
            from distributed.dashboard.scheduler import connect

            connect(scheduler.http_application, scheduler.http_server, scheduler)


def link(scheduler: Scheduler) -> str:
    """The status page of a scheduler in this process."""
    # The cluster's public `dashboard_link` knows nothing of a dashboard that is yet to attach.
    server: Any = scheduler.http_server
    host, port = server.address, server.port
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/status"


def directions(url: str, remote: bool = False) -> str:
    """The address, with a tunnel to it if the user's browser is likely to be elsewhere."""
    parts, here = urlsplit(url), socket.gethostname()
    remote = remote or "SSH_CONNECTION" in os.environ or "SLURM_JOB_ID" in os.environ
    if not remote or parts.hostname != LOOPBACK:
        return f"Dashboard: {url}"
    login = os.environ.get("SLURM_SUBMIT_HOST", here)
    user = f"{os.environ['USER']}@" if os.environ.get("USER") else ""
    jump = f"-J {user}{login} " * (login != here)
    tunnel = f"ssh -N -L {parts.port}:{LOOPBACK}:{parts.port} {jump}{user}{here}"
    return f"Dashboard: {url}\n  from another machine, first run: {tunnel}"


def report_path(path: str | os.PathLike[str]) -> str:
    """Refuse now a file that could not be written when the run ends."""
    file = absolute(path)
    parent = os.path.dirname(file)
    writable = os.path.isdir(parent) and os.access(parent, os.W_OK) and not os.path.isdir(file)
    if not writable and not is_url(file):
        raise InputError(
            f"the performance report cannot be written to {file}: "
            "name a file in a folder that exists"
        )
    return file


@contextlib.contextmanager
def reporting(client: Client, file: str) -> Iterator[None]:
    """Save Dask's report on the block, as one page that needs no network."""
    report = performance_report(file, mode="inline")

    def save() -> None:
        with client.as_current():
            report.__exit__(None, None, None)

    with client.as_current():
        report.__enter__()
    try:
        yield
    except Exception:
        # A failed run's report is worth having, but its own error matters more.
        with contextlib.suppress(Exception):
            save()
        raise
    save()
