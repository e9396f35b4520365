"""The columns of a selection's decisions, block by block, as Arrow."""

import re
import tempfile
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa

from daskdedup.kernels.arrays import Array
from daskdedup.results.result import Result, is_blank
from daskdedup.results.selected import Selected
from daskdedup.store.dataset import DEDUP_BLANKS, REFERENCE_BLANKS, State, is_kept

#: The id of the row that `duplicate_of` numbers. It costs a pass over all the ids.
PARTNER_ID = "duplicate_of_id"
_REASONS = pa.array([State(number).name.lower() for number in range(len(State))])


def eps_column(eps: float) -> str:
    """The name of the column that says which rows a further eps keeps."""
    return f"keep_{np.format_float_positional(eps, trim='-')}"


def is_decision(name: str) -> bool:
    """Whether a table of decisions, of any run, could have this column."""
    fixed = "row", "id", "keep", "reason", PARTNER_ID, *DEDUP_BLANKS, *REFERENCE_BLANKS
    return name in fixed or re.fullmatch(r"keep_[0-9.]+", name) is not None


@dataclass(frozen=True)
class Decisions:
    """Makes the tables that say what became of each row, and why."""

    result: Result

    @property
    def names(self) -> list[str]:
        """The columns of a table of decisions, unless others are asked for."""
        return ["row", "id", "keep", *self.result.columns, "reason"]

    def table(self, names: list[str], block: int, state: Array, at: Array) -> pa.Table:
        """The rows `at` of a block."""
        columns = [self._column(name, block, state, at) for name in names]
        return pa.table(
            [c.cast(pa.string()) if c.type == pa.large_string() else c for c in columns], names
        )

    def empty(self, names: list[str]) -> pa.Table:
        nothing = np.empty(0, np.uint8)
        return self.table(names, 0, nothing, nothing.astype(np.int64))

    def _column(self, name: str, block: int, state: Array, at: Array) -> pa.Array:
        result = self.result
        if name == "row":
            return pa.array(at + result.layout.bounds(block)[0])
        if name == "id":
            return result.ids.block(block).take(at)
        if name in ("keep", "reason"):
            kept = is_kept(state[at], result.manifest.keep_invalid)
            return (
                pa.array(kept) if name == "keep" else _REASONS.take(pa.array(state[at], mask=kept))
            )
        values = result.column("duplicate_of" if name == PARTNER_ID else name, block)[at]
        column = pa.array(values, mask=is_blank(values))
        if name == "reference":
            return pa.array([one.name for one in result.manifest.references]).take(column)
        if name == PARTNER_ID and result.manifest.ids:
            return (self._ids if len(at) else result.ids.block(block)).take(column)
        return column

    @cached_property
    def _ids(self) -> pa.Array:
        """Every id, in temporary files that are mapped, so that any is at hand."""
        layout, kind = self.result.layout, self.result.ids.kind
        with tempfile.TemporaryFile() as numbers, tempfile.TemporaryFile() as letters:
            text = not pa.types.is_integer(kind)
            numbers.write(bytes(8 * text))
            for block in range(layout.blocks):
                ids = self.result.ids.block(block)
                if not text:
                    numbers.write(ids.to_numpy().data)
                    continue
                _, offsets, data = ids.buffers()
                ends = np.frombuffer(offsets, np.int64)[ids.offset :][: len(ids) + 1]
                numbers.write((ends[1:] - ends[0] + letters.tell()).data)
                letters.write(data[ends[0] : ends[-1]])
            buffers = [None, *map(_mapped, [numbers, letters] if text else [numbers])]
        return pa.Array.from_buffers(kind, layout.rows, buffers)


def _mapped(file: IO[bytes]) -> pa.Buffer:
    file.write(b"\0")  # An empty file cannot be mapped.
    file.flush()
    return pa.py_buffer(np.memmap(file, np.uint8, "r"))


def rows_of(rows: str, kept: Array) -> Array:
    """The positions of the "kept", the "removed" or "all" rows."""
    return np.arange(len(kept)) if rows == "all" else np.flatnonzero(kept == (rows == "kept"))


def count_rows(selected: Selected, rows: str) -> int:
    """How many rows are "kept" or "removed", or how many there are in "all"."""
    return selected.kept * (rows != "removed") + selected.removed * (rows != "kept")
