"""An extended run's records, less those that the extension skipped as seen."""

from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from daskdedup.formats.table_files import census
from daskdedup.ingest.picks import Picks
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.ids import positions
from daskdedup.results.result import Result


def unskipped(result: Result, paths: tuple[str, ...], records: int) -> Picks | None:
    """Which of those files' records are rows. None unless they have the run's ids in its order."""
    origin, text = result.manifest.source, pa.large_string()
    if not result.manifest.ids or origin.ids is None or origin.ids_apart or origin.ids_reused:
        return None
    blocks = (result.ids.block(block).cast(text) for block in range(result.layout.blocks))
    coming, masks, counts, start = pa.array([], text), [], [], 0
    for batch in (one for path in paths for one in census(path, origin.ids, False).ids or ()):
        ids = batch.column(0).cast(text).combine_chunks()
        while len(coming) < len(ids) and (more := next(blocks, None)) is not None:
            coming = pa.concat_arrays([coming, more])
        # A skipped record has the id of an earlier row, and none of those that are still to come.
        own = positions(ids, coming[: len(ids)]) >= 0
        counts.append(count := int(np.count_nonzero(own)))
        if not ids.filter(own).equals(coming[:count]):
            return None
        masks.append((start, np.packbits(own)))
        coming, start = coming[count:], start + len(ids)
    if (sum(counts), start) != (result.layout.rows, records):
        return None
    return Picks(partial(_rows, masks), tuple(accumulate(counts)), result.dataset.key)


def _rows(masks: list[tuple[int, Array]], batch: int) -> Array:
    start, bits = masks[batch]
    return start + np.flatnonzero(np.unpackbits(bits))
