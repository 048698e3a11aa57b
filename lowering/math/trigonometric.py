"""sin, cos, tan and their inverses.

Subtracting a multiple of pi in three parts is accurate for moderate arguments. Beyond those, a
rarely taken branch multiplies by the relevant bits of 1 / (2 pi) in integers, lane by lane.
"""

import math
from collections.abc import Callable
from fractions import Fraction

from llvmlite import ir

from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.math import coefficients
from xdsl_hlo.lowering.math.constants import PI, split
from xdsl_hlo.lowering.math.exponential import nearest_whole, odd_polynomial
from xdsl_hlo.lowering.number import Number, fma, function, inlined, multiply_add, outlined, where

_MODERATE = {32: 2.0**17, 64: 2.0**38}
_WINDOW = 192  # bits of 1 / (2 pi) that matter to one argument
_TABLE_BITS = 1176  # bits of it that matter to any

_rare = function("noinline", "cold")


def _subtract_multiple(x: Number, n: Number, period: Fraction) -> Number:
    for part in split(period, x.width, 3):
        x = fma(n, -part, x)
    return x


def _small_sine(r: Number) -> Number:
    """Rounding could take it past 1, and a later acos or sqrt(1 - x^2) to NaN."""
    return odd_polynomial(r, coefficients.SIN).at_most(1).at_least(-1)


def _flip(x: Number, sign: Number) -> Number:
    """-x where the top bit of `sign` is set."""
    return (x.bits() ^ (sign & x.sign_bit)).bits_as_float()


def _turns(x: Number) -> Number:
    """The fraction of |x| / (2 pi) in fixed point, for one large f64."""
    b, name = x.b, "math.inverse_two_pi"
    if name not in b.module.globals:
        data = bytearray(int(2**_TABLE_BITS / (2 * PI)).to_bytes(_TABLE_BITS // 8 + 16, "little"))
        table: emit.Value = ir.GlobalVariable(b.module, ir.ArrayType(emit.I8, len(data)), name)
        table.initializer = ir.Constant(table.value_type, data)
        table.linkage, table.global_constant, table.type = "internal", True, emit.POINTER
    bits = abs(x).bits()
    mantissa, exponent = bits & (2**52 - 1) | 2**52, (bits >> 52).at_least(x.bias) - (x.bias + 52)
    # Higher bits of the table only add whole turns. The window starts at a byte; the mantissa shifts to suit.
    lowest_bit = (_TABLE_BITS - _WINDOW) - exponent
    start = b.gep(b.module.globals[name], [((lowest_bit + 7) >> 3).value], source_etype=emit.I8)
    window = Number(b, b.load(start, typ=ir.IntType(_WINDOW), align=1))
    return (mantissa << (-lowest_bit & 7)).as_unsigned().resize(_WINDOW) * window


@_rare
def _far_sine(x: Number, quarter_turns: Number) -> Number:
    """sin(|x| + quarter_turns * pi / 2) for one large f64."""
    turns = _turns(x) + (quarter_turns.resize(_WINDOW) << (_WINDOW - 2))
    half_turns = (turns << 1).as_signed()  # from the nearest multiple of pi
    pieces = [(half_turns >> (_WINDOW - 43 * k)).resize(64) for k in (1, 2, 3)]
    pieces[1:] = [piece & (2**43 - 1) for piece in pieces[1:]]
    high, middle, low = (piece.to_float(64) * 2.0 ** (-43 * k) for k, piece in enumerate(pieces, 1))
    total = high + middle
    pi, pi_low = split(PI, 64, 2)
    r = fma(total, pi, fma(total, pi_low, ((high - total) + middle + low) * pi))
    sign = (turns >> (_WINDOW - 64)).resize(64) + 2**62
    return _flip(_small_sine(r), sign) + (x - x)


def _by_lane(x: Number, formula: Callable[[Number], Number]) -> Number:
    """Apply a formula for one f64 to each lane."""
    b = x.b
    if x.lanes == 1:
        return formula(x.resize(64)).resize(x.width)
    result = emit.Variable(b, x.value)
    with emit.loop(b, 0, x.lanes) as lane:
        one = _by_lane(Number(b, b.extract_element(x.value, lane)), formula)
        result.set(b.insert_element(result.get(), one.value, lane))
    return x.wrap(result.get())


def _sine_of_size(x: Number, quarter_turns: int) -> Number:
    return _far_sine(x, Number(x.b, emit.i64(quarter_turns)))


def _is_far(x: Number) -> Number:
    return abs(x) > _MODERATE[x.width]


@_rare
def _mend_sin(x: Number, near: Number) -> Number:
    return where(_is_far(x), _flip(_by_lane(x, lambda a: _sine_of_size(a, 0)), x.bits()), near)


@_rare
def _mend_cos(x: Number, near: Number) -> Number:
    return where(_is_far(x), _by_lane(x, lambda a: _sine_of_size(a, 1)), near)


@_rare
def _mend_tan(x: Number, near: Number) -> Number:
    far = _by_lane(x, lambda a: _sine_of_size(a, 0) / _sine_of_size(a, 1))
    return where(_is_far(x), _flip(far, x.bits()), near)


def _mend_if_far(x: Number, near: Number, mend: Callable[[Number, Number], Number]) -> Number:
    result = emit.Variable(x.b, near.value)
    with x.b.if_then(_is_far(x).any(), likely=False):
        result.set(mend(x, near).value)
    return x.wrap(result.get())


@inlined
def sin(x: Number) -> Number:
    a = abs(x)
    n, parity = nearest_whole(a, 1 / math.pi)
    size = _small_sine(_subtract_multiple(a, n, PI))
    return _mend_if_far(x, _flip(size, (parity << (x.width - 1)) ^ x.bits()), _mend_sin)


@inlined
def cos(x: Number) -> Number:
    """cos(x) = (-1)^n sin(x - (n - 1/2) pi)."""
    a = abs(x)
    n, parity = nearest_whole(multiply_add(a, 1 / math.pi, 0.5), 1)
    size = _small_sine(_subtract_multiple(a, n - 0.5, PI))
    # The polynomial is at its least accurate around cos(0), which had better be exact.
    near = where(a < 2.0 ** -(x.mantissa_bits // 2 + 2), 1, _flip(size, parity << (x.width - 1)))
    return _mend_if_far(x, near, _mend_cos)


@outlined
def tan(x: Number) -> Number:
    a = abs(x)
    n, parity = nearest_whole(a, 2 / math.pi)
    size = odd_polynomial(_subtract_multiple(a, n, PI / 2), coefficients.TAN)
    return _mend_if_far(x, _flip(where((parity & 1).eq(0), size, -1 / size), x.bits()), _mend_tan)


def _angle_minus(angle: Fraction, x: Number) -> Number:
    high, low = split(angle, x.width, 2)
    return high - (x - low)


def _small_asin(a: Number) -> Number:
    """asin(a) up to a half, and above that acos(a) / 2 = asin(sqrt((1 - a) / 2))."""
    return odd_polynomial(where(a > 0.5, multiply_add(a, -0.5, 0.5).sqrt(), a), coefficients.ASIN)


@outlined
def asin(x: Number) -> Number:
    a = abs(x)
    small = _small_asin(a)
    return where(a > 0.5, _angle_minus(PI / 2, small + small), small).with_sign_of(x)


@outlined
def acos(x: Number) -> Number:
    a = abs(x)
    small = _small_asin(a)
    outer = where(x < 0, _angle_minus(PI, small + small), small + small)
    return where(a > 0.5, outer, _angle_minus(PI / 2, small.with_sign_of(x)))


@outlined
def atan2(y: Number, x: Number) -> Number:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = where(is_steep, run, rise) / where(is_steep, rise, run)
    # 0 / 0 and inf / inf stand for angles too.
    ratio = where(rise.eq(run), where(run.eq(0), x.like(0), 1), ratio)
    angle = odd_polynomial(ratio, coefficients.ATAN)
    flat = where(x.has_sign_bit(), _angle_minus(PI, angle), angle)
    return where(is_steep, _angle_minus(PI / 2, angle.with_sign_of(x)), flat).with_sign_of(y)
