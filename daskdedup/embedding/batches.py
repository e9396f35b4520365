"""Embedding one piece of the input: items in, one vector a row out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskdedup.embedding.encoder import Encoder
from daskdedup.embedding.items import Unreadable
from daskdedup.embedding.notes import Notes
from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array

# Tokens that a batch may hold for each of its places: long texts come fewer at a time.
_TOKENS_A_PLACE = 128

Row = Sequence[Any] | Unreadable


@dataclass(frozen=True)
class Batcher:
    """Calls a model that gives `width` values an item, with at most `size` items at a time."""

    encoder: Encoder
    width: int
    size: int

    def _encode(self, batch: list[Any]) -> Array:
        vectors = self.encoder(batch)
        if vectors.shape[1] != self.width:
            raise InputError(
                f"the model returned {vectors.shape[1]} values an item, "
                f"and the run was planned for {self.width}"
            )
        return vectors

    def items(self, rows: Iterable[Row], count: int) -> tuple[Array, dict[int, str]]:
        """Vectors of items in their own order, and by position why some are zeros."""
        vectors, faults = np.zeros((count, self.width), np.float32), {}
        waiting: dict[int, Any] = {}
        for at, row in enumerate(rows):
            if isinstance(row, Unreadable):
                faults[at] = row.reason
            elif row[0] is not None:
                waiting[at] = self.encoder.prepare(row[0])
            if waiting and (len(waiting) == self.size or at == count - 1):
                vectors[list(waiting)] = self._encode(list(waiting.values()))
                waiting.clear()
        return vectors, faults

    def texts(
        self, rows: Sequence[Row], columns: int, notes: Notes
    ) -> tuple[Array, dict[int, str]]:
        """Like `items`, for texts. Several columns are each made unit length, then joined."""
        faults = {at: row.reason for at, row in enumerate(rows) if isinstance(row, Unreadable)}
        cells = [[None] * columns if isinstance(row, Unreadable) else _present(row) for row in rows]
        numbers: dict[str, int] = {}
        for column, texts in enumerate(zip(*cells, strict=True)):
            distinct = [text for text in dict.fromkeys(texts) if text is not None]
            notes.read(column, distinct)
            for text in distinct:
                numbers.setdefault(text, len(numbers))
        # The last row stays zeros, for the cells that hold nothing.
        table = np.zeros((len(numbers) + 1, self.width), np.float32)
        index = np.array([[-1 if c is None else numbers[c] for c in row] for row in cells])
        if numbers:
            heads, lengths = self.encoder.measure(list(numbers))
            for batch in self._by_length(np.array(lengths)):
                table[batch] = self._encode([heads[at] for at in batch])
            notes.texts += int(np.count_nonzero(index >= 0))
            if limit := self.encoder.limit:
                notes.limit = limit
                notes.truncated += int(np.count_nonzero(np.array([*lengths, 0])[index] > limit))
        if columns > 1:
            norms = np.linalg.norm(table.astype(np.float64), axis=1, keepdims=True)
            with np.errstate(invalid="ignore"):
                table = (table / np.where(norms == 0, 1, norms)).astype(np.float32)
        return table[index].reshape(len(rows), -1), faults

    def _by_length(self, lengths: Array) -> Iterator[Array]:
        """Longest first, so that too little memory shows at once."""
        order, limit = np.argsort(-lengths, kind="stable"), self.encoder.limit
        while len(order):
            longest = max(1, min(int(lengths[order[0]]), limit or 1))
            size = min(self.size, max(1, self.size * _TOKENS_A_PLACE // longest))
            yield order[:size]
            order = order[size:]


def _present(row: Sequence[Any]) -> list[str | None]:
    """A row's texts. A blank beside a text counts as nothing, or all blanks would look alike."""
    cells = []
    for cell in row:
        if not isinstance(cell, str | None):
            raise InputError(f"the dataset has a {type(cell).__name__} among its texts")
        # JSON can spell half a surrogate pair, which no tokenizer takes.
        cells.append(cell if not cell or cell.isascii() else cell.encode(errors="replace").decode())
    filled = [cell if cell and not cell.isspace() else None for cell in cells]
    return filled if any(filled) else cells
