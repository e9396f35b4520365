"""The one product of the `probe` search on a device: each code's closest columns in its range.

It routes codes to cells, sends them to leaders, and compares them within leaves. Values have seven
bits and a sign, so every sum is exact in int32, float32 and TF32.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.gpu.devices import Device, Tensor
from daskdedup.kernels.leaves import KEY_BITS, NONE

#: A tile is this many consecutive visits, against every column that one of them meets.
GROUP = 128
_COLUMNS_AT_ONCE = 256


class Visits(NamedTuple):
    """Code `rows[v]` meets the columns `low[v]` to `high[v]`. Both ends ascend.

    Codes and columns are int8, and the rest is int64. The *cost* of a meeting is the column's bias
    less their product.
    """

    codes: Tensor
    rows: Tensor
    columns: Tensor
    biases: Tensor
    low: Tensor
    high: Tensor


#: Given a device, visits, `most` and a room, this gives each visit its `most` lowest costs in any
#: order. Each lies above the bits that number its column. Empty places hold `NONE` or more.
Closest = Callable[[Device, Visits, int, int], Tensor]


def batched(device: Device, visits: Visits, most: int, room: int) -> Tensor:
    """Find what `Closest` gives by batched products, in any array library."""
    xp, count = device.xp, len(visits.rows)
    # A short tile repeats its last visit.
    tiles = xp.clip(device.arange(-(-count // GROUP) * GROUP), 0, count - 1).reshape(-1, GROUP)
    found = device.full((len(tiles), GROUP, most), NONE, "int64")
    starts = visits.low[tiles[:, 0]]
    lengths = device.get(visits.high[tiles[:, -1]] - starts)
    for done in range(0, int(lengths.max()), _COLUMNS_AT_ONCE):
        left, length = np.flatnonzero(lengths > done), min(_COLUMNS_AT_ONCE, lengths.max() - done)
        # Operands and products each exist up to three times: gathered, widened, masked.
        step = max(1, room // (12 * ((GROUP + length) * visits.codes.shape[1] + GROUP * length)))
        for begin in range(0, len(left), step):
            own = device.put(left[begin : begin + step])
            columns = starts[own][:, None] + (done + device.arange(int(length)))
            fresh = _lowest_costs(device, visits, tiles[own], columns, most)
            found[own] = lowest(device, found[own], fresh) if done else fresh
    return found.reshape(-1, most)[:count]


def _lowest_costs(
    device: Device, visits: Visits, tiles: Tensor, columns: Tensor, most: int
) -> Tensor:
    xp, held = device.xp, device.xp.clip(columns, 0, len(visits.columns) - 1)
    left = device.cast(visits.codes[visits.rows[tiles]], "float32")
    right = device.cast(visits.columns[held], "float32").swapaxes(1, 2)
    inside = visits.low[tiles][:, :, None] <= columns[:, None, :]
    inside &= columns[:, None, :] < visits.high[tiles][:, :, None]
    costs = device.cast(visits.biases[held], "float32")[:, None, :] - left @ right
    # No cost is as high as an empty place's, which float32 holds exactly.
    costs = xp.where(inside, costs, float(NONE >> KEY_BITS)).reshape(-1, columns.shape[1])
    each, found = device.arange(len(costs)), []
    for _ in range(most):
        at = xp.argmin(costs, 1)
        cost = device.cast(costs[each, at], "int64").reshape(-1, GROUP)
        place = cost * (1 << KEY_BITS) + (columns[:, :1] + at.reshape(-1, GROUP))
        found.append(xp.where(cost < NONE >> KEY_BITS, place, NONE))
        costs[each, at] = float(NONE >> KEY_BITS)
    return xp.stack(found, 2)


def lowest(device: Device, first: Tensor, second: Tensor) -> Tensor:
    """The lowest distinct values of two lists on the last axis, ascending, and as many as one."""
    xp, found = device.xp, []
    values = xp.concatenate([first, second], -1)
    for _ in range(first.shape[-1]):
        found.append(xp.amin(values, -1))
        values = xp.where(values == found[-1][..., None], NONE, values)
    return xp.stack(found, -1)
