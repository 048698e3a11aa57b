"""Elementwise ops. They broadcast as NumPy does, so a scalar computation runs on whole arrays too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import bits, convert, element, precise, rounded, total_order, widened
from xdsl_hlo.evaluator.semantics import Array, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator

_NAN = complex(math.nan, math.nan)


def _complex(real: Array, imag: Array) -> Array:
    """Unlike real + 1j * imag, this keeps infinities and signed zeros."""
    real, imag = np.broadcast_arrays(real, imag)
    result = np.empty(real.shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def _sign(x: Array) -> Array:
    if x.dtype.kind == "c":
        size = np.abs(precise(x))
        return np.where(size == 0, x, _complex(x.real / size, x.imag / size))
    return np.where(x == 0, x, np.sign(x))


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _log_plus_one(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy adds one first, which loses a small real part.
    near_zero = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2
    return np.where(np.abs(x) < 0.5, _complex(near_zero, np.imag(np.log1p(x))), np.log1p(x))


def _multiply(x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        return _complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
    return x * y


def _complex_divide(x: Array, y: Array) -> Array:
    """As in C, a quotient whose parts are both NaN may still be an infinity or a zero."""

    def scaled(z: Array, factor: Array | float) -> Array:
        return _complex(z.real * factor, z.imag * factor)

    def direction(z: Array) -> Array:
        return _complex(np.copysign(np.isinf(z.real), z.real), np.copysign(np.isinf(z.imag), z.imag))

    quotient = x / y
    lost = np.isnan(np.real(quotient)) & np.isnan(np.imag(quotient))
    recovered = [
        (y == 0, scaled(x, np.copysign(np.inf, y.real))),
        (lost & np.isinf(x) & np.isfinite(y), scaled(_multiply(direction(x), y.conj()), np.inf)),
        (lost & np.isfinite(x) & np.isinf(y), scaled(_multiply(x, direction(y).conj()), 0)),
    ]
    for condition, value in recovered:
        quotient = np.where(condition, value, quotient)
    return quotient


def _exp_minus_one(x: Array) -> Array:
    """NumPy's complex expm1 multiplies an infinity by a zero."""
    return np.where(np.abs(x.real) < 1, np.expm1(x), np.exp(x) - 1) if x.dtype.kind == "c" else np.expm1(x)


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return _complex_divide(precise(x), precise(y)) if x.dtype.kind == "c" else x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _complex_power(x: Array, y: Array) -> Array:
    """Of the powers with an infinity or a NaN, only those of 0, 1 and the real infinity have values."""
    result = np.where(np.isfinite(x) & np.isfinite(y), np.power(x, y), _NAN)
    at_infinity = np.where(y.real > 0, np.inf, np.where(y.real < 0, 0, _NAN))
    result = np.where((x == np.inf) & (y.imag == 0), at_infinity, result)
    result = np.where(x == 0, np.where(y.real > 0, 0, _NAN), result)
    return np.where((y == 0) | (x == 1), 1, result)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return _complex_power(x, y) if x.dtype.kind == "c" else np.power(x, y)
    # A negative power of an integer is a fraction, which truncates to zero, unless the base is 1 or -1.
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def _atan2(y: Array, x: Array) -> Array:
    if x.dtype.kind == "c":
        return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    return np.arctan2(y, x)


def _extreme(choose: np.ufunc, merge_signs: np.ufunc) -> Callable[[Array, Array], Array]:
    """NumPy leaves open which of two zeros is the greater. Here -0 < 0."""

    def extreme(x: Array, y: Array) -> Array:
        if x.dtype.kind == "f" and (equal := x == y).any():
            return np.where(equal, merge_signs(bits(x), bits(y)).view(x.dtype), choose(x, y))
        return choose(x, y)

    return extreme


maximum = _extreme(np.maximum, np.bitwise_and)
minimum = _extreme(np.minimum, np.bitwise_or)

# Functions of the operands' values. Those of transcendental ops get them in double precision.
ARITHMETIC: dict[type[hlo.Elementwise], Callable[..., Any]] = {
    hlo.AbsOp: lambda x: np.abs(precise(x) if x.dtype.kind == "c" else x),
    hlo.RealOp: np.real,
    hlo.ImagOp: np.imag,
    hlo.ComplexOp: _complex,
    hlo.NegateOp: np.negative,
    hlo.SignOp: _sign,
    hlo.NotOp: np.invert,
    hlo.FloorOp: np.floor,
    hlo.CeilOp: np.ceil,
    hlo.RoundNearestAfzOp: _round_away,
    hlo.RoundNearestEvenOp: np.rint,
    hlo.IsFiniteOp: np.isfinite,
    hlo.SqrtOp: np.sqrt,
    hlo.RsqrtOp: lambda x: _divide(np.ones((), x.dtype), np.sqrt(x)),
    hlo.CbrtOp: np.cbrt,
    hlo.ExponentialOp: np.exp,
    hlo.ExponentialMinusOneOp: _exp_minus_one,
    hlo.LogOp: np.log,
    hlo.LogPlusOneOp: _log_plus_one,
    hlo.LogisticOp: lambda x: _divide(np.ones((), x.dtype), 1 + np.exp(-x)),
    hlo.ErfOp: np.vectorize(math.erf, otypes=[np.float64]),
    hlo.SineOp: np.sin,
    hlo.CosineOp: np.cos,
    hlo.TanOp: np.tan,
    hlo.AsinOp: np.arcsin,
    hlo.AcosOp: np.arccos,
    hlo.SinhOp: np.sinh,
    hlo.CoshOp: np.cosh,
    hlo.TanhOp: np.tanh,
    hlo.AsinhOp: np.arcsinh,
    hlo.AcoshOp: np.arccosh,
    hlo.AtanhOp: np.arctanh,
    hlo.AddOp: np.add,
    hlo.SubtractOp: np.subtract,
    hlo.MultiplyOp: _multiply,
    hlo.DivideOp: _divide,
    hlo.RemainderOp: _remainder,
    hlo.PowerOp: _power,
    hlo.Atan2Op: _atan2,
    hlo.MaximumOp: maximum,
    hlo.MinimumOp: minimum,
    hlo.ClampOp: lambda low, x, high: minimum(np.asarray(maximum(low, x)), high),
    hlo.AndOp: np.bitwise_and,
    hlo.OrOp: np.bitwise_or,
    hlo.XorOp: np.bitwise_xor,
}

# Where C's complex functions, and so NumPy's, save a part of the result, but XLA's give NaN for both.
# Those that XLA lacks go with their nearest relatives.
LOST: dict[type[hlo.Elementwise], Callable[[Array, Array], Array]] = {
    kind: is_lost
    for kinds, is_lost in [
        ([hlo.SqrtOp], lambda _, im: np.isnan(im)),
        ([hlo.ExponentialOp, hlo.ExponentialMinusOneOp], lambda re, im: (re == np.inf) & ~np.isfinite(im)),
        ([hlo.LogisticOp], lambda re, im: (re < 0) & ~np.isfinite(im)),
        ([hlo.SinhOp, hlo.CoshOp], lambda re, im: np.isinf(re) & ~np.isfinite(im)),
        ([hlo.SineOp, hlo.CosineOp], lambda re, im: np.isinf(im) & ~np.isfinite(re)),
        ([hlo.TanhOp], lambda re, im: (re == 0) & ~np.isfinite(im)),
        ([hlo.TanOp], lambda re, im: (im == 0) & ~np.isfinite(re)),
        ([hlo.AsinOp, hlo.AcosOp, hlo.AcoshOp, hlo.AtanhOp], lambda re, im: (re == 0) & np.isnan(im)),
        ([hlo.AsinhOp], lambda re, im: (im == 0) & np.isnan(re)),
    ]
    for kind in kinds
}


@semantics(*ARITHMETIC)
def arithmetic(_: Evaluator, op: hlo.Elementwise, *operands: Array) -> Array:
    result = op.shape.element
    prepare = precise if op.TRANSCENDENTAL and not result.is_integer else widened
    values = ARITHMETIC[type(op)](*map(prepare, operands))
    if result.kind == "complex" and (is_lost := LOST.get(type(op))):
        values = np.where(is_lost(operands[0].real, operands[0].imag), _NAN, values)
    return rounded(values, result)


def _leading_zeros(width: int, x: Array) -> Array:
    for step in (1, 2, 4, 8, 16, 32):
        x = x | x >> step
    return width - np.bitwise_count(x)


def _shift_arithmetic(width: int, x: Array, amount: Array) -> Array:
    fill = np.where(x >> (width - 1), x.dtype.type(2**width - 1), 0)
    return (x ^ fill) >> amount ^ fill


# Functions of the width and the operands' bits. NumPy's overlong shifts give zero, as HLO's do.
ON_BITS: dict[type[hlo.Elementwise], Callable[..., Any]] = {
    hlo.PopcntOp: lambda _, x: np.bitwise_count(x),
    hlo.CountLeadingZerosOp: _leading_zeros,
    hlo.ShiftLeftOp: lambda _, x, amount: x << amount,
    hlo.ShiftRightLogicalOp: lambda _, x, amount: x >> amount,
    hlo.ShiftRightArithmeticOp: _shift_arithmetic,
}


@semantics(*ON_BITS)
def on_bits(_: Evaluator, op: hlo.Elementwise, *operands: Array) -> Array:
    return rounded(ON_BITS[type(op)](op.shape.element.bits, *map(bits, operands)), op.shape.element)


_DIRECTIONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@semantics(hlo.CompareOp)
def compare(_: Evaluator, op: hlo.CompareOp, x: Array, y: Array) -> Array:
    key = total_order if op.is_total_order else widened
    return _DIRECTIONS[op.direction.data](key(x), key(y))


@semantics(hlo.SelectOp)
def select(_: Evaluator, op: hlo.SelectOp, condition: Array, on_true: Array, on_false: Array) -> Array:
    return np.where(condition, on_true, on_false)


@semantics(hlo.ConvertOp)
def convert_op(_: Evaluator, op: hlo.ConvertOp, x: Array) -> Array:
    return convert(x, op.shape.element)


@semantics(hlo.ReducePrecisionOp)
def reduce_precision(_: Evaluator, op: hlo.ReducePrecisionOp, x: Array) -> Array:
    """Round the mantissa to even. Then a large exponent gives infinity, and a small one zero."""
    info, result = ml_dtypes.finfo(x.dtype), x
    if (dropped := info.nmant - op.mantissa_bits.data) > 0:
        nudged = bits(x) + (2 ** (dropped - 1) - 1) + (bits(x) >> dropped & 1)
        result = np.asarray(nudged >> dropped << dropped).view(x.dtype)
    if op.exponent_bits.data < info.nexp:
        bias, wide = 2 ** (op.exponent_bits.data - 1) - 1, precise(result)
        size = np.where(np.abs(wide) < 2.0 ** (1 - bias), 0, np.abs(wide))
        result = rounded(np.copysign(np.where(size >= 2.0 ** (bias + 1), np.inf, size), wide), element(x))
    return np.where(np.isnan(x), x, result)
