"""Unit rows on the device, and how far their products can lie from the cosine."""

from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.gpu.devices import Device, Tensor

#: Rows are padded with zeros to a multiple of this, so that a fused kernel loads without masks.
DEPTH = 64
# Stored values that travel at once; they may be gathered on the host first.
_MOST_VALUES = 1 << 23
# For each of them on the device: the stored value, its gathered copy, and two in float64.
_STAGING_BYTES = 40


class Side(NamedTuple):
    """The rows on one side of a product, before they go to the device.

    Item `i` is `vectors[rows[i]]`, of length `norms[i]`. A row of -1 is an empty item.
    """

    vectors: Array
    rows: Array
    norms: Array

    def take(self, items: Array) -> "Side":
        return Side(self.vectors, self.rows[items], np.asarray(self.norms[items]))

    def at(self, slots: Array) -> "Side":
        """The items in those slots, where item `i` has slot `i`. Later slots are left out."""
        return self.take(slots[slots < len(self.rows)])


def allowance(width: int, kind: str) -> float:
    """A bound on the distance between a product of two `unit_rows` and the CPU's float64 cosine.

    Float16 moves a value by 2^-11 of itself (2^-23 more by way of float32), or by 2^-25 if it is
    subnormal. So it moves a unit row by at most `moved`, and by Cauchy-Schwarz a product by
    `2 moved + moved²`. Each term is exact in float32, and also in TF32, whose inputs have
    float16's ten bits. No partial sum exceeds `(1 + moved)²`, and each addition is allowed two
    units in the last place, since tensor cores truncate; that holds for any order of summing.
    """
    # One rounding a term, in the CPU's sum and in the device's; doubled.
    wide = 4 * (width + 8) * 2.0**-53
    if kind == "float64":
        return wide
    moved = 2.0**-11 + 2.0**-23 + float(np.sqrt(width)) * 2.0**-25
    return 2 * moved + moved**2 + (width + 8) * 2.0**-22 * (1 + moved) ** 2 + wide


def padded(width: int) -> int:
    return -(-width // DEPTH) * DEPTH


def row_bytes(side: Side, kind: str) -> int:
    return padded(side.vectors.shape[1]) * np.dtype(kind).itemsize


def unit_rows(device: Device, side: Side, kind: str, room: int) -> Tensor:
    """The side's items scaled to length one, using about `room` bytes besides the result."""
    width = side.vectors.shape[1]
    units = device.full((len(side.rows), padded(width)), 0, kind)
    items = np.argsort(side.rows)[np.count_nonzero(side.rows < 0) :]
    for part in portions(items, width, room):
        stored = gathered(device, side.vectors, side.rows[part])
        wide = device.cast(stored, "float64") / device.put(side.norms[part, None])
        units[device.put(part), :width] = device.cast(wide, kind)
    return units


def portions(items: Array, width: int, room: int) -> list[Array]:
    """The items in parts whose stored rows can be worked on in float64 within `room` bytes."""
    step = max(1, min(_MOST_VALUES, room // _STAGING_BYTES) // width)
    return [items[start : start + step] for start in range(0, len(items), step)]


def gathered(device: Device, values: Array, rows: Array) -> Tensor:
    """Take some rows on the device, which gathers much faster than the host."""
    first, last = rows.min(), rows.max()
    if last - first < 2 * len(rows):
        return device.put(values[first : last + 1])[device.put(rows - first)]
    return device.put(values.take(rows, axis=0))
