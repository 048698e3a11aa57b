"""log and the functions made from it.

They write x = 2^e (1 + f) with a whole e and 1 + f between sqrt(1/2) and sqrt(2).
"""

import math
from fractions import Fraction
from math import inf, nan

import numpy as np

from xdsl_hlo.lowering.math import coefficients
from xdsl_hlo.lowering.math.constants import LN2, split
from xdsl_hlo.lowering.math.exponential import clamp_exponent, exp, whole_and_power
from xdsl_hlo.lowering.number import Number, fma, inlined, multiply_add, outlined, polynomial, where


def _reduce(x: Number) -> tuple[Number, Number, Number]:
    """e, f, and e as it stands in a float's exponent field."""
    lowest = np.array(math.sqrt(0.5), f"float{x.width}").view(f"int{x.width}").item()
    field = (x.bits() - lowest) & -(1 << x.mantissa_bits)
    # Few machines convert vectors of 64-bit integers.
    top = field if x.width == 32 else (field.as_unsigned() >> 32).resize(32).as_signed()
    e = (top >> (x.mantissa_bits + 32 - x.width)).to_float(x.width)
    return e, (x.bits() - field).bits_as_float() - 1, field


def _small_log1p(f: Number) -> Number:
    if f.width == 32:
        return multiply_add(f * f, polynomial(f, coefficients.LOG1P[32]), f)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    rest = multiply_add(square, polynomial(square, [2 * c for c in coefficients.ATANH[64]]), -f)
    return multiply_add(s, rest, f)


def _unless_special(x: Number, e: Number) -> Number:
    """e, or what log gives where x is not positive and finite."""
    return where(x > 0, where(x < inf, e, x), where(x.eq(0), x.like(-inf), nan))


def _assemble(x: Number, e: Number, f: Number) -> Number:
    return multiply_add(_unless_special(x, e), math.log(2), _small_log1p(f))


@inlined
def log(x: Number) -> Number:
    e, f, _ = _reduce(x)
    return _assemble(x, e, f)


@inlined
def log1p(x: Number) -> Number:
    total = x + 1
    e, f, field = _reduce(total)
    # Put back what the addition rounded away. An infinite x lost nothing, though inf - inf is NaN.
    lost = x.like(-1).at_least(x - (total - 1))
    inverse_power = (x.like(1).bits() - field).at_least(0).bits_as_float()
    result = _assemble(total, e, multiply_add(lost, inverse_power, f))
    return result.with_sign_of(x)


def _log1p_or_large(a: Number, argument: Number) -> Number:
    """log(1 + argument), or log(2 a) where a is so large that its square may have overflowed."""
    is_large = a > 2.0 ** (a.mantissa_bits + 2)
    return log1p(where(is_large, a, argument)) + where(is_large, a.like(math.log(2)), 0)


@outlined
def asinh(x: Number) -> Number:
    a = abs(x)
    return _log1p_or_large(a, multiply_add(a, a / (1 + multiply_add(a, a, 1).sqrt()), a)).with_sign_of(x)


@outlined
def acosh(x: Number) -> Number:
    t = x - 1
    return where(x < 1, nan, _log1p_or_large(x, t + multiply_add(t, t, t + t).sqrt()))


@outlined
def atanh(x: Number) -> Number:
    a = abs(x)
    twice = a + a
    argument = where(a < 0.5, multiply_add(twice, a / (1 - a), twice), twice / (1 - a))
    return where(a > 1, nan, 0.5 * log1p(argument)).with_sign_of(x)


@outlined
def cbrt(x: Number) -> Number:
    a = abs(x)
    guess = exp(log(a) * (1 / 3))
    refined = multiply_add(a / (guess * guess) - guess, 1 / 3, guess)  # one step of Newton's method
    return where((a > 0) & (a < inf), refined.with_sign_of(x), x)


def _exact_sum(large: Number, small: Number) -> tuple[Number, Number]:
    """The rounded sum and what the rounding lost."""
    total = large + small
    return total, (large - total) + small


def _exact_product(x: Number, y: Number) -> tuple[Number, Number]:
    product = x * y
    return product, fma(x, y, -product)


def _long_log(x: Number) -> tuple[Number, Number]:
    """log(x) as the sum of two f64, good to about 64 bits: e ln 2 + 2 (s + s^3 / 3 + ...)."""
    e, f, _ = _reduce(x)
    divisor, divisor_low = _exact_sum(f.like(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) * inverse
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    cube_low = fma(square_low, s, cube_low)
    third, third_low = split(Fraction(1, 3), 64, 2)
    term, term_low = _exact_product(cube, s.like(third))
    term_low = fma(cube, third_low, fma(cube_low, third, term_low))
    tail = cube * square * polynomial(square, coefficients.ATANH_TAIL[64])
    half, half_low = _exact_sum(s, term)
    # s_low counts with the slope of atanh, 1 + s^2 + s^4 + ...
    half_low = half_low + fma(s_low, polynomial(square, (1, 1, 1)), term_low) + tail
    ln2, ln2_low = split(LN2, 64, 2)
    whole, whole_low = _exact_product(e, e.like(ln2))
    high, low = _exact_sum(whole, half + half)
    return _exact_sum(high, fma(half_low, 2, low + fma(e, ln2_low, whole_low)))


def _long_exp(high: Number, low: Number) -> Number:
    """exp(high + low), rounded only once to speak of, so that exact powers come out exact."""
    clamped = clamp_exponent(high)
    n, half_power = whole_and_power(clamped, 1 / math.log(2), -1)
    ln2, ln2_low = split(LN2, 64, 2)
    r, r_low = _exact_sum(fma(n, -ln2, clamped), fma(n, -ln2_low, where(clamped.eq(high), low, 0)))
    total, total_low = _exact_sum(r.like(1), r)
    rest = fma(r * r, polynomial(r, coefficients.EXPM1[64]), fma(r_low, total, total_low))
    return (total + rest) * 2 * half_power


def _power_in_f64(a: Number, y: Number) -> Number:
    """2^(y log2(a)) for f32, with polynomials no longer than that needs."""
    e, f, _ = _reduce(a)
    e, f = _unless_special(a, e).resize(64), f.resize(64)
    s = f / (f + 2)
    ratio = polynomial(s * s, [2 * c / math.log(2) for c in (1, *coefficients.SHORT_ATANH[64])])
    exponent = (y.resize(64) * multiply_add(s, ratio, e)).at_least(-200).at_most(200)
    n, whole_power = whole_and_power(exponent, 1)
    scaled = [c * math.log(2) ** k for k, c in enumerate((1, *coefficients.SHORT_EXP[64]))]
    return (polynomial(exponent - n, scaled) * whole_power).resize(32)


def _positive_power(a: Number, y: Number) -> Number:
    """exp(y log(a)). The product's error is magnified, so it needs more bits than the result has."""
    if a.width == 32:
        return _power_in_f64(a, y)
    high, low = _long_log(a)
    high = _unless_special(a, high)
    product, product_low = _exact_product(y, high)
    return _long_exp(product, fma(y, low, product_low))


@outlined
def power(x: Number, y: Number) -> Number:
    a, half = abs(x), y * 0.5
    is_whole = y.call("trunc").eq(y)
    is_odd = is_whole & half.call("trunc").ne(half)
    size = where(a.eq(1) & y.is_infinite(), 1, _positive_power(a, y))
    result = where((x < 0) & (a < inf) & ~is_whole, nan, where(is_odd, size.with_sign_of(x), size))
    return where(x.eq(1) | y.eq(0), 1, result)
