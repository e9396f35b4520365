"""`assign`: give the rows a column that a function makes of their others."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.arguments import to_numpy
from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts
from daskdedup.store.records import TableEntry, encode_table, table_name
from daskdedup.store.units import Output
from daskdedup.verbs.base import Outlook, Step, Underway
from daskdedup.verbs.function import FunctionVerb

if TYPE_CHECKING:
    import pyarrow as pa

    from daskdedup.verbs.metadata import Span


@dataclass(frozen=True)
class Assign(FunctionVerb):
    column: str

    needs_vectors = False

    def __str__(self) -> str:
        return f"assign({self.column}={getattr(self.function, '__name__', '...')})"

    def check(self, outlook: Outlook) -> Outlook:
        return outlook.then(Step(self._effect), assigned=outlook.assigned | {self.column})

    def _effect(self, run: Underway) -> Underway:
        from daskdedup.ingest.stored_columns import common_schema, schema_text, with_stored
        from daskdedup.verbs.metadata import works

        layout, stage = run.dataset.layout, self.stage(run, self.column)
        done = stage.run(
            works("assign function", run, partial(_assign, self.function, self.column))
        )
        schema, mixed = common_schema(one for facts in done.facts for one in facts["schemas"])
        if mixed:
            raise InputError(
                f'the function for "{self.column}" returned {" and ".join(mixed[self.column])} '
                "for different blocks: it must return one type"
            )
        entry = TableEntry(stage.path, schema_text(schema), layout.block, [0, layout.rows])
        table = with_stored(run.source.table, run.runner.root, entry, done.digest, "the input")
        run = replace(run, source=replace(run.source, table=table))
        return run.noting(columns=[*run.manifest.columns, entry])


def _assign(function: Callable[[Any], Any], column: str, span: "Span", output: Output) -> Facts:
    import pyarrow as pa

    from daskdedup.ingest.stored_columns import schema_text

    schemas: dict[str, None] = {}
    for table in span:
        (start, stop), rows = span.dataset.layout.bounds(table.block), table.rows
        values = _column(function(table), column, len(rows)) if len(rows) else pa.nulls(0)
        # Rows that were removed before get null.
        places = np.full(stop - start, -1)
        places[rows] = np.arange(len(rows))
        own = pa.table({column: values.take(pa.array(places, mask=places < 0))})
        output.file(table_name(start), encode_table(own))
        schemas[schema_text(own.schema)] = None
    return {"schemas": list(schemas)}


def _column(values: Any, column: str, rows: int) -> "pa.Array | pa.ChunkedArray":
    import pyarrow as pa

    start = f'the function for "{column}" returned'
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__iter__"):
        raise InputError(f"{start} a {type(values).__name__}: it must return a value for each row")
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(to_numpy(values, "double"), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise InputError(f"{start} values that make no column: {error!s:.200}") from None
    if len(values) != rows:
        raise InputError(
            f"{start} {len(values):,} values for {rows:,} rows: it must return as many"
        )
    return values.cast(pa.large_string()) if values.type == pa.string() else values
