"""A selection, written out: its decisions as a table, or the original records."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.execute.progress import Progress
from daskdedup.formats.decisions import writer_for
from daskdedup.pipeline.decision_columns import PARTNER_ID, Decisions, rows_of
from daskdedup.pipeline.destination import new_file, require_harmless, sought
from daskdedup.stages.options import require_choice
from daskdedup.store.folder import absolute

if TYPE_CHECKING:
    from daskdedup.pipeline.selection import Selection

ROWS = ("kept", "removed", "all")


@dataclass(frozen=True)
class Written:
    """How many rows an export wrote, and of what kind: "rows", "records", "links" or "samples"."""

    count: int
    kind: str


def export(
    selection: "Selection",
    path: str | os.PathLike[str],
    rows: str,
    *,
    eps: Iterable[float] | float = (),
    columns: Sequence[str] | str | None = None,
    dataset: Any = False,
    shards: int | None = None,
    progress: bool = True,
    **where: Any,
) -> Written:
    """See `Selection.export`, and docs/exports.md."""
    require_choice("rows", rows, ROWS)
    target, others = absolute(path), list(eps) if isinstance(eps, Iterable) else [eps]
    if dataset is not False and dataset is not None:
        from daskdedup.execute.cluster import Where
        from daskdedup.pipeline.export_dataset import export_dataset

        if others or columns is not None:
            raise InputError(
                "several eps, and a choice of columns, are for a table of decisions: "
                "a dataset takes one selection and keeps all its columns"
            )
        if unknown := set(where) - {field.name for field in fields(Where)}:
            raise TypeError(f"export() got an unexpected keyword argument {min(unknown)!r}")
        named = None if dataset is True else dataset
        return Written(
            *export_dataset(selection, target, rows, named, shards, Where(**where), progress)
        )
    if given := [name for name, value in {"shards": shards, **where}.items() if value is not None]:
        raise InputError(f"{given[0]} has no use without dataset= (--dataset): leave it out")
    return Written(_export_decisions(selection, target, rows, others, columns), "rows")


def _export_decisions(
    selection: "Selection",
    target: str,
    rows: str,
    eps: Sequence[float],
    columns: Sequence[str] | str | None,
) -> int:
    from daskdedup.pipeline.run import Run

    result, writer = selection._result, writer_for(target)
    if writer.columns and (eps or columns is not None):
        raise InputError(
            f"{target} can hold only the column {writer.columns[0]}: for several eps or a choice "
            "of columns, export to .parquet, .csv or .jsonl"
        )
    decisions, sizes = Decisions(result), list[int]()
    names = list(writer.columns or _chosen_columns(decisions, columns))
    others = {f"keep_{_spelled(one.eps)}": one for one in (Run(result).select(eps=e) for e in eps)}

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
    if message := sought(result, target):
        Progress().say(f"warning: {message}; move it before running dedup again")
    with new_file(result, target) as file:
        writer.write(file, tables(), lambda: count_rows(selection, rows))
    return sum(sizes)


def count_rows(selection: "Selection", rows: str) -> int:
    return selection.kept * (rows != "removed") + selection.removed * (rows != "kept")


def _spelled(eps: float | None) -> str:
    return np.format_float_positional(eps or 0.0, trim="-")


def _chosen_columns(decisions: Decisions, columns: Sequence[str] | str | None) -> list[str]:
    if columns is None:
        return decisions.names
    names = [name.strip() for name in columns.split(",")] if isinstance(columns, str) else columns
    for name in names or [""]:
        require_choice("a column", name, [*decisions.names, PARTNER_ID])
    return list(dict.fromkeys(names))
