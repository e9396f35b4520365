"""Finding the input's rows that an earlier run lacks."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Facts, Runner
from daskdedup.formats.changes import is_same
from daskdedup.ingest.append import id_type
from daskdedup.ingest.picks import Picks
from daskdedup.ingest.source import Source
from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.units import Output

if TYPE_CHECKING:
    import pyarrow as pa

# Rows that one unit goes through, where it needs no ids.
_UNIT_ROWS = 1 << 20
_SHUFFLE_STAGES = "new-ids", "earlier-ids", "seen"


def read_before(earlier: Result, source: Source) -> dict[str, bool]:
    """By path, for the source's files that the earlier run read, whether they are as they were."""
    then = {file.path: file for file in earlier.manifest.source.files}
    return {
        file.path: is_same(then[file.path], file, found.zarr)
        for file, found in zip(source.files, source.found, strict=True)
        if file.path in then
    }


def known_stretches(earlier: Result, source: Source) -> list[tuple[int, int]]:
    """The source's rows that are in files which the earlier run read, as they are now."""
    same = read_before(earlier, source)
    ends = zip(
        source.chain.parts, accumulate(part.rows for part in source.chain.parts), strict=True
    )
    # The part for one of a file's arrays has that array's name after the path.
    return [
        (end - part.rows, end)
        for part, end in ends
        if same.get(part.name, same.get(part.name.rpartition(': "')[0]))
    ]


def find_unseen(runner: Runner, earlier: Result, source: Source, ids: Ids) -> Picks | None:
    """The rows with an id that the run lacks or, without ids, in a file that it did not read.

    None stands for all of them.
    """
    layout = ids.layout
    if ids.folder is not None:
        return _by_id(runner, ids, earlier)
    if not (known := known_stretches(earlier, source)):
        return None
    stage, spans = (
        runner.stage("unseen", layout.rows, layout.block, known),
        layout.spans(_UNIT_ROWS // layout.block),
    )
    return Picks.of(stage.run([partial(_outside, layout, known, span) for span in spans]))


def _outside(
    layout: Layout, stretches: Sequence[tuple[int, int]], span: range, output: Output
) -> Facts:
    return keep(layout, span, outside(layout, stretches, span), output)


def outside(layout: Layout, stretches: Sequence[tuple[int, int]], span: range) -> Array:
    """A mask of the span's rows that are in none of the stretches."""
    first, last = layout.bounds(span)
    picked = np.ones(last - first, bool)
    for start, stop in stretches:
        picked[max(start - first, 0) : max(stop - first, 0)] = False
    return picked


def _by_id(runner: Runner, new: Ids, earlier: Result) -> Picks:
    from daskdedup.ingest.id_buckets import bucket_count, id_spans, spread

    old, key = earlier.ids, (new.key, earlier.ids.key, earlier.dataset.key)
    kind, spans = id_type(old, new), id_spans(new.layout)
    stage = runner.stage("unseen", key)
    if (buckets := bucket_count(max(old.layout.rows, new.layout.rows))) == 1:
        return Picks.of(stage.run([partial(_compare, new, old, kind, span) for span in spans]))
    if (done := stage.reuse(len(spans))) is None:
        if len(spans) == 1:
            # Every unit can hold the new ids, so the earlier ones need not move.
            scratch = [runner.stage("seen", key, "in place", scratch=True)]
            works = [partial(_look_up, new, old, kind, span) for span in id_spans(old.layout)]
        else:
            scratch = [runner.stage(name, key, scratch=True) for name in _SHUFFLE_STAGES]
            sides = spread(scratch[0], new, kind, buckets), spread(scratch[1], old, kind, buckets)
            works = [partial(_pair, *sides, len(spans[0]) * new.layout.block, len(spans))] * buckets
        seen = Shuffled.of(scratch[-1].run(works), len(spans))
        done = stage.run([partial(_gather, new, seen, span) for span in spans])
        for spent in scratch:
            spent.discard()
    return Picks.of(done)


def _compare(new: Ids, old: Ids, kind: "pa.DataType", span: range, output: Output) -> Facts:
    from daskdedup.kernels.ids import positions

    # The earlier ids are looked up among the new, which are usually far fewer.
    ids = new.read(kind, span)
    unseen, found = np.ones(len(ids), bool), positions(old.read(kind), ids)
    unseen[found[found >= 0]] = False
    return keep(new.layout, span, unseen[positions(ids, ids)], output)


def _look_up(new: Ids, old: Ids, kind: "pa.DataType", span: range, output: Output) -> None:
    """Send the new rows whose id is in a span of the earlier run to the one span that they make."""
    from daskdedup.kernels.ids import positions

    found = positions(old.read(kind, span), new.read(kind))
    output.pieces([{"row": found[found >= 0]}])


def _pair(new: Shuffled, old: Shuffled, span_rows: int, spans: int, output: Output) -> None:
    """Send the rows whose id the earlier run has back to their spans."""
    from daskdedup.kernels.ids import positions

    ours = new.table(output.unit)
    rows = ours["row"].to_numpy()[positions(ours["key"], old.table(output.unit)["key"]) >= 0]
    output.pieces({"row": rows[index]} for index in split(rows // span_rows, spans))


def _gather(new: Ids, seen: Shuffled, span: range, output: Output) -> Facts:
    from daskdedup.kernels.ids import positions

    ids = new.read(new.kind, span)
    unseen = np.ones(len(ids), bool)
    for told in seen.receive(output.unit):
        unseen[told["row"] - new.layout.bounds(span)[0]] = False
    # Of the rows that share an id, only the first is sure to have been looked up.
    return keep(new.layout, span, unseen[positions(ids, ids)], output)


def keep(layout: Layout, span: range, picked: Array, output: Output) -> Facts:
    """Write a unit's share of `Picks`, from a mask of its span."""
    output.record({"row": layout.bounds(span)[0] + np.flatnonzero(picked)})
    return {"rows": int(np.count_nonzero(picked))}
