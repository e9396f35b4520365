"""Count the rows whose id an earlier row has."""

from functools import partial

import numpy as np
import pyarrow as pa

from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Facts, Runner
from daskdedup.ingest.id_buckets import bucket_count, keyed, spread
from daskdedup.kernels.ids import positions
from daskdedup.store.ids import Ids
from daskdedup.store.units import Output

# Up to this many take less time here than a stage takes to start.
_FEW_ROWS = 1 << 18


def repeated_ids(runner: Runner, ids: Ids, start: int = 0) -> str | None:
    """A warning with a count and the first example, if an id repeats. Rows count from `start`."""
    if ids.rising:
        return None
    if ids.layout.rows <= _FEW_ROWS:
        counts = [_counted(keyed(ids, ids.kind, range(ids.layout.blocks)))]
    else:
        counts = _count_in_buckets(runner, ids)
    if not (repeats := ids.layout.rows - sum(facts["distinct"] for facts in counts)):
        return None
    second, first = min(facts["example"] for facts in counts if facts["example"])
    block, within = divmod(first, ids.layout.block)
    return (
        f"{repeats:,} {'row repeats' if repeats == 1 else 'rows repeat'} the id of an earlier row: "
        f"{ids.block(block)[within].as_py()!r:.200} is in rows {start + first} and "
        f"{start + second}. A list of ids cannot tell such rows apart; row numbers can"
    )


def _count_in_buckets(runner: Runner, ids: Ids) -> list[Facts]:
    buckets = bucket_count(ids.layout.rows)
    stage = runner.stage("repeats", ids.key, buckets)
    if (done := stage.reuse(buckets)) is None:
        hashing = runner.stage("id-hashes", ids.key, buckets, scratch=True)
        done = stage.run([partial(_count, spread(hashing, ids, ids.kind, buckets))] * buckets)
        hashing.discard()
    return done.facts


def _count(shuffled: Shuffled, output: Output) -> Facts:
    return _counted(shuffled.table(output.unit))


def _counted(table: pa.Table) -> Facts:
    """How many ids are distinct, and the first row that repeats one with the row it repeats."""
    rows, firsts = table["row"].to_numpy(), positions(table["key"], table["key"])
    later = np.flatnonzero(firsts != np.arange(len(rows)))
    example = rows[[later[0], firsts[later[0]]]].tolist() if len(later) else None
    return {"distinct": len(rows) - len(later), "example": example}
