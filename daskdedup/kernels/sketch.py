"""Sketches: short vectors whose dot product bounds the cosine from above.

A sketch holds a unit row's coordinates on the first few of some orthonormal axes, and the length
of what those leave out. By Cauchy-Schwarz the dot product of two sketches is at least the cosine
of their rows. That holds for any axes, so poor ones cost time and never a duplicate.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskdedup.kernels.arrays import ROUNDING, Array
from daskdedup.kernels.compiling import compiled
from daskdedup.kernels.products import CODE_SCALE, pack, project, unit_rows

MOST_AXES = 256
_WIDTHS = (7, 15, 23, 31, 39, 47, 63, 79, 95, 127, 191, 255)  # with the rest, whole pairs
# Costs are in int16 multiply-adds, by value in a row. A pair that passes the bound fetches its
# rows from memory; full-width tiles and projections are in float32.
_RECHECK_COST, _FLOAT_COST = 50, 2
# A projection costs the same for any number of axes that one AVX-512 tile holds.
_AXES_AT_ONCE = 64
#: Rows whose pairs are counted to choose a width: enough to see pass rates of 1 in 10,000.
COUNTED_ROWS = 1536
# Rows sketched at once, so that their coordinates become codes while they are still in cache.
_SLICE_ROWS = 4096


@dataclass(frozen=True)
class Sketched:
    """Rows `vectors[index]`, ready to search.

    `coordinates[:, 0]` is the length left out by the first `width` axes. The columns after it
    are coordinates on as many axes as were asked for; the search itself needs only the codes.
    """

    vectors: Array
    index: Array
    norms: Array
    coordinates: Array
    width: int
    #: The sketches times `CODE_SCALE`, as int16 in pairs.
    codes: Array

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Array | slice) -> "Sketched":
        """Some of the rows. A slice of them is not copied."""
        names = "index", "norms", "coordinates", "codes"
        return replace(self, **{name: getattr(self, name)[which] for name in names})

    @property
    def allowance(self) -> float:
        """How far rounding can put the product of two sketches below their rows' cosine."""
        return allowance(self.vectors.shape[1], self.width)

    @property
    def code_allowance(self) -> float:
        """The same for two codes, each of whose values is up to half a step further out."""
        return self.allowance + 1.2 * float(np.sqrt(self.width + 1)) / CODE_SCALE


def allowance(full_width: int, width: int) -> float:
    """A bound on the rounding error in a product of two rows' first `width` coordinates."""
    error = float(1.05 * np.sqrt(width) * (full_width + 2) * ROUNDING)  # in one row, as a length
    return 2 * error + error**2 + 2 * (width + 4) * ROUNDING


def principal_axes(sample: Array, count: int = MOST_AXES) -> tuple[Array, Array]:
    """Orthonormal axes, one a row, that hold most of the unit rows' energy, and each one's share.

    The rows are not centred, so the first axis is about their mean and the bound needs no
    further terms.
    """
    units = unit_rows(sample)
    width = units.shape[1]
    # Where few of the axes are wanted, iterating on a subspace is cheaper than finding them all.
    if width <= 4 * count:
        basis, reduced = np.eye(width), units
    else:
        basis = np.resize(units, (count, width)).T
        for _ in range(2):
            spread = units.T @ (units @ basis.astype(np.float32))
            basis = np.linalg.qr(spread.astype(np.float64)).Q
        reduced = units @ basis.astype(np.float32)
    energy, turn = np.linalg.eigh((reduced.T @ reduced).astype(np.float64))
    axes = (basis @ turn[:, ::-1][:, :count]).T
    return np.ascontiguousarray(axes), energy[::-1][:count] / max(len(units), 1)


def sketch(
    vectors: Array, axes: Array, width: int, index: Array | None = None, rank: int = 0
) -> Sketched:
    """Sketch `vectors[index]` on `width` axes, and keep coordinates on `rank` axes, or on one."""
    index = np.arange(len(vectors)) if index is None else index
    depth, slack = max(width, rank), allowance(vectors.shape[1], width)
    panels, scratch = pack(axes[:depth]), np.empty((_SLICE_ROWS, 1 + depth), np.float32)
    coordinates = np.empty((len(index), 1 + (rank or min(width, 1))), np.float32)
    norms, codes = np.empty(len(index)), np.zeros((len(index), 2 * (width // 2 + 1)), np.int16)
    for start in range(0, len(index), _SLICE_ROWS):
        part = slice(start, start + _SLICE_ROWS)
        whole = coordinates[part] if rank == depth else scratch[: len(index[part])]
        norms[part] = project(vectors, index[part], panels, whole, column=1)
        _finish(whole, width, slack, codes[part])
        if rank < depth:
            coordinates[part] = whole[:, : coordinates.shape[1]]
    return Sketched(vectors, index, norms, coordinates, width, codes.view(np.int32))


@compiled
def _finish(coordinates: Array, width: int, slack: float, codes: Array) -> None:
    """Fill in the rest's length, enlarged by the error in what the axes hold, and the codes."""
    for i in range(len(coordinates)):
        row, code, held = coordinates[i], codes[i], np.float32(0)
        for j in range(width):
            held += row[j + 1] * row[j + 1]
        row[0] = np.sqrt(max(1 - float(held) + slack, 0.0))
        for j in range(width + 1):
            code[j] = np.int32(np.rint(row[j] * np.float32(CODE_SCALE)))


def pass_rates(sample: Array, axes: Array, eps: float) -> dict[int, float]:
    """For each sketch width, the share of the sample's pairs that the bound does not rule out."""
    coordinates = sketch(sample[:COUNTED_ROWS], axes, 0, rank=len(axes)).coordinates[:, 1:]
    left, right = coordinates[::2], coordinates[1::2]
    rates = {}
    for width in sorted({min(width, len(axes)) for width in _WIDTHS}):
        a, b = (_with_rest(part[:, :width]) for part in (left, right))
        rates[width] = int(np.count_nonzero(a @ b.T > 1 - eps)) / max(len(a) * len(b), 1)
    return rates


def _with_rest(coordinates: Array) -> Array:
    rest = np.sqrt(np.maximum(1 - np.square(coordinates).sum(axis=1), 0))
    return np.column_stack([coordinates, rest])


def cheapest_width(
    rates: dict[int, float], full_width: int, share: float = 1.0, partners: float = np.inf
) -> tuple[int, float]:
    """The sketch width that costs least, and its multiply-adds for each pair compared.

    The search compares `share` of all pairs, which hold nearly all that pass the bound, and each
    sketch that it makes meets `partners` others.
    """

    def cost(width: int) -> float:
        compare = width + _RECHECK_COST * full_width * rates[width] / share
        projecting = _FLOAT_COST * full_width * _AXES_AT_ONCE * -(-width // _AXES_AT_ONCE)
        return min(compare, _FLOAT_COST * full_width) + projecting / partners

    width = min(rates, key=cost)
    return width, cost(width)
