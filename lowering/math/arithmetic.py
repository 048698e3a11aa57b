"""Exact operations that LLVM lacks, leaves undefined somewhere, or turns into a library call."""

import operator
from collections.abc import Callable
from math import inf, nan

from llvmlite import ir

from xdsl_hlo.lowering import emit, machine
from xdsl_hlo.lowering.number import FLOATS, Number, fma, inlined, outlined, where


def _has_slow_extremes(x: Number, y: Number) -> bool:
    """x86's own max and min ignore NaNs and the signs of zeros. LLVM makes up for that at length."""
    return machine.architecture(x.b.module) == "x86_64" and not (x.is_constant or y.is_constant)


def minimum(x: Number, y: Number) -> Number:
    if not x.is_float:
        return x.at_most(y)
    if not _has_slow_extremes(x, y):
        return x.call("minimum", y)
    # The two differ only for NaNs and for zeros of both signs, where `or` gives NaN and -0.
    return (x.at_most(y).bits() | y.at_most(x).bits()).bits_as_float()


def maximum(x: Number, y: Number) -> Number:
    if not x.is_float:
        return x.at_least(y)
    if not _has_slow_extremes(x, y):
        return x.call("maximum", y)
    # As in `minimum`, but the sign takes `and`.
    first, second = x.at_least(y).bits(), y.at_least(x).bits()
    return (first & second | (first | second) & (x.sign_bit - 1)).bits_as_float()


def sign(x: Number) -> Number:
    if x.is_float:
        return where(abs(x) > 0, x.like(1).with_sign_of(x), x)
    return x.at_most(1).at_least(-1) if x.signed else x.at_most(1)


def _estimate_rsqrt(x: Number) -> Number:
    """AVX-512's 14 bits. Any number of lanes uses it, so that a result never depends on its place."""
    b, size = x.b, next((size for size in (4, 8) if x.lanes <= size), 16)
    type, mask = emit.vector_of(FLOATS[32], size), emit.constant(ir.IntType(max(8, size)), -1)
    estimate = emit.declare(
        b.module, f"llvm.x86.avx512.rsqrt14.ps.{32 * size}", type, [type, type, mask.type]
    )
    source = result = emit.splat(b, x.value, max(2, x.lanes))
    count = emit.lanes_of(source)
    for first in range(0, count, size):
        part = emit.shuffle(b, source, [min(first + lane, count - 1) for lane in range(size)])
        part = emit.shuffle(b, b.call(estimate, [part, part, mask]), [lane % size for lane in range(count)])
        result = emit.shuffle(b, result, [lane + count * (lane >= first) for lane in range(count)], part)
    return x.wrap(emit.shuffle(b, result, range(x.lanes)))


def _nvvm_rsqrt(x: Number) -> Number:
    """One instruction, which is within two units in the last place."""
    b, result = x.b, x.value
    callee = emit.declare(b.module, "llvm.nvvm.rsqrt.approx.ftz.f", FLOATS[32], [FLOATS[32]])
    if x.lanes == 1:
        return x.wrap(b.call(callee, [result]))
    for lane in (emit.constant(emit.I32, lane) for lane in range(x.lanes)):
        result = b.insert_element(result, b.call(callee, [b.extract_element(x.value, lane)]), lane)
    return x.wrap(result)


@inlined
def rsqrt(x: Number) -> Number:
    if x.width == 32 and machine.architecture(x.b.module) == "nvptx64":
        return _nvvm_rsqrt(x)
    if x.width == 64 or not machine.has_feature(x.b.module, "avx512vl"):
        return 1 / x.sqrt()
    # One step of Newton's method, except at zero and infinity, where the estimate is exact.
    guess = _estimate_rsqrt(x)
    error = fma(-x * guess, guess, 1)
    return where(error.is_nan(), guess, fma(guess * 0.5, error, guess))


def _quotient(x: Number, y: Number) -> Number:
    """x / y, and x where that would trap."""
    traps = y.eq(0) | (x.eq(x.sign_bit) & y.eq(-1)) if x.signed else y.eq(0)
    divisor = where(traps, 1, y)
    if x.lanes == 1 or x.width > 32 or y.is_constant:
        return x / divisor
    # There is no vector instruction for it, but floats with twice the bits get it right.
    width = 64 if x.width == 32 else 32
    quotient = x.to_float(width) / divisor.to_float(width)
    return quotient.to_integer(32, x.signed or x.width < 32).resize(x.width).as_signed(x.signed)


def divide(x: Number, y: Number) -> Number:
    return x / y if x.is_float else where(y.eq(0), -1, _quotient(x, y))


def remainder(x: Number, y: Number) -> Number:
    return fmod(x, y) if x.is_float else x - _quotient(x, y) * y


@outlined
def fmod(x: Number, y: Number) -> Number:
    """Long division, taking off nearly a mantissa's worth of the quotient in each round."""
    divisor, shift = abs(y), x.mantissa_bits
    rest = emit.Variable(x.b, where(x.is_finite() & (divisor > 0), abs(x), nan).value)
    with emit.forever(x.b) as leave_if:
        r = x.wrap(rest.get())
        goes_on = r >= divisor
        leave_if(x.b.not_(goes_on.any()))
        excess = (r.bits() - divisor.bits() - ((shift - 2) << shift)).at_least(0) & -(1 << shift)
        scaled = (divisor.bits() + excess).bits_as_float()
        quotient = (r / scaled).call("trunc")
        # The division may have rounded up to a whole number.
        quotient = where(fma(-quotient, scaled, r).has_sign_bit(), quotient - 1, quotient)
        rest.set(where(goes_on, fma(-quotient, scaled, r), r).value)
    return x.wrap(rest.get()).with_sign_of(x)


def integer_power(x: Number, y: Number) -> Number:
    """By squaring. A negative exponent gives 0, unless x is 1 or -1."""
    b = x.b
    result, square = emit.Variable(b, x.like(1).value), emit.Variable(b, x.value)
    exponent = emit.Variable(b, where(y < 0, y & 1, y).value)
    with emit.forever(b) as leave_if:
        product, factor, left = x.wrap(result.get()), x.wrap(square.get()), Number(b, exponent.get(), False)
        leave_if(b.not_(left.ne(0).any()))
        result.set(where((left & 1).eq(0), product, product * factor).value)
        square.set((factor * factor).value)
        exponent.set((left >> 1).value)
    return where((y < 0) & abs(x).ne(1), 0, x.wrap(result.get()))


def _shifted(shift: Callable[[Number, Number], Number], x: Number, y: Number) -> Number:
    if x.width == 64 and machine.architecture(x.b.module) == "nvptx64":
        # LLVM would turn the select below into PTX's own shift, which sees only 32 bits of the count.
        count = y.as_unsigned().at_most(64)
        return shift(shift(x, count >> 1), count - (count >> 1))
    return where(y.as_unsigned() < x.width, shift(x, y), 0)


def shift_left(x: Number, y: Number) -> Number:
    return _shifted(operator.lshift, x, y)


def shift_right_logical(x: Number, y: Number) -> Number:
    return _shifted(operator.rshift, x.as_unsigned(), y)


def shift_right_arithmetic(x: Number, y: Number) -> Number:
    return x.as_signed() >> y.as_unsigned().at_most(x.width - 1)


def count_leading_zeros(x: Number) -> Number:
    return x.wrap(emit.intrinsic(x.b, "ctlz", x.value, emit.constant(emit.I1, 0)))


def total_order(bits: Number) -> Number:
    """A float's bits as a signed integer in the order -NaN < -inf < -0 < 0 < inf < NaN, and back."""
    bits = bits.as_signed()
    return bits ^ ((bits >> (bits.width - 1)).as_unsigned() >> 1)


def round_off(bits: Number, dropped: int) -> Number:
    """Add what makes cutting off the low bits round to nearest, with ties to even."""
    return bits + ((bits.as_unsigned() >> dropped) & 1) + ((1 << (dropped - 1)) - 1)


def reduce_precision(x: Number, exponent_bits: int | None, mantissa_bits: int) -> Number:
    """Round the mantissa. Then what is outside a narrower exponent's normal range becomes inf or 0."""
    result, dropped = x, x.mantissa_bits - mantissa_bits
    if dropped > 0:
        result = (round_off(x.bits(), dropped) & -(1 << dropped)).bits_as_float()
    if exponent_bits is not None:
        bias, size = 2 ** (exponent_bits - 1) - 1, abs(result)
        size = where(size >= 2.0 ** (bias + 1), inf, where(size < 2.0 ** (1 - bias), 0, size))
        result = size.with_sign_of(x)
    return where(x.is_nan(), x, result)
