"""Codes and hashes with a device, exactly as `codes.encode` gives them.

Only a row's length is summed in another order than on the CPU. The few rows in which that could
round a value the other way are left to the CPU.
"""

from functools import partial

import numpy as np

from daskdedup.kernels import codes
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.gpu.devices import Device, Tensor
from daskdedup.kernels.gpu.memory import Engine, Stay
from daskdedup.kernels.gpu.operands import gathered, portions
from daskdedup.kernels.products import CODE_SCALE

# Squares of a shorter row's values lose bits, and not alike on every device.
_SHORTEST = 1e-130
_LOW = 0xFFFFFFFF


def encode(
    engine: Engine, vectors: Array, index: Array, axes: Array, offsets: Array
) -> tuple[Array, Array]:
    device, width = engine.device, vectors.shape[1]

    def attempt(stay: Stay) -> tuple[Array, Array]:
        made = np.zeros((len(vectors), len(axes)), np.uint8)
        marks, doubted = np.zeros((len(vectors), 2), np.uint64), np.zeros(len(vectors), bool)
        steps, factors = codes.as_steps(axes)
        keys = codes.hash_keys(-(-width * vectors.itemsize // 8)).view(np.int64)
        *lens, keys = map(device.put, (steps[:, :width].T.astype(float), factors, offsets, keys))
        for rows in portions(index, width, stay.room):
            stored = gathered(device, vectors, rows)
            columns = *_project(device, stored, *lens), _hash(device, stored, keys)
            made[rows], doubted[rows], marks.view(np.int64)[rows] = map(device.get, columns)
        if count := np.count_nonzero(doubted):
            made[doubted] = codes.encode(vectors[doubted], np.arange(count), axes, offsets)[0]
        return made, marks

    on_cpu = partial(codes.encode, vectors, index, axes, offsets)
    return engine.run(vectors, len(index) * axes.size, attempt, on_cpu)


def _project(
    device: Device, stored: Tensor, steps: Tensor, factors: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """The codes, and which of them are in doubt. Float64 multiplies int16 exactly."""
    xp, wide = device.xp, device.cast(stored, "float64")
    lengths = xp.sqrt((wide * wide).sum(1))
    wide = wide * (CODE_SCALE / lengths)[:, None]
    whole, error = xp.round(wide), CODE_SCALE * (wide.shape[1] + 8) * 2.0**-52
    sure = (xp.amax(abs(wide - whole), 1) < 0.5 - error) & (lengths > _SHORTEST)
    values = device.cast(whole @ steps, "float32") * factors + offsets
    return device.cast(xp.round(xp.clip(values, 0, 2 * codes.MIDDLE - 1)), "uint8"), ~sure


def _hash(device: Device, stored: Tensor, keys: Tensor) -> Tensor:
    """In int64, which torch has and which wraps round as uint64 does."""
    xp, octets = device.xp, stored.view(device.xp.uint8)
    words = device.full((len(stored), 8 * keys.shape[1]), 0, "uint8")
    words[:, : octets.shape[1]] = octets
    keyed = words.view(xp.int64)[:, None, :] + keys
    return ((keyed & _LOW) * (keyed >> 32 & _LOW)).sum(2)
