"""Zarr v3 arrays, chunked by blocks of rows.

Chunks are read and written here, not by the zarr library: it reads a missing chunk as zeros, and
copies each chunk several times. The format is plain (`bytes`, then `crc32c`), and zarr reads it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.folder import Folder

METADATA = "zarr.json"


def group_metadata(**attributes: Any) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


@dataclass(frozen=True)
class StoredArray:
    """The array `name` in a stage's folder, with `block` rows a chunk."""

    folder: Folder
    name: str
    shape: tuple[int, ...]
    dtype: str
    block: int

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape[1:])) * np.dtype(self.dtype).itemsize

    def metadata(self) -> dict[str, Any]:
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [self.block, *(n or 1 for n in self.shape[1:])]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "crc32c"},
            ],
        }

    def chunk_name(self, block: int) -> str:
        return f"{self.name}/c.{block}" + ".0" * (len(self.shape) - 1)

    def encode(self, values: Array) -> list[Any]:
        """A block as a chunk's buffers. Zarr's last chunk is as long as the others."""
        padding = chunks.zeros((self.block - len(values)) * self.row_bytes)
        return [values.astype(self.dtype, copy=False), *padding]

    def read(self, block: int = 0) -> Array:
        """One block, read-only."""
        data = chunks.read(self.folder, self.chunk_name(block))
        if len(data) != self.block * self.row_bytes:
            raise chunks.damaged(self.folder, self.chunk_name(block), "has the wrong size")
        rows = min(self.block, self.shape[0] - block * self.block)
        return np.ndarray((rows, *self.shape[1:]), self.dtype, data)

    def describe(self, root: Folder) -> dict[str, Any]:
        """The array as JSON, with a path inside the run folder so that the folder can move."""
        path = self.folder.locate(self.name).removeprefix(root.path + "/")
        return {"path": path, "shape": list(self.shape), "dtype": self.dtype, "block": self.block}


def described(root: Folder, entry: dict[str, Any]) -> StoredArray:
    """The array that `StoredArray.describe` gave."""
    stage, _, name = entry["path"].rpartition("/")
    return StoredArray(root / stage, name, tuple(entry["shape"]), entry["dtype"], entry["block"])


def whole(folder: Folder, name: str, shape: tuple[int, ...], dtype: str) -> StoredArray:
    """An array of one chunk."""
    return StoredArray(folder, name, tuple(shape), dtype, max(shape[0], 1))
