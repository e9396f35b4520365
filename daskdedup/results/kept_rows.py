"""A selection's row numbers as a file that streams can map."""

import os
from collections.abc import Iterable

import numpy as np
import xxhash

from daskdedup.cache import cache_folder
from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.store.folder import Folder
from daskdedup.store.tables import MappedTable

# A later run in the folder leaves these alone: a training job may still be reading them.
SELECTIONS, SPLITS = "selections", "splits"


def writable(result: Result) -> Folder:
    """The run folder, or the user's cache where that is remote or read-only."""
    if result.root.local and os.access(result.root.path, os.W_OK):
        return result.root
    if (cache := cache_folder()) is None:
        raise InputError(
            f"neither {result.root.path} nor a cache folder can be written: "
            "set XDG_CACHE_HOME to a folder that can"
        )
    return Folder(cache)


def kept_table(selected: Selected) -> MappedTable:
    """The kept rows' numbers, in a file that is written unless it is there already.

    The file is named by its content, so equal selections share checkpoints. It goes in the run
    folder, or in the user's cache where that is remote or read-only.
    """
    result, count = selected.result, 0
    content = xxhash.xxh3_128()

    def numbers() -> Iterable[Array]:
        for block, _, kept in selected.blocks():
            yield np.flatnonzero(kept) + result.layout.bounds(block)[0]

    for rows in numbers():
        content.update(rows.data)
        count += len(rows)
    digest = content.hexdigest()
    name = f"{SELECTIONS}/{digest}.npy"
    if result.root.local and _holds(result.root, name, count, digest):
        return MappedTable(result.root.locate(name), digest)
    if not _holds(folder := writable(result), name, count, digest):
        with folder.create(name) as file:
            header = {"descr": "<i8", "fortran_order": False, "shape": (count,)}
            np.lib.format.write_array_header_1_0(file, header)
            for rows in numbers():
                file.write(rows.data)
    return MappedTable(folder.locate(name), digest)


def _holds(folder: Folder, name: str, count: int, digest: str) -> bool:
    try:
        rows = np.lib.format.open_memmap(folder.locate(name), mode="r")
    except Exception:
        return False
    whole = rows.shape == (count,) and rows.dtype == np.int64
    return bool(whole and xxhash.xxh3_128_hexdigest(rows.data) == digest)
