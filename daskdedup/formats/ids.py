"""Ids that come apart from the vectors: in a file, or as a sequence."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.arrays import npy
from daskdedup.formats.arrays.parts import ArrayTable, to_arrow
from daskdedup.formats.arrays.strided import Strided
from daskdedup.formats.parts import TablePart
from daskdedup.formats.registry import format_of, table_format
from daskdedup.formats.shards import MEMMAP_SUFFIXES
from daskdedup.formats.text import plain
from daskdedup.formats.text.decoding import content, examine
from daskdedup.formats.text.delimited import Delimited
from daskdedup.formats.text.scanning import Opened, scan

COLUMN = "id"
_SAMPLE_BYTES = 1 << 20


def open_ids(path: str, rows: int) -> tuple[TablePart, str]:
    """A file that should hold `rows` ids, and the name of its column."""
    if files.suffix(path) in (".npy", *MEMMAP_SUFFIXES):
        array = npy.open_array(path) if npy.has_header(path) else _memmap(path, rows)
        array = array.squeezed()
        if len(array.shape) != 1:
            raise InputError(f"{path} has shape {array.shape}: ids are a 1-D array")
        return ArrayTable({COLUMN: array}, path, array.shape[0]), COLUMN
    if (kind := format_of(path)) in (None, "text.plain"):
        return _lines(path, rows), COLUMN
    part = table_format(path).open_table(path)
    names = part.schema.names
    # Of one column with no name that we know, only the count tells if it has a header.
    unnamed = kind == "text.csv" and len(names) < 2 and not any(map(naming.is_familiar, names))
    if unnamed and part.rows == rows - 1:
        syntax = Delimited(path, "," if files.suffix(path) == ".csv" else "\t", names=(COLUMN,))
        return scan(Opened(examine(path), syntax, names=(COLUMN,))), COLUMN
    # pandas writes its index before a Series.
    named = [name for name in names if not naming.is_unnamed(name)] or names
    column = named[0] if len(named) == 1 else naming.id_column(names, path)
    if column is None and part.rows:
        raise InputError(f'{path} has no column of ids among {naming.shown(names)}: name it "id"')
    return part, column or COLUMN


def _lines(path: str, rows: int) -> TablePart:
    """One id a line, kept as typed, below an optional line such as `id`."""
    opened = plain.open_records(path, COLUMN, trimmed=True)
    part = scan(opened)
    if part.rows > 1 and part.rows - rows in (0, 1):
        first, second = islice(opened.syntax.split(opened.text.lines()), 2)
        # With no line to spare, `text` or `key` may be an id. `id` means that one is missing.
        name = content(first[2])
        if naming.is_familiar(name) and (part.rows > rows or naming.folded(name) in ("id", "ids")):
            return scan(replace(opened, first=second[0], offset=second[1]))
    return part


def _memmap(path: str, rows: int) -> Strided:
    """Ids of one width with no header: strings padded with NUL, as SemDeDup's, or integers."""
    size = files.size(path)
    width, rest = divmod(size, max(rows, 1))
    if rest or bool(width) != bool(rows):
        raise InputError(
            f"{path} has no .npy header, and its {size:,} bytes do not divide among {rows:,} ids"
        )
    descr = "|S1"
    if rows:
        count = max(1, min(rows, _SAMPLE_BYTES // width))
        (sample,) = files.read_ranges(path, [0], min(count * width, _SAMPLE_BYTES))
        descr = _id_type(np.frombuffer(sample, np.uint8).reshape(count, -1), width, path)
    return Strided(path, path, (rows,), descr, (1,), 0)


def _id_type(sample: Any, width: int, path: str) -> str:
    def is_text(codes: Any) -> bool:
        padding = codes == 0
        inner = (padding[:, :-1] & ~padding[:, 1:]).any()
        return not (inner or padding[:, 0].any() or (~padding & (codes < 32)).any())

    if is_text(sample):
        with suppress(UnicodeError):
            b"\n".join(map(bytes, sample)).decode()
            return f"|S{width}"
    wide = sample.view("<u4") if width > 8 and sample.shape[1] % 4 == 0 else None
    if wide is not None and is_text(wide) and wide.max() <= 0x10FFFF:
        return f"<U{width // 4}"
    if width in (4, 8):
        return f"<i{width}"
    raise InputError(
        f"{path} has no .npy header, and at {width:,} bytes for each vector it holds neither "
        "strings nor integers: check that it belongs to these vectors"
    )


def sequence_ids(values: Any) -> ArrayTable:
    try:
        if hasattr(values, "detach"):
            values = values.detach().cpu().numpy()
        column = to_arrow(values if len(values) else np.empty(0, np.int64))
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise InputError(f"ids must be all integers or all strings: {error}") from None
    return ArrayTable({COLUMN: column}, "ids", len(column))
