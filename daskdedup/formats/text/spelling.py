"""Writing Arrow's values into text files."""

import base64
from typing import Any

import orjson
import pyarrow as pa

# What a spreadsheet would run, also behind apostrophes, so that adding one can be undone.
_FORMULA = r"^'*(?:[\t\r\n]|[\s\p{Z}]*[=+\-@＝＋－＠])"  # noqa: RUF001
_NEGATIVE_NUMBER = r"^-[0-9]+(?:\.[0-9]+)?$"


def inert(table: pa.Table) -> pa.Table:
    """The table with an apostrophe before each text that a spreadsheet would run as a formula.

    >>> inert(pa.table({"id": ["=1+1", "a=1", "-7"]}))["id"].to_pylist()
    ["'=1+1", 'a=1', '-7']
    """
    import pyarrow.compute as pc

    for at, column in enumerate(table.columns):
        if column.type in (pa.string(), pa.large_string()):
            runs = pc.match_substring_regex(column, _FORMULA)
            if pc.any(runs).as_py():
                runs = pc.and_not(runs, pc.match_substring_regex(column, _NEGATIVE_NUMBER))
                safe = pc.if_else(runs, pc.utf8_replace_slice(column, 0, 0, "'"), column)
                table = table.set_column(at, table.field(at), safe)
    return table


def json_objects(table: pa.Table) -> list[bytes]:
    """Each row as a JSON object. A float32 gets the fewest digits that give it back."""
    names, rows = table.column_names, zip(*map(_values, table.columns), strict=True)
    return [_json(dict(zip(names, row, strict=True))) for row in rows]


def as_cells(table: pa.Table) -> pa.Table:
    """The table as CSV can hold it: lists and objects as JSON, and bytes in Base64.

    >>> as_cells(pa.table({"tags": [["a"], None], "blob": [b"\\xff", None]})).to_pydict()
    {'tags': ['["a"]', None], 'blob': ['/w==', None]}
    """
    columns = []
    for column in map(_stored, table.columns):
        if (nested := pa.types.is_nested(column.type)) or _is_bytes(column.type):
            cells = [
                None if one is None else _json(one).decode() if nested else _spelled(one)
                for one in _values(column)
            ]
            column = pa.array(cells, pa.large_string())
        columns.append(column)
    return pa.table(columns, table.column_names)


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def _stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    return column.cast(kind.storage_type) if isinstance(kind, pa.BaseExtensionType) else column


def _values(column: pa.ChunkedArray) -> list[Any]:
    if column.type == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_temporal(column.type) and not pa.types.is_interval(column.type):
        # Python's own times hold neither nanoseconds nor every year.
        column = column.cast(pa.string())
    return list(column.to_pylist())


def _json(value: Any) -> bytes:
    return orjson.dumps(value, default=_spelled, option=orjson.OPT_PASSTHROUGH_DATETIME)


def _spelled(value: Any) -> str:
    """A value for which JSON has no type."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
