"""What a worker does before it trusts its GPU: check it against the reference, and time it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskdedup.kernels import centroids, codes, leaves, reference
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.gpu.assign import assign
from daskdedup.kernels.gpu.cuts import nominate, route
from daskdedup.kernels.gpu.encode import encode
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.operands import Side
from daskdedup.kernels.gpu.scan import scan
from daskdedup.kernels.gpu.sweep import Sweep
from daskdedup.kernels.gpu.tiles import BATCHED, SEGMENT
from daskdedup.kernels.pairs import Pairs
from daskdedup.kernels.products import norms, unit_rows
from daskdedup.kernels.search import Backend, triangular_max

_EPS = 0.1
# Small enough for any card, and large enough to keep one busy.
_TIMED_SHAPE = 16384, 512


def as_backend(name: str, engine: Engine) -> Backend:
    kernels: list[Callable[..., Any]] = [scan, assign, encode, route, nominate]
    return Backend(name, *(partial(kernel, engine) for kernel in kernels))


def _awkward_rows() -> Array:
    """Two segments of rows: pairs near the threshold, rescaled copies, and a flood."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(SEGMENT + 150, 72))
    rows[1:400:4] = rows[0:400:4] + 0.48 * random.normal(size=(100, 72))
    rows[2:400:8] = 2 * rows[0:400:8]
    rows[400:] = rows[400] + 0.003 * random.normal(size=rows[400:].shape)
    return random.permutation(rows).astype(np.float32)


def check(engine: Engine) -> None:
    """Raise unless the engine rounds within its allowance and gives the right answers."""
    rows, kernels = _awkward_rows(), as_backend("trial", engine)
    _check_rounding(engine, rows, "float16")
    _check_rounding(Engine(engine.device, BATCHED), rows, "float64")
    found = triangular_max(rows, _EPS, kernels=kernels)
    _require_equal("duplicates", found, reference.triangular_max(rows, _EPS))
    given = rows, np.arange(0, len(rows), 3), centroids.prepare(rows[::20].copy(), rows, 0)
    _require_equal("nearest centroids", kernels.assign(*given), centroids.assign(*given))
    _check_probe(kernels, rows)


def _check_probe(kernels: Backend, rows: Array) -> None:
    every, lens = np.arange(len(rows)), codes.focus(rows, np.eye(rows.shape[1]), _EPS)
    given = rows, every, lens.axes, lens.offsets
    _require_equal("codes", kernels.encode(*given), made := codes.encode(*given))
    cuts = [unit_rows(made[0][::2] - np.float32(codes.MIDDLE - 0.5))]
    _require_equal("cells", (kernels.route(made[0], cuts),), (leaves.route(made[0], cuts),))
    whole = leaves.Bin(every, np.full(len(rows), 3, np.uint8), np.array([0, len(rows)]), every[:2])
    search = made[0], [whole], leaves.reach(_EPS * lens.scale**2, 0), None
    _require_equal("candidates", next(kernels.nominate(*search)), next(leaves.nominate(*search)))


def _require_equal(what: str, found: tuple[Array, ...], expected: tuple[Array, ...]) -> None:
    if not all(map(partial(np.array_equal, equal_nan=True), found, expected)):
        raise ArithmeticError(f"its {what} differ from the reference")


def _check_rounding(engine: Engine, rows: Array, kind: str) -> None:
    """Raise if the engine's products lie further from the cosine than its allowance.

    Right answers on one case could be luck; the bound is what makes them right on all.
    """
    rows = rows[:SEGMENT:4].copy()
    sweep, pairs, page = _triangle(engine, rows, kind, -1)
    (peaks,) = sweep.peaks(pairs, page, partial(sweep.load, page))
    units = rows / sweep.queries.norms[:, None]
    exact = np.einsum("ij,ij->i", units[peaks.queries[peaks.rows]], units[peaks.slots])
    if not (error := np.abs(peaks.tops - exact).max()) <= sweep.allowance:
        raise ArithmeticError(f"its {kind} products are off by {error:.1e}")


def _triangle(engine: Engine, rows: Array, kind: str, floor: float) -> tuple[Sweep, Pairs, Array]:
    """Each row against those before it, on one page."""
    count, side = len(rows), Side(rows, np.arange(len(rows)), norms(rows))
    floors = np.full(count, floor)
    sweep = Sweep(engine.device, engine.scorer, kind, engine.room(), side.at, side, floors.take)
    later = np.arange(1, count)
    pairs = Pairs(later, np.zeros_like(later), later, np.array([0, count - 1]))
    return sweep, pairs, np.arange(-(-count // SEGMENT))


def seconds(engine: Engine, rows: Array | None = None, eps: float = _EPS) -> float:
    """The best of three times to nominate over one triangle of rows already on the device."""
    if rows is None:
        rows = np.random.default_rng(0).random(_TIMED_SHAPE, np.float32) - np.float32(0.5)
    sweep, pairs, page = _triangle(engine, rows, "float16", float(threshold(eps)))
    keys = sweep.load(page)
    launches, times = list(sweep.launches(pairs, page, lambda: keys)), []
    for _ in range(3):
        start = time.perf_counter()
        for launch in launches:
            engine.device.get(sweep.sift(launch)[0][:1])  # Fetching waits for the device.
        times.append(time.perf_counter() - start)
    return min(times)
