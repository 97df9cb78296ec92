"""Vectors of 16 floats for kernels, which LLVM maps to the machine's own registers.

The auto-vectoriser neither keeps a tile of sums in registers nor vectorises `exp` and `log`. Lanes never mix, so a
frame's result does not depend on its place in a block. Vectors support `+`, `-`, `*` and `/`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 16
LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
Vector = Any
HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""Then a vector takes one register of 32, and not two of 16."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType()


def padded(size: int) -> int:
    """`size` rounded up to whole vectors."""
    return -(-size // LANES) * LANES


register_jitable(padded)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), pointee.as_pointer())


def _is_flat(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C" and array.dtype == types.float32


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTS([0] * LANES))


def _load(_: Any, array: Any, offset: Any) -> Any:
    """16 values from a flat offset into a C-contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, _FLOATS), align=4)

    return (_VECTOR(array, types.intp), generate) if _is_flat(array) else None


def _spread(_: Any, array: Any, offset: Any) -> Any:
    """The value at a flat offset into a C-contiguous float32 array, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, builder.load(_pointer(context, builder, signature, args, ir.FloatType())))

    return (_VECTOR(array, types.intp), generate) if _is_flat(array) else None


def _store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write 16 values at a flat offset into a C-contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, signature, args, _FLOATS), align=4)
        return context.get_dummy_value()

    return (types.void(array, types.intp, _VECTOR), generate) if _is_flat(array) else None


def _splat(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _VECTOR(types.float32), lambda _context, builder, _signature, args: _broadcast(builder, args[0])


def _table(_: Any, array: Any) -> Any:
    """A global array, placed on a cache line. numba copies it into the kernel, where every load would straddle two."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        for value in builder.module.global_values:
            if value.name.startswith(".const.array.data"):
                value.align = 4 * LANES
        return args[0]

    return array(array), generate


def _choose(_: Any, left: Any, right: Any, if_at_least: Any, if_less: Any) -> Any:
    """Lane by lane, `if_at_least` where `left >= right`, and otherwise `if_less`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", *args[:2]), *args[2:])

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR, _VECTOR), generate


def _lane_of(_: Any, vector: Any, value: Any) -> Any:
    """The first lane that holds `value`, or LANES."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("==", args[0], _broadcast(builder, args[1])), ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(_VECTOR, types.float32), generate


def _shuffled(lanes: range) -> Callable[..., Any]:
    return lambda builder, *vectors: builder.shuffle_vector(vectors[0], vectors[-1], _INTS(list(lanes)))


def _unary(build: Callable[[Any, Any], Any], result: Any = _VECTOR) -> Any:
    def lanewise(_: Any, vector: Any) -> Any:
        return result(_VECTOR), lambda _context, builder, _signature, args: build(builder, *args)

    return intrinsic(lanewise)


def _binary(build: Callable[[Any, Any, Any], Any]) -> Any:
    def lanewise(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR(_VECTOR, _VECTOR), lambda _context, builder, _signature, args: build(builder, *args)

    return intrinsic(lanewise)


def _bind(symbol: Any, instruction: str) -> None:
    # "contract" lets `total + a * b` become one fused multiply-add.
    operation = _binary(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))

    def for_vectors(left, right):  # type: ignore[no-untyped-def]  # It must match the lambda's bare signature.
        return (lambda left, right: operation(left, right)) if left == right == _VECTOR else None

    overload(symbol)(for_vectors)


def _pick(comparison: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    total = _FLOATS([coefficients[0]] * LANES)
    for coefficient in coefficients[1:]:
        product = builder.fmul(total, x, flags=["contract"])
        total = builder.fadd(product, _FLOATS([coefficient] * LANES), flags=["contract"])
    return total


_LN2 = 0.6931471805599453
_MANTISSA_BITS = _INTS([23] * LANES)


def _exp(builder: Any, x: Any) -> Any:
    # exp(x) = 2**n * exp(r) with |r| <= ln(2) / 2. The floor keeps results, and their products, clear of denormals.
    x = _pick(">")(builder, x, _FLOATS([-60.0] * LANES))
    biased = builder.fptosi(_polynomial(builder, x, (1 / _LN2, 127.5)), _INTS)
    rest = builder.fadd(x, _polynomial(builder, builder.sitofp(biased, _FLOATS), (-_LN2, 127 * _LN2)))
    power_of_two = builder.bitcast(builder.shl(biased, _MANTISSA_BITS), _FLOATS)
    return builder.fmul(power_of_two, _polynomial(builder, rest, (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1)))


def _log(builder: Any, x: Any) -> Any:
    # x = 2**n * m with m in [sqrt(1/2), sqrt(2)), and log(m) = 2 atanh((m - 1) / (m + 1)).
    bits = builder.bitcast(x, _INTS)
    exponent = builder.ashr(builder.sub(bits, _INTS([0x3F3504F3] * LANES)), _MANTISSA_BITS)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _MANTISSA_BITS)), _FLOATS)
    ratio = builder.fdiv(_polynomial(builder, mantissa, (1, -1)), _polynomial(builder, mantissa, (1, 1)))
    series = builder.fmul(ratio, _polynomial(builder, builder.fmul(ratio, ratio), (2 / 7, 2 / 5, 2 / 3, 2)))
    return builder.fadd(series, builder.fmul(builder.sitofp(exponent, _FLOATS), _FLOATS([_LN2] * LANES)))


def _across(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def reduce(builder: Any, vector: Any) -> Any:
        for distance in (8, 4, 2, 1):
            partners = _INTS([lane ^ distance for lane in range(LANES)])
            vector = combine(builder, vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _unary(reduce, types.float32)


_bind(operator.add, "fadd")
_bind(operator.sub, "fsub")
_bind(operator.mul, "fmul")
_bind(operator.truediv, "fdiv")

load = intrinsic(_load)
spread = intrinsic(_spread)
store = intrinsic(_store)
splat = intrinsic(_splat)
table = intrinsic(_table)
choose = intrinsic(_choose)
lane_of = intrinsic(_lane_of)
reverse = _unary(_shuffled(range(LANES - 1, -1, -1)))
evens, odds = _binary(_shuffled(range(0, 2 * LANES, 2))), _binary(_shuffled(range(1, 2 * LANES, 2)))
"""Every second value of two vectors."""
delayed = _binary(_shuffled(range(LANES - 1, 2 * LANES - 1)))
"""The last value of one vector, and then all but the last of the next."""
larger = _binary(_pick(">"))
smaller = _binary(_pick("<"))
exp = _unary(_exp)
"""Lane by lane, to 2 parts in 100,000, for arguments up to 80. Arguments below -60 count as -60."""
log = _unary(_log)
"""Lane by lane, for positive normal numbers."""
lane_sum = _across(lambda builder, left, right: builder.fadd(left, right))
lane_max = _across(_pick(">"))
lane_min = _across(_pick("<"))
