"""The vector instructions under every CPU kernel, emitted as LLVM for this machine.

BLAS would serve for the products, but it cannot test a tile while it is still in registers, and
its rounding depends on the shapes of the operands. Here each entry of a product is summed in one
order, so no result depends on how rows were batched.

Arguments are plain addresses: callers keep the arrays alive. A row's `kind` is its item size,
which tells the stored types apart: int8, float16, float32 and float64.
"""

import functools
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

# Of numba's internals, `cgutils` is how its guide writes intrinsics, and `codegen` alone knows the
# features that it compiles for: llvmlite's public list ignores NUMBA_ENABLE_AVX.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_ARM = platform.machine().lower() in ("aarch64", "arm64")
_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# A tile is ROWS x PANEL sums, all in registers: 24 of 32, or 12 of 16.
_VECTORS = 4 if _LANES == 16 or _ARM else 2
ROWS = 6
PANEL = _LANES * _VECTORS
#: Packed rows in a panel of bits, and the words of each that are tested at once.
BIT_PANEL, BIT_STEP = 32, 4
#: What a step adds to the bound on the bits in which unrelated rows differ, nearly always.
BIT_BOUND = 57
# The float64 dot product keeps 32 running sums on every machine, so all round alike.
_SUMS, _SUM_LANES = 4, 8
# By lanes, where the machine has one; LLVM does not find these from plain arithmetic.
_PAIR_INSTRUCTIONS, _BYTE_INSTRUCTIONS = (
    {
        lanes: f"llvm.x86.{name}"
        for lanes, feature, name in zip((8, 16), ("+avx2", "+avx512bw"), names, strict=True)
        if feature in _FEATURES
    }
    for names in (
        ("avx2.pmadd.wd", "avx512.pmaddw.d.512"),
        ("avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"),
    )
)

_I32, _I64, _F32, _F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
_INT = types.int64
_FLOATS = ir.VectorType(_F32, _LANES)


def _instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(builder, *values)` into a function that compiled code can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, values[0]), signature.args[0], strict=True)
            cast_values = [
                context.cast(builder, value, actual, wanted)
                for (value, actual), wanted in zip(given, arguments, strict=True)
            ]
            value = emit(builder, *cast_values)
            return context.get_dummy_value() if value is None else value

        def declare(context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        declare.__name__ = emit.__name__
        return intrinsic(declare)

    return define


def _pointer(builder: Any, address: Any, item: Any, offset: Any = 0) -> Any:
    offset = _I64(offset) if isinstance(offset, int) else offset
    return builder.gep(builder.inttoptr(address, item.as_pointer()), [offset])


def _load(builder: Any, address: Any, item: Any, offset: Any, lanes: int) -> Any:
    vector = ir.VectorType(item, lanes).as_pointer()
    return builder.load(builder.bitcast(_pointer(builder, address, item, offset), vector), align=1)


def _store(builder: Any, value: Any, address: Any, offset: Any) -> None:
    pointer = _pointer(builder, address, value.type.element, offset)
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, _LANES)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, _LANES)(None))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    compare = builder.icmp_signed if left.type.element == _I32 else builder.fcmp_ordered
    return builder.select(compare(">", left, right), left, right)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine a vector's lanes by halves."""
    while (half := vector.type.count // 2) >= 1:
        lanes = ir.VectorType(_I32, half)
        low = builder.shuffle_vector(vector, vector, lanes(list(range(half))))
        high = builder.shuffle_vector(vector, vector, lanes(list(range(half, 2 * half))))
        vector = combine(low, high)
    return builder.extract_element(vector, _I32(0))


def _sum_tile(
    builder: Any,
    rows: Any,
    panel: Any,
    depth: Any,
    item: Any,
    add: Callable[[Any, Any, Any], Any],
    biases: Any = None,
) -> list[list[Any]]:
    """The tile's sums by row and vector, where `add(factor, column, sum)` makes one step."""
    starts = [builder.load(_pointer(builder, rows, _I64, r)) for r in range(ROWS)]
    zeros = ir.VectorType(item, _LANES)(None)
    firsts = [
        zeros if biases is None else _load(builder, biases, item, v * _LANES, _LANES)
        for v in range(_VECTORS)
    ]
    sums = [[cgutils.alloca_once_value(builder, first) for first in firsts] for _ in starts]
    with cgutils.for_range(builder, depth) as loop:
        line = builder.mul(loop.index, _I64(PANEL))
        columns = [
            _load(builder, panel, item, builder.add(line, _I64(v * _LANES)), _LANES)
            for v in range(_VECTORS)
        ]
        for start, row in zip(starts, sums, strict=True):
            factor = _spread(builder, builder.load(_pointer(builder, start, item, loop.index)))
            for column, total in zip(columns, row, strict=True):
                builder.store(add(factor, column, builder.load(total)), total)
    return [[builder.load(total) for total in row] for row in sums]


def _store_tile(builder: Any, sums: list[list[Any]], out: Any, step: Any) -> None:
    for r, row in enumerate(sums):
        for v, value in enumerate(row):
            offset = builder.add(builder.mul(step, _I64(r)), _I64(v * _LANES))
            _store(builder, _as_floats(builder, value), out, offset)


def _as_floats(builder: Any, vector: Any) -> Any:
    return vector if vector.type == _FLOATS else builder.sitofp(vector, _FLOATS)


def _reaches(builder: Any, sums: list[list[Any]], floors: Any) -> Any:
    """Whether any sum reaches its row's floor."""
    reached = ir.VectorType(ir.IntType(1), _LANES)(None)
    for r, row in enumerate(sums):
        top = _as_floats(builder, functools.reduce(functools.partial(_larger, builder), row))
        floor = _spread(builder, builder.load(_pointer(builder, floors, _F32, r)))
        reached = builder.or_(reached, builder.fcmp_ordered(">=", top, floor))
    bits = ir.IntType(_LANES)
    return builder.icmp_unsigned("!=", builder.bitcast(reached, bits), bits(0))


@_instruction(types.boolean, _INT, _INT, _INT, _INT, _INT, _INT)
def tile(builder: Any, rows: Any, panel: Any, depth: Any, out: Any, step: Any, floors: Any) -> Any:
    """Multiply ROWS rows, given as a list of addresses, by a (depth, PANEL) panel.

    Writes the products to `out`, `step` floats a row. True if any reaches its row's floor.
    """
    add = functools.partial(_call, builder, f"llvm.fmuladd.v{_LANES}f32", _FLOATS)
    sums = _sum_tile(builder, rows, panel, depth, _F32, add)
    _store_tile(builder, sums, out, step)
    return _reaches(builder, sums, floors)


@_instruction(types.boolean, _INT, _INT, _INT, _INT, _INT, _INT)
def code_tile(
    builder: Any, rows: Any, panel: Any, depth: Any, out: Any, step: Any, floors: Any
) -> Any:
    """Multiply as `tile` does, on pairs of int16, which doubles the products an instruction.

    The products are written only if one reaches its floor.
    """
    sums = _sum_tile(builder, rows, panel, depth, _I32, functools.partial(_add_pairs, builder))
    reached = _reaches(builder, sums, floors)
    with builder.if_then(reached, likely=False):
        _store_tile(builder, sums, out, step)
    return reached


@_instruction(types.void, _INT, _INT, _INT, _INT, _INT)
def pair_tile(builder: Any, rows: Any, panel: Any, depth: Any, out: Any, step: Any) -> None:
    """Multiply as `code_tile` does, and write all the products."""
    sums = _sum_tile(builder, rows, panel, depth, _I32, functools.partial(_add_pairs, builder))
    _store_tile(builder, sums, out, step)


def _add_pairs(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Add to each int32 lane the dot product of the two int16 in that lane of each operand."""
    halves = ir.VectorType(ir.IntType(16), 2 * _LANES)
    a, b = builder.bitcast(left, halves), builder.bitcast(right, halves)
    if _LANES == 16 and "+avx512vnni" in _FEATURES:
        return _call(builder, "llvm.x86.avx512.vpdpwssd.512", total.type, total, left, right)
    if name := _PAIR_INSTRUCTIONS.get(_LANES):
        return builder.add(total, _call(builder, name, total.type, a, b))
    words = ir.VectorType(_I32, 2 * _LANES)
    products = builder.mul(builder.sext(a, words), builder.sext(b, words))
    for first in (0, 1):
        lanes = total.type(list(range(first, 2 * _LANES, 2)))
        total = builder.add(total, builder.shuffle_vector(products, products, lanes))
    return total


def _add_fours(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Add to each int32 lane the dot product of four bytes. Those on the left are 0 to 127."""
    if _LANES == 16 and "+avx512vnni" in _FEATURES:
        return _call(builder, "llvm.x86.avx512.vpdpbusd.512", total.type, total, left, right)
    octets = ir.VectorType(ir.IntType(8), 4 * _LANES)
    halves = ir.VectorType(ir.IntType(16), 2 * _LANES)
    if name := _BYTE_INSTRUCTIONS.get(_LANES):
        operands = builder.bitcast(left, octets), builder.bitcast(right, octets)
        pairs = _call(builder, name, halves, *operands)
    else:
        a, b, eight = (
            builder.bitcast(left, halves),
            builder.bitcast(right, halves),
            halves([8] * 2 * _LANES),
        )
        lows = (builder.ashr(builder.shl(side, eight), eight) for side in (a, b))
        highs = (builder.ashr(side, eight) for side in (a, b))
        pairs = builder.add(builder.mul(*lows), builder.mul(*highs))
    ones = total.type([0x10001] * _LANES)
    return _add_pairs(builder, builder.bitcast(pairs, total.type), ones, total)


@_instruction(types.boolean, _INT, _INT, _INT, _INT, _INT, _INT)
def byte_tile(
    builder: Any, rows: Any, panel: Any, depth: Any, biases: Any, out: Any, floors: Any
) -> Any:
    """Multiply as `code_tile` does, on fours of bytes, adding each column's int32 bias.

    `out` has PANEL floats a row. They are exact while the sums stay under 2^24.
    """
    add = functools.partial(_add_fours, builder)
    sums = _sum_tile(builder, rows, panel, depth, _I32, add, biases)
    reached = _reaches(builder, sums, floors)
    with builder.if_then(reached, likely=False):
        _store_tile(builder, sums, out, _I64(PANEL))
    return reached


@_instruction(types.void, _INT, _INT, _INT, _INT, _INT)
def byte_tops(builder: Any, rows: Any, panel: Any, depth: Any, biases: Any, out: Any) -> None:
    """Multiply as `byte_tile` does, and write one int32 a row for its first largest sum.

    That is the sum times 64, plus 63 less its column.
    """
    add, larger = functools.partial(_add_fours, builder), functools.partial(_larger, builder)
    words = ir.VectorType(_I32, _LANES)
    columns = [words([63 - v * _LANES - lane for lane in range(_LANES)]) for v in range(_VECTORS)]
    for r, row in enumerate(_sum_tile(builder, rows, panel, depth, _I32, add, biases)):
        marked = map(builder.or_, (builder.shl(part, words([6] * _LANES)) for part in row), columns)
        top = _fold(builder, functools.reduce(larger, marked), larger)
        builder.store(top, _pointer(builder, out, _I32, r))


@_instruction(_INT, _INT, types.float32)
def at_least(builder: Any, values: Any, floor: Any) -> Any:
    """One bit for each of PANEL floats: whether it reaches the floor."""
    bits, floors = _I64(0), _spread(builder, floor)
    for v in range(_VECTORS):
        flags = builder.fcmp_ordered(">=", _load(builder, values, _F32, v * _LANES, _LANES), floors)
        word = builder.zext(builder.bitcast(flags, ir.IntType(_LANES)), _I64)
        bits = builder.or_(bits, builder.shl(word, _I64(v * _LANES)))
    return bits


@_instruction(types.float32, _INT, _INT)
def largest(builder: Any, values: Any, panels: Any) -> Any:
    """The largest of `panels * PANEL` floats."""
    tops = [
        cgutils.alloca_once_value(builder, _load(builder, values, _F32, v * _LANES, _LANES))
        for v in range(_VECTORS)
    ]
    with cgutils.for_range(builder, panels) as loop:
        for v, top in enumerate(tops):
            offset = builder.add(builder.mul(loop.index, _I64(PANEL)), _I64(v * _LANES))
            value = _load(builder, values, _F32, offset, _LANES)
            builder.store(_larger(builder, builder.load(top), value), top)
    larger = functools.partial(_larger, builder)
    return _fold(builder, functools.reduce(larger, map(builder.load, tops)), larger)


def _doubles(builder: Any, address: Any, kind: int, offset: Any, lanes: int) -> Any:
    """Load stored values as float64, exactly."""
    result = ir.VectorType(_F64, lanes)
    if kind == 8:
        return _load(builder, address, _F64, offset, lanes)
    if kind == 4:
        return builder.fpext(_load(builder, address, _F32, offset, lanes), result)
    if kind == 1:
        return builder.sitofp(_load(builder, address, ir.IntType(8), offset, lanes), result)
    if _ARM or "+f16c" in _FEATURES:
        return builder.fpext(_load(builder, address, ir.HalfType(), offset, lanes), result)
    # No instruction for float16: move its fields into a float32's, then correct the exponent.
    words, floats = ir.VectorType(_I32, lanes), ir.VectorType(_F32, lanes)
    bits = builder.sext(_load(builder, address, ir.IntType(16), offset, lanes), words)
    bits = builder.and_(builder.shl(bits, words([13] * lanes)), words([-0x70002000] * lanes))
    exponent = words([0x0F800000] * lanes)
    finite = builder.icmp_unsigned("!=", builder.and_(bits, exponent), exponent)
    value = builder.fmul(builder.bitcast(bits, floats), floats([2.0**112] * lanes))
    return builder.fpext(builder.select(finite, value, floats([float("nan")] * lanes)), result)


def _sweep(builder: Any, kind: Any, width: Any, visit: Callable[[int, Any, int, int], Any]) -> None:
    """Emit `visit(kind, offset, lanes, sum)` over a row: whole vectors, then the tail singly."""
    step = _SUMS * _SUM_LANES
    body = builder.and_(width, _I64(-step))
    for size in (1, 2, 4, 8):
        with builder.if_then(builder.icmp_signed("==", kind, _I64(size))):
            with cgutils.for_range_slice(builder, _I64(0), body, _I64(step)) as (offset, _):
                for s in range(_SUMS):
                    visit(size, builder.add(offset, _I64(s * _SUM_LANES)), _SUM_LANES, s)
            with cgutils.for_range_slice(builder, body, width, _I64(1)) as (offset, _):
                visit(size, offset, 1, _SUMS)


@_instruction(types.void, _INT, _INT, _INT, _INT)
def widen(builder: Any, row: Any, kind: Any, width: Any, out: Any) -> None:
    """Copy a stored row to float64."""

    def copy(size: int, offset: Any, lanes: int, _: int) -> None:
        _store(builder, _doubles(builder, row, size, offset, lanes), out, offset)

    _sweep(builder, kind, width, copy)


@_instruction(types.float64, _INT, _INT, _INT, _INT)
def dot(builder: Any, wide: Any, row: Any, kind: Any, width: Any) -> Any:
    """The float64 dot product of a widened row and a stored one, summed in a fixed order."""
    sums = [
        cgutils.alloca_once_value(builder, ir.VectorType(_F64, lanes)(None))
        for lanes in [_SUM_LANES] * _SUMS + [1]
    ]

    def add(size: int, offset: Any, lanes: int, s: int) -> None:
        left = _load(builder, wide, _F64, offset, lanes)
        term = builder.fmul(left, _doubles(builder, row, size, offset, lanes))
        builder.store(builder.fadd(builder.load(sums[s]), term), sums[s])

    _sweep(builder, kind, width, add)
    a, b, c, d, tail = (builder.load(total) for total in sums)
    body = _fold(builder, builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), builder.fadd)
    return builder.fadd(body, builder.extract_element(tail, _I32(0)))


@_instruction(_INT, _INT)
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_instruction(_INT, _INT)
def bit_count(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_instruction(types.void, _INT)
def prefetch(builder: Any, address: Any) -> None:
    pointer = _pointer(builder, address, ir.IntType(8))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))


@_instruction(_INT, _INT, _INT, _INT, _INT, _INT)
def near_lanes(builder: Any, row: Any, panel: Any, words: Any, bar: Any, out: Any) -> Any:
    """One bit for each row of a (words, BIT_PANEL) panel: whether it is within `bar` bits of `row`.

    The counts of differing bits are written to `out`, unless a bound rules the whole panel out.
    For that bound the differences in BIT_STEP words are ORed before they are counted, which can
    only lower the count. Unrelated rows still come to 60 of 64, so one step is usually enough.
    """
    lanes = ir.VectorType(_I64, BIT_PANEL)

    def spread(value: Any) -> Any:
        first = builder.insert_element(lanes(ir.Undefined), value, _I32(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_I32, BIT_PANEL)(None))

    def differences(word: Any) -> Any:
        own = spread(builder.load(_pointer(builder, row, _I64, word)))
        line = builder.mul(word, _I64(BIT_PANEL))
        return builder.xor(own, _load(builder, panel, _I64, line, BIT_PANEL))

    def count(total: Any, bits: Any) -> None:
        ones = _call(builder, f"llvm.ctpop.v{BIT_PANEL}i64", lanes, bits)
        builder.store(builder.add(builder.load(total), ones), total)

    def within(total: Any) -> Any:
        flags = builder.icmp_signed("<=", builder.load(total), spread(bar))
        return builder.zext(builder.bitcast(flags, ir.IntType(BIT_PANEL)), _I64)

    bound, exact = (cgutils.alloca_once_value(builder, lanes(None)) for _ in range(2))
    near, steps = cgutils.alloca_once_value(builder, _I64(1)), builder.udiv(words, _I64(BIT_STEP))
    hopeless = builder.icmp_signed(">", bar, builder.mul(steps, _I64(BIT_BOUND)))
    with cgutils.for_range(builder, builder.select(hopeless, _I64(0), steps)) as loop:
        start = builder.mul(loop.index, _I64(BIT_STEP))
        some = [differences(builder.add(start, _I64(step))) for step in range(BIT_STEP)]
        count(bound, functools.reduce(builder.or_, some))
        builder.store(bits := within(bound), near)
        with builder.if_then(builder.icmp_signed("==", bits, _I64(0)), likely=True):
            loop.do_break()
    with builder.if_then(builder.icmp_signed("!=", builder.load(near), _I64(0))):
        with cgutils.for_range(builder, words) as loop:
            count(exact, differences(loop.index))
        _store(builder, builder.load(exact), out, 0)
        builder.store(within(exact), near)
    return builder.load(near)


@_instruction(_INT, _INT, _INT, _INT)
def bits_apart(builder: Any, left: Any, right: Any, words: Any) -> Any:
    """In how many bits two packed rows differ. `words` is a multiple of BIT_STEP."""
    total = cgutils.alloca_once_value(builder, _I64(0))
    with cgutils.for_range_slice(builder, _I64(0), words, _I64(BIT_STEP)) as (start, _):
        for step in range(BIT_STEP):
            word = builder.add(start, _I64(step))
            a, b = (builder.load(_pointer(builder, row, _I64, word)) for row in (left, right))
            builder.store(builder.add(builder.load(total), builder.ctpop(builder.xor(a, b))), total)
    return builder.load(total)


@_instruction(types.void, _INT, _INT, _INT, _INT, _INT)
def extremes(builder: Any, words: Any, count: Any, factors: Any, least: Any, most: Any) -> None:
    """For each of a panel of uint32 factors, its least and its largest product, modulo 2^32.

    The products are with the upper halves of `count` 64-bit words.
    """
    vector, offsets = ir.VectorType(_I32, _LANES), range(0, PANEL, _LANES)
    own = [_load(builder, factors, _I32, offset, _LANES) for offset in offsets]
    held = {
        (target, order): [cgutils.alloca_once_value(builder, vector([start] * _LANES)) for _ in own]
        for target, order, start in ((least, "<", -1), (most, ">", 0))
    }
    with cgutils.for_range(builder, count) as loop:
        word = builder.lshr(builder.load(_pointer(builder, words, _I64, loop.index)), _I64(32))
        spread = _spread(builder, builder.trunc(word, _I32))
        products = [builder.mul(spread, factor) for factor in own]
        for (_, order), slots in held.items():
            for product, slot in zip(products, slots, strict=True):
                beats = builder.icmp_unsigned(order, product, so_far := builder.load(slot))
                builder.store(builder.select(beats, product, so_far), slot)
    for (target, _), slots in held.items():
        for offset, slot in zip(offsets, slots, strict=True):
            _store(builder, builder.load(slot), target, offset)
