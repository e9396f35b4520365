"""Copies: match each row with the earliest identical key, and set it aside.

A copy's score is 1, and whatever it could remove, that key removes too. So only the distinct rows
are sampled, costed and searched, and no number of copies can change what is found among them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Roles, acting
from daskdedup.dedup.probe.encode import Coded
from daskdedup.dedup.search.merge import earlier, merge_spans, send_matches
from daskdedup.execute.shuffle import Shuffled, split
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.copies import earliest
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output

# The bytes of hashes and priorities that one unit holds: those of a million rows, as a rule.
_HELD_BYTES = 1 << 25


def set_aside(runner: Runner, coded: Coded) -> tuple[Coded, Shuffled]:
    """The corpus in which copies have no role, and their matches."""
    corpus, layout = coded.corpus, coded.corpus.dataset.layout
    spans = layout.spans(_HELD_BYTES // (16 + corpus.order.row_bytes) // layout.block)
    stage = runner.stage("copies", corpus.key, scratch=True)
    role = stage.array("role", layout, "uint8")
    if (done := stage.reuse(count := len(spans))) is None:
        told, steps = (
            None,
            [runner.stage(f"copies-{n}", corpus.key, scratch=True) for n in ("out", "back")],
        )
        if count > 1:
            sent = steps[0].run([partial(_send, coded, count, span) for span in spans])
            span_rows = len(spans[0]) * layout.block
            work = partial(_answer, Shuffled.of(sent, count), corpus.label_words, span_rows)
            told = Shuffled.of(steps[1].run([work] * count), count)
        done = stage.run([partial(_match, coded, told, role, span) for span in spans])
        for step in steps:
            step.discard()
    keys, queries, either = map(done.total, ("keys", "queries", "acting"))
    roles = Roles(role, keys, queries, either, units=0)
    distinct = replace(corpus, roles=roles, key=fingerprint(corpus.key, "distinct"))
    return replace(coded, corpus=distinct), Shuffled.of(done, len(merge_spans(layout)))


def _acting(coded: Coded, span: range) -> Iterator[Record]:
    for block in span:
        record = coded.read(block, mark=coded.mark)
        yield record if record["role"].all() else take(record, np.flatnonzero(record["role"]))


def _firsts(record: Record, label_words: int) -> Array:
    return earliest(record["mark"], record["order"], label_words, acting(record, KEY))


def _send(coded: Coded, buckets: int, span: range, output: Output) -> None:
    """Send one row of each hash to its bucket, so that no flood of copies can fill one."""
    record = join(_acting(coded, span))
    first = _firsts(record, coded.corpus.label_words) == np.arange(len(record["row"]))
    labels = record["order"][:, : coded.corpus.label_words].sum(axis=1)
    mixed = (record["mark"][:, 1] + labels) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    targets = np.where(first, mixed.astype(np.int64) % buckets, -1)
    output.pieces(take(record, index) for index in split(targets, buckets))


def _answer(sent: Shuffled, label_words: int, span_rows: int, output: Output) -> None:
    """Tell the spans of the keys elsewhere that are earlier than their own."""
    record = join(sent.receive(output.unit))
    firsts = _firsts(record, label_words)
    later = np.flatnonzero((firsts != np.arange(len(firsts))) & acting(record, KEY)[firsts])
    pieces = split(record["row"][later] // span_rows, sent.senders)
    output.pieces(take(record, firsts[later[index]]) for index in pieces)


def _match(
    coded: Coded, told: Shuffled | None, target: StoredArray, span: range, output: Output
) -> Facts:
    own, layout = list(_acting(coded, span)), target.layout
    count, (start, stop) = sum(len(record["row"]) for record in own), layout.bounds(span)
    record = join([*own, *(told.receive(output.unit) if told else ())])
    rows, order, firsts = record["row"], record["order"], _firsts(record, coded.corpus.label_words)
    copies = np.flatnonzero(firsts[:count] != np.arange(count))
    keys = firsts[copies]
    copies = copies[acting(record, KEY)[keys] & earlier(order[keys], order[copies])]
    roles = np.zeros(stop - start, np.uint8)
    roles[rows[:count] - start] = record["role"][:count]
    roles[rows[copies] - start] = 0
    for block in span:
        output.block(target, block, roles[slice(*(row - start for row in layout.bounds(block)))])
    copies = copies[acting(record, QUERY)[copies]]
    keys, scores = firsts[copies], np.ones(len(copies), np.float32)
    matches = {"row": rows[copies], "score": scores, "partner": rows[keys], "order": order[keys]}
    send_matches(matches, layout, output)
    counted = {"keys": roles & KEY, "queries": roles & QUERY, "acting": roles}
    return {name: int(np.count_nonzero(flags)) for name, flags in counted.items()}
