"""The fused Triton kernel: tensor-core product, range mask and running maximum in one pass.

One program scores one tile. Its products live in registers and never reach device memory.
"""

import threading
from functools import partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from daskdedup.kernels.gpu.devices import Device, Tensor
from daskdedup.kernels.gpu.operands import DEPTH
from daskdedup.kernels.gpu.tiles import Launch, Scorer

GROUP = 128
#: The kernel's shapes: keys at a time, warps, and stages of loads in flight. The first spills no
#: register, two of the second share a multiprocessor, and the third loads least for each product.
#: The card at hand decides between them.
SHAPES = ((128, 8, 3), (128, 4, 3), (256, 8, 3))

#: Triton compiles at the first launch, and promises nothing about two threads doing so.
LAUNCHING = threading.Lock()


@triton.jit  # type: ignore[untyped-decorator]
def kernel(  # type: ignore[no-untyped-def]
    table,
    order,
    keys,
    queries,
    rows,
    lows,
    highs,
    floors,
    tops,
    slots,
    seconds,
    width,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
):
    tile = tl.load(order + tl.program_id(0))
    entry = table + 5 * tile
    first, count, shift = tl.load(entry), tl.load(entry + 1), tl.load(entry + 4)
    start, stop = tl.load(entry + 2), tl.load(entry + 3)
    lanes, depths = tl.arange(0, GROUP), tl.arange(0, DEPTH)
    # Short tiles repeat their last visit and key; the mask leaves the repeats out.
    visit = first + tl.minimum(lanes, count - 1)
    low, floor = tl.load(lows + visit), tl.load(floors + visit)
    high = tl.where(lanes < count, tl.minimum(tl.load(highs + visit), stop), 0)
    left = queries + tl.load(rows + visit)[:, None] * width + depths[None, :]
    top = tl.full((GROUP,), float("-inf"), tl.float32)
    second = tl.full((GROUP,), float("-inf"), tl.float32)
    slot = tl.zeros((GROUP,), tl.int32)
    for begin in range(start, stop, BLOCK):
        columns = begin + tl.arange(0, BLOCK)
        held = (tl.minimum(columns, stop - 1) + shift).to(tl.int64)
        right = keys + held[None, :] * width + depths[:, None]
        products = tl.zeros((GROUP, BLOCK), tl.float32)
        for depth in range(0, width, DEPTH):
            products = tl.dot(tl.load(left + depth), tl.load(right + depth), products)
        inside = (low[:, None] <= columns[None, :]) & (columns[None, :] < high[:, None])
        products = tl.where(inside, products, float("-inf"))
        peak = tl.max(products, 1)
        # Few blocks hold a duplicate, and only those pay for two more reductions.
        # On sm_100, Triton 3.7 cannot reduce anything that comes of a product to a scalar.
        if tl.max((peak >= floor).to(tl.int32)[:, None], 0, keep_dims=True).item() > 0:
            at = tl.min(tl.where(products == peak[:, None], columns[None, :], stop), 1)
            rest = tl.max(tl.where(columns[None, :] == at[:, None], float("-inf"), products), 1)
            second = tl.maximum(tl.maximum(second, rest), tl.minimum(top, peak))
            slot = tl.where(peak > top, at, slot)
            top = tl.maximum(top, peak)
    out = tile.to(tl.int64) * GROUP + lanes
    tl.store(tops + out, tl.where(top >= floor, top, float("-inf")))
    tl.store(slots + out, slot)
    tl.store(seconds + out, second)


def arguments(device: Device, launch: Launch) -> list[Any]:
    """What the kernel takes before its constants. The last three arrays are its results."""
    shape = len(launch.shifts), GROUP
    # Programs that run together then read the same keys, and find them in the cache.
    order = np.argsort(launch.tiles.start, kind="stable").astype(np.int32)
    results = (device.full(shape, 0, kind) for kind in ("float32", "int32", "float32"))
    operands = launch.keys, launch.queries, launch.rows, launch.low, launch.high, launch.floors
    return [
        device.put(launch.table()),
        device.put(order),
        *operands,
        *results,
        operands[0].shape[1],
    ]


def options(warps: int, stages: int) -> dict[str, Any]:
    # The kernel has no multiply-add to fuse, but Triton warns if the choice is left to it.
    return {"num_warps": warps, "num_stages": stages, "enable_fp_fusion": False}


def _peaks(
    shape: tuple[int, int, int], device: Device, launch: Launch, room: int
) -> tuple[Tensor, Tensor, Tensor]:
    block, warps, stages = shape
    given, grid = arguments(device, launch), (len(launch.shifts),)
    with LAUNCHING, torch.cuda.device_of(launch.keys):
        kernel[grid](*given, GROUP, block, DEPTH, **options(warps, stages))
    tops, slots, seconds = given[-4:-1]
    return tops, slots, seconds


def scorers() -> list[Scorer]:
    return [Scorer(GROUP, partial(_peaks, shape)) for shape in SHAPES]
