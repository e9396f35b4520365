"""Embedding each distinct text once in a run: finding where it first comes, and lending its vector.

A *cell* is one row's text in one column. Cells are numbered row by row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from daskdedup.embedding.pieces import Pieces, looked_up
from daskdedup.embedding.reading import Reader, Readers
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Facts, Runner, counting
from daskdedup.ingest.id_buckets import first_rows
from daskdedup.kernels.arrays import Array
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record
from daskdedup.store.dataset import Dataset
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.records import encode_table, table_name
from daskdedup.store.units import Output


@dataclass(frozen=True)
class Firsts:
    """For each cell, the first that holds its text. It is -1 for one that is not to be embedded."""

    cells: StoredArray
    columns: int
    repeats: int

    def __call__(self, start: int, stop: int) -> Array:
        """Those rows', with a column for each of theirs."""
        cells = self.cells.rows(start * self.columns, stop * self.columns)
        return np.concatenate(list(cells)).reshape(-1, self.columns)


def find_firsts(
    runner: Runner, key: Any, dataset: Dataset, columns: int, read: Readers, spans: list[range]
) -> Firsts:
    """Read the living rows' texts, and match them by their hashes."""
    layout, work = dataset.layout, partial(_hash, dataset, columns)
    stage = runner.stage("text-hashes", key, scratch=True)
    works = [partial(work, read(*layout.bounds(span)), span) for span in spans]
    done = stage.run(works, rows=layout.sizes(spans), tally=counting(invalid="missing"))
    cells = Layout(layout.rows * columns, layout.block * columns)
    firsts, found = first_rows(runner, "text-firsts", Ids(done.folder, cells, done.digest))
    return Firsts(firsts, columns, found.total("repeats"))


def _hash(dataset: Dataset, columns: int, reader: Reader, span: range, output: Output) -> Facts:
    missing = 0
    for block, batches in reader.texts(dataset, span):
        hashes = np.full((len(dataset.layout.numbers(block)), columns), None)
        for at, texts in batches:
            cells = np.stack([own.to_numpy(zero_copy_only=False) for own in texts], axis=1)
            if columns > 1:
                # A blank beside a text counts as nothing, or all blanks would look alike.
                blank = np.vectorize(_is_blank, [bool])(cells)
                cells[blank & ~blank.all(axis=1, keepdims=True)] = None
            own = [None if cell is None else xxhash.xxh3_128_digest(cell) for cell in cells.flat]
            hashes[at] = np.array(own, object).reshape(cells.shape)
            missing += int((~hashes[at].astype(bool)).all(axis=1).sum())
        table = pa.table({"hash": pa.array(hashes.reshape(-1), pa.binary(16))})
        output.file(table_name(block), encode_table(table))
    return {"missing": missing}


def _is_blank(cell: bytes | None) -> bool:
    return not cell or cell.decode(errors="replace").isspace()


def lend(runner: Runner, key: Any, layout: Layout, firsts: Firsts, pieces: Pieces) -> Shuffled:
    """Send each span the vectors of its texts that first came in an earlier block."""
    spans = layout.spans()
    ask = partial(_ask, layout, firsts, len(spans[0]) * layout.block * firsts.columns, len(spans))
    asked = runner.stage("text-ask", key, scratch=True).run([partial(ask, s) for s in spans])
    answer = partial(_answer, layout, pieces, Shuffled.of(asked, len(spans)))
    lent = runner.stage("text-lend", key, scratch=True).run([partial(answer, s) for s in spans])
    return Shuffled.of(lent, len(spans))


def _ask(
    layout: Layout, firsts: Firsts, span_cells: int, spans: int, span: range, output: Output
) -> None:
    def earlier() -> Iterator[Array]:
        for start, stop in map(layout.bounds, span):
            cells = firsts(start, stop)
            yield cells[(cells >= 0) & (cells < start * firsts.columns)]

    wanted = np.unique(np.concatenate(list(earlier())))
    output.pieces({"cell": wanted[index]} for index in split(wanted // span_cells, spans))


def _answer(layout: Layout, pieces: Pieces, asked: Shuffled, span: range, output: Output) -> None:
    asks = [record["cell"] for record in asked.receive(output.unit)]
    wanted = np.unique(np.concatenate(asks))
    held: Iterable[Record] = pieces.covering(*layout.bounds(span)) if len(wanted) else ()
    own = [looked_up(wanted, held, pieces)]
    output.pieces(looked_up(cells, own, pieces) for cells in asks)
