"""Priority: each row's place in the total order, as words that `kernels.pairs` compares."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.hashing import hashes
from daskdedup.stages.assign import Clustering
from daskdedup.stages.dataset import Dataset
from daskdedup.stages.layout import Layout
from daskdedup.stages.options import Options, SortKey, sort_keys
from daskdedup.stages.stage import Done, Facts, Runner, fingerprint
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record
from daskdedup.store.folder import Folder
from daskdedup.store.records import read_table
from daskdedup.store.units import Output


@dataclass(frozen=True)
class Corpus:
    """All that a search needs to know of each row. `key` fingerprints it."""

    dataset: Dataset
    clustering: Clustering
    order: StoredArray
    label_words: int
    key: str

    @property
    def arrays(self) -> dict[str, StoredArray]:
        return {
            "vectors": self.dataset.vectors,
            "order": self.order,
            "cluster": self.clustering.cluster,
            "distance": self.clustering.distance,
        }

    def read(self, block: int) -> Record:
        """A block's rows. Those that are not alive have cluster -1."""
        arrays = {name: array.read(block) for name, array in self.arrays.items()}
        return {"row": self.dataset.layout.numbers(block), **arrays}


@dataclass(frozen=True)
class _Order:
    layout: Layout
    keep: str
    seed: int
    distance: StoredArray
    #: The label first, if any; each with the length of its longest string.
    keys: tuple[tuple[SortKey, int], ...]
    columns: Folder | None


def _sized(keys: list[SortKey], columns: Done) -> list[tuple[SortKey, int, int]]:
    """Each key with its longest string and its number of words."""
    from daskdedup.formats.sort_keys import LONGEST_KEY, word_count

    sized = []
    for key in keys:
        longest = max(facts["longest"][key.column] for facts in columns.facts)
        if longest > LONGEST_KEY:
            raise InputError(
                f'column "{key.column}" holds a value of {longest:,} bytes: '
                f"one that orders or groups rows may have up to {LONGEST_KEY:,}"
            )
        sized.append((key, longest, word_count(longest)))
    return sized


def prioritise(
    runner: Runner, dataset: Dataset, clustering: Clustering, options: Options, columns: Done | None
) -> Corpus:
    """`columns` holds the metadata that the options name."""
    label = [] if options.within is None else [SortKey(options.within, False)]
    sized = _sized(label + sort_keys(options.keep), columns) if columns else []
    keys = tuple((key, longest) for key, longest, _ in sized)
    words = sum(count for _, _, count in sized) + (2 if options.keep in ("hard", "easy") else 1)
    seen = options.keep, options.seed, options.within, columns and columns.digest
    stage = runner.stage("priority", dataset.key, clustering.digest, seen)
    layout, folder = dataset.layout, columns.folder if columns else None
    order = stage.array("order", layout, "uint64", words)
    task = _Order(layout, options.keep, options.seed, clustering.distance, keys, folder)
    done = stage.run([partial(_prioritise, task, order, span) for span in layout.spans()])
    label_words = sized[0][2] if label else 0
    key = fingerprint(dataset.key, clustering.digest, done.digest, label_words)
    return Corpus(dataset, clustering, order, label_words, key)


def _prioritise(task: _Order, order: StoredArray, span: range, output: Output) -> Facts:
    for block in span:
        output.block(order, block, np.column_stack(_words(task, block)))
    return {}


def _words(task: _Order, block: int) -> list[Array]:
    rows, words = task.layout.numbers(block).astype(np.uint64), []
    if task.columns is not None:
        from daskdedup.formats import sort_keys

        table = read_table(task.columns, block)
        words = [sort_keys.words(table[key.column], n, key.descending) for key, n in task.keys]
    if task.keep in ("hard", "easy"):
        # Floats that are not negative sort as their bits do.
        distance = task.distance.read(block).view(np.uint64)
        return words + ([~distance, rows] if task.keep == "hard" else [distance, ~rows])
    return [*words, hashes(rows, task.seed, "priority") if task.keep == "random" else rows]
