"""Finding the column that a user names, in a table of any format."""

from functools import partial
from operator import itemgetter

import pyarrow as pa

from daskdedup.formats import naming
from daskdedup.formats.derived import Derived
from daskdedup.formats.parts import Over, TablePart, View
from daskdedup.formats.tables import nesting
from daskdedup.formats.tables.columnar import ColumnarPart
from daskdedup.formats.text.scanning import TextPart


def with_column(part: TablePart, wanted: str) -> tuple[TablePart, str]:
    """The part with that column in its schema, and the name that it has there.

    A dotted path names a nested field, unless a column has that very name. Nothing is read.
    """
    if nesting.holders(part.schema.names, wanted):
        part = _with_field(wanted, part)
    try:
        return part, naming.find_column(part.schema.names, wanted, part.name)
    except naming.NoColumnError as error:
        if not (nested := _ending_in(part, wanted)):
            raise
        raise naming.NoColumnError(f'{error}; for the nested field, give "{nested[0]}"') from None


def _ending_in(part: TablePart, wanted: str) -> list[str]:
    """The paths of the nested fields that have that name."""
    while isinstance(part, Over):
        part = part.part
    fields = [*part.schema, *(part.objects if isinstance(part, TextPart) else ())]
    paths = (".".join(keys) for keys, _ in nesting.walk(fields))
    return [path for path in paths if naming.folded(path).endswith(f".{naming.folded(wanted)}")]


def _with_field(wanted: str, part: TablePart) -> TablePart:
    holder = part.schema.field(nesting.holders(part.schema.names, wanted)[-1])
    if holder.type == pa.null():  # Writers give this type to a shard in which every value is null.
        return Derived(part, holder.with_name(wanted), (holder.name,), itemgetter(holder.name))
    if isinstance(part, TextPart | ColumnarPart):
        return part.with_field(wanted)
    try:
        keys, kind = nesting.find_field(part.schema, wanted, part.name)
    except naming.NoColumnError:
        # Objects in a text file look like text from outside. Only its own part knows their fields.
        if not isinstance(part, View) or pa.types.is_struct(holder.type):
            raise
        return part.through(holder.name, partial(_with_field, wanted))
    return Derived(part, pa.field(".".join(keys), kind), keys[:1], partial(nesting.inside, keys))
