"""Where an export starts: its arguments are checked, and it goes to decisions or to records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.arguments import listed, require_choice, require_known, require_share
from daskdedup.errors import InputError
from daskdedup.execute.keywords import WorkerKeywords
from daskdedup.export.columns import count_rows
from daskdedup.export.decisions import export_decisions
from daskdedup.paths import Path, absolute
from daskdedup.results.selected import Selected

ROWS = ("kept", "removed", "all")


@dataclass(frozen=True)
class Written:
    """How many rows an export wrote, and of what kind: "rows", "records", "links" and so on."""

    count: int
    kind: str


def export(
    selected: Selected,
    path: Path,
    rows: str,
    eps: Iterable[float] | None,
    columns: Sequence[str] | str | None,
    dataset: Any,
    shards: int | None,
    progress: bool,
    where: WorkerKeywords,
    copy: bool = False,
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
        for name, value in {"shards": shards, "copy": copy or None, **where}.items():
            if value is not None:
                raise InputError(f"{name} has no use without dataset= (--dataset): leave it out")
        with selected.result.reading():
            return Written(export_decisions(selected, target, rows, others, columns), "rows")
    from daskdedup.export.dataset import export_dataset

    if others or columns is not None:
        raise InputError(
            "several eps, and a choice of columns, are for a table of decisions: "
            "a dataset takes one selection and keeps all its columns"
        )
    named = None if dataset is True else dataset
    with selected.result.reading():
        kind = export_dataset(selected, target, rows, named, shards, where, progress, copy)
    return Written(count_rows(selected, rows), kind)
