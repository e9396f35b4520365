"""A run's ids, as it stores them. Arrow is imported only when one is read."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.records import read_table

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Ids:
    """The id of every row: a table for each block, or with no folder the rows' own numbers."""

    folder: Folder | None
    layout: Layout
    #: A fingerprint of them all.
    key: str = ""
    #: Whether each is known to exceed the one before, so that none repeats.
    rising: bool = False

    @property
    def kind(self) -> "pa.DataType":
        return self.block(0).type

    def block(self, block: int) -> "pa.Array":
        import pyarrow as pa

        if self.folder is None or not self.layout.rows:
            return pa.array(self.layout.numbers(block))
        return read_table(self.folder, block).column(0).combine_chunks()

    def read(self, kind: "pa.DataType", span: range | None = None) -> "pa.ChunkedArray":
        """The ids of a span, or else all of them, as that type."""
        import pyarrow as pa

        blocks = range(self.layout.blocks) if span is None else span
        return pa.chunked_array([self.block(block).cast(kind) for block in blocks], kind)
