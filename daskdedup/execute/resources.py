"""What a cluster offers, known before it starts so that a plan can be refused early."""

from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client
from distributed.system import MEMORY_LIMIT

from daskdedup.arguments import require_whole
from daskdedup.errors import InputError

# Left to themselves, local workers share this much of the machine's memory. Dask's undocumented
# MEMORY_LIMIT and CPU_COUNT heed a container's or a job's limits, as its own clusters do.
_MEMORY_SHARE = 0.6
# A worker that reports no limit is planned for as if it had this much a thread.
_ASSUMED_BYTES = 2_000_000_000
#: What CUDA's libraries and context take of a GPU worker's own memory, at the most.
CUDA_BYTES = 2_000_000_000


@dataclass(frozen=True)
class Resources:
    """The size of a cluster: its worker processes, and the threads and bytes of memory of each."""

    workers: int
    threads: int
    memory: int
    #: The part of that memory which CUDA takes.
    reserved: int = 0
    #: Whether the workers can still be given fewer threads, if the input needs that.
    elastic: bool = False

    @property
    def slots(self) -> int:
        """How many units run at once."""
        return self.workers * self.threads


class CrowdedError(Exception):
    """A worker has memory for only this many of its threads. `Launch.fitted` then plans again."""

    def __init__(self, threads: int) -> None:
        super().__init__(f"a worker's memory is enough for only {threads} of its threads")
        self.threads = threads


def gpu_threads(cores: int, workers: int) -> int:
    """Rounded up, since the GPUs decide the number of workers and no core is to stand idle."""
    return -(-cores // workers)


def memory_bytes(limit: str | int, name: str = "the memory limit") -> int:
    """A size such as "2GB" in bytes."""
    try:
        size = int(parse_bytes(limit))
    except (ValueError, TypeError, AttributeError, OverflowError):
        size = 0
    if size <= 0 or isinstance(limit, bool) or not any(c.isdigit() for c in str(limit)):
        raise InputError(f'{name} is {limit!r}: give a size such as "2GB"')
    return size


def local_resources(workers: int | None, memory_limit: str | int | None) -> Resources:
    """Every core of this machine, divided among the workers."""
    if workers is not None:
        require_whole("workers", workers, 1, kind=int, bools=True)
    total = int(_MEMORY_SHARE * MEMORY_LIMIT)
    if memory_limit is None:
        count = workers or 1
        return Resources(count, max(1, CPU_COUNT // count), total // count)
    memory = memory_bytes(memory_limit)
    count = workers or max(1, min(CPU_COUNT, total // memory))
    return Resources(count, max(1, CPU_COUNT // count), memory)


def gpu_resources(workers: int, memory_limit: str | int | None) -> Resources:
    """Every core of this machine, divided among workers that each have a GPU."""
    memory, threads = local_resources(workers, memory_limit).memory, gpu_threads(CPU_COUNT, workers)
    return Resources(workers, threads, memory, CUDA_BYTES, elastic=True)


def client_workers(client: Client) -> dict[str, Any]:
    """What the scheduler knows of each worker now, by address."""
    assert client.scheduler is not None
    # The public `scheduler_info` hides a lost scheduler behind its last answer.
    workers: dict[str, Any] = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return workers


def client_resources(client: Client) -> Resources | None:
    """A running cluster's workers, all taken to be like the most cramped; None if it has none."""
    workers = client_workers(client).values()
    sizes = [(w["nthreads"], w["memory_limit"] or w["nthreads"] * _ASSUMED_BYTES) for w in workers]
    if not sizes:
        return None
    threads, memory = min(sizes, key=lambda size: size[1] / size[0])
    # Dask describes a worker's GPU where nvidia-ml-py is installed, as the CUDA extras do.
    return Resources(len(workers), threads, memory, CUDA_BYTES * any("gpu" in w for w in workers))
