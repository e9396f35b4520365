"""The greedy rule: only kept rows remove.

A row with no earlier row within eps is kept, and a row within eps of an earlier kept row goes.
That leaves a few *open* rows, further along chains. A search among them alone keeps those that
now come first, but it follows a chain one link a round. So once such rounds stop paying, one
unit takes the earliest open rows, as many as it can hold, and settles them in sequence.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus
from daskdedup.dedup.probe.search import Probe
from daskdedup.dedup.search.compare import Search, capacity_for, hold, sketched
from daskdedup.dedup.search.merge import Merge, Prior, Scores
from daskdedup.dedup.search.roles import Casting, cast
from daskdedup.dedup.signs.search import BitSearch
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Runner
from daskdedup.kernels import bits
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.greedy import survive
from daskdedup.kernels.pairs import by_priority
from daskdedup.kernels.ranking import at_most, limits
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.dataset import State
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record

# Rows that are compared pair by pair, where laying out keys would cost more.
_LEAF_ROWS = 256
# One core settles this many open rows in about the time that a round takes to organise.
_FEW_ROWS = 1 << 15
# The bytes of rows that any unit has room to settle, however little memory it has.
_SETTLED_BYTES = 1 << 25
# A round pays if it leaves at most this share of the open rows.
_PAYING = 0.75


@dataclass(frozen=True)
class _Open:
    """The corpus's queries that `state` leaves alive."""

    corpus: Corpus
    state: StoredArray

    def __call__(self, block: int) -> Array:
        alive: Array = self.state.read(block) == State.ALIVE
        return alive & self.corpus.having(QUERY, block)


def only_kept_remove(
    runner: Runner, task: Search | BitSearch | Probe, searched: Scores, prior: Prior = None
) -> Scores:
    """The scores under the greedy rule, from those of a search under the rule "earlier"."""
    key = searched.done.digest
    merge = Merge(runner.stage("greedy", task.key, key), task.corpus, task.eps, prior=prior)
    return merge.finished() or merge.run(_against_survivors(runner, task, searched.state, key))


def _against_survivors(
    runner: Runner, task: Search | BitSearch | Probe, state: StoredArray, key: str
) -> list[Shuffled]:
    """The matches of removed rows with kept ones."""
    pairs = task.pairing
    settling = task.exact if isinstance(task, Probe) else task
    assert settling is not None

    def compare(corpus: Corpus) -> list[Shuffled]:
        return task.over(corpus).run(runner)

    def merged(corpus: Corpus, found: list[Shuffled]) -> tuple[_Open, int, str]:
        merge = Merge(runner.stage("round", corpus.key, key, pairs, scratch=True), corpus, task.eps)
        scores = merge.finished() or merge.run(found)
        return _Open(corpus, scores.state), corpus.queries - scores.found, scores.done.digest

    # What bands and cuts match depends on which keys meet in a round, so memory must have no say.
    room = max(1, capacity_for(runner, task) // 2) if isinstance(task, Search) else _FEW_ROWS
    if isinstance(task, Probe):
        row_bytes = sum(array.row_bytes for array in task.corpus.arrays.values())
        room = min(room, max(1, _SETTLED_BYTES // row_bytes))
    before = np.inf
    corpus = cast(runner, task.corpus, partial(_first_roles, _Open(task.corpus, state)), key)
    found = compare(corpus)
    while True:
        still, count, digest = merged(corpus, found)
        if not count:
            return found
        casting: Casting
        if min(room, _FEW_ROWS) < count <= _PAYING * before:
            among = cast(runner, corpus, partial(_open_roles, still), ("open", digest))
            leading, _, digest = merged(among, compare(among))
            casting, before = partial(_leading_roles, corpus, leading), count
        else:
            held = min(room, count)
            stage = runner.stage("settle", corpus.key, digest, pairs, held, scratch=True)
            digest = stage.run([partial(_settle, settling, still, held)]).digest
            casting = partial(_settled_roles, corpus, stage.folder)
        corpus = cast(runner, corpus, casting, digest)
        found = found + compare(corpus)


def _first_roles(leading: _Open, block: int) -> tuple[Array, Array]:
    """Rows that are sure to be kept are keys, and the others are queries."""
    doubtful = leading.corpus.having(QUERY, block) & ~leading(block)
    return leading.corpus.having(KEY, block) & ~doubtful, doubtful


def _open_roles(still: _Open, block: int) -> tuple[Array, Array]:
    return (rows := still(block)), rows


def _leading_roles(corpus: Corpus, leading: _Open, block: int) -> tuple[Array, Array]:
    return (kept := leading(block)), corpus.having(QUERY, block) & ~kept


def _settled_roles(corpus: Corpus, settled: Folder, block: int) -> tuple[Array, Array]:
    rows, (start, stop) = read_record(settled)["kept"], corpus.dataset.layout.bounds(block)
    kept = np.zeros(stop - start, bool)
    kept[rows[slice(*np.searchsorted(rows, [start, stop]))] - start] = True
    return kept, corpus.having(QUERY, block) & ~kept


def _settle(task: Search | BitSearch, still: _Open, count: int, output: Output) -> None:
    """Decide the first `count` open rows."""
    corpus, blocks = task.corpus, range(task.corpus.dataset.layout.blocks)

    def words(depth: int) -> Iterator[tuple[Array, Array]]:
        for block in blocks:
            own = corpus.order.read(block)[still(block), :depth]
            yield np.zeros(len(own), np.int64), own

    limit, pieces = limits(words, np.array([count]), corpus.order.shape[1])[0], []
    for block in blocks:
        if len(index := np.flatnonzero(still(block) & at_most(corpus.order.read(block), limit))):
            pieces.append(take(corpus.read(block), index))
    record = join(pieces)
    del pieces
    kept = _survivors(task, record, by_priority(record["order"]))
    output.record({"kept": np.sort(record["row"][kept])})


def _survivors(task: Search | BitSearch, record: Record, index: Array) -> Array:
    """Of the rows `index`, which are in priority order, those that the rule keeps."""
    if len(index) <= _LEAF_ROWS:
        return index[_surviving(task, record, index)]
    early, late = _survivors(task, record, index[: len(index) // 2]), index[len(index) // 2 :]
    late = late[~np.isin(record["row"][late], _matched(task, record, early, late))]
    return np.concatenate([early, _survivors(task, record, late)]) if len(late) else early


def _surviving(task: Search | BitSearch, record: Record, index: Array) -> Array:
    """Which of a few rows the rule keeps."""
    if isinstance(task, Search):
        return survive(record["vectors"][index], _compared(task, record, index), task.eps)
    how, labels = task.comparison, record["order"][index, : task.corpus.label_words]
    return bits.survive(record["bits"][index], labels, how.limit, how.masks())


def _matched(task: Search | BitSearch, record: Record, keys: Array, queries: Array) -> Array:
    """The numbers of the rows `queries` that match any of the rows `keys`."""
    if isinstance(task, Search):
        rows = sketched(task, record, keys)
        resident = hold(task, record, rows, np.unique(record["cluster"][keys]))
        return resident.compare(sketched(task, record, queries), record)["row"]
    how, both = task.comparison, take(record, np.concatenate([keys, queries]))
    both["role"] = np.repeat(np.array([KEY, QUERY], np.uint8), [len(keys), len(queries)])
    return how.matches(both, how.masks())["row"]


def _compared(task: Search, record: Record, index: Array) -> Array:
    """Whether the search compares each of those rows, as a query, with each as a key."""
    labels, cluster = record["order"][index, : task.corpus.label_words], record["cluster"][index]
    pairs: Array = (labels[:, None] == labels).all(axis=2)
    if task.name == "cluster":
        pairs &= cluster[:, None] == cluster
    return pairs
