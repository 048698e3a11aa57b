"""exp and the functions made from it.

They write x = n ln 2 + r with a whole n and |r| <= ln 2 / 2, so that exp(x) = 2^n exp(r).
"""

import math

from xdsl_hlo.lowering.math import coefficients
from xdsl_hlo.lowering.math.constants import LN2, split
from xdsl_hlo.lowering.number import Number, fma, inlined, multiply_add, outlined, polynomial, where


def nearest_whole(x: Number, factor: float, offset: int = 0) -> tuple[Number, Number]:
    """The whole number n nearest to x * factor, and an integer whose low bits are n + offset."""
    # Floats of this size have no bits left for a fraction, so adding it rounds.
    shifter = 1.5 * 2**x.mantissa_bits + offset
    shifted = multiply_add(x, factor, shifter)
    return shifted - shifter, shifted.bits()


def whole_and_power(x: Number, factor: float, extra: int = 0) -> tuple[Number, Number]:
    """The whole number n nearest to x * factor, and 2^(n + extra)."""
    n, exponent = nearest_whole(x, factor, x.bias + extra)
    return n, (exponent << x.mantissa_bits).bits_as_float()


def clamp_exponent(x: Number, extra: int = -1) -> Number:
    """Keep 2^(n + extra) between zero and the largest power of two. NaN stays."""
    return x.at_least((-x.bias - extra) * math.log(2)).at_most((x.bias - extra + 0.25) * math.log(2))


def _reduce(x: Number, extra: int) -> tuple[Number, Number]:
    """r and 2^(n + extra)."""
    n, power = whole_and_power(x, 1 / math.log(2), extra)
    high, low = split(LN2, x.width, 2)
    return multiply_add(n, -low, fma(n, -high, x)), power


def _exp_factors(x: Number) -> tuple[Number, Number]:
    """2 exp(r) and 2^(n - 1). The largest results have an n for which 2^n itself overflows."""
    r, power = _reduce(clamp_exponent(x), -1)
    return polynomial(r, [2 * c for c in (1, *coefficients.EXP[x.width])]), power


def _small_expm1(r: Number) -> Number:
    return multiply_add(r * r, polynomial(r, coefficients.EXPM1[r.width]), r)


@inlined
def exp(x: Number) -> Number:
    mantissa, power = _exp_factors(x)
    return mantissa * power


@inlined
def logistic(x: Number) -> Number:
    return 1 / multiply_add(*_exp_factors(-x), 1)


@inlined
def expm1(x: Number) -> Number:
    r, half_power = _reduce(clamp_exponent(x), -1)
    small = _small_expm1(r)
    half = multiply_add(half_power, small, half_power - 0.5)
    return where(half_power.eq(0.5), small, half + half).with_sign_of(x)


@inlined
def tanh(x: Number) -> Number:
    """u / (u + 1) with u = expm1(2 |x|) / 2. The twos are folded into the constants."""
    a = abs(x).at_most(10 if x.width == 32 else 20)
    n, power = whole_and_power(a, 2 / math.log(2))
    # One part of ln 2 is enough: as n grows, the result depends ever less on r.
    r = fma(n, -math.log(2) / 2, a)
    scaled = [c * 2 ** (k + 1) for k, c in enumerate(coefficients.EXPM1[x.width])]
    u = multiply_add(power, multiply_add(r * r, polynomial(r, scaled), r), multiply_add(power, 0.5, -0.5))
    return (u / (u + 1)).with_sign_of(x)


def _half_exp(x: Number) -> Number:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    r, power = _reduce(clamp_exponent(x, -2), -2)
    return multiply_add(_small_expm1(r), 2, 2) * power


@outlined
def cosh(x: Number) -> Number:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def odd_polynomial(x: Number, table: dict[int, tuple[float, ...]]) -> Number:
    """x + x^3 P(x^2)."""
    square = x * x
    return multiply_add(square * x, polynomial(square, table[x.width]), x)


@outlined
def sinh(x: Number) -> Number:
    a = abs(x)
    half = _half_exp(a)
    return where(a < 1, odd_polynomial(a, coefficients.SINH), half - 0.25 / half).with_sign_of(x)


@inlined
def erf(x: Number) -> Number:
    a = abs(x).at_most(4 if x.width == 32 else 6)
    near = multiply_add(a, polynomial(a * a, coefficients.ERF[x.width]), a)
    # An error in exp is damped here, so it needs neither clamping nor the second part of ln 2.
    exponent = polynomial(a - 1, coefficients.ERFC[x.width])
    n, power = whole_and_power(exponent, 1 / math.log(2))
    mantissa = polynomial(fma(n, -math.log(2), exponent), (1, *coefficients.EXP[x.width]))
    return where(a < 1, near, multiply_add(-mantissa, power, 1)).with_sign_of(x)
