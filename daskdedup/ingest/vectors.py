"""Ingest: copy the input's vectors into the run folder, and find the invalid rows."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.execute.progress.meter import along
from daskdedup.execute.stage import Done, Facts, Runner, counting
from daskdedup.formats.parts import Chain, Stretch, VectorPart
from daskdedup.ingest.source import Source
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.products import norms
from daskdedup.store.arrays import StoredArray
from daskdedup.store.dataset import Dataset, State, light_spans
from daskdedup.store.layout import Layout, choose_layout
from daskdedup.store.units import Output

# Float64 rows beyond 2 to the power of plus or minus this would overflow when squared.
_LARGEST_EXPONENT = 400
# Exponents left free at each end of a narrower type, for rounding and for a row's smaller values.
_HEADROOM = 4


def source_layout(source: Source) -> Layout:
    row_bytes = source.width * np.dtype(source.dtype).itemsize
    return choose_layout(source.rows, max(row_bytes, source.room))


def reading_spans(chain: Chain[Any], layout: Layout) -> list[range]:
    """Spans, joined where starting one would mean decoding much that comes before it."""
    joined: list[range] = []
    for span in layout.spans():
        start, stop = layout.bounds(span)
        if joined and chain.lead_in(start) >= stop - start:
            joined[-1] = range(joined[-1].start, span.stop)
        else:
            joined.append(span)
    return joined


def ingest(runner: Runner, source: Source, refuse_invalid: bool) -> Dataset:
    """Store the source's vectors. Those that are not alive afterwards are invalid."""
    layout = source_layout(source)
    stage = runner.stage("ingest", source.identity)
    vectors = stage.array("vectors", layout, source.dtype, source.width)
    state = stage.array("state", layout, "uint8")
    spans = reading_spans(source.chain, layout)
    store, bounds = partial(_store, vectors, state), list(map(layout.bounds, spans))
    works = [
        partial(store, source.chain.stretches(*rows) if source.lazy is None else (), span)
        for span, rows in zip(spans, bounds, strict=True)
    ]
    needs = [] if source.lazy is None else [source.lazy[start:stop] for start, stop in bounds]
    try:
        done = stage.run(
            works, source.here, needs, layout.sizes(spans), counting(invalid="invalid")
        )
        if refuse_invalid and (row := first_invalid(done)) is not None:
            part, within = source.chain.locate(row)
            where = f"{part.name}: row {within}" + (f" (row {row} of the input)" * (row != within))
            # Such as that it lacks a chunk, which no rerun should drop unawares.
            doubts = "".join(f"{line}. " for line in getattr(part, "warnings", ()))
            raise invalid_rows(doubts + where, done.total("invalid"))
    except InputError:
        stage.discard()
        raise
    alive = layout.rows - done.total("invalid")
    return Dataset(layout, vectors, state, alive, done.digest, source.kind)


def blank(runner: Runner, source: Source) -> Dataset:
    """The rows of records that no model has seen yet, all alive."""
    layout = source_layout(source)
    stage = runner.stage("records", layout.rows, layout.block)
    arrays = stage.array("vectors", layout, "int8", 1), stage.array("state", layout, "uint8")
    done = stage.run([partial(_zeros, arrays, span) for span in light_spans(layout)])
    key = runner.watched.fingerprint(source.identity, done.digest)
    return Dataset(layout, *arrays, layout.rows, key, "none")


def _zeros(arrays: Iterable[StoredArray], span: range, output: Output) -> None:
    for array in arrays:
        for block in span:
            output.block(array, block, np.zeros(len(array.layout.numbers(block)), array.dtype))


def require_valid(source: Source, on_invalid: str) -> None:
    """Refuse the rows that embedding left invalid, unless the user said what to do with them."""
    if source.invalid and on_invalid == "error":
        raise InputError(
            f"{source.fault}; {source.invalid:,} invalid in all. To go on, with no new "
            'embedding, give on_invalid="drop" or "keep" (--on-invalid)'
        )


def first_invalid(done: Done) -> int | None:
    return next((facts["first"] for facts in done.facts if facts["invalid"]), None)


def invalid_rows(where: str, count: int) -> InputError:
    return InputError(
        f"{where} is invalid (NaN, infinite, all zero or null); {count:,} in all. "
        'To go on, give on_invalid="drop" or "keep" (--on-invalid)'
    )


def _store(
    vectors: StoredArray,
    state: StoredArray,
    stretches: tuple[Stretch[VectorPart], ...],
    span: range,
    output: Output,
    computed: Any = None,
) -> Facts:
    """Store a span's rows: those in the stretches, or else those that Dask has computed."""
    read = (batch for s in stretches for batch in s.part.vectors(s.start, s.stop))
    name = stretches[-1].part.name if stretches else "the Dask array"
    blocks = _blocks(read if stretches else iter([np.asarray(computed)]), vectors, span, name)
    return store_vectors(((block, None) for block in blocks), vectors, state, span, output)


def _blocks(
    batches: Iterator[Array], target: StoredArray, span: range, name: str
) -> Iterator[Array]:
    """Batches of any size, as the span's blocks."""
    left: Array = np.empty((0, 1))
    for block in span:
        rows = min(target.block, target.shape[0] - block * target.block)
        out, filled = None, 0
        while filled < rows:
            if not len(left):
                if (batch := next(batches, None)) is None:
                    raise InputError(f"{name} holds fewer rows than it says")
                left = _narrowable(batch, target.dtype)
            part, left = left[: rows - filled], left[rows - filled :]
            if part.shape == (rows, target.shape[1]):
                out = np.ascontiguousarray(part, target.dtype)
            else:
                out = np.empty((rows, target.shape[1]), target.dtype) if out is None else out
                out[filled : filled + len(part)] = part
            filled += len(part)
        assert out is not None
        yield out


def store_vectors(
    blocks: Iterable[tuple[Array, Array | None]],
    vectors: StoredArray,
    state: StoredArray,
    span: range,
    output: Output,
) -> Facts:
    """Write a span's vectors, each block with its state so far, marking the invalid rows."""
    invalid, first = 0, None
    for block, (values, before) in zip(along(span), blocks, strict=True):
        values = _tamed(values)
        lengths = norms(values)
        after = np.zeros(len(values), np.uint8) if before is None else before.copy()
        bad = np.flatnonzero(~(np.isfinite(lengths) & (lengths > 0)) & (after == State.ALIVE))
        after[bad] = State.INVALID
        if len(bad) and first is None:
            first = block * vectors.block + int(bad[0])
        invalid += len(bad)
        output.block(vectors, block, values)
        output.block(state, block, after)
    return {"invalid": invalid, "first": first}


def _narrowable(values: Array, dtype: str) -> Array:
    """Numbers parsed from text, brought within the range of the type that will store them."""
    if values.dtype != np.float64 or dtype not in ("float16", "float32"):
        return values
    return _tamed(values, np.finfo(dtype).maxexp - _HEADROOM)


def _tamed(values: Array, largest: int = _LARGEST_EXPONENT) -> Array:
    """Scale extreme float64 rows by a power of two, which keeps their direction exactly."""
    if values.dtype != np.float64:
        return values
    exponents = np.frexp(np.maximum(values.max(axis=1), -values.min(axis=1)))[1]
    exponents[np.abs(exponents) <= largest] = 0
    return np.ldexp(values, -exponents[:, None]) if exponents.any() else values
