"""Columns that say how large each image or clip is, for the steps before it is decoded."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.formats import files
from daskdedup.formats.images.decoding import shown_size
from daskdedup.formats.media import video
from daskdedup.formats.media.encoded import Encoded, UnreadableError
from daskdedup.formats.parts import Over, TablePart, View

SIZES = ("width", "height", "pixels", "bytes")
#: Tells a column that we measured from a table's own.
MEASURED_MARK = {b"daskdedup": b"measured"}
_BATCH_ROWS = 64


def measured_schema(names: Sequence[str]) -> pa.Schema:
    return pa.schema([pa.field(name, pa.int64(), metadata=MEASURED_MARK) for name in names])


@dataclass(frozen=True)
class WithSizes(Over, View):
    """A table with those of the `SIZES` that it lacks, from the headers of the items in `media`.

    They are 0 for an item that cannot be read.
    """

    media: Any
    kind: str

    @property
    def schema(self) -> pa.Schema:
        own = self.part.schema
        return pa.schema([*own, *measured_schema([n for n in SIZES if n not in own.names])])

    def through(self, column: str, change: Callable[[TablePart], TablePart]) -> TablePart:
        added = column in SIZES and column not in self.part.schema.names
        return self if added else replace(self, part=change(self.part))

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator[pa.Table]:
        own = [name for name in columns if name in self.part.schema.names]
        if len(own) == len(columns):
            yield from self.part.records(start, stop, columns)
            return
        items = (item for (item,) in self.media.items(np.arange(start, stop)))
        blank = [pa.table({"": pa.nulls(stop - start)})]
        for table in self.part.records(start, stop, own) if own else blank:
            for batch in table.to_batches(_BATCH_ROWS):
                found = np.array(files.each(self._sizes, list(islice(items, len(batch)))), np.int64)
                sizes = dict(zip(SIZES, found.reshape(-1, len(SIZES)).T, strict=True))
                yield pa.table([batch[n] if n in own else sizes[n] for n in columns], list(columns))

    def _sizes(self, item: Encoded | None) -> tuple[int, ...]:
        if item is None or item.hidden:
            return (0,) * len(SIZES)
        try:
            with item.opened(self.kind) as file:
                width, height = (video.size if self.kind == "video" else shown_size)(file)
                return width, height, width * height, file.seek(0, os.SEEK_END)
        except UnreadableError:
            return (0,) * len(SIZES)
