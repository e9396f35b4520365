"""A split as one table: each row with its id and its part."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError, warn
from daskdedup.export.columns import Decisions
from daskdedup.export.foreign import foreign_content
from daskdedup.export.targets import new_file, require_harmless, sought
from daskdedup.export.writers import TABLES, writer_for
from daskdedup.results.result import Result
from daskdedup.splitting.stored import StoredSplit
from daskdedup.store.folder import writing

_COLUMNS = ("row", "id", "split")


def require_target(result: Result, target: str) -> None:
    """Refuse a file that cannot hold the table, or that holds something else."""
    if not target.lower().endswith(TABLES):
        raise InputError(f"{target}: the suffix says the format, and must be {', '.join(TABLES)}")
    require_harmless(result, target)
    with writing(target):
        found = foreign_content(target, _COLUMNS.__contains__, result.layout.rows, "")
    if found:
        raise InputError(
            f"{target} holds {found}, which the split would replace: "
            "write to another file, or remove this one first"
        )


def write_table(result: Result, split: StoredSplit, target: str) -> None:
    decisions, names = Decisions(result), pa.array(list(split.outcome.parts))

    def tables() -> Iterator[pa.Table]:
        yield decisions.empty(["row", "id"]).append_column("split", names[:0])
        for block in range(result.layout.blocks):
            parts, state = split.part.read(block), result.dataset.state.read(block)
            table = decisions.table(["row", "id"], block, state, np.arange(len(parts)))
            yield table.append_column("split", names.take(pa.array(parts, mask=parts < 0)))

    require_target(result, target)
    if message := sought(result, target):
        warn(f"{message}; move it before running dedup again", line=True)
    with new_file(result, target) as file:
        writer_for(target).write(file, tables(), int)
