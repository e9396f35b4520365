"""Bringing equal ids together when there are too many for one process to hold.

Ids are shuffled into buckets by a hash, and a unit for each bucket then matches them in memory.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from daskdedup.execute.shuffle import Shuffled, table_pieces
from daskdedup.execute.stage import Stage
from daskdedup.kernels.ids import buckets, fingerprints, positions
from daskdedup.store.chunks import Record
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

# Ids that one unit holds.
_BUCKET_ROWS = 1 << 20


def bucket_count(rows: int) -> int:
    return max(1, -(-rows // _BUCKET_ROWS))


def id_spans(layout: Layout) -> list[range]:
    """Spans whose ids one unit can hold."""
    return layout.spans(_BUCKET_ROWS // layout.block)


def by_key(table: pa.Table, count: int) -> Iterator[Record]:
    """A table's rows in a piece for each bucket, by the ids in its column `key`."""
    return table_pieces(table, buckets(table["key"], count), count)


def keyed(ids: Ids, kind: pa.DataType, span: range) -> pa.Table:
    """A span's rows, ascending, as their `row` and the fingerprint of their id as its `key`."""
    keys = [fingerprints(ids.block(block).cast(kind)) for block in span]
    return pa.table({"key": pa.chunked_array(keys), "row": np.arange(*ids.layout.bounds(span))})


def spread(stage: Stage, ids: Ids, kind: pa.DataType, count: int) -> Shuffled:
    """Send what `keyed` gives to the buckets.

    A span sends only its first two rows with each id, so that one common id cannot flood a bucket.
    """
    works = [partial(_spread, ids, kind, count, span) for span in id_spans(ids.layout)]
    return Shuffled.of(stage.run(works), count)


def _spread(ids: Ids, kind: pa.DataType, count: int, span: range, output: Output) -> None:
    table = keyed(ids, kind, span)
    firsts = positions(table["key"], table["key"])
    sent = firsts == np.arange(len(table))
    later = np.flatnonzero(~sent)
    sent[later[np.unique(firsts[later], return_index=True)[1]]] = True
    output.pieces(by_key(table.filter(sent), count))
