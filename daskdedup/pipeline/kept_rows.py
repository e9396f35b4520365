"""A selection's row numbers as a file that streams can map."""

import os
from collections.abc import Callable, Iterable

import numpy as np
import xxhash

from daskdedup.kernels.arrays import Array
from daskdedup.pipeline.result import Result
from daskdedup.store.folder import Folder
from daskdedup.store.tables import MappedTable

# A later run in the folder leaves these alone: a training job may still be reading them.
SELECTIONS = "selections"


def _cache() -> Folder:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Folder(os.path.abspath(home)) / "daskdedup"


def writable(result: Result) -> Folder:
    """The run folder, or the user's cache where that is remote or read-only."""
    if result.root.local and os.access(result.root.path, os.W_OK):
        return result.root
    os.makedirs(_cache().path, exist_ok=True)
    return _cache()


def kept_table(result: Result, masks: Callable[[], Iterable[Array]]) -> MappedTable:
    """`masks()` gives each block's kept rows.

    The file is named by its content, so equal selections share checkpoints. It goes in the run
    folder, or in the user's cache where that is remote or read-only.
    """
    layout, count = result.layout, 0
    content = xxhash.xxh3_128()

    def numbers() -> Iterable[Array]:
        for block, kept in enumerate(masks()):
            yield np.flatnonzero(kept) + layout.bounds(block)[0]

    for rows in numbers():
        content.update(rows.data)
        count += len(rows)
    name = f"{SELECTIONS}/{content.hexdigest()}.npy"
    for folder in [result.root] * result.root.local + [_cache()]:
        if _holds(folder, name, count, content.hexdigest()):
            return MappedTable(folder.locate(name), content.hexdigest())
    folder = writable(result)
    with folder.create(name) as file:
        header = {"descr": "<i8", "fortran_order": False, "shape": (count,)}
        np.lib.format.write_array_header_1_0(file, header)
        for rows in numbers():
            file.write(rows.data)
    return MappedTable(folder.locate(name), content.hexdigest())


def _holds(folder: Folder, name: str, count: int, digest: str) -> bool:
    try:
        rows = np.lib.format.open_memmap(folder.locate(name), mode="r")
    except Exception:
        return False
    whole = rows.shape == (count,) and rows.dtype == np.int64
    return bool(whole and xxhash.xxh3_128_hexdigest(rows.data) == digest)
