"""Writing a selection's decisions, block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError

_ROW_GROUP_ROWS = 1 << 18


@dataclass(frozen=True)
class Writer:
    """`write(file, tables, count)` needs the `columns` named, or all if None.

    There is always a first table, perhaps empty. `count()` gives the rows of all of them.
    """

    write: Callable[[IO[bytes], Iterable[pa.Table], Callable[[], int]], None]
    columns: tuple[str, ...] | None = None


def _parquet(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    import pyarrow.parquet as pq

    remaining = iter(tables)
    held = next(remaining)
    with pq.ParquetWriter(file, held.schema, use_dictionary=["cluster", "reason"]) as writer:
        for table in remaining:
            if len(held) >= _ROW_GROUP_ROWS:
                writer.write_table(held)
                held = held.slice(0, 0)
            held = pa.concat_tables([held, table])
        writer.write_table(held)


def _ids(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    for table in tables:
        ids = [str(value) for value in table["id"].to_pylist()]
        text = "\n".join([*ids, ""])
        if text.count("\n") != len(ids) or "\r" in text:
            broken = next(value for value in ids if "\n" in value or "\r" in value)
            raise InputError(f"the id {broken!r} holds a line break: export to .parquet instead")
        file.write(text.encode())


def _rows(file: IO[bytes], tables: Iterable[pa.Table], count: Callable[[], int]) -> None:
    header = {"descr": "<i8", "fortran_order": False, "shape": (count(),)}
    np.lib.format.write_array_header_1_0(file, header)
    for table in tables:
        file.write(table["row"].to_numpy().tobytes())


_WRITERS = {
    ".parquet": Writer(_parquet),
    ".txt": Writer(_ids, ("id",)),
    ".npy": Writer(_rows, ("row",)),
}


def writer_for(path: str) -> Writer:
    for suffix, writer in _WRITERS.items():
        if path.lower().endswith(suffix):
            return writer
    raise InputError(f"{path}: the suffix says the format, and must be {', '.join(_WRITERS)}")
