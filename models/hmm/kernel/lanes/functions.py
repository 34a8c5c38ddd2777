"""Exponentials and logarithms of lanes, as polynomials, since libm's take one number at a time."""

import math

from rarecast.models.hmm.kernel.lanes.tracing import Number, Value, where

LOG_TWO = math.log(2)
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.6931471803691238, 1.9082149292705877e-10  # their sum is log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it rounds a double and leaves the integer in its low bits
_ONE_BITS, _ROUNDER_BITS = 0x3FF << 52, 0x4338 << 48


def larger(left: Number, right: Value) -> Value:
    """The larger of two, lane by lane. It is `left` where either is NaN."""
    return where(right > left, right, left)


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Horner's rule. The coefficients begin with the constant."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    """The exponential of x <= 709, within two units in the last place; 0 below -708."""
    shifted = x * (1 / LOG_TWO) + _ROUNDER
    twos = shifted - _ROUNDER
    rest = x - twos * _LOG_TWO_HIGH - twos * _LOG_TWO_LOW
    # The even and the odd powers are summed apart, so that neither waits for the other.
    square, series = rest * rest, [1 / math.factorial(power) for power in range(1, 13)]
    odd, even = (_polynomial(square, series[first::2]) for first in (0, 1))
    power_of_two = ((shifted.view("i64") << 52) + _ONE_BITS).view("double")
    return where(x < -708.0, 0.0, ((even * rest + odd) * rest + 1.0) * power_of_two)


def frexp(x: Value) -> tuple[Value, Value, Value]:
    """A positive x as a mantissa from 1 to 2, the power of two that it has lost, and the factor."""
    bits = x.view("i64")
    twos = (bits >> 52 | _ROUNDER_BITS).view("double") - (_ROUNDER + 1023)
    factor = (2 * _ONE_BITS - (bits & 0x7FF << 52)).view("double")
    return (bits & 2**52 - 1 | _ONE_BITS).view("double"), twos, factor


def log(x: Value) -> Value:
    """The log of a finite x >= 0, by log m = 2 atanh((m - 1) / (m + 1)); -inf below 1e-307."""
    mantissa, twos, _ = frexp(x)
    high = mantissa > math.sqrt(2)
    mantissa, twos = where(high, mantissa * 0.5, mantissa), where(high, twos + 1.0, twos)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / power for power in range(1, 22, 2)])
    # Adding x * 0 hands on a NaN, whose bits would otherwise read as a number.
    return where(x < 1e-307, -math.inf, twos * LOG_TWO + series * ratio + x * 0.0)


def log_add(left: Value, right: Value) -> Value:
    """log(exp(left) + exp(right))."""
    top, gap = larger(left, right), left - right
    gap = where(gap > 0.0, 0.0 - gap, gap)
    return where(top.equals(-math.inf), right, top + log(1.0 + exp(gap)))
