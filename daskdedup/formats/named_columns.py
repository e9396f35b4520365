"""Finding the column that a user names, in a table of any format."""

from daskdedup.formats import naming
from daskdedup.formats.parts import TablePart


def with_column(part: TablePart, wanted: str) -> tuple[TablePart, str]:
    """The part with that column in its schema, and the name that it has there."""
    return part, naming.find_column(part.schema.names, wanted, part.name)
