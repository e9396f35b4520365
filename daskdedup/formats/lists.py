"""Lists with no header, in which each line has a file's path and perhaps its label."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskdedup.formats.derived import Derived
from daskdedup.formats.locations import is_location
from daskdedup.formats.media_names import ENTRY, is_entry
from daskdedup.formats.parts import TablePart

PATH, LABEL = COLUMNS = "path", "label"
# The names that the readers of plain lines and of CSV give to columns with no header.
_LINES, _CELLS = (["text"], ["column_1"]), (["id", "1"], ["id", "column_2"])


def is_list(names: list[str], cells: Sequence[object]) -> bool:
    """Whether a file with those columns, and those first cells in the first, is such a list."""
    entries = (isinstance(cell, str) and is_entry(cell) for cell in cells[:1])
    return names in (*_LINES, *_CELLS) and any(entries)


def is_listed(part: TablePart) -> bool:
    """Whether `with_entries` found a list."""
    return isinstance(part, Derived) and any(
        part.schema.names[: len(names) + 2] == [*names, *COLUMNS] for names in (*_LINES, *_CELLS)
    )


def names_files(part: TablePart) -> bool:
    """Whether it is a list whose first line is no sentence with a file's name in it."""
    return is_listed(part) and is_location(_first(part))


def _first(part: TablePart) -> Any:
    return next(iter(part.records(0, 1, part.schema.names[:1])))[0][0].as_py()


def with_entries(part: TablePart) -> TablePart:
    """A file with the columns `path` and `label` too, if it is such a list."""
    names = part.schema.names
    if names not in (*_LINES, *_CELLS) or not part.rows:
        return part
    if not is_list(names, [_first(part)]):
        return part
    for name, column in zip(COLUMNS, (names[0], names[-1]), strict=True):
        make = partial(_field, name if names in _LINES else None, column)
        part = Derived(part, pa.field(name, pa.large_string()), (column,), make)
    return part


def _field(name: str | None, column: str, table: pa.Table) -> pa.ChunkedArray:
    cells = table[column].cast(pa.large_string())
    if name is None:
        return cells
    found = pc.struct_field(pc.extract_regex(cells, ENTRY), name).cast(pa.large_string())
    # A line of another form is taken for a path, so that the error about it shows it.
    return pc.coalesce(found, cells) if name == PATH else found
