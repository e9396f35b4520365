"""The tile algorithm, written once for NumPy, CuPy and torch.

A *tile* is a group of visits to one cell against one *segment* of the key slots. For each visit
it gives a *peak*: the largest product in the visit's range, its slot, and the second largest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.gpu.devices import Device, Tensor
from daskdedup.kernels.pairs import Pairs

#: Slots in a segment. Where a peak's two products are close, the CPU compares this many keys.
SEGMENT = 512
_GROUP = 256


class Tiles(NamedTuple):
    """Rectangles of queries by keys to multiply, listed on the host.

    In each, the `count` visits from `first` on meet the slots `start` to `stop`.
    """

    first: Array
    count: Array  # type: ignore[assignment]
    start: Array
    stop: Array

    def take(self, which: Array | slice) -> "Tiles":
        return Tiles(*(column[which] for column in self))


class Launch(NamedTuple):
    """Tiles and their operands. Each `Tensor` is on the device."""

    tiles: Tiles
    shifts: Array  # by tile: what turns a slot into a row of `keys`
    keys: Tensor
    queries: Tensor
    rows: Tensor  # by visit: the row of `queries`
    low: Tensor  # by visit, int32
    high: Tensor  # by visit, int32
    floors: Tensor  # by visit: products below this do not matter
    asked: Array  # by row of `queries`: which query it is
    offset: int  # the number of the first visit

    def table(self) -> Array:
        """A row for each tile: first, count, start, stop and shift."""
        return np.column_stack([*self.tiles, self.shifts]).astype(np.int32)


@dataclass(frozen=True)
class Scorer:
    """A kernel that finds each query's highest products in a launch's tiles.

    `peaks(device, launch, room)` gives tops, slots and seconds, each (tiles, `group`).

    A top is -inf where no product reaches the floor. A second may leave out those that do not.
    """

    group: int
    peaks: Callable[[Device, Launch, int], tuple[Tensor, Tensor, Tensor]]


def spread(counts: Array) -> tuple[Array, Array]:
    """Number the children of parents that have `counts` each: by parent, and among siblings."""
    parents = np.repeat(np.arange(len(counts)), counts)
    return parents, np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]


def strips(pairs: Pairs, group: int) -> Tiles:
    """Each cell's visits in groups, against all the slots that the group meets."""
    cell, nth = spread(-(-np.diff(pairs.cells) // group))
    first = pairs.cells[cell] + nth * group
    count = np.minimum(group, pairs.cells[cell + 1] - first)
    return Tiles(first, count, pairs.low[first], pairs.high[first + count - 1])


def clip(tiles: Tiles, start: Array | int, stop: Array | int) -> Tiles:
    """Cut tiles down to what lies between two slots."""
    cut = tiles._replace(start=np.maximum(tiles.start, start), stop=np.minimum(tiles.stop, stop))
    return cut.take(cut.start < cut.stop)


def segment_counts(whole: Tiles) -> Array:
    return np.asarray((whole.stop - 1) // SEGMENT - whole.start // SEGMENT + 1)


def split(whole: Tiles) -> Tiles:
    """Cut strips at the segments' edges."""
    strip, nth = spread(segment_counts(whole))
    edges = (whole.start[strip] // SEGMENT + nth) * SEGMENT
    return clip(whole.take(strip), edges, edges + SEGMENT)


def _peaks(device: Device, launch: Launch, room: int) -> tuple[Tensor, Tensor, Tensor]:
    """Score tiles by batched products, as many at a time as fit in `room` bytes."""
    xp, tiles, table = device.xp, launch.tiles, device.put(launch.table())
    kind = "float64" if launch.keys.dtype == xp.float64 else "float32"
    shape = len(table), _GROUP
    tops, seconds = device.full(shape, -np.inf, kind), device.full(shape, -np.inf, kind)
    slots = device.full(shape, 0, "int32")
    lengths = tiles.stop - tiles.start
    height, length = int(tiles.count.max()), int(lengths.max())
    # Operands and products each exist up to three times: gathered, widened, masked.
    values = 3 * ((height + length) * launch.keys.shape[1] + height * length)
    step = max(1, room // (values * np.dtype(kind).itemsize))
    numbers = device.arange(max(SEGMENT, min(step, len(table)) * height))
    for begin in range(0, len(table), step):
        part = slice(begin, begin + step)
        height, length = int(tiles.count[part].max()), int(lengths[part].max())
        first, count, start, stop, shift = (table[part, c : c + 1] for c in range(5))
        lanes, columns = numbers[:height], start + numbers[:length]
        # Short tiles repeat their last visit and key; the mask leaves the repeats out.
        visit = first + xp.minimum(lanes, count - 1)
        low = launch.low[visit][:, :, None]
        high = xp.where(lanes < count, xp.minimum(launch.high[visit], stop), 0)[:, :, None]
        left = device.cast(launch.queries[launch.rows[visit]], kind)
        right = device.cast(launch.keys[xp.minimum(columns, stop - 1) + shift], kind)
        inside = (low <= columns[:, None, :]) & (columns[:, None, :] < high)
        products = xp.where(inside, left @ right.swapaxes(1, 2), -np.inf).reshape(-1, length)
        each, at = numbers[: len(products)], xp.argmax(products, 1)
        top = products[each, at].reshape(-1, height)
        products[each, at] = -np.inf
        tops[part, :height] = xp.where(top >= launch.floors[visit], top, -np.inf)
        slots[part, :height] = device.cast(start + at.reshape(-1, height), "int32")
        seconds[part, :height] = xp.amax(products, 1).reshape(-1, height)
    return tops, slots, seconds


BATCHED = Scorer(_GROUP, _peaks)
