"""Finding the rows that lie within eps of any row of a reference, and those that nearly do.

A unit holds some of the reference's rows as keys, and streams some of the dataset's past them, so
every pair is covered. A sample of the rows is compared at a wider eps on the way. Vectors of signs
have a search of their own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.sample import Picked
from daskdedup.dedup.estimate.budget import Shape
from daskdedup.dedup.plan import Plan
from daskdedup.dedup.recall.wider import (
    MULTIPLY_ADD,
    affordable,
    count_more,
    estimated,
    wider_points,
    widest,
)
from daskdedup.dedup.search.buckets import part_count, slice_count
from daskdedup.dedup.search.merge import best_matches, merge_spans, send_matches
from daskdedup.dedup.signs.reference import PackedPair, preview_rate
from daskdedup.dedup.signs.units import compare
from daskdedup.execute.resources import Resources
from daskdedup.execute.shuffle import Shuffled
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.backend import backend
from daskdedup.kernels.pairs import arrange, home_pairs, place
from daskdedup.kernels.products import unit_rows
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import cheapest_width, pass_rates, principal_axes, sketch
from daskdedup.results.manifest import Arrays, Wider
from daskdedup.store.arrays import StoredArray
from daskdedup.store.chunks import Record, join
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.layout import Layout, choose_layout
from daskdedup.store.manifest import fingerprint
from daskdedup.store.units import Output, read_record
from daskdedup.verbs.against.matches import remove_matched

# Each side gives the axes this many rows, from this many blocks.
_SAMPLE_ROWS, _SAMPLE_BLOCKS = 1024, 8
_PURPOSE = "wider"


@dataclass(frozen=True)
class _Task:
    dataset: Dataset
    reference: Dataset
    eps: float
    axes: Folder
    width: int
    device: str
    #: The rows that are compared at a wider eps.
    previewed: Picked


class _Near(NamedTuple):
    """The matches at a wider eps of the share `rate` of the rows, in pieces from `first` on."""

    found: list[Shuffled]
    rate: float
    first: int = 0


def against(
    runner: Runner,
    dataset: Dataset,
    reference: Dataset,
    eps: float,
    number: int,
    before: Arrays | None,
) -> tuple[Dataset, dict[str, StoredArray], Wider | None]:
    """The rows left, the arrays of `REFERENCE_BLANKS` so far, and what a wider eps would remove.

    `number` counts the references from 0, and `before` has the arrays of the earlier ones.
    """
    key = fingerprint(dataset.key, reference.key, eps)
    ways = _sign_searches if dataset.kind == reference.kind == "signs" else _dense_searches
    search, near = ways(runner, key, dataset, reference, eps)
    left, arrays = remove_matched(runner, "against", key, dataset, search, number, before)
    if not (wider_points(eps) and dataset.alive and reference.alive):
        return left, arrays, None
    stage, spans = runner.stage("against-wider", key), merge_spans(dataset.layout)
    if (done := stage.reuse(len(spans))) is None:
        done = stage.run([partial(_count, near(), dataset.layout, eps)] * len(spans))
    counts = np.sum([facts["counts"] for facts in done.facts], axis=0).tolist()
    return left, arrays, estimated(eps, done.facts[0]["rate"], counts)


def _count(near: _Near, layout: Layout, eps: float, output: Output) -> Facts:
    """A row may be near one part of the reference and within eps of another, so its best counts."""
    scores, _ = best_matches(near.found, layout, 1, output.unit, near.first)
    if near.first:
        scores[best_matches(near.found, layout, 1, output.unit)[1] >= 0] = np.nan
    return {"rate": near.rate, "counts": count_more(scores, eps)}


def _sign_searches(
    runner: Runner, key: str, dataset: Dataset, reference: Dataset, eps: float
) -> tuple[Callable[[], list[Shuffled]], Callable[[], _Near]]:
    """The search and the preview's, neither of which is run until it is needed."""
    pair = cache(partial(PackedPair.of, runner, dataset, reference))

    def near() -> _Near:
        only = Picked(preview_rate(dataset, reference, widest(eps)), 0, _PURPOSE)
        found = compare(runner, key, pair().comparison(widest(eps), only), "wider-")
        return _Near(found, only.rate)

    return lambda: compare(runner, key, pair().comparison(eps), "against-"), near


def _dense_searches(
    runner: Runner, key: str, dataset: Dataset, reference: Dataset, eps: float
) -> tuple[Callable[[], list[Shuffled]], Callable[[], _Near]]:
    both = cache(partial(_search, runner, key, dataset, reference, eps))
    return lambda: both().found, both


def unit_count(rows: Layout, reference: Plan, resources: Resources) -> int:
    """How many units the search and the decisions will have, for a reference of that shape."""
    if not rows.rows or not reference.rows:
        return len(merge_spans(rows))
    row_bytes = reference.width * np.dtype(reference.dtype).itemsize
    keys = choose_layout(reference.rows, row_bytes)
    capacity = Shape(keys, reference.width, row_bytes, 0).capacity(resources)
    held, slices = _divide(rows, keys, capacity, resources.slots)
    return len(keys.spans(held)) * slices + 2 * len(merge_spans(rows))


def _divide(rows: Layout, reference: Layout, capacity: int, slots: int) -> tuple[int, int]:
    """How many of the reference's blocks a unit holds, and in how many slices the rows pass.

    The larger side is the one shared among cores, since every unit sketches all that it sees.
    """
    parts = part_count(reference.rows, capacity, slots if reference.rows > rows.rows else 1)
    held = max(1, min(capacity // reference.block, math.ceil(reference.blocks / parts)))
    pairs = rows.rows * min(reference.rows, held * reference.block)
    slices = max(slice_count(rows.rows, pairs, capacity), slots // len(reference.spans(held)))
    return held, min(rows.blocks, slices)


def _search(runner: Runner, key: str, dataset: Dataset, reference: Dataset, eps: float) -> _Near:
    """The matches within eps, in the first set of pieces, and the near ones in the second."""
    if not dataset.alive or not reference.alive:
        return _Near([], 1.0)
    axes = runner.stage("against-axes", key, scratch=True)
    facts = axes.run([partial(_axes, dataset, reference, eps)]).facts[0]
    if (width := facts["width"]) is None:
        return _Near([], 1.0)
    row_bytes = max(dataset.vectors.row_bytes, reference.vectors.row_bytes)
    block = max(dataset.layout, reference.layout, key=lambda layout: layout.block)
    resources = runner.cluster.resources
    capacity = Shape(block, dataset.width, row_bytes, 0, 1, width).capacity(resources)
    # An interrupted run's division is kept, with its finished units, whenever it still fits.
    packing = runner.stage("against-pack", key, scratch=True)
    fresh = _divide(dataset.layout, reference.layout, capacity, resources.slots)
    held, slices = packing.note(division=fresh)["division"]
    if held * reference.layout.block > capacity:
        packing.discard()
        held, slices = packing.note(division=fresh)["division"]
    previewed = Picked(facts["rate"], 0, _PURPOSE)
    task = _Task(dataset, reference, eps, axes.folder, width, runner.cluster.device, previewed)
    stage = runner.stage("against-search", key, held, slices, scratch=True)
    units = [
        partial(_compare, task, keys, range(cut, dataset.layout.blocks, slices))
        for keys in reference.layout.spans(held)
        for cut in range(slices)
    ]
    pieces = len(merge_spans(dataset.layout))
    return _Near([Shuffled.of(stage.run(units), 2 * pieces)], previewed.rate, pieces)


def _sample(dataset: Dataset) -> list[Array]:
    blocks = [block for block in range(dataset.layout.blocks) if len(dataset.living(block))]
    blocks, parts = blocks[:: len(blocks) // _SAMPLE_BLOCKS + 1], []
    for block in blocks:
        living = dataset.living(block)
        spread = living[:: len(living) * len(blocks) // _SAMPLE_ROWS + 1].copy()
        parts.append(unit_rows(dataset.vectors.read(block), spread))
    return parts


def mixed_sample(dataset: Dataset, reference: Dataset) -> Array:
    """Unit rows of each side in turn, which is how `pass_rates` tells one from the other.

    It is empty if a side has no living row.
    """
    if not all(samples := [_sample(dataset), _sample(reference)]):
        return np.empty((0, dataset.width), np.float32)
    sides = [np.concatenate(parts) for parts in samples]
    shape = max(map(len, sides)), dataset.width
    return np.stack([np.resize(side, shape) for side in sides], axis=1).reshape(-1, shape[1])


def _axes(dataset: Dataset, reference: Dataset, eps: float, output: Output) -> Facts:
    if not len(mixed := mixed_sample(dataset, reference)):
        return {"width": None}
    with threadpool_limits(1):
        axes, _ = principal_axes(mixed)
        rates, wide = (pass_rates(mixed, axes, e) for e in (eps, widest(eps)))
    output.record({"axes": axes})
    partners = min(dataset.alive, reference.alive)
    cheapest = partial(cheapest_width, full_width=dataset.width, partners=partners)
    (width, own), (wide_width, covering) = cheapest(rates), cheapest(wide)
    # A sample must make do with the sketches that suit the other rows.
    sampling, row = cheapest({width: wide[width]})[1], MULTIPLY_ADD * reference.alive
    rate = affordable(dataset, row * sampling, row * (covering - own), row * own)
    return {"width": wide_width if rate == 1 else width, "rate": rate}


def _held(reference: Dataset, span: range) -> tuple[Array, Array]:
    """The numbers and the vectors of a span's living rows."""
    living = [reference.living(block) for block in span]
    vectors = np.empty((sum(map(len, living)), reference.width), reference.vectors.dtype)
    rows, filled = np.empty(len(vectors), np.int64), 0
    for block, index in zip(span, living, strict=True):
        part = slice(filled, filled := filled + len(index))
        reference.vectors.read(block).take(index, axis=0, out=vectors[part], mode="clip")
        rows[part] = reference.layout.bounds(block)[0] + index
    return rows, vectors


def _matches(task: _Task, span: range, blocks: range) -> Iterator[Record]:
    axes, (rows, vectors) = read_record(task.axes)["axes"], _held(task.reference, span)
    order = rows.astype(np.uint64)[:, None]
    yield {"row": rows[:0], "score": np.empty(0, "f4"), "partner": rows[:0], "order": order[:0]}
    if not len(rows):
        return
    keys = arrange(sketch(vectors, axes, task.width), order)
    for block in blocks:
        if not len(living := task.dataset.living(block)):
            continue
        values, start = task.dataset.vectors.read(block), task.dataset.layout.bounds(block)[0]
        wide = task.previewed(start + living)
        for some, eps in ((living[~wide], task.eps), (living[wide], widest(task.eps))):
            if not len(some):
                continue
            queries = sketch(values, axes, task.width, some)
            # Later than every key, so that each query meets them all.
            places = place(keys, (rows[-1] + 1 + some).astype(np.uint64)[:, None])
            found = match(keys, queries, [home_pairs(keys, places)], eps, backend(task.device))
            yield {
                "row": start + some[found.queries],
                "score": found.scores,
                "partner": rows[found.ranks],
                "order": order[found.ranks],
            }


def _compare(task: _Task, span: range, blocks: range, output: Output) -> None:
    found = join(_matches(task, span, blocks))
    send_matches(found, task.dataset.layout, output, aside=found["score"] <= threshold(task.eps))
