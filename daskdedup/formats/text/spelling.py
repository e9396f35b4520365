"""Writing values of ours into text files."""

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
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
        for column in table.columns
    ]
    names, rows = table.column_names, zip(*(column.to_pylist() for column in columns), strict=True)
    return [orjson.dumps(dict(zip(names, row, strict=True))) for row in rows]
