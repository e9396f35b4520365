"""A scheduler in this process, with its workers in SLURM jobs."""

import contextlib
import copy
import logging
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Client, Security

from daskdedup.errors import InputError
from daskdedup.execute.clusters import dashboard, page
from daskdedup.execute.clusters.local import worker_config
from daskdedup.execute.clusters.slurm import commands, scripts
from daskdedup.execute.clusters.slurm.jobs import Jobs
from daskdedup.execute.clusters.slurm.settings import Settings
from daskdedup.execute.progress import Progress
from daskdedup.store.folder import Folder


@contextlib.contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Make the signals that would end Python on the spot unwind it, so that jobs are cancelled."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, leave))
        yield


def _tidy(where: scripts.Places) -> None:
    """Remove all but the logs, and then the folders that hold nothing."""
    shutil.rmtree(where.keys, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(where.script)
    for folder in (where.home, os.path.dirname(where.keys)):
        Folder(folder).remove_if_empty()


def _share_keys(given: Security | bool, folder: str) -> tuple[Security | None, scripts.Keys]:
    """Write the workers' keys that exist only in memory to files that only the owner can read."""
    if not given:
        return None, {}
    security = Security.temporary() if given is True else copy.copy(given)
    os.makedirs(folder, mode=0o700)
    keys = {}
    for name in scripts.KEY_NAMES:
        field = "tls_ca_file" if name == "ca_file" else f"tls_worker_{name}"
        if "\n" in (text := getattr(security, field) or ""):
            setattr(security, field, path := f"{folder}/{name}.pem")
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(text)
        if text:
            keys[name] = os.path.abspath(getattr(security, field))
    return security, keys


def _scheduler(settings: Settings, security: Security | None) -> SLURMCluster:
    """The cluster with no jobs: `Jobs` submits those."""
    names = "cores", "memory", "interface", "protocol", "config_name"
    shared: dict[str, Any] = {name: settings.job.get(name) for name in names}
    try:
        return SLURMCluster(
            **{"silence_logs": logging.CRITICAL, **settings.cluster}, **shared, security=security
        )
    except (RuntimeError, ValueError, TypeError, OSError) as error:
        raise InputError(
            f"the scheduler cannot start with these SLURM settings: {error.__cause__ or error}"
        ) from None


@contextlib.contextmanager
def slurm_client(
    settings: Settings, device: str, folder: Folder, progress: Progress, profile: bool
) -> Iterator[tuple[Client, Callable[[], None]]]:
    """Once a worker has connected, give the client and a check that raises if jobs fail."""
    commands.require_slurm()
    where, say = scripts.places(settings, folder), progress.say
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(_exit_on_signals())
        enter(dask.config.set(worker_config(profile)))
        for needed in (where.home, os.path.dirname(where.keys)):
            # In a folder that all may write to, someone else could have made this one first.
            outside = os.path.dirname(needed) != folder.path
            if outside and os.path.exists(needed) and os.stat(needed).st_uid != os.getuid():
                raise InputError(f"{needed} is another user's: change shared_temp_directory")
        _tidy(where)
        stack.callback(_tidy, where)
        for needed in (where.home, where.logs):
            os.makedirs(needed, exist_ok=True)
        security, keys = _share_keys(settings.security, where.keys)
        cluster = enter(_scheduler(settings, security))
        client = enter(contextlib.closing(Client(cluster, set_as_default=False)))
        address = cluster.scheduler.contact_address or cluster.scheduler.address
        script = scripts.worker_script(settings, device, where, address, keys, profile)
        with Folder(where.home).create(os.path.basename(where.script)) as file:
            file.write(os.fsencode(script))
        say(f"Scheduler: {address}")
        enter(page.serving(client, link := dashboard.link(cluster.scheduler), progress))
        say(dashboard.directions(link, remote=True))

        jobs = Jobs(where, settings.jobs, settings.processes, say)
        progress.queue = jobs.waiting
        cluster.scheduler.add_plugin(jobs)
        stack.callback(jobs.end)
        jobs.begin()
        while not jobs.workers:
            jobs.check()
            time.sleep(0.1)
        yield client, jobs.check
