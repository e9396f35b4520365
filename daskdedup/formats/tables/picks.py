"""Some records of a table, as any format shows or copies them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from daskdedup.formats import files
from daskdedup.formats.parts import TablePart
from daskdedup.kernels.arrays import Array

#: A record's cells as text, by column.
Cells = dict[str, str]
#: The records of a file that were asked for, and how many it has in all.
Picked = tuple[list[Cells], int]
#: Given a range of a file's records: those to copy, as `at` (from the range's start), then the
#: columns to add to them.
Picks = Callable[[int, int], pa.Table]


@dataclass(frozen=True)
class Original:
    """A file to copy from. `quoted` is how a CSV file was found to split.

    It is `labelled` if a pandas index with no name does more than count the dataset's rows.
    """

    path: str
    picks: Picks
    quoted: bool = True
    labelled: bool = False


class Loss(NamedTuple):
    """Something of a file that its copy lacks."""

    path: str
    what: str


def between(rows: Array, start: int, count: int) -> list[int]:
    """Those of some ascending rows that lie in a range, counted from its start."""
    low, high = np.searchsorted(rows, [start, start + count])
    inside: list[int] = (rows[low:high] - start).tolist()
    return inside


def pick_rows(part: TablePart, rows: Array, columns: Sequence[str]) -> Picked:
    """Those of the columns that a part has, at some ascending rows."""
    names, cuts = [n for n in columns if n in part.schema.names], [*(part.cuts or [0]), part.rows]

    def group(number: int) -> list[Cells]:
        start, found = cuts[number], []
        stop = start + between(rows, start, cuts[number + 1] - start)[-1] + 1
        for table in part.records(start, stop, names):
            inside = between(rows, start, len(table))
            found += [{name: spelled(table[name][at]) for name in names} for at in inside]
            start += len(table)
        return found

    groups = np.unique(np.searchsorted(cuts, rows[rows < part.rows], "right") - 1)
    return [record for some in files.each(group, groups.tolist()) for record in some], part.rows


def spelled(cell: pa.Scalar) -> str:
    try:
        return _spelled(cell.as_py())
    except UnicodeError:  # Parquet does not check that its strings are UTF-8.
        return str(cell.as_buffer().to_pybytes().decode(errors="replace"))


def _spelled(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    return str(value)
