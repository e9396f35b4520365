"""Keeping a number of worker jobs in the queue, and telling the user what becomes of them.

dask-jobqueue never replaces a lost job and never notices one that dies before it connects, so
this module submits the jobs and watches squeue itself.
"""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.execute.clusters.slurm import commands, directives
from daskdedup.execute.clusters.slurm.commands import Listed, SlurmError
from daskdedup.execute.clusters.slurm.scripts import Places
from daskdedup.execute.progress.record import queue_text

# squeue loads a controller that everyone shares, so it is asked ever less often while all is calm.
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 1.0, 1.25, 30.0
_REMINDER_SECONDS = 300.0
# A running job may lack a worker this long: a container may be unpacking, or a worker restarting.
_SHORT_SECONDS = 900.0
# With no worker left, this many failed commands in a row end the run.
_MOST_FAILURES = 8
# This many jobs in a row, or twice as many as are wanted, may be lost before they connect.
_MOST_FALSE_STARTS = 5
_LEAVING_SECONDS = 15.0
_LOG_BYTES, _LOG_LINES = 8_000, 15
_NO_WAY = '\nIf its node cannot reach the scheduler, name a network that can, as "interface: ib0"'
# Ends that are no fault of the job's script.
_TAKEN_AWAY = ("CANCELLED", "NODE_FAIL", "PREEMPTED", "REQUEUED")


@dataclass
class _Job:
    started: bool = False
    connected: bool = False
    #: Since when it has been running without all its workers.
    short_since: float | None = None


def _log_end(path: str) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_BYTES))
            lines = file.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
    except OSError:
        return f"It left no log at {path}: check that the compute nodes can write to that folder"
    if not lines:
        return f"Its log {path} is empty"
    timed_out = any("Timed out starting worker" in line for line in lines)
    return "\n  ".join([f"Its log, {path}, ends:", *lines]) + _NO_WAY * timed_out


class Jobs(SchedulerPlugin):
    """Holds `wanted` jobs of `processes` workers each. The scheduler reports who comes and goes."""

    name = "daskdedup-jobs"

    def __init__(
        self, where: Places, wanted: int, processes: int, say: Callable[[str], None]
    ) -> None:
        self._where, self._wanted, self._processes, self._say = where, wanted, processes, say
        self._script = os.path.realpath(where.script)
        with open(self._script, errors="surrogateescape") as file:
            self._directives = directives.header([file.read()])[0]
        self._unset = directives.overruled(self._directives)
        #: Where the first job went. The others follow, since each cluster numbers its own jobs.
        self._cluster: str | None = None
        self._jobs: dict[str, _Job] = {}
        self._submitted: set[str] = set()
        #: The job of each worker that is connected, by address, and every job that ever had one.
        self.workers: dict[str, str] = {}
        self._connected: set[str] = set()
        #: The state and its reason of each job that was not working at the last look.
        self._waiting: dict[str, str] = {}
        #: The jobs that a worker has ever left.
        self._bereft: set[str] = set()
        self._false_starts = self._failures = 0
        #: How a job failed by itself, while no job has shown that the script can work.
        self._doubt: str | None = None
        self._said: dict[str, float] = {}
        self._error: Exception | None = None
        self._stop, self._wake = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep, name=self.name, daemon=True)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        job = str(scheduler.workers[worker].name).partition("-")[0]
        self._connected.add(job)
        self.workers[worker] = job

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._bereft.add(self.workers.pop(worker, ""))
        self._wake.set()

    def waiting(self) -> Counter[str]:
        """How many jobs are not working, by state. The last look may be half a minute old."""
        working = set(self.workers.copy().values())
        return Counter(state for job, state in self._waiting.items() if job not in working)

    def begin(self) -> None:
        if self._unset:
            self._say(f"SLURM: the workers' jobs ignore the exported {', '.join(self._unset)}")
        self._thread.start()

    def check(self) -> None:
        """Raise if the jobs cannot be kept."""
        if self._error is not None:
            raise self._error

    def end(self) -> None:
        """Cancel every job, and give SLURM a moment to clear them."""
        self._stop.set()
        self._wake.set()
        # First without asking, in case this process is about to be killed.
        with contextlib.suppress(SlurmError):
            commands.cancel(list(self._jobs), self._cluster)
        if self._thread.is_alive():
            self._thread.join()
        try:
            commands.cancel(self._ours(self._cluster), self._cluster)
            deadline = time.monotonic() + _LEAVING_SECONDS
            while self._ours(self._cluster) and time.monotonic() < deadline:
                time.sleep(0.5)
        except SlurmError as error:
            if self._jobs:
                remedy = commands.how_to_cancel(self._jobs, self._cluster)
                self._say(f"{error}\nIf they remain, run: {remedy}")

    def _ours(self, cluster: str | None) -> list[str]:
        """The live jobs of this run folder, whichever driver submitted them."""
        return [
            number
            for number, job in commands.listing(cluster).items()
            if not job.ended and (job.script == self._script or number in self._submitted)
        ]

    def _keep(self) -> None:
        pause = _FIRST_PAUSE
        try:
            while not self._stop.is_set():
                before = set(self._jobs)
                self._attempt()
                pause = min(_LONGEST_PAUSE, pause * _PAUSE_GROWTH)
                if set(self._jobs) != before:
                    pause = _FIRST_PAUSE
                if self._wake.wait(pause):
                    self._stop.wait(pause := _FIRST_PAUSE)
                    self._wake.clear()
        except Exception as error:
            self._error = error

    def _attempt(self) -> None:
        try:
            if self._submitted:
                self._review(commands.listing(self._cluster))
            else:
                self._cancel_leftovers()
            if self._doubt is None:
                self._fill()
            self._failures = 0
        except SlurmError as error:
            self._failures += 1
            if not self._submitted:
                raise InputError(f"SLURM refused the workers' job:\n{error}") from None
            if self._failures >= _MOST_FAILURES and not self._jobs:
                raise DaskdedupError(f"SLURM refuses to replace the lost jobs:\n{error}") from None
            self._remind(f"SLURM: will try again after this: {error}")

    def _cancel_leftovers(self) -> None:
        for cluster in directives.clusters(self._directives) or (None,):
            # One cluster of several may be down. If all are, sbatch is about to say so.
            with contextlib.suppress(SlurmError):
                if left := self._ours(cluster):
                    jobs = _numbers(left, cluster)
                    self._say(f"SLURM: cancelling {jobs}, left by an earlier driver")
                    commands.cancel(left, cluster)

    def _fill(self) -> None:
        new = []
        try:
            while len(self._jobs) < self._wanted and not self._stop.is_set():
                number, self._cluster = commands.submit(
                    self._script, cluster=self._cluster, unset=self._unset
                )
                new.append(number)
                self._submitted.add(number)
                self._jobs[number] = _Job()
        finally:
            if new:
                jobs = _numbers(new, self._cluster)
                self._say(f"SLURM: submitted {jobs}; logs are in {self._where.logs}")

    def _review(self, listed: dict[str, Listed]) -> None:
        present, waiting = Counter(list(self.workers.values())), dict[str, str]()
        for number, job in list(self._jobs.items()):
            if self._stop.is_set():
                return
            now = listed.get(number, Listed("ENDED", "None", ""))
            if number in self._connected and not job.connected:
                job.connected, self._false_starts = True, 0
            short = now.state == "RUNNING" and present[number] < self._processes
            job.short_since = (job.short_since or time.monotonic()) if short else None
            job.started |= job.connected or now.state == "RUNNING"
            if fate := _fate(job, now):
                if not now.ended and number in listed:
                    commands.cancel([number], self._cluster)
                del self._jobs[number]
                self._lose(number, job, fate)
            elif short and not job.connected:
                waiting[number] = "starting"
            elif short and number in self._bereft:
                self._remind(f"SLURM: job {number} still runs, but a worker of it has gone")
            elif now.state not in ("RUNNING", "COMPLETING"):
                waiting[number] = now.state.lower() + f" ({now.reason})" * (now.reason != "None")
        self._waiting = waiting
        if self._connected and self._doubt:
            self._say(f"SLURM: {self._doubt}")
            self._doubt = None
        # One bad node must not end a run whose other jobs are about to connect.
        if self._doubt and "starting" not in waiting.values():
            raise DaskdedupError(f"SLURM {self._doubt}")
        if waiting:
            states = queue_text(Counter(waiting.values()))
            self._remind(f"SLURM: of {self._wanted} job{'s' * (self._wanted > 1)}, {states}")

    def _lose(self, number: str, job: _Job, fate: str) -> None:
        if job.connected:
            self._say(f"SLURM: job {number} was lost ({fate}); replacing it")
            return
        self._false_starts += 1
        own_fault = fate not in _TAKEN_AWAY
        message = f"job {number} ended ({fate}) before its worker connected"
        if own_fault or job.started:
            message += f". {_log_end(self._where.log(number))}"
        if self._false_starts >= max(_MOST_FALSE_STARTS, 2 * self._wanted):
            raise DaskdedupError(f"SLURM {message}")
        if own_fault and not self._connected:
            self._doubt = message
        else:
            self._say(f"SLURM: {message}")

    def _remind(self, message: str) -> None:
        """Say what lasts once, and again now and then."""
        if time.monotonic() > self._said.get(message, 0):
            self._said[message] = time.monotonic() + _REMINDER_SECONDS
            self._say(message)


def _fate(job: _Job, now: Listed) -> str | None:
    """Why the job is of no more use, if it is not."""
    if now.ended or now.state == "ENDED":
        # The script ends well whatever its workers did, so COMPLETED would mislead.
        return "its workers exited" if now.state == "COMPLETED" else now.state
    if now.reason.startswith("launch failed"):
        return now.reason
    # SLURM holds a requeued job for two minutes; a new one may start at once.
    if job.started and now.state.startswith(("PENDING", "REQUEUE")):
        return "REQUEUED"
    if job.short_since is not None and time.monotonic() - job.short_since > _SHORT_SECONDS:
        return f"a worker was missing for {_SHORT_SECONDS / 60:.0f} minutes"
    return None


def _numbers(jobs: list[str], cluster: str | None) -> str:
    shown = ", ".join(jobs if len(jobs) <= 8 else [*jobs[:3], "...", jobs[-1]])
    return f"job{'s' * (len(jobs) > 1)} {shown}" + f" on cluster {cluster}" * bool(cluster)
