"""A bounded cache of shards on a local disk, which processes share."""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import pyarrow as pa
from torch.utils.data import get_worker_info

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.locks import locked
from daskdedup.paths import Path, absolute, is_url
from daskdedup.training.records.preparing import prepare
from daskdedup.training.records.shards import OpenShard, Shard

_ENTRY = ".shard"
# Files that a loader's workers download at once, between them.
_DOWNLOADS = 8


class ShardCache:
    """Keeps the `size` shards that were opened last. Whoever first wants one prepares it for all.

    An entry is one file, so a process that has it open can go on reading after it is evicted.
    """

    def __init__(self, size: int, folder: Path | None) -> None:
        self.size, self._temporary = size, folder is None
        parent = tempfile.gettempdir() if folder is None else absolute(folder, "cache_dir")
        if is_url(parent):
            raise InputError(f"cache_dir is {parent}: give a folder on a local disk")
        # A folder of its own, since files in it are deleted.
        self._folder = f"{parent}/daskdedup-{uuid.uuid4().hex if folder is None else 'shards'}"
        self._open: OrderedDict[str, OpenShard] = OrderedDict()
        #: How many times this process has opened a shard.
        self.misses = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": OrderedDict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.claim()

    def claim(self) -> None:
        """Make the folder. The process that makes a temporary one also removes it."""
        if not self._temporary:
            try:
                os.makedirs(self._folder, exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"cache_dir cannot hold {self._folder}: {error.strerror}"
                ) from None
            return
        with contextlib.suppress(FileExistsError):
            os.makedirs(self._folder, 0o700)
            weakref.finalize(self, _remove, self._folder, os.getpid())

    def get(self, shards: Sequence[Shard]) -> list[OpenShard]:
        """Up to `size` shards, open."""
        found = {s.name: one for s in shards if (one := self._open.pop(s.name, None))}
        if missing := [shard for shard in shards if shard.name not in found]:
            self.claim()
            self.misses += len(missing)
            # All workers want the same new shards at once. Each takes those that no other is at.
            with ThreadPoolExecutor(_threads(missing)) as pool:
                tried = list(pool.map(self._fetch_if_free, missing))
            found |= {s.name: one or self._fetch(s) for s, one in zip(missing, tried, strict=True)}
        self._open.update(found)
        while len(self._open) > self.size:
            self._open.popitem(last=False)
        return [found[shard.name] for shard in shards]

    def _fetch_if_free(self, shard: Shard) -> OpenShard | None:
        try:
            return self._fetch(shard, wait=False)
        except BlockingIOError:
            return None

    def _fetch(self, shard: Shard, wait: bool = True) -> OpenShard:
        entry = os.path.join(self._folder, shard.name + _ENTRY)
        # Lock files stay, so shards share a few hundred of them, with the work folders.
        slot = os.path.join(self._folder, f"slot-{shard.number % 256}")
        with locked(f"{slot}.lock", wait) as held:
            # A machine that crashed may have left an entry cut short.
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError, pa.ArrowInvalid):
                os.utime(entry)
                return OpenShard(shard, entry)
            work = slot if held else f"{slot}-{uuid.uuid4().hex}"
            shutil.rmtree(work, ignore_errors=True)  # A worker may have been ended in there.
            try:
                os.mkdir(work)
                opened = OpenShard(shard, prepared := prepare(shard, work))
                os.replace(prepared, entry)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise DaskdedupError(
                    f"{self._folder} has no room for {shard.file.path}, as one of {self.size} "
                    "files: give a cache_dir on a larger disk, or a smaller cache and window"
                ) from None
            finally:
                shutil.rmtree(work, ignore_errors=True)
        # Of two that chose the same entry, the slower one could delete its fresh successor.
        with locked(os.path.join(self._folder, "evict.lock")):
            self._evict()
        return opened

    def _evict(self) -> None:
        entries = []
        for one in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                entries += [(one.stat().st_mtime_ns, one.path)] if one.name.endswith(_ENTRY) else []
        for _, path in sorted(entries)[: -self.size]:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker has a copy of the finalizer.
        shutil.rmtree(folder, ignore_errors=True)


def _threads(shards: Sequence[Shard]) -> int:
    """Threads hide the wait for a server. On local files they would only contend for the GIL."""
    workers = info.num_workers if (info := get_worker_info()) else 1
    return max(2, _DOWNLOADS // workers) if is_url(shards[0].file.path) else 1
