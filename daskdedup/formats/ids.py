"""Ids that come apart from the vectors: in a file, or as a sequence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import npy, text
from daskdedup.formats.arrays import ArrayTable, to_arrow
from daskdedup.formats.parts import TablePart

COLUMN = "id"
_BATCH_ROWS = 1 << 16


@dataclass(frozen=True)
class IdLines:
    """One id a line, kept as typed."""

    name: str
    rows: int
    cuts: tuple[int, ...] = (0,)
    schema: pa.Schema = pa.schema([(COLUMN, pa.large_string())])  # noqa: RUF009

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        lines = islice((line for _, line in text.lines(self.name)), start, stop)
        while batch := list(islice(lines, _BATCH_ROWS)):
            yield pa.table([batch], schema=self.schema)


@dataclass(frozen=True)
class _NpyColumn:
    array: npy.NpyArray

    def __getitem__(self, rows: slice) -> Any:
        return self.array.read(rows.start, rows.stop)


def open_ids(path: str) -> TablePart:
    """A .npy of integers or strings, or lines of text."""
    if not path.lower().endswith(".npy"):
        return IdLines(path, sum(1 for _ in text.lines(path)))
    array = npy.open_array(path)
    if len(array.shape) != 1:
        raise InputError(f"{path} has shape {array.shape}: ids are a 1-D array")
    return ArrayTable({COLUMN: _NpyColumn(array)}, path, array.shape[0])


def sequence_ids(values: Any) -> ArrayTable:
    try:
        column = to_arrow(values if len(values) else np.empty(0, np.int64))
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(f"ids must be all integers or all strings: {error}") from None
    return ArrayTable({COLUMN: column}, "ids", len(column))
