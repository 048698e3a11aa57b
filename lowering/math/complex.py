"""Complex functions, from the real ones. The sign of a zero picks the side of a branch cut."""

from __future__ import annotations

import math
from dataclasses import dataclass
from math import inf, nan

from xdsl_hlo.lowering.math import exponential, logarithm, trigonometric
from xdsl_hlo.lowering.number import Number, fma, multiply_add, outlined, where

_NAN = complex(nan, nan)


@dataclass(frozen=True)
class Complex:
    re: Number
    im: Number

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __neg__(self) -> Complex:
        return Complex(-self.re, -self.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            multiply_add(self.re, other.re, -(self.im * other.im)),
            multiply_add(self.re, other.im, self.im * other.re),
        )

    def __truediv__(self, other: Complex) -> Complex:
        return _divide(self, other)

    def __abs__(self) -> Number:
        return _hypot(self.re, self.im)

    def eq(self, other: Complex) -> Number:
        return self.re.eq(other.re) & self.im.eq(other.im)

    def ne(self, other: Complex) -> Number:
        return ~self.eq(other)

    # The order is that of the real parts, and then of the imaginary ones.

    def __lt__(self, other: Complex) -> Number:
        return (self.re < other.re) | (self.re.eq(other.re) & (self.im < other.im))

    def __le__(self, other: Complex) -> Number:
        return (self < other) | self.eq(other)

    def like(self, value: complex) -> Complex:
        return Complex(self.re.like(value.real), self.re.like(value.imag))

    def scaled(self, factor: Number | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def resize(self, width: int) -> Complex:
        return Complex(self.re.resize(width), self.im.resize(width))

    def times_i(self) -> Complex:
        return Complex(-self.im, self.re)

    def over_i(self) -> Complex:
        return Complex(self.im, -self.re)

    def is_zero(self) -> Number:
        return self.re.eq(0) & self.im.eq(0)

    def is_finite(self) -> Number:
        return self.re.is_finite() & self.im.is_finite()

    def is_infinite(self) -> Number:
        return self.re.is_infinite() | self.im.is_infinite()

    def is_nan(self) -> Number:
        return self.re.is_nan() | self.im.is_nan()

    def largest_part(self) -> Number:
        return abs(self.re).at_least(abs(self.im))


def choose(condition: Number, x: Complex, y: Complex) -> Complex:
    return Complex(where(condition, x.re, y.re), where(condition, x.im, y.im))


def maximum(x: Complex, y: Complex) -> Complex:
    return choose((y <= x) | x.is_nan(), x, y)


def minimum(x: Complex, y: Complex) -> Complex:
    return choose((x <= y) | x.is_nan(), x, y)


def _safe_scale(size: Number) -> tuple[Number, Number]:
    """An even power of two that lets a number of this size be squared, and its base-2 logarithm."""
    step = 76 if size.width == 32 else 600
    is_large, is_small = size > 2.0 ** (step * 2 // 3), size < 2.0 ** -(step * 2 // 3)
    scale = where(is_large, 2.0**-step, where(is_small, size.like(2.0**step), 1))
    return scale, where(is_large, -step, where(is_small, size.like(step), 0))


def _norm(z: Complex) -> Number:
    return multiply_add(z.re, z.re, z.im * z.im)


@outlined
def _hypot(x: Number, y: Number) -> Number:
    z = Complex(x, y)
    scale, _ = _safe_scale(z.largest_part())
    return where(z.is_infinite(), inf, _norm(z.scaled(scale)).sqrt() / scale)


def _direction(z: Complex) -> Complex:
    """The infinite parts as 1 and the finite ones as 0, with their signs."""
    return Complex(*(where(x.is_infinite(), x.like(1), 0).with_sign_of(x) for x in (z.re, z.im)))


def _divide(x: Complex, y: Complex) -> Complex:
    """Smith's method, which never squares y. Where it gives only NaNs, infinities and zeros are recovered."""
    is_flat = abs(y.re) >= abs(y.im)
    top, bottom = choose(is_flat, x, x.over_i()), choose(is_flat, y, y.over_i())
    ratio = bottom.im / bottom.re
    divisor = multiply_add(bottom.im, ratio, bottom.re)
    plain = Complex(
        multiply_add(top.im, ratio, top.re) / divisor, multiply_add(-top.re, ratio, top.im) / divisor
    )
    conjugate = Complex(y.re, -y.im)
    mended = choose(x.is_finite() & y.is_infinite(), (x * _direction(conjugate)).scaled(0), plain)
    mended = choose(x.is_infinite() & y.is_finite(), (_direction(x) * conjugate).scaled(inf), mended)
    mended = choose(y.is_zero(), x.scaled(y.re.like(inf).with_sign_of(y.re)), mended)
    return choose(plain.re.is_nan() & plain.im.is_nan(), mended, plain)


def sign(z: Complex) -> Complex:
    size = abs(z)
    return choose(size.eq(0), z, Complex(z.re / size, z.im / size))


def sqrt(z: Complex) -> Complex:
    scale, _ = _safe_scale(z.largest_part())
    near = z.scaled(scale)
    large = ((abs(near.re) + _norm(near).sqrt()) * 0.5).sqrt() / scale.sqrt()
    small = where(large.eq(0), 0, abs(z.im) / (large + large))
    root = choose(z.re < 0, Complex(small, large), Complex(large, small))
    root = choose(z.im.is_infinite(), z.like(complex(inf, inf)), root)
    return Complex(root.re, root.im.with_sign_of(z.im))


def rsqrt(z: Complex) -> Complex:
    return choose(z.is_infinite() & z.is_nan(), z.like(0), z.like(1) / sqrt(z))


def _times(factor: Number, x: Number) -> Number:
    """factor * x, where a zero stays zero though the other may have overflowed."""
    return where(
        x.eq(0), x * x.like(1).with_sign_of(factor), where(factor.eq(0) & x.is_nan(), factor, factor * x)
    )


def _grown(x: Number, direction: Complex, factor: float = 1) -> Complex:
    """factor * exp(x) * direction, which may be finite where exp(x) is not."""
    is_large = x > x.bias * math.log(2)
    first = exponential.exp(where(is_large, x * 0.5, x))
    second = where(is_large, first, 1) * factor
    return Complex(*(_times(second, _times(first, part)) for part in (direction.re, direction.im)))


def _unit(angle: Number) -> Complex:
    return Complex(trigonometric.cos(angle), trigonometric.sin(angle))


def exp(z: Complex) -> Complex:
    return _grown(z.re, _unit(z.im))


def expm1(z: Complex) -> Complex:
    """The real part is expm1(x) cos(y) - 2 sin(y / 2)^2."""
    unit, half_sine = _unit(z.im), trigonometric.sin(z.im * 0.5)
    whole = _grown(z.re, unit)
    near = multiply_add(exponential.expm1(z.re), unit.re, -2 * half_sine * half_sine)
    return Complex(where(abs(z.re) < 1, near, whole.re - 1), whole.im)


def logistic(z: Complex) -> Complex:
    is_left = z.re < 0
    small = exp(choose(is_left, z, -z))
    result = choose(is_left, small, z.like(1)) / (z.like(1) + small)
    return choose(is_left & ~z.im.is_finite(), z.like(_NAN), result)


@outlined
def _log_hypot(x: Number, y: Number) -> Number:
    large, small = abs(x).at_least(abs(y)), abs(y).at_most(abs(x))
    scale, exponent = _safe_scale(large)
    norm = _norm(Complex(x, y).scaled(scale))
    far = multiply_add(exponent, -math.log(2), 0.5 * logarithm.log(norm))
    near = 0.5 * logarithm.log1p(fma(small, small, fma(large, large, -1)))
    return where(Complex(x, y).is_infinite(), inf, where((large > 0.5) & (large < 2), near, far))


def log(z: Complex) -> Complex:
    return Complex(_log_hypot(z.re, z.im), trigonometric.atan2(z.im, z.re))


def log1p(z: Complex) -> Complex:
    whole = log(Complex(z.re + 1, z.im))
    near = 0.5 * logarithm.log1p(fma(z.re, z.re, fma(z.im, z.im, z.re + z.re)))
    return Complex(where(z.largest_part() < 0.5, near, whole.re), whole.im)


def power(x: Complex, y: Complex) -> Complex:
    """exp(y log(x)), in f64 because exp magnifies the product's error."""
    result = exp(y.resize(64) * log(x.resize(64))).resize(x.re.width)
    result = choose(x.is_finite() & y.is_finite(), result, x.like(_NAN))
    at_infinity = choose(y.re > 0, x.like(inf), choose(y.re < 0, x.like(0), x.like(_NAN)))
    result = choose(x.eq(x.like(inf)) & y.im.eq(0), at_infinity, result)
    at_zero = choose(y.re > 0, x.like(0), x.like(_NAN))
    return choose(y.is_zero() | x.eq(x.like(1)), x.like(1), choose(x.is_zero(), at_zero, result))


def _hyperbolic(z: Complex, is_sine: bool) -> Complex:
    unit, odd, even = _unit(z.im), exponential.sinh(z.re), exponential.cosh(z.re)
    first, second = (odd, even) if is_sine else (even, odd)
    signs = (first.like(1).with_sign_of(first), first.like(1).with_sign_of(second))
    far = _grown(abs(z.re), Complex(unit.re * signs[0], unit.im * signs[1]), 0.5)
    return choose(even.eq(inf), far, Complex(_times(first, unit.re), _times(second, unit.im)))


def sinh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sine=True)


def cosh(z: Complex) -> Complex:
    return _hyperbolic(z, is_sine=False)


def tanh(z: Complex) -> Complex:
    """(sinh(x) cosh(x) + i sin(y) cos(y)) / (sinh(x)^2 + cos(y)^2), in which nothing cancels."""
    x = z.re.at_least(-40).at_most(40)  # beyond which the real part is 1 and the other shrinks as exp(-2 |x|)
    unit, odd = _unit(z.im), exponential.sinh(x)
    divisor = multiply_add(odd, odd, unit.re * unit.re)
    shrink = exponential.exp(2 * (abs(x) - abs(z.re)))
    re = where(
        z.re.is_infinite(), x.like(1).with_sign_of(x), odd * multiply_add(odd, odd, 1).sqrt() / divisor
    )
    return Complex(re, where(z.im.eq(0), z.im, _times(shrink, unit.re * unit.im / divisor)))


def sin(z: Complex) -> Complex:
    return sinh(z.times_i()).over_i()


def cos(z: Complex) -> Complex:
    return cosh(z.times_i())


def tan(z: Complex) -> Complex:
    return tanh(z.times_i()).over_i()


def atan2(y: Complex, x: Complex) -> Complex:
    """-i log((x + i y) / sqrt(x^2 + y^2)), where products with i give zeros the signs that XLA's have."""
    width, x, y = x.re.width, x.resize(64), y.resize(64)
    return (x.like(-1j) * log((x + x.like(1j) * y) / sqrt(x * x + y * y))).resize(width)


def _arc_parts(z: Complex) -> tuple[Number, Number, Number]:
    """The real parts of asin(z) and acos(z), and the imaginary part of asin(z), by Kahan's formulas."""
    below, above = sqrt(Complex(1 - z.re, -z.im)), sqrt(Complex(1 + z.re, z.im))
    sine = trigonometric.atan2(z.re, (below * above).re)
    cosine = 2 * trigonometric.atan2(below.re, above.re)
    height = logarithm.asinh((Complex(below.re, -below.im) * above).im)
    # Far out, where those products overflow, the functions are a logarithm and an angle.
    is_far = (z.largest_part() > 2.0**60) | z.is_infinite()
    return (
        where(is_far, trigonometric.atan2(z.re, abs(z.im)), sine),
        where(is_far, trigonometric.atan2(abs(z.im), z.re), cosine),
        where(is_far, _log_hypot(z.re, z.im) + math.log(2), height).with_sign_of(z.im),
    )


def asin(z: Complex) -> Complex:
    sine, _, height = _arc_parts(z)
    return Complex(sine, height)


def acos(z: Complex) -> Complex:
    _, cosine, height = _arc_parts(z)
    return Complex(cosine, (height.bits() ^ height.sign_bit).bits_as_float())  # a NaN's sign may be in it


def asinh(z: Complex) -> Complex:
    return asin(z.times_i()).over_i()


def acosh(z: Complex) -> Complex:
    _, cosine, height = _arc_parts(z)
    return Complex(abs(height), cosine.with_sign_of(z.im))


def atanh(z: Complex) -> Complex:
    """(log(1 + z) - log(1 - z)) / 2, with the real parts subtracted inside one logarithm."""
    a = abs(z.re)
    distance = _hypot(1 - a, z.im)
    near_pole = 0.5 * (math.log(2) - logarithm.log(distance))
    re = where(distance < 2.0**-60, near_pole, 0.25 * logarithm.log1p(4 * (a / distance) / distance))
    im = 0.5 * (trigonometric.atan2(z.im, 1 + z.re) + trigonometric.atan2(z.im, 1 - z.re))
    im = where(z.im.is_infinite(), im.like(math.pi / 2).with_sign_of(z.im), im)
    return Complex(where(z.is_infinite(), 0, re).with_sign_of(z.re), im)
