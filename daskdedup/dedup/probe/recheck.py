"""Recheck: give each query's best few candidates their float64 cosine.

`collect` keeps those candidates and asks for their keys. `lend` sends each key's vector to the
spans that asked, and `recheck` holds a span's queries and streams those vectors past them. So the
vectors are read twice, in order, and only the candidates' are moved. Where the vectors can all be
mapped into memory, `recheck` does the whole job.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import Corpus
from daskdedup.dedup.probe.cells import Field
from daskdedup.dedup.probe.nominate import code_shape
from daskdedup.dedup.search.merge import merge_spans, send_matches
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Runner
from daskdedup.kernels import leaves
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.pairs import by_priority
from daskdedup.kernels.products import cosines
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.layout import Layout
from daskdedup.store.mapping import can_map, map_whole
from daskdedup.store.units import Output

# Spans are small enough for each core to get this many, which evens out their times.
_SPANS_A_CORE = 3


def spans(layout: Layout, held: int, slots: int) -> list[range]:
    return layout.spans(min(held // layout.block, -(-layout.blocks // (_SPANS_A_CORE * slots))))


def recheck(
    runner: Runner,
    key: str,
    field: Field,
    found: Sequence[Shuffled],
    reach: leaves.Reach,
    eps: float,
) -> Shuffled:
    """The matches, for a merge."""
    keys, queries = field.sides[0].corpus, field.sides[-1].corpus
    resources, layout = runner.cluster.resources, queries.dataset.layout
    held = code_shape(field).held_vectors(resources)
    stored = {side.corpus.dataset.vectors for side in field.sides}
    if all(map(can_map, stored)) and sum(array.shape[0] for array in stored) <= 2 * held:
        shares = np.array_split(np.arange(len(merge_spans(layout))), resources.slots)
        works = [
            partial(_mapped, keys, queries, found, reach, eps, s.tolist()) for s in shares if len(s)
        ]
        mapped = runner.stage("recheck", key, len(works), scratch=True).run(works, rows=layout.rows)
        return Shuffled.of(mapped, len(merge_spans(layout)))
    lenders, takers = (spans(own, held, resources.slots) for own in (keys.dataset.layout, layout))
    steps = len(lenders[0]) * keys.dataset.layout.block, len(takers[0]) * layout.block
    stages = [runner.stage(n, key, steps, scratch=True) for n in ("collect", "lend", "recheck")]
    if (done := stages[2].reuse(len(takers))) is None:
        work = partial(_collect, layout, found, reach, steps[0], len(lenders))
        asked = stages[0].run([work] * len(merge_spans(layout)))
        stages[1].folder.require_room(
            min(asked.total("pairs"), keys.keys) * keys.dataset.vectors.row_bytes
        )
        lend = partial(_lend, keys, Shuffled.of(asked, len(lenders)), steps[1], len(takers))
        lent = Shuffled.of(
            stages[1].run([partial(lend, span) for span in lenders]), 2 * len(takers)
        )
        done = stages[2].run([partial(_recheck, queries, lent, eps, span) for span in takers])
    stages[1].discard()
    return Shuffled.of(done, len(merge_spans(layout)))


def best_pairs(
    pieces: Iterator[Record], first: int, count: int, reach: leaves.Reach
) -> tuple[Array, Array]:
    """The rows and the keys of the best candidates, for `count` rows from `first` on."""
    candidates = np.full((count, reach.most), leaves.NONE)
    for piece in pieces:
        leaves.gather(candidates, piece["row"] - first, piece["candidate"])
    rows, own = leaves.within_reach(candidates, reach)
    return first + rows, own & leaves.KEY_MASK


def picked(array: StoredArray, rows: Array) -> Array:
    """Some rows of an array, which must ascend. Only their blocks are read."""
    values = np.empty((len(rows), *array.shape[1:]), array.dtype)
    blocks, starts = np.unique(rows // array.block, return_index=True)
    for block, part in zip(blocks.tolist(), map(slice, starts, [*starts[1:], None]), strict=False):
        # Unlike the default mode, "clip" writes straight into `out`.
        array.read(block).take(rows[part] % array.block, axis=0, out=values[part], mode="clip")
    return values


def _pairs(layout: Layout, found: Sequence[Shuffled], reach: leaves.Reach, unit: int) -> Record:
    """The `row` and the `key` of the best candidates of a merge unit's rows."""
    start, stop = layout.bounds(merge_spans(layout)[unit])
    pieces = (piece for sent in found for piece in sent.receive(unit))
    return dict(zip(("row", "key"), best_pairs(pieces, start, stop - start, reach), strict=True))


def _mapped(
    keys: Corpus,
    queries: Corpus,
    found: Sequence[Shuffled],
    reach: leaves.Reach,
    eps: float,
    units: list[int],
    output: Output,
) -> None:
    layout, theirs = queries.dataset.layout, map_whole(keys.dataset.vectors)
    ours = theirs if queries.dataset == keys.dataset else map_whole(queries.dataset.vectors)
    pairs = join(_pairs(layout, found, reach, unit) for unit in units)
    scores = cosines(ours, pairs["row"], theirs, pairs["key"])
    matches = {"row": pairs["row"], "score": scores, "partner": pairs["key"]}
    matches = take(matches, np.flatnonzero(scores > threshold(eps)))
    order = np.concatenate(list(keys.order.rows(0, keys.dataset.layout.rows)))
    send_matches(
        _best({**matches, "order": order.take(matches["partner"], axis=0)}), layout, output
    )


def _collect(
    layout: Layout,
    found: Sequence[Shuffled],
    reach: leaves.Reach,
    step: int,
    lenders: int,
    output: Output,
) -> dict[str, int]:
    pairs = _pairs(layout, found, reach, output.unit)
    output.pieces(take(pairs, index) for index in split(pairs["key"] // step, lenders))
    return {"pairs": len(pairs["row"])}


def _lend(
    corpus: Corpus, asked: Shuffled, step: int, takers: int, span: range, output: Output
) -> None:
    """Each taker gets two pieces: its pairs, and then their keys."""
    pairs = join(asked.receive(output.unit))
    keys, places = np.unique(pairs["key"], return_inverse=True)
    arrays = {"vectors": corpus.dataset.vectors, "order": corpus.order}
    held = {"row": keys, **{name: picked(array, keys) for name, array in arrays.items()}}

    def pieces() -> Iterator[Record]:
        for index in split(pairs["row"] // step, takers):
            own, at = np.unique(places[index], return_inverse=True)
            yield {"row": pairs["row"][index], "at": at}
            yield take(held, own)

    output.pieces(pieces())


def _recheck(corpus: Corpus, lent: Shuffled, eps: float, span: range, output: Output) -> None:
    asked = list(lent.receive(2 * output.unit))
    rows, _ = np.unique(join(asked)["row"], return_counts=True)  # Sorting beats NumPy's hashing.
    vectors, found = picked(corpus.dataset.vectors, rows), []
    for pairs, keys in zip(asked, lent.receive(2 * output.unit + 1), strict=True):
        scores = cosines(vectors, np.searchsorted(rows, pairs["row"]), keys["vectors"], pairs["at"])
        close = np.flatnonzero(scores > threshold(eps))
        partners = {"partner": keys["row"], "order": keys["order"]}
        own = {"row": pairs["row"][close], "score": scores[close]}
        found.append(own | take(partners, pairs["at"][close]))
    send_matches(_best(join(found)), corpus.dataset.layout, output)


def _best(matches: Record) -> Record:
    """Each row's highest score. Ties go to the earlier partner."""
    # Scores above zero sort as their bits do.
    rows, lower = matches["row"] % 2**32, ~matches["score"].view(np.uint32)
    first = rows.astype(np.uint64) << np.uint64(32) | lower
    ranked = by_priority(np.column_stack([first, matches["order"]]))
    return take(matches, ranked[np.diff(rows[ranked], prepend=-1) > 0])
