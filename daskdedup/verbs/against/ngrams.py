"""Finding the rows that hold any N consecutive words of a reference's row.

The reference's runs of words are hashed first. A unit then holds some of them, and streams some of
the input's texts past them. Of several rows that match, the one with the rarest run is named, so
that a phrase which many share does not hide the row that was really copied.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskdedup.dedup.search.merge import merge_spans, send_matches
from daskdedup.embedding.items import ItemPart
from daskdedup.embedding.reading import Reader, readers
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Done, Facts, Runner
from daskdedup.formats.parts import Chain
from daskdedup.ingest.vectors import reading_spans
from daskdedup.kernels.words import grams, words
from daskdedup.store.chunks import Record, join
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_pieces

# The reference's runs that one unit holds.
_HELD_RUNS = 1 << 22
# Flags for each run that is held, so that few of the input's are looked up in vain.
_SPARSITY = 16


@dataclass(frozen=True)
class Texts:
    """The texts of a dataset's living rows. `key` changes whenever they do."""

    dataset: Dataset
    chain: Chain[ItemPart]
    in_memory: bool
    key: Any


def _runs(
    dataset: Dataset, length: int, reader: Reader, span: range
) -> Iterator[tuple[int, Record]]:
    """For each batch of living rows: how many have no run, and the `hash` and `row` of each run."""
    for block, batches in reader.texts(dataset, span):
        for at, columns in batches:
            rows, each = dataset.layout.bounds(block)[0] + at, []
            for hashes, edges in (grams(words(texts), length) for texts in columns):
                each.append({"hash": hashes, "row": np.repeat(rows, np.diff(edges))})
            found = join(each)
            yield len(rows) - int(np.count_nonzero(np.bincount(found["row"] - rows[0]))), found


def index(runner: Runner, reference: Texts, length: int) -> Done:
    """Hash the reference. Each unit reports its pieces' `sizes`, and how many rows are `short`."""
    dataset, stage = reference.dataset, runner.stage("ngram-index", reference.key, length)
    runs = partial(_runs, dataset, length)
    with readers(runner.cluster.client, reference.chain, reference.in_memory) as read:
        spans = reading_spans(reference.chain, dataset.layout)
        return stage.run([partial(_index, runs, read(*dataset.layout.bounds(s)), s) for s in spans])


def _index(runs: Any, reader: Reader, span: range, output: Output) -> Facts:
    sizes, short = [], []

    def pieces() -> Iterator[Record]:
        for without, found in runs(reader, span):
            sizes.append(len(found["hash"]))
            short.append(without)
            yield found

    output.pieces(pieces())
    return {"sizes": sizes, "short": sum(short)}


#: Some of the index's pieces, each as its unit, that unit's count of pieces, and its own number.
_Held = Sequence[tuple[int, int, int]]


def _divided(indexed: Done) -> list[_Held]:
    groups: list[list[tuple[int, int, int]]] = []
    room = 0
    for unit, facts in enumerate(indexed.facts):
        for piece, size in enumerate(facts["sizes"]):
            if size > room:
                groups.append([])
                room = _HELD_RUNS
            if size:
                groups[-1].append((unit, len(facts["sizes"]), piece))
                room = max(room - size, 0)
    return list(groups)


def search(runner: Runner, key: str, own: Texts, indexed: Done, length: int) -> list[Shuffled]:
    dataset, layout = own.dataset, own.dataset.layout
    work = partial(_compare, dataset, partial(_runs, dataset, length), indexed.folder)
    with readers(runner.cluster.client, own.chain, own.in_memory) as read:
        units = [
            partial(work, held, read(*layout.bounds(span)), span)
            for held in _divided(indexed)
            for span in reading_spans(own.chain, layout)
        ]
        done = runner.stage("ngram-search", key, scratch=True).run(units)
    return [Shuffled.of(done, len(merge_spans(layout)))]


class _Table:
    """Distinct runs, ascending, each with the first row that has it and how many rows do."""

    def __init__(self, runs: Record) -> None:
        order = np.lexsort((runs["row"], runs["hash"]))
        hashes, rows = runs["hash"][order], runs["row"][order]
        new = np.append(True, hashes[1:] != hashes[:-1])
        starts, counted = np.flatnonzero(new), new | np.append(True, rows[1:] != rows[:-1])
        self.hashes, self.rows = hashes[starts], rows[starts]
        self.counts = np.add.reduceat(counted, starts, dtype=np.int64)
        bits = (len(starts) * _SPARSITY).bit_length()
        self._shift, self._flags = np.uint64(64 - bits), np.zeros(1 << bits, bool)
        self._flags[self.hashes >> self._shift] = True

    def best(self, runs: Record) -> Record:
        """For each row that has any of these runs, the match that `best_matches` takes."""
        likely = np.flatnonzero(self._flags.take((runs["hash"] >> self._shift).view(np.int64)))
        hashes = runs["hash"][likely]
        at = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        hit = self.hashes[at] == hashes
        at, rows = at[hit], runs["row"][likely[hit]]
        order = np.lexsort((self.rows[at], self.counts[at], rows))
        rows, first = np.unique(rows[order], return_index=True)
        at = at[order[first]]
        return {
            "row": rows,
            "score": (1 / self.counts[at]).astype(np.float32),
            "partner": self.rows[at],
            "order": self.rows[at].astype(np.uint64)[:, None],
        }


def _compare(
    dataset: Dataset,
    runs: Any,
    folder: Folder,
    held: _Held,
    reader: Reader,
    span: range,
    output: Output,
) -> None:
    table = _Table(join(read_pieces(folder, unit, count, [at])[0] for unit, count, at in held))
    none = {"hash": np.empty(0, np.uint64), "row": np.empty(0, np.int64)}
    matches = [table.best(none), *(table.best(found) for _, found in runs(reader, span))]
    send_matches(join(matches), dataset.layout, output)
