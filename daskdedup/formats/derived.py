"""A table part with one column more, or one changed, which is made as it is read."""

from daskdedup.formats.parts import Over
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from daskdedup.formats.parts import TablePart, View, reading

_BATCH_ROWS = 1 << 13


@dataclass(frozen=True)
class Derived(Over, View):
    """A part with the column `field`, which `make` gives from a table of the columns `needs`."""

    field: pa.Field
    needs: tuple[str, ...]
    make: Callable[[pa.Table], pa.Array | pa.ChunkedArray]





    @cached_property
    def schema(self) -> pa.Schema:
        inner = self.part.schema
        at = inner.get_field_index(self.field.name)
        return inner.append(self.field) if at < 0 else inner.set(at, self.field)

    def through(self, column: str, change: Callable[[TablePart], TablePart]) -> TablePart:
        return self if column == self.field.name else replace(self, part=change(self.part))

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        own = self.field.name
        if own not in columns:
            yield from self.part.records(start, stop, columns)
            return
        read = list(dict.fromkeys([*(name for name in columns if name != own), *self.needs]))
        for table in self.part.records(start, stop, read) if read else _blank(stop - start):
            with reading(self.name, "table"):
                made = self.make(table)
            yield pa.table([made if n == own else table[n] for n in columns], list(columns))


def _blank(rows: int) -> Iterator[pa.Table]:
    for start in range(0, rows, _BATCH_ROWS):
        yield pa.table({"": pa.nulls(min(_BATCH_ROWS, rows - start))})
