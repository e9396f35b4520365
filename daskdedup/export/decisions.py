"""A selection's decisions, written as one table by this process."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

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
from daskdedup.export.destination import is_noted, note_file
from daskdedup.export.foreign import foreign_content
from daskdedup.export.targets import new_file, require_harmless, sought
from daskdedup.export.writers import writer_for
from daskdedup.formats.naming import NoColumnError
from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result
from daskdedup.results.selected import Selected, select
from daskdedup.store.folder import writing

if TYPE_CHECKING:
    from daskdedup.export.carried import Carried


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

    names = [name for name in names if name not in others]
    own = [name for name in names if name in (*decisions.names, PARTNER_ID)]
    carried = _carried(decisions, [name for name in names if name not in own])

    def joined(table: pa.Table, more: pa.Table | None, flags: Sequence[Array]) -> pa.Table:
        columns = [table[name] if more is None or name in own else more[name] for name in names]
        return pa.table([*columns, *flags], [*names, *others])

    def tables() -> Iterator[pa.Table]:
        if not result.layout.rows:
            nothing = carried.schema.empty_table() if carried else None
            yield joined(decisions.empty(own), nothing, [np.empty(0, bool)] * len(others))
        blocks = carried.blocks(result.layout) if carried else iter(())
        every = (one.blocks() for one in (selected, *others.values()))
        for (block, state, kept), *rest in zip(*every, strict=True):
            masks = [mask for _, _, mask in rest]
            # A row is listed if any of the selections has it so.
            either = np.logical_or if rows == "kept" else np.logical_and
            at = rows_of(rows, either.reduce([kept, *masks]))
            table, more = decisions.table(own, block, state, at), next(blocks, None)
            sizes.append(len(at))
            yield joined(table, None if more is None else more.take(at), [m[at] for m in masks])

    require_harmless(result, target)
    _require_replaceable(result, target)
    if message := sought(result, target):
        warn(f"{message}; move it before running dedup again", line=True)
    with new_file(result, target) as file:
        writer.write(file, tables(), lambda: count_rows(selected, rows))
        if carried:
            carried.require_unchanged()
    if carried:
        note_file(result, target)
    return sum(sizes)


def _carried(decisions: Decisions, names: Sequence[str]) -> "Carried | None":
    if not names:
        return None
    from daskdedup.export.carried import find_carried

    try:
        return find_carried(decisions.result, names)
    except NoColumnError as error:
        own = ", ".join([*decisions.names, PARTNER_ID])
        raise InputError(f"{error}; the columns of the decisions are {own}") from None


def _require_replaceable(result: Result, target: str) -> None:
    """Refuse to replace anything but decisions: a forgotten `dataset=` must not cost the data."""
    first_id = str(next(iter(result.ids.block(0)), ""))
    with writing(target):
        found = foreign_content(target, is_decision, result.layout.rows, first_id)
    if found and not is_noted(result, target):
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
    if not names or "" in names:
        require_choice("a column", "", [*decisions.names, PARTNER_ID])
    return list(dict.fromkeys(names))
