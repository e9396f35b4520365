"""Tables of any format and any number of files: opened, counted, picked from and copied."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from daskdedup.formats import files, naming
from daskdedup.formats.files import Found
from daskdedup.formats.folders import data_files
from daskdedup.formats.parts import Chain, Columns, TablePart
from daskdedup.formats.registry import table_format
from daskdedup.formats.tables.picks import Cells, Original
from daskdedup.formats.text.scanning import TextPart, as_text, harmonised
from daskdedup.kernels.arrays import Array


def open_table(path: str) -> TablePart:
    return table_format(path).open_table(path)


def open_tables(paths: Sequence[str]) -> tuple[tuple[Found, ...], Columns]:
    """Open absolute paths, folders and globs as one table, with no need of vectors.

    The chain leaves out files with no rows. Plain lines are one column, `text`.
    """
    found = tuple(one for path in paths for one in data_files(path))
    identity = {"stamps": files.each(files.digest, found)}
    filled = [one.path for one in found if len(found) == 1 or not files.is_empty(one)]
    parts = [part for part in files.each(open_table, filled) if part.rows]
    return found, Columns(Chain(harmonised(parts)), identity)


@dataclass(frozen=True)
class Census:
    """What a file holds. `ids` are text, and None unless it has the column that was asked for."""

    rows: int
    columns: tuple[str, ...] = ()
    quoted: bool = True
    ids: Iterable[pa.Table] | None = None


def census(path: str, id_column: str | None, named: bool) -> Census:
    """Count a file's records. Columns are sure to be listed only if `named`."""
    if not files.size(path):
        return Census(0)
    part = table_format(path).open_table(path, typed=named or id_column is not None)
    names, ids = part.schema.names, None
    if id_column is not None and naming.folded(id_column) in map(naming.folded, names):
        column = [naming.find_column(names, id_column, path)]
        ids = as_text(part, column).records(0, part.rows, column)
    quoted = not isinstance(part, TextPart) or part.syntax.quoted
    return Census(part.rows, tuple(names), quoted, ids)


def column_names(paths: Iterable[str]) -> list[str]:
    """The columns of the first file with records; of a text file, those of its first records."""
    each = (table_format(path).column_names(path) for path in filter(files.size, paths))
    return next(filter(None, each), [])


def pick(paths: Sequence[str], rows: Array, columns: Sequence[str]) -> tuple[dict[int, Cells], int]:
    """The records at `rows`, which ascend and count through the files; and how many there are."""
    found: dict[int, Cells] = {}
    first, columns = 0, list(dict.fromkeys(columns))
    for path in filter(files.size, paths):
        own = rows[np.searchsorted(rows, first) :] - first
        records, count = table_format(path).pick(path, own, columns)
        found.update(zip((own + first).tolist(), records, strict=False))
        first += count
    return found, first


def find(paths: Sequence[str], column: str, ids: Collection[str]) -> dict[str, int]:
    """The first record with each of those ids. Slower than `pick`, since it parses them all."""
    from daskdedup.kernels.ids import positions  # Arrow's compute functions are slow to import.

    found: dict[str, int] = {}
    wanted, first = pa.array(list(ids), pa.large_string()), 0
    for held in (census(path, column, named=False) for path in paths):
        start = first
        for table in held.ids or ():
            own = table.column(0).cast(pa.large_string())
            for at in np.flatnonzero(positions(own, wanted) >= 0).tolist():
                found.setdefault(own[at].as_py(), start + at)
            start += len(own)
        first += held.rows
    return found


def copy_tables(originals: Sequence[Original], file: IO[bytes], name: str) -> None:
    """Write the picked records of files of one format as one file, `name`."""
    if filled := [original for original in originals if files.size(original.path)]:
        table_format(filled[0].path).copy(filled, file, name)
