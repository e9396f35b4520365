"""A selection's decisions, written as one table by this process."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from daskdedup.arguments import column_names, require_choice
from daskdedup.errors import InputError, warn
from daskdedup.export.columns import (
    PARTNER_ID,
    Decisions,
    count_rows,
    eps_column,
    is_decision,
    rows_of,
)
from daskdedup.export.foreign import foreign_content
from daskdedup.export.targets import new_file, require_harmless, sought
from daskdedup.export.writers import writer_for
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected, select
from daskdedup.store.folder import writing


def export_decisions(
    selected: Selected,
    target: str,
    rows: str,
    eps: Sequence[float],
    columns: Sequence[str] | str | None,
) -> int:
    result, writer = selected.result, writer_for(target)
    if writer.columns and (eps or columns is not None):
        raise InputError(
            f"{target} can hold only the column {writer.columns[0]}: for several eps or a choice "
            "of columns, export to .parquet, .csv or .jsonl"
        )
    decisions, sizes = Decisions(result), list[int]()
    names = list(writer.columns or _chosen_columns(decisions, columns))
    others = {eps_column(one): select(result, one) for one in eps}

    def tables() -> Iterator[pa.Table]:
        if not result.layout.rows:
            flags = [pa.array([], pa.bool_())] * len(others)
            yield pa.table([*decisions.empty(names).columns, *flags], [*names, *others])
        every = (one.blocks() for one in (selected, *others.values()))
        for (block, state, kept), *rest in zip(*every, strict=True):
            masks = [mask for _, _, mask in rest]
            # A row is listed if any of the selections has it so.
            either = np.logical_or if rows == "kept" else np.logical_and
            at = rows_of(rows, either.reduce([kept, *masks]))
            table = decisions.table(names, block, state, kept, at)
            sizes.append(len(at))
            yield pa.table([*table.columns, *(mask[at] for mask in masks)], [*names, *others])

    require_harmless(result, target)
    _require_replaceable(result, target)
    if message := sought(result, target):
        warn(f"{message}; move it before running dedup again", line=True)
    with new_file(result, target) as file:
        writer.write(file, tables(), lambda: count_rows(selected, rows))
    return sum(sizes)


def _require_replaceable(result: Result, target: str) -> None:
    """Refuse to replace anything but decisions: a forgotten `dataset=` must not cost the data."""
    first_id = str(next(iter(result.ids.block(0)), ""))
    with writing(target):
        found = foreign_content(target, is_decision, result.layout.rows, first_id)
    if found:
        raise InputError(
            f"{target} holds {found}, which decisions would replace: write to another file, with "
            "dataset= (--dataset) if you want the records, or remove this one first"
        )


def _chosen_columns(decisions: Decisions, columns: Sequence[str] | str | None) -> list[str]:
    if columns is None:
        return decisions.names
    names = column_names("columns", columns)
    if isinstance(columns, str):
        names = [name.strip() for name in columns.split(",")]
    for name in names or [""]:
        require_choice("a column", name, [*decisions.names, PARTNER_ID])
    return list(dict.fromkeys(names))
