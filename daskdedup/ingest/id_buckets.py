"""Bringing equal ids together when there are too many for one process to hold.

Ids are shuffled into buckets by a hash, and a unit for each bucket then matches them in memory.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from daskdedup.execute.shuffle import Shuffled, split, table_pieces
from daskdedup.execute.stage import Done, Facts, Runner, Stage
from daskdedup.kernels.ids import buckets, fingerprints, positions
from daskdedup.store.arrays import StoredArray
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


def first_rows(runner: Runner, name: str, ids: Ids) -> tuple[StoredArray, Done]:
    """For each row, the first that has its id, or -1 if it has none. The stages are scratch.

    Each unit reports how many of its rows are `repeats`.
    """
    layout, spans, count = ids.layout, id_spans(ids.layout), bucket_count(ids.layout.rows)
    stage = runner.stage(name, ids.key, scratch=True)
    firsts = stage.array("first", layout, "int64")
    if (done := stage.reuse(len(spans))) is None:
        earlier = None
        if len(spans) > 1:
            scratch = [runner.stage(f"{name}-{n}", ids.key, scratch=True) for n in ("out", "back")]
            sent = spread(scratch[0], ids, ids.kind, count)
            work = partial(_send_firsts, sent, len(spans[0]) * layout.block, len(spans))
            earlier = Shuffled.of(scratch[1].run([work] * count), len(spans))
        done = stage.run(
            [partial(_store_firsts, ids, earlier, firsts, span) for span in spans], rows=0
        )
    return firsts, done


def _send_firsts(sent: Shuffled, span_rows: int, spans: int, output: Output) -> None:
    """Tell the spans which of their rows have an id that came before, and where."""
    table = sent.table(output.unit)
    rows = table["row"].to_numpy()
    firsts = rows[positions(table["key"], table["key"])]
    pieces = split(np.where(firsts < rows, rows // span_rows, -1), spans)
    output.pieces({"row": rows[index], "first": firsts[index]} for index in pieces)


def _store_firsts(
    ids: Ids, earlier: Shuffled | None, target: StoredArray, span: range, output: Output
) -> Facts:
    keys, (start, stop) = ids.read(ids.kind, span), ids.layout.bounds(span)
    firsts = np.arange(start, stop)
    for told in earlier.receive(output.unit) if earlier else ():
        firsts[told["row"] - start] = told["first"]
    firsts = np.where(keys.is_valid().to_numpy(), firsts[positions(keys, keys)], -1)
    for block in span:
        output.block(target, block, firsts[ids.layout.numbers(block) - start])
    return {"repeats": int(np.count_nonzero((firsts >= 0) & (firsts < np.arange(start, stop))))}
