"""Zarr v3 arrays, chunked by blocks of rows.

Chunks are read and written here, not by the zarr library: it reads a missing chunk as zeros, and
copies each chunk several times. The format is plain (`bytes`, then `crc32c`), and zarr reads it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from daskdedup.kernels.arrays import Array
from daskdedup.store import chunks
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout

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
    def layout(self) -> Layout:
        return Layout(self.shape[0], self.block)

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

    def describe(self, root: Folder) -> "ArrayEntry":
        path = self.folder.locate(self.name).removeprefix(root.path + "/")
        return ArrayEntry(path, self.shape, self.dtype, self.block)

    def rows(self, start: int, stop: int) -> Iterator[Array]:
        """Those rows, a chunk at a time."""
        for block, part in self.layout.covering(start, stop):
            yield self.read(block)[part]


class ArrayEntry(Struct, frozen=True):
    """An array as a manifest lists it. Its path is inside the run folder, which can thus move."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    block: int

    def open(self, root: Folder) -> StoredArray:
        stage, _, name = self.path.rpartition("/")
        return StoredArray(root / stage, name, self.shape, self.dtype, self.block)


def entries(root: Folder, arrays: Mapping[str, StoredArray]) -> dict[str, ArrayEntry]:
    return {name: array.describe(root) for name, array in arrays.items()}


def whole(folder: Folder, name: str, shape: tuple[int, ...], dtype: str) -> StoredArray:
    """An array of one chunk."""
    return StoredArray(folder, name, tuple(shape), dtype, max(shape[0], 1))
