"""Priority: each row's place in the total order, as words that `kernels.pairs` compares."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.assign import Clustering
from daskdedup.dedup.options import Options, SortKey, sort_keys
from daskdedup.errors import InputError
from daskdedup.execute.stage import Done, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.bits import Rows
from daskdedup.kernels.hashing import hashes
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record
from daskdedup.store.dataset import Dataset, light_spans
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import fingerprint
from daskdedup.store.records import read_table
from daskdedup.store.units import Output, read_record

#: A row's roles in a search, as bits: others are compared with a key, and a query gets a score.
KEY, QUERY = 1, 2


@dataclass(frozen=True)
class Roles:
    """Each row's roles, and how many rows have each."""

    role: StoredArray
    keys: int
    queries: int
    #: How many have either.
    acting: int
    #: How many units have recorded their rows by cluster.
    units: int


def acting(record: Record, role: int) -> Array:
    """Which of a corpus's rows have a role."""
    found: Array = record["role"] & role > 0 if "role" in record else record["cluster"] >= 0
    return found


def bit_rows(record: Record, label_words: int) -> Rows:
    """A record of packed signs, as their kernels take it."""
    roles = acting(record, KEY), acting(record, QUERY)
    return Rows(record["bits"], record["order"], label_words, *roles)


@dataclass(frozen=True)
class Corpus:
    """All that a search needs to know of each row. `key` fingerprints it.

    Without `roles`, every living row is both a key and a query.
    """

    dataset: Dataset
    clustering: Clustering
    order: StoredArray
    label_words: int
    key: str
    roles: Roles | None = None
    #: Vectors of signs are searched in this form.
    bits: StoredArray | None = None

    @property
    def keys(self) -> int:
        return self.dataset.alive if self.roles is None else self.roles.keys

    @property
    def queries(self) -> int:
        return self.dataset.alive if self.roles is None else self.roles.queries

    @property
    def acting(self) -> int:
        return self.dataset.alive if self.roles is None else self.roles.acting

    def sizes(self, role: int) -> Array:
        """By cluster, the rows that have a role."""
        if self.roles is None:
            return self.clustering.sizes()
        records = (read_record(self.roles.role.folder, unit) for unit in range(self.roles.units))
        counts = (record["sizes"][role - 1] for record in records)
        return sum(counts, np.zeros(self.clustering.model.clusters, np.int64))

    def having(self, role: int, block: int) -> Array:
        """Which of a block's rows have a role."""
        if self.roles is None:
            return acting({"cluster": self.clustering.cluster.read(block)}, role)
        return acting({"role": self.roles.role.read(block)}, role)

    def records(self, role: int, blocks: Iterable[int]) -> Iterator[Record]:
        """Those blocks, less any in which `roles` gives no row that role."""
        return (self.read(b) for b in blocks if self.roles is None or self.having(role, b).any())

    @property
    def arrays(self) -> dict[str, StoredArray]:
        dense = {"vectors": self.dataset.vectors, "distance": self.clustering.distance}
        return {
            **(dense if self.bits is None else {"bits": self.bits}),
            "order": self.order,
            "cluster": self.clustering.cluster,
            **({} if self.roles is None else {"role": self.roles.role}),
        }

    def read(self, block: int) -> Record:
        """A block's rows. Those that are not alive have cluster -1."""
        arrays = {name: array.read(block) for name, array in self.arrays.items()}
        return {"row": self.dataset.layout.numbers(block), **arrays}


def _keys(options: Options, columns: Done | None) -> list[tuple[SortKey, int, int]]:
    """The columns to sort by, the label first, each with its longest string and its words."""
    if columns is None:
        return []
    from daskdedup.ingest.sort_keys import LONGEST_KEY, word_count

    label, sized = [] if options.within is None else [SortKey(options.within, False)], []
    for key in label + sort_keys(options.keep):
        longest = max(facts["longest"][key.column] for facts in columns.facts)
        if longest > LONGEST_KEY:
            raise InputError(
                f'column "{key.column}" holds a value of {longest:,} bytes: '
                f"one that orders or groups rows may have up to {LONGEST_KEY:,}"
            )
        sized.append((key, longest, word_count(longest)))
    return sized


@dataclass(frozen=True)
class _Order:
    """Works out the words of a block's rows."""

    keep: str
    seed: int
    distance: StoredArray
    keys: list[tuple[SortKey, int, int]]
    columns: Folder | None
    first: int

    def store(self, order: StoredArray, span: range, output: Output) -> None:
        for block in span:
            output.block(order, block, self._words(block))

    def _words(self, block: int) -> Array:
        rows, words = (self.first + self.distance.layout.numbers(block)).astype(np.uint64), []
        if self.columns is not None:
            from daskdedup.ingest import sort_keys

            table = read_table(self.columns, block)
            words = [
                sort_keys.words(table[key.column], n, key.descending) for key, n, _ in self.keys
            ]
        if self.keep in ("hard", "easy"):
            # Floats that are not negative sort as their bits do.
            distance = self.distance.read(block).view(np.uint64)
            words += [~distance, rows] if self.keep == "hard" else [distance, ~rows]
        else:
            words.append(hashes(rows, self.seed, "priority") if self.keep == "random" else rows)
        return np.column_stack(words)


def order_words(options: Options, columns: Done | None) -> int:
    """How many words a row's place in the order takes."""
    own = 2 if options.keep in ("hard", "easy") else 1
    return own + sum(count for _, _, count in _keys(options, columns))


def prioritise(
    runner: Runner,
    dataset: Dataset,
    clustering: Clustering,
    options: Options,
    columns: Done | None,
    first: int = 0,
) -> Corpus:
    """Put the rows in order, by the `columns` that the options name. Rows count from `first`."""
    sized, words = _keys(options, columns), order_words(options, columns)
    seen = options.keep, options.seed, options.within, columns and columns.digest, first
    stage = runner.stage("priority", dataset.key, clustering.digest, seen)
    order = stage.array("order", dataset.layout, "uint64", words)
    folder = columns.folder if columns else None
    task = _Order(options.keep, options.seed, clustering.distance, sized, folder, first)
    done = stage.run([partial(task.store, order, span) for span in light_spans(dataset.layout)])
    label_words = sized[0][2] if sized and options.within is not None else 0
    key = fingerprint(dataset.key, clustering.digest, done.digest, label_words)
    return Corpus(dataset, clustering, order, label_words, key)
