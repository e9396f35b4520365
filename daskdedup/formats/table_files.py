"""Tables of any format and any number of files: opened, counted, picked from and copied."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from daskdedup.formats import chats, files, lists, partitions
from daskdedup.formats.files import Found
from daskdedup.formats.folders import data_files
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.naming import NoColumnError, folded
from daskdedup.formats.parts import Chain, Columns, Over, TablePart
from daskdedup.formats.records import FileRows
from daskdedup.formats.registry import format_of, table_format
from daskdedup.formats.tables.columnar import ColumnarPart
from daskdedup.formats.tables.picks import Cells, Loss, Original, Picked, pick_rows
from daskdedup.formats.tars import is_tar, samples
from daskdedup.formats.text.scanning import TextPart, as_text, harmonised
from daskdedup.kernels.arrays import Array


def _reader(path: str) -> Any:
    """A table's format. Tars are not in the registry, since a folder's data files are no tars."""
    return samples.FORMAT if is_tar(path) else table_format(path)


def open_table(path: str, typed: bool = True) -> TablePart:
    part: TablePart = _reader(path).open_table(path, typed)
    return lists.with_entries(part) if typed and isinstance(part, TextPart) else part


def as_one(parts: Sequence[TablePart]) -> Chain[TablePart]:
    """Files as one table: with types that they share, and with their folders' columns."""
    return Chain(partitions.with_partitions(harmonised(samples.with_all_columns(parts))))


def open_tables(paths: Sequence[str]) -> tuple[tuple[Found, ...], Columns]:
    """Open absolute paths, folders and globs as one table, with no need of vectors.

    The chain leaves out files with no rows. Plain lines are one column, `text`.
    """
    found = tuple(one for path in paths for one in data_files(path))
    identity = {"stamps": files.each(files.digest, found)}
    filled = [one.path for one in found if len(found) == 1 or not files.is_empty(one)]
    parts = [part for part in files.each(open_table, filled) if part.rows]
    return found, Columns(as_one(parts), identity)


def rows_by_file(found: Sequence[Found], chain: Chain[TablePart]) -> FileRows:
    """The rows of each file that `open_tables` opened."""
    counts = {part.name: part.rows for part in chain.parts}
    return [(one.path, counts.get(one.path, 0)) for one in found]


@dataclass(frozen=True)
class Census:
    """What a file holds. `ids` are text, and None unless it has the column that was asked for."""

    rows: int
    columns: tuple[str, ...] = ()
    quoted: bool = True
    ids: Iterable[pa.Table] | None = None
    #: A pandas index with no name, which is saved as a range.
    labels: range | None = None


def census(path: str, id_column: str | None, named: bool) -> Census:
    """Count a file's records. Columns are sure to be listed only if `named`."""
    if not files.size(path):
        return Census(0)
    part = open_table(path, typed=named or id_column is not None)
    ids = None
    if id_column is not None and (found := _having(part, [id_column]))[1]:
        keyed, (column,) = found[0], found[1].values()
        ids = as_text(keyed, [column]).records(0, part.rows, [column])
    while isinstance(part, Over):
        part = part.part
    quoted = not isinstance(part, TextPart) or part.syntax.quoted
    labels = part.labels if isinstance(part, ColumnarPart) else None
    return Census(part.rows, tuple(part.schema.names), quoted, ids, labels)


def _having(part: TablePart, wanted: Sequence[str]) -> tuple[TablePart, dict[str, str]]:
    """A file with those of the columns that it has, and the name of each there."""
    (part,), names = partitions.with_partitions([part]), {}
    for name in wanted:
        with suppress(NoColumnError):
            part, names[name] = with_column(part, name)
    return part, names


def column_names(paths: Iterable[str]) -> list[str]:
    """The columns and nested fields of the first file with records.

    Of a text file, they are those of its first records.
    """
    for path in filter(files.size, paths):
        if names := _reader(path).column_names(path):
            names = open_table(path).schema.names if is_list(path) else names
            own = set(map(folded, names))
            return [*names, *(n for n in partitions.named_by(path) if folded(n) not in own)]
    return []


def is_list(path: str) -> bool:
    """Whether a file has a path and a label in each line, and no header."""
    if format_of(path) not in ("text.plain", "text.csv"):
        return False
    first = table_format(path).first_cells(path, 1)  # type: ignore[union-attr]
    return lists.is_list(list(first), next(iter(first.values()), []))


def pick(
    paths: Sequence[str], rows: Array, columns: Sequence[str], roles: tuple[str, ...] = ()
) -> tuple[dict[int, Cells], int]:
    """The records at `rows`, which ascend and count through the files; and how many there are.

    Of a chat, the turns with those `roles` are shown.
    """
    found: dict[int, Cells] = {}
    first, columns = 0, list(dict.fromkeys(columns))
    for path in filter(files.size, paths):
        own = rows[np.searchsorted(rows, first) :] - first
        records, count = _pick(path, own, columns)
        shown = ({name: chats.shown(cell, roles) for name, cell in one.items()} for one in records)
        found.update(zip((own + first).tolist(), shown, strict=False))
        first += count
    return found, first


def _pick(path: str, rows: Array, columns: Sequence[str]) -> Picked:
    made = {*partitions.named_by(path), *(lists.COLUMNS if is_list(path) else ())}
    if not any("." in name or name in made for name in columns):
        picked: Picked = _reader(path).pick(path, rows, columns)
        return picked
    part, names = _having(open_table(path), columns)
    own = list(names.values())
    records, count = pick_rows(as_text(part, own), rows, own)
    return [{name: one[own] for name, own in names.items()} for one in records], count


def find(paths: Sequence[str], column: str, ids: Collection[str]) -> dict[str, list[int]]:
    """The records with each of those ids. Slower than `pick`, since it parses them all."""
    from daskdedup.kernels.ids import positions  # Arrow's compute functions are slow to import.

    found: dict[str, list[int]] = {}
    wanted, first = pa.array(list(ids), pa.large_string()), 0
    for held in (census(path, column, named=False) for path in paths):
        start = first
        for table in held.ids or ():
            own = table.column(0).cast(pa.large_string())
            for at in np.flatnonzero(positions(own, wanted) >= 0).tolist():
                found.setdefault(own[at].as_py(), []).append(start + at)
            start += len(own)
        first += held.rows
    return found


def copy_tables(originals: Sequence[Original], file: IO[bytes], name: str) -> list[Loss]:
    """Write the picked records of files of one format as one file, and say what it lacks."""
    filled = [original for original in originals if files.size(original.path)]
    return table_format(filled[0].path).copy(filled, file, name) if filled else []
