"""Several doubles that Numba treats as one number, so that a kernel runs entities side by side.

A `Lanes` value is an LLVM vector. Arithmetic on it becomes the processor's own vector
instructions, whatever their width, and a plain float in the same expression is spread over the
lanes. Arrays that hold such values have the lanes as their last axis.

The width is part of the type. A kernel learns it from `lanes`, any tuple of that length.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

_DOUBLE, _LONG, _INT = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # their sum is log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))
_ROUNDER = 1.5 * 2.0**52  # adding it rounds a double and leaves the integer in its low bits
_CACHE_LINE, _AHEAD = 64, 8192  # bytes

type Typed = tuple[Any, Callable[..., Any]]


class Lanes(types.Type):  # type: ignore[misc]
    """The Numba type of `width` doubles, or of the truths that comparing them gives."""

    def __init__(self, width: int, truths: bool = False) -> None:
        self.width, self.truths = width, truths
        super().__init__(f"Lanes({width}, truths={truths})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = ir.IntType(1) if kind.truths else _DOUBLE
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def _intrinsic(typer: Callable[..., Typed]) -> Callable[..., Any]:
    return intrinsic(typer)  # type: ignore[no-any-return]


def _spread(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Lanes):
        return value
    vector = ir.VectorType(_DOUBLE, width)(None)
    first = builder.insert_element(vector, context.cast(builder, value, kind, types.f8), _INT(0))
    return builder.shuffle_vector(first, vector, ir.VectorType(_INT, width)(None))


def _address(context: Any, builder: Any, kinds: Any, values: Any, width: int) -> Any:
    """A pointer to the lanes at `array[index]`, given the types and values of the two."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    parts = zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    shape = [*cgutils.unpack_tuple(builder, array.shape)[:-1], _LONG(width)]
    at = [*index, _LONG(0)]
    first = cgutils.get_item_pointer2(context, builder, array.data, shape, None, "C", at)
    return builder.bitcast(first, ir.VectorType(_DOUBLE, width).as_pointer())


@_intrinsic
def fill(_: Any, lanes: Any, number: Any) -> Typed:
    """The same number in every lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _spread(context, builder, values[1], number, len(lanes))

    return Lanes(len(lanes))(lanes, number), emit


@_intrinsic
def load(_: Any, lanes: Any, array: Any, index: Any) -> Typed:
    """`array[index]`, for a C-ordered array of doubles and a tuple over all axes but the last."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, (array, index), values[1:], len(lanes))
        return builder.load(address, align=8)

    return Lanes(len(lanes))(lanes, array, index), emit


@_intrinsic
def stream(_: Any, lanes: Any, array: Any, index: Any) -> Typed:
    """`load`, for an array that is read in order. It asks the cache for what comes later.

    A step's arithmetic is too long for the processor to look past it to the next steps' data.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, (array, index), values[1:], len(lanes))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(_AHEAD, _AHEAD + 8 * len(lanes), _CACHE_LINE):
            later = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [_LONG(offset)])
            builder.call(prefetch, [later, _INT(0), _INT(3), _INT(1)])  # to read, keep, as data
        return builder.load(address, align=8)

    return Lanes(len(lanes))(lanes, array, index), emit


@_intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Typed:
    """`array[index] = value`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address = _address(context, builder, (array, index), values, value.width)
        builder.store(values[2], address, align=8)

    return types.none(array, index, value), emit


@_intrinsic
def where(_: Any, truths: Any, yes: Any, no: Any) -> Typed:
    """`np.where`, lane by lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values[1:], (yes, no), strict=True)
        return builder.select(
            values[0], *(_spread(context, builder, *p, truths.width) for p in pairs)
        )

    return Lanes(truths.width)(truths, yes, no), emit


@_intrinsic
def anywhere(_: Any, truths: Any) -> Typed:
    """Whether any lane is true."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(truths.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(truths), emit


def _on_bits(transform: Callable[[Any, Any, Callable[[int], Any]], Any]) -> Callable[..., Any]:
    """An operation on the bit patterns of the lanes."""

    def typer(_: Any, value: Any) -> Typed:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            longs = ir.VectorType(_LONG, value.width)
            bits = builder.bitcast(values[0], longs)
            changed = transform(builder, bits, lambda number: longs([number] * value.width))
            return builder.bitcast(changed, values[0].type)

        return value(value), emit

    return _intrinsic(typer)


_ONE_BITS, _ROUNDER_BITS = (int(np.float64(x).view(np.int64)) for x in (1.0, _ROUNDER))
_low_bits_as_exponent = _on_bits(lambda b, bits, n: b.add(b.shl(bits, n(52)), n(_ONE_BITS)))
_exponent_as_low_bits = _on_bits(lambda b, bits, n: b.or_(b.lshr(bits, n(52)), n(_ROUNDER_BITS)))
_mantissa = _on_bits(lambda b, bits, n: b.or_(b.and_(bits, n(2**52 - 1)), n(_ONE_BITS)))


def _define(symbol: Any, instruction: str) -> None:
    """Give a Python operator its meaning on lanes."""
    compares = not instruction.isalpha()

    def typer(_: Any, left: Any, right: Any) -> Typed:
        width = (left if isinstance(left, Lanes) else right).width

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pairs = zip(values, (left, right), strict=True)
            operands = [_spread(context, builder, *pair, width) for pair in pairs]
            if compares:
                return builder.fcmp_ordered(instruction, *operands)
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return Lanes(width, compares)(left, right), emit

    apply = _intrinsic(typer)

    def choose(left: Any, right: Any) -> Any:
        def applied(left: Any, right: Any) -> Any:
            return apply(left, right)

        return applied if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    overload(symbol)(choose)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)
for _name, _instruction in {"lt": "<", "le": "<=", "gt": ">", "eq": "=="}.items():
    _define(getattr(operator, _name), _instruction)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Make a function callable from kernels, and have it merged into its caller."""
    options = {"forceinline": True, "error_model": "numpy", "_nrt": False}
    return register_jitable(**options)(function)  # type: ignore[no-any-return]


@inlined
def larger(left: Any, right: Any) -> Any:
    """The larger of two, lane by lane."""
    return where(right > left, right, left)


@inlined
def exp(x: Any) -> Any:
    """The exponential of x <= 709, within two units in the last place; 0 below -708."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = x - twos * _LOG2_HIGH - twos * _LOG2_LOW
    # The even and the odd powers are summed apart, so that neither waits for the other.
    square = rest * rest
    even, odd = square * _EXP_SERIES[0] + _EXP_SERIES[2], square * _EXP_SERIES[1] + _EXP_SERIES[3]
    for power in range(4, len(_EXP_SERIES) - 1, 2):
        even, odd = even * square + _EXP_SERIES[power], odd * square + _EXP_SERIES[power + 1]
    series = (even * rest + odd) * rest + 1.0
    return where(x < -708.0, 0.0, series * _low_bits_as_exponent(shifted))


@inlined
def log(x: Any) -> Any:
    """The log of a finite x >= 0, by log m = 2 atanh((m - 1) / (m + 1)); -inf below 1e-307."""
    mantissa = _mantissa(x)
    high = mantissa > math.sqrt(2)
    mantissa = where(high, mantissa * 0.5, mantissa)
    twos = _exponent_as_low_bits(x) - (_ROUNDER + 1023) + where(high, 1.0, 0.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = square * _ATANH_SERIES[0] + _ATANH_SERIES[1]
    for power in range(2, len(_ATANH_SERIES)):
        series = series * square + _ATANH_SERIES[power]
    # Adding x * 0 hands on a NaN, whose bits would otherwise read as a number.
    return where(x < 1e-307, -np.inf, twos * math.log(2) + series * ratio + x * 0.0)


@inlined
def log_add(left: Any, right: Any) -> Any:
    """log(exp(left) + exp(right))."""
    top = larger(left, right)
    shift = where(top > -np.inf, top, 0.0)
    return top + log(exp(left - shift) + exp(right - shift))
