"""Repeats: count the rows whose id an earlier row has, without holding all the ids anywhere.

Each unit hashes a span's ids and files them by hash; each part of the hashes is then counted
apart. Hashes have 128 bits, so no two ids among billions share one.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.ingest.columns import joined_rise
from daskdedup.kernels.arrays import Array
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout
from daskdedup.store.records import read_table
from daskdedup.store.units import Output, read_pieces

# Ids that one unit holds, at 32 bytes each and about three copies while they are sorted.
_UNIT_ROWS = 1 << 21
# Up to this many take less time here than a stage takes to start.
_FEW_ROWS = 1 << 18
_NONE = np.iinfo(np.int64).max


def repeated_ids(runner: Runner, ids: Done, layout: Layout) -> str | None:
    """A warning with a count and the earliest example, or None if every id is distinct."""
    if joined_rise([facts.get("rising") for facts in ids.facts]):
        return None
    if layout.rows <= _FEW_ROWS:
        counts = [_counted(_hashed(ids.folder, layout, range(layout.blocks)))]
    else:
        counts = _count_in_parts(runner, ids, layout)
    if not (repeats := layout.rows - sum(facts["distinct"] for facts in counts)):
        return None
    second, first = min(facts["example"] for facts in counts if facts["example"])
    block, within = divmod(first, layout.block)
    example = read_table(ids.folder, block).column(0)[within].as_py()
    return (
        f"{repeats:,} {'row repeats' if repeats == 1 else 'rows repeat'} the id of an earlier row: "
        f"{example!r:.200} is in rows {first} and {second}. "
        "A list of ids cannot tell such rows apart; row numbers can"
    )


def _count_in_parts(runner: Runner, ids: Done, layout: Layout) -> list[Facts]:
    spans, parts = layout.spans(_UNIT_ROWS // layout.block), -(-layout.rows // _UNIT_ROWS)
    stage = runner.stage("repeats", ids.digest, parts)
    if (done := stage.reuse(parts)) is not None:
        return done.facts
    filed = runner.stage("id-hashes", ids.digest, parts, scratch=True)
    filed.run([partial(_file, ids.folder, layout, span, parts) for span in spans])
    done = stage.run([partial(_count, filed.folder, len(spans), parts, n) for n in range(parts)])
    filed.discard()
    return done.facts


def _hashed(folder: Folder, layout: Layout, span: range) -> Record:
    """The distinct ids of a span."""
    words = np.concatenate([_words(read_table(folder, block).column(0)) for block in span])
    rows = np.arange(*layout.bounds(span))
    record = {"high": words[:, 0], "low": words[:, 1], "first": rows}
    return _distinct({**record, "second": np.full(len(rows), _NONE)})


def _words(ids: pa.ChunkedArray) -> Array:
    """Two uint64 for each id, the first evenly spread."""
    if pa.types.is_integer(ids.type):
        # An odd factor maps integers one to one, and spreads neighbours over the upper bits.
        spread = ids.to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return np.stack([spread, np.zeros_like(spread)], 1)
    values = ids.cast(pa.large_binary()).to_numpy()
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, values)), "<u8").reshape(-1, 2)


def _distinct(record: Record) -> Record:
    """One entry for each id, in the order of the hashes, with its first two rows."""
    record = take(record, np.argsort(record["high"]))
    tied = np.flatnonzero(record["high"][1:] == record["high"][:-1])
    if not len(tied):
        return record
    # Only entries that share a first word need the slow sort.
    tied = np.union1d(tied, tied + 1)
    own = take(record, tied)
    own = take(own, np.lexsort((own["first"], own["low"], own["high"])))
    same = (own["high"][1:] == own["high"][:-1]) & (own["low"][1:] == own["low"][:-1])
    own["second"][:-1] = np.minimum(own["second"][:-1], np.where(same, own["first"][1:], _NONE))
    for name, values in own.items():
        record[name][tied] = values
    return take(record, np.delete(np.arange(len(record["high"])), tied[1:][same]))


def _file(folder: Folder, layout: Layout, span: range, parts: int, output: Output) -> Facts:
    record = _hashed(folder, layout, span)
    limits = np.array([(part << 64) // parts for part in range(parts)], np.uint64)
    starts = [*np.searchsorted(record["high"], limits).tolist(), len(record["high"])]
    output.pieces(take(record, slice(*starts[part : part + 2])) for part in range(parts))
    return {}


def _count(folder: Folder, units: int, parts: int, part: int, output: Output) -> Facts:
    pieces = (read_pieces(folder, unit, parts, [part])[0] for unit in range(units))
    # Copied, so that thousands of files do not stay mapped.
    return _counted(_distinct(join({k: v.copy() for k, v in p.items()} for p in pieces)))


def _counted(record: Record) -> Facts:
    example = None
    if (record["second"] != _NONE).any():
        at = record["second"].argmin()
        example = [int(record["second"][at]), int(record["first"][at])]
    return {"distinct": len(record["first"]), "example": example}
