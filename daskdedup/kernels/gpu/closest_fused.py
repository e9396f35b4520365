"""`closest.Closest` as one Triton kernel: int8 tensor-core products that stay in registers."""

from typing import Any

import torch
import triton
import triton.language as tl

from daskdedup.kernels.codes import CODE_BYTES
from daskdedup.kernels.gpu.closest import GROUP, Visits
from daskdedup.kernels.gpu.devices import Device, Tensor
from daskdedup.kernels.gpu.fused import LAUNCHING, options
from daskdedup.kernels.leaves import KEY_BITS, NONE

CONSTANTS = {"GROUP": GROUP, "BLOCK": 64, "DEPTH": CODE_BYTES, "BITS": KEY_BITS, "EMPTY": NONE}
OPTIONS = options(warps=8, stages=2)


# Or Triton would compile it anew in mid-search, for another remainder of a count or an address.
@triton.jit(do_not_specialize=["lows", "highs", "count"])  # type: ignore[untyped-decorator]
def kernel(  # type: ignore[no-untyped-def]
    codes,
    rows,
    columns,
    biases,
    lows,
    highs,
    found,
    width,
    count,
    MOST: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
    BITS: tl.constexpr,
    EMPTY: tl.constexpr,
):
    first, depths, places = tl.program_id(0) * GROUP, tl.arange(0, DEPTH), tl.arange(0, MOST)
    lanes = first + tl.arange(0, GROUP)
    # A short tile repeats its last visit.
    visit = tl.minimum(lanes, count - 1)
    low, high = tl.load(lows + visit).to(tl.int32), tl.load(highs + visit).to(tl.int32)
    start = tl.load(lows + first).to(tl.int32)
    stop = tl.load(highs + tl.minimum(first + GROUP, count) - 1).to(tl.int32)
    left = codes + tl.load(rows + visit)[:, None] * width + depths[None, :]
    left = tl.load(left, depths[None, :] < width, 0)
    # Empty places differ, so that a newcomer takes just one.
    best = tl.full((GROUP, MOST), EMPTY, tl.int64) + places[None, :]
    for begin in range(start, stop, BLOCK):
        own = begin + tl.arange(0, BLOCK)
        held = tl.minimum(own, stop - 1).to(tl.int64)
        right = columns + held[None, :] * width + depths[:, None]
        products = tl.dot(left, tl.load(right, depths[:, None] < width, 0), out_dtype=tl.int32)
        # A cost has 23 bits with its sign, which leaves room for its place in the block.
        costs = (tl.load(biases + held).to(tl.int32)[None, :] - products) * BLOCK
        inside = (low[:, None] <= own[None, :]) & (own[None, :] < high[:, None])
        costs = tl.where(inside, costs + (own - begin)[None, :], 1 << 30)
        for _ in tl.static_range(MOST):
            least = tl.min(costs, 1)
            costs = tl.where(costs == least[:, None], 1 << 30, costs)
            place = least & (BLOCK - 1)
            fresh = (((least - place) // BLOCK).to(tl.int64) << BITS) + (begin + place)
            worst = tl.max(best, 1)
            better = (least < 1 << 30) & (fresh < worst)
            best = tl.where(better[:, None] & (best == worst[:, None]), fresh[:, None], best)
    out = found + lanes.to(tl.int64)[:, None] * MOST + places[None, :]
    tl.store(out, best, lanes[:, None] < count)


def arguments(device: Device, visits: Visits, most: int) -> list[Any]:
    """What the kernel takes before its constants. The last array is its result."""
    found = device.full((len(visits.rows), most), 0, "int64")
    return [*(array.contiguous() for array in visits), found, visits.codes.shape[1], len(found)]


def closest(device: Device, visits: Visits, most: int, room: int) -> Tensor:
    given, grid = arguments(device, visits, most), (-(-len(visits.rows) // GROUP),)
    with LAUNCHING, torch.cuda.device_of(visits.codes):
        kernel[grid](*given, MOST=most, **CONSTANTS, **OPTIONS)
    return given[-3]
