"""Blocks of ids and other metadata, stored as Arrow IPC streams."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from daskdedup.store import chunks
from daskdedup.store.folder import Folder

if TYPE_CHECKING:
    import pyarrow as pa


class TableEntry(Struct, frozen=True):
    """Columns that the stage at `path` holds, with their Arrow `schema` in hexadecimal.

    The rows between two neighbouring `edges` lie in tables of `step` rows, each named by its first.
    """

    path: str
    schema: str
    step: int
    edges: list[int]

    @property
    def starts(self) -> list[int]:
        return [at for a, b in pairwise(self.edges) for at in range(a, b, self.step)]


def table_name(block: int) -> str:
    return f"tables/{block}.arrows"


def encode_table(table: "pa.Table") -> list[Any]:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    # Taking every row makes fresh buffers: the bytes must not depend on how the input was split.
    table = table.take(np.arange(len(table))).combine_chunks().replace_schema_metadata()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return [memoryview(sink.getvalue()).cast("B")]


def decode_table(data: Any) -> "pa.Table":
    import pyarrow as pa

    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def read_table(folder: Folder, block: int) -> "pa.Table":
    return decode_table(chunks.read(folder, table_name(block)))
