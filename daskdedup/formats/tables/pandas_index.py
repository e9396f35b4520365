"""A pandas index of evenly spaced integers, which is saved as a note and not as a column.

The note is true only while the file has all its rows, so a copy must make a column of it.
"""

import json
from typing import Any

import pyarrow as pa

from daskdedup.formats.naming import INDEX_COLUMN


def _range(index: Any) -> range | None:
    is_note = isinstance(index, dict)
    return range(index["start"], index["stop"], index["step"]) if is_note else None


def noted(schema: pa.Schema, rows: int) -> list[tuple[Any, range]]:
    """The name, which may be None, and the values of each such index.

    A note is stale if another tool has since dropped rows. pandas then ignores it too.
    """
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    ranges = zip(indexes, map(_range, indexes), strict=True)
    return [(one.get("name"), own) for one, own in ranges if own is not None and len(own) == rows]


def as_columns(schema: pa.Schema, rows: int, unnamed: bool) -> tuple[pa.Schema, list[range]]:
    """The schema with a column for each noted index, and those columns' values.

    An index with no name mostly just counts the rows, and becomes a column only if `unnamed`.
    """
    notes, indexes, ranges = schema.pandas_metadata or {}, [], []
    for level, index in enumerate(before := notes.get("index_columns", [])):
        values = _range(index)
        if values is None or (not unnamed and index.get("name") is None):
            indexes.append(index)
        elif len(values) == rows:
            name = index.get("name")
            free = isinstance(name, str) and name not in schema.names
            indexes.append(column := name if free else INDEX_COLUMN.format(level))
            kinds = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            notes.setdefault("columns", []).append({"name": name, "field_name": column, **kinds})
            schema = schema.append(pa.field(column, pa.int64()))
            ranges.append(values)
    if indexes == before:
        return schema, []
    notes["index_columns"] = indexes
    return schema.with_metadata({**schema.metadata, b"pandas": json.dumps(notes)}), ranges
