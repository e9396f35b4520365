"""A selection, written out: its decisions as a table, or the original records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.arguments import column_names, listed, require_choice, require_known, require_share
from daskdedup.errors import InputError
from daskdedup.execute.keywords import WorkerKeywords
from daskdedup.execute.progress import Progress
from daskdedup.export.columns import (
    PARTNER_ID,
    Decisions,
    eps_column,
    id_block,
    is_decision,
    rows_of,
)
from daskdedup.export.foreign import foreign_content
from daskdedup.export.targets import new_file, require_harmless, sought
from daskdedup.export.writers import writer_for
from daskdedup.paths import Path, absolute
from daskdedup.pipeline.selection import Selection, select
from daskdedup.results.result import Result
from daskdedup.store.folder import writing

ROWS = ("kept", "removed", "all")


@dataclass(frozen=True)
class Written:
    """How many rows an export wrote, and of what kind: "rows", "records", "links" or "samples"."""

    count: int
    kind: str


def export(
    selection: Selection,
    path: Path,
    rows: str,
    eps: Iterable[float] | None,
    columns: Sequence[str] | str | None,
    dataset: Any,
    shards: int | None,
    progress: bool,
    where: WorkerKeywords,
) -> Written:
    """See `Selection.export`."""
    require_known("export", where, WorkerKeywords)
    require_choice("rows", rows, ROWS)
    target = absolute(path, "the output")
    others = [require_share("eps", one) for one in listed(eps)]
    if others and np.isscalar(eps):
        raise InputError(
            f"eps is {others[0]}, and here it only adds columns: to export at that eps, call "
            f"run.select(eps={others[0]}).export(...); for a column, give the list [{others[0]}]"
        )
    if dataset is False or dataset is None:
        for name, value in {"shards": shards, **where}.items():
            if value is not None:
                raise InputError(f"{name} has no use without dataset= (--dataset): leave it out")
        with selection._result.reading():
            return Written(_export_decisions(selection, target, rows, others, columns), "rows")
    from daskdedup.export.dataset import export_dataset

    if others or columns is not None:
        raise InputError(
            "several eps, and a choice of columns, are for a table of decisions: "
            "a dataset takes one selection and keeps all its columns"
        )
    named = None if dataset is True else dataset
    with selection._result.reading():
        kind = export_dataset(selection, target, rows, named, shards, where, progress)
    return Written(_count_rows(selection, rows), kind)


def _export_decisions(
    selection: Selection,
    target: str,
    rows: str,
    eps: Sequence[float],
    columns: Sequence[str] | str | None,
) -> int:
    result, writer = selection._result, writer_for(target)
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
        every = (one._blocks() for one in (selection, *others.values()))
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
        Progress().say(f"warning: {message}; move it before running dedup again")
    with new_file(result, target) as file:
        writer.write(file, tables(), lambda: _count_rows(selection, rows))
    return sum(sizes)


def _require_replaceable(result: Result, target: str) -> None:
    """Refuse to replace anything but decisions: a forgotten `dataset=` must not cost the data."""
    first_id = str(next(iter(id_block(result, 0)), ""))
    with writing(target):
        found = foreign_content(target, is_decision, result.layout.rows, first_id)
    if found:
        raise InputError(
            f"{target} holds {found}, which decisions would replace: write to another file, with "
            "dataset= (--dataset) if you want the records, or remove this one first"
        )


def _count_rows(selection: Selection, rows: str) -> int:
    return selection.kept * (rows != "removed") + selection.removed * (rows != "kept")


def _chosen_columns(decisions: Decisions, columns: Sequence[str] | str | None) -> list[str]:
    if columns is None:
        return decisions.names
    names = column_names("columns", columns)
    if isinstance(columns, str):
        names = [name.strip() for name in columns.split(",")]
    for name in names or [""]:
        require_choice("a column", name, [*decisions.names, PARTNER_ID])
    return list(dict.fromkeys(names))
