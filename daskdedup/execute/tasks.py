"""Run units on a cluster: in batches, a bounded number at once, through errors and deaths."""

import contextlib
import errno
import pickle
import queue
import socket
import time
import traceback
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from dask import annotate, delayed, get_annotations
from distributed import Future, KilledWorker, span

from daskdedup.errors import DaskdedupError
from daskdedup.execute import compiling
from daskdedup.execute.clusters.choice import Cluster
from daskdedup.execute.reach import require_reachable
from daskdedup.execute.resources import client_resources
from daskdedup.kernels.gpu import fallbacks

# A task costs a few milliseconds, so quick units share one, up to about this long.
_TASK_SECONDS = 0.5
_ATTEMPTS = 3
# A unit present at this many worker deaths never again runs beside another such unit,
_SUSPECT_DEATHS = 2
# and at this many it is taken to be the cause.
_MOST_DEATHS = 8
# How long a failing stage waits for its running tasks, so that none writes after it has ended.
_DRAIN_SECONDS = 10.0
_RESIZE_SECONDS = 5.0
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)

#: Gives a context that each task enters where it runs.
Around = Callable[[], contextlib.AbstractContextManager[None]]


@dataclass(frozen=True)
class Unit:
    """One numbered piece of a stage's work.

    Calling `work()` does it. With `needs`, a Dask collection, `work` is given its value.
    """

    number: int
    work: Callable[..., Any]
    needs: Any = None


class _Outcome(NamedTuple):
    results: list[Any]
    error: Exception | None
    seconds: float
    host: str
    warnings: list[str]


@dataclass(frozen=True)
class _Batch:
    """Several units as one Dask task.

    Errors come back as values: raised, Dask would log each with a traceback.
    """

    works: tuple[Callable[..., Any], ...]
    admit: Callable[[], None] | None
    around: Around

    def __call__(self, *needed: Any) -> _Outcome:
        results, failure, start = [], None, time.monotonic()
        try:
            if self.admit is not None:
                self.admit()
            with compiling.reported(), self.around():
                for work in self.works:
                    results.append(work(*needed))
        except Exception as error:
            failure = _portable(error)
        seconds = time.monotonic() - start
        return _Outcome(results, failure, seconds, socket.gethostname(), fallbacks.collect())


def _portable(error: Exception) -> Exception:
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, DaskdedupError):
        error.add_note(f"On the worker:\n{trace}")
    return error


def _may_pass(error: BaseException) -> bool:
    lasting = isinstance(error, OSError) and error.errno in _LASTING
    return not lasting and not isinstance(error, DaskdedupError)


def run_here(
    units: Sequence[Unit], threads: int, around: Around = contextlib.nullcontext
) -> Iterator[tuple[int, Any]]:
    """Do units on this process's threads: for data that only this process has."""

    def task(unit: Unit) -> tuple[int, Any]:
        with around():
            return unit.number, unit.work()

    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(task, units)


def run_units(
    cluster: Cluster, stage: str, units: Sequence[Unit], around: Around = contextlib.nullcontext
) -> Iterator[tuple[int, Any]]:
    """Yield each unit's number and result as it finishes. A unit may run more than once."""
    pending, finished = deque(units), queue.SimpleQueue["Future[Any]"]()
    running: dict[Future[Any], list[Unit]] = {}
    errors, deaths = Counter[int](), Counter[int]()
    slots, resized, size = cluster.resources.slots, time.monotonic(), 1
    # Kept to apply at each submission: an open span would cover the caller's code at each yield.
    with span(stage):
        annotations = get_annotations()

    def suspect(unit: Unit) -> bool:
        return deaths[unit.number] >= _SUSPECT_DEATHS

    def alone(unit: Unit) -> bool:
        return unit.needs is not None or deaths[unit.number] > 0

    def next_batch() -> list[Unit]:
        watched = any(suspect(batch[0]) for batch in running.values())
        first = next((unit for unit in pending if not (watched and suspect(unit))), None)
        if first is None:
            return []
        pending.remove(first)
        batch, most = [first], 1 if alone(first) else min(size, len(pending) // (2 * slots))
        while len(batch) < most and not alone(pending[0]):
            batch.append(pending.popleft())
        return batch

    try:
        while pending or running:
            cluster.watch()
            if time.monotonic() - resized > _RESIZE_SECONDS:
                slots = (client_resources(cluster.client) or cluster.resources).slots
                resized = time.monotonic()
            # A second task waits behind each quick one. Long ones do not queue, since a worker's
            # death is blamed on all that it holds.
            while len(running) < slots * (2 if size > 1 else 1) and (batch := next_batch()):
                with annotate(**annotations):
                    future = _submit(cluster, stage, batch, around)
                running[future] = batch
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=1)
            except queue.Empty:
                continue
            batch = running.pop(future)
            try:
                results, error, seconds, host, warnings = _fetch(cluster, future)
            except KilledWorker as killed:
                for unit in batch:
                    deaths[unit.number] += killed.allowed_failures + 1 if len(batch) == 1 else 1
                    _refuse_killer(stage, unit, deaths[unit.number])
                pending.extend(batch)
                continue
            # A worker may remember fallbacks from an earlier run that used its GPU.
            for message in warnings if cluster.device != "cpu" else ():
                cluster.warn(host, message)
            yield from zip((unit.number for unit in batch), results, strict=False)
            if error is None:
                size = max(1, int(_TASK_SECONDS * len(batch) / max(seconds, 1e-3)))
                continue
            failed = batch[len(results)].number
            errors[failed] += 1
            if errors[failed] == _ATTEMPTS or not _may_pass(error):
                raise error
            time.sleep(0.1 * errors[failed])
            pending.extend(batch[len(results) :])
    except Exception as failure:
        if cluster.client.status != "running":
            raise DaskdedupError(
                f"the connection to the scheduler was lost in stage {stage}: run again to go on"
            ) from failure
        deadline = time.monotonic() + _DRAIN_SECONDS
        while not all(future.done() for future in running) and time.monotonic() < deadline:
            time.sleep(0.02)
        raise
    finally:
        for future in running:
            future.release()


def _fetch(cluster: Cluster, future: "Future[Any]") -> Any:
    """A finished task's result. If that died with its worker, this waits for the task again."""
    patience = _RESIZE_SECONDS
    while True:
        try:
            return future.result(timeout=patience)
        except TimeoutError:
            if future.status == "error":
                raise
            cluster.watch()
            holders = cluster.client.who_has([future]).get(future.key, ())
            require_reachable(cluster.client, holders)
            patience *= 1.5
        except CancelledError as error:
            raise DaskdedupError(f"the cluster cancelled a task: {error}") from None


def _submit(cluster: Cluster, stage: str, batch: list[Unit], around: Around) -> "Future[Any]":
    call = _Batch(tuple(unit.work for unit in batch), cluster.admit, around)
    key = f"{stage}-{uuid.uuid4().hex}"
    future: Future[Any]
    if batch[0].needs is None:
        future = cluster.client.submit(call, key=key, pure=False)
    else:
        task = delayed(call, name=key, pure=False)(batch[0].needs, dask_key_name=key)
        future = cluster.client.compute(task)
    return future


def _refuse_killer(stage: str, unit: Unit, deaths: int) -> None:
    if deaths >= _MOST_DEATHS:
        raise DaskdedupError(
            f"unit {unit.number} of stage {stage} was running each of {deaths} times that a "
            "worker died: if it ran out of memory, raise the memory limit and run again "
            "(on SLURM, check the walltime too)"
        ) from None
