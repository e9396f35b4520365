"""Where a plan's units run: on this process's threads, or on Dask with arrays in files."""

import contextlib
import mmap
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from daskdedup.errors import InputError
from daskdedup.execute.clusters.choice import Cluster, Where, choose
from daskdedup.execute.progress import Progress
from daskdedup.execute.tasks import Unit, run_here, run_units
from daskdedup.kernels.arrays import Array
from daskdedup.sampling.neighbors.files import SCRATCH
from daskdedup.store.folder import Folder


@dataclass(frozen=True)
class _Filed:
    """An array that a unit maps, in place of receiving it."""

    path: str
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0

    def open(self) -> Array:
        try:
            return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape))
        except FileNotFoundError:
            raise InputError(
                f"a Dask worker cannot see {self.path}: keep the vectors' file and folder= on a "
                "file system that the workers share"
            ) from None


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*(given.open() if isinstance(given, _Filed) else given for given in arguments))


@dataclass(frozen=True)
class Workers:
    """Runs units that return their results. With no `cluster`, `scratch` is unused."""

    cluster: Cluster | None = None
    scratch: str = ""

    def share(self, array: Array) -> Any:
        """What to give units in place of a large array."""
        if self.cluster is None or not array.size:
            return np.asarray(array)
        # A slice of a mapped file keeps the offset of the whole, so only the whole will do.
        whole = isinstance(array.base, mmap.mmap)
        if whole and isinstance(array, np.memmap) and array.filename and array.mode == "r":
            return _Filed(os.fspath(array.filename), array.dtype.str, array.shape, array.offset)
        path = os.path.join(self.scratch, uuid.uuid4().hex)
        with open(path, "wb") as file:
            file.write(np.ascontiguousarray(array).data)
        return _Filed(path, array.dtype.str, array.shape)

    def each(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Run a function on each tuple of arguments, and return the results in order."""
        units = [Unit(n, partial(_call, function, *call)) for n, call in enumerate(calls)]
        results = dict(
            run_here(units, CPU_COUNT)
            if self.cluster is None
            else run_units(self.cluster, "neighbors", units)
        )
        return [results[number] for number in range(len(units))]


@contextlib.contextmanager
def workers_for(client: Any, folder: str | None) -> Iterator[Workers]:
    """Set up the workers that make a plan: a Dask client's, or else this process's threads.

    Dask's workers read scratch files under `folder`.
    """
    if client is None:
        yield Workers()
        return
    if folder is not None:
        os.makedirs(folder, exist_ok=True)
    # On NFS a file that a worker still maps cannot go at once.
    scratch = tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder, ignore_cleanup_errors=True)
    with (
        scratch,
        choose(Where(client, device="cpu"), Progress(False)) as launch,
        launch.start(Folder(scratch.name), []) as cluster,
    ):
        yield Workers(cluster, scratch.name)
