"""A selection's decisions, streamed into a file."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.decisions import writer_for
from daskdedup.kernels.arrays import Array
from daskdedup.pipeline.result import Result, is_blank
from daskdedup.stages.dataset import State
from daskdedup.stages.options import require_choice
from daskdedup.store.folder import Folder, absolute, is_url
from daskdedup.store.manifest import STAGES
from daskdedup.store.records import read_table

if TYPE_CHECKING:
    from daskdedup.pipeline.selection import Selection

ROWS = ("kept", "removed", "all")
_SCHEMA = pa.schema(
    [
        ("row", pa.int64()),
        ("id", pa.int64()),
        ("keep", pa.bool_()),
        ("score", pa.float32()),
        ("duplicate_of", pa.int64()),
        ("cluster", pa.int32()),
        ("distance", pa.float64()),
        ("reason", pa.string()),
    ]
)
_REASONS = pa.array([state.name.lower() for state in State])


def export(selection: "Selection", path: str | os.PathLike[str], rows: str) -> None:
    result, blocks = selection._result, selection._blocks()
    require_choice("rows", rows, ROWS)
    target, total = absolute(path), result.layout.rows
    writer = writer_for(target)
    _require_harmless(result, target)
    names = list(writer.columns or _SCHEMA.names)
    parent, _, name = target.rpartition("/")

    def count() -> int:
        return total if rows == "all" else selection.kept if rows == "kept" else selection.removed

    try:
        with Folder(parent).create(name) as file:
            writer.write(file, _tables(result, blocks, rows, names), count)
    except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{target} cannot be written: {error.strerror}") from None


def _require_harmless(result: Result, target: str) -> None:
    def real(path: str) -> str:
        return path if is_url(path) else os.path.realpath(path)

    target = real(target)
    for path in map(real, [*result.manifest["inputs"], result.root.locate(STAGES)]):
        if target == path or target.startswith(path + "/"):
            raise InputError(f"{target} is the run's input, or part of the run: export elsewhere")


def _tables(
    result: Result, blocks: Iterable[tuple[int, Array, Array]], rows: str, names: list[str]
) -> Iterator[pa.Table]:
    if not result.layout.rows:
        yield _SCHEMA.empty_table().select(names)
    for block, state, kept in blocks:
        index = np.flatnonzero(
            kept if rows == "kept" else ~kept if rows == "removed" else kept | True
        )
        yield pa.table(
            {name: _column(result, block, state, kept, name).take(index) for name in names}
        )


def _column(result: Result, block: int, state: Array, kept: Array, name: str) -> pa.Array:
    if name == "id" and result.manifest["ids"]:
        ids = read_table(result.root / result.manifest["ids"], block).column(0)
        return ids.cast(pa.string()) if ids.type == pa.large_string() else ids
    if name in ("row", "id"):
        return pa.array(result.layout.numbers(block))
    if name == "keep":
        return pa.array(kept)
    if name == "reason":
        return _REASONS.take(pa.array(state, mask=kept))
    values = result.column(name, block)
    return pa.array(values, mask=is_blank(values))
