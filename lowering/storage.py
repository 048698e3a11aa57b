"""From the bits in which an element is stored to a number to compute with, and back.

Floats narrower than f32 compute as f32, 4-bit integers as i4, and complex numbers as two floats.
"""

from math import inf, nan

import ml_dtypes

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, machine
from xdsl_hlo.lowering.emit import IRBuilder, Value
from xdsl_hlo.lowering.math.arithmetic import round_off
from xdsl_hlo.lowering.math.complex import Complex
from xdsl_hlo.lowering.number import Number, where


def is_narrow_float(element: hlo.Element) -> bool:
    return element.kind == "float" and element.bits < 32


def unpack(b: IRBuilder, value: Value, element: hlo.Element) -> Number | Complex:
    if element.kind != "complex":
        return unpack_real(b, value, element)
    lanes = emit.lanes_of(value)
    parts = b.bitcast(value, emit.value_type(element.real, 2 * lanes))
    return Complex(*(Number(b, emit.shuffle(b, parts, range(first, 2 * lanes, 2))) for first in (0, 1)))


def unpack_real(b: IRBuilder, value: Value, element: hlo.Element) -> Number:
    x = Number(b, value, signed=element.kind == "signed")
    return _widen(x, element) if is_narrow_float(element) else x.resize(element.bits)


def pack(x: Number | Complex, element: hlo.Element) -> Value:
    if isinstance(x, Complex):
        b, lanes = x.re.b, x.re.lanes
        re, im = (part.value if lanes > 1 else emit.splat(b, part.value, 2) for part in (x.re, x.im))
        order = [lane + half * max(lanes, 2) for lane in range(lanes) for half in (0, 1)]
        return b.bitcast(emit.shuffle(b, re, order, im), emit.value_type(element, lanes))
    if is_narrow_float(element):
        return _narrow(x, element).value
    return x.as_unsigned().resize(8).value if element.bits == 4 else x.value


def convert(b: IRBuilder, value: Value, source: hlo.Element, target: hlo.Element) -> Value:
    if source is target:
        return value
    x = unpack(b, value, source)
    if target is hlo.PRED:
        return (~x.is_zero() if isinstance(x, Complex) else x.ne(0)).value
    if target.kind != "complex":
        return pack(_convert_real(x.re if isinstance(x, Complex) else x, target), target)
    if isinstance(x, Complex):
        return pack(x.resize(target.real.bits), target)
    re = _convert_real(x, target.real)
    return pack(Complex(re, re.like(0)), target)


def _convert_real(x: Number, target: hlo.Element) -> Number:
    if target.is_integer:
        return _saturate(x, target) if x.is_float else x.resize(target.bits)
    width = max(target.bits, 32)
    if not x.is_float:
        return x.to_float(width)
    return _round_to_odd(x) if x.width == 64 and target.bits < 32 else x.resize(width)


def _saturate(x: Number, target: hlo.Element) -> Number:
    """LLVM's saturating conversions go lane by lane on x86, so this one is spelled out."""
    limits = ml_dtypes.iinfo(target.dtype)
    low, high = int(limits.min), int(limits.max)
    x = where(x.is_nan(), 0, x).at_least(low)
    if target.bits < 32:
        return x.at_most(high).to_integer(32).resize(target.bits)
    return where(x >= high + 1, high, x.to_integer(target.bits, target.kind == "signed"))


def _round_to_odd(x: Number) -> Number:
    """An f64 as an f32 whose last bit tells whether anything was lost, so that it can be rounded again."""
    nearest = x.resize(32)
    size, exact_size = abs(nearest.resize(64)), abs(x)
    truncated = nearest.bits() - (size > exact_size).resize(32)
    return (truncated | size.ne(exact_size).resize(32)).bits_as_float()


def _converts_in_hardware(x: Number, element: hlo.Element) -> bool:
    module = x.b.module
    return element is hlo.F16 and (
        machine.architecture(module) != "x86_64" or machine.has_feature(module, "f16c")
    )


class _Format:
    """The layout of a narrow float."""

    def __init__(self, element: hlo.Element):
        info = ml_dtypes.finfo(element.dtype)
        self.mantissa_bits = int(info.nmant)
        self.dropped = 23 - self.mantissa_bits
        self.rebias = (126 + int(info.minexp)) << 23
        self.smallest = float(info.smallest_subnormal)
        self.nan = (1 << (element.bits - 1)) - 1
        # The code after the largest finite number: infinity, or NaN in a format without one.
        self.overflow = self.nan if element is hlo.F8E4M3FN else self.nan & -(1 << self.mantissa_bits)


def _widen(stored: Number, element: hlo.Element) -> Number:
    if _converts_in_hardware(stored, element):
        return stored.bits_as_float().resize(32)
    bits = stored.resize(32).as_signed()
    at_top = (bits << (32 - element.bits)).bits_as_float()
    if element is hlo.BF16:
        return at_top
    form = _Format(element)
    code = bits & form.nan
    size = ((code << form.dropped) + form.rebias).bits_as_float()
    size = where(code < 1 << form.mantissa_bits, code.to_float(32) * form.smallest, size)
    special = where(code.eq(form.overflow), size.like(nan if form.overflow == form.nan else inf), nan)
    return where(code >= form.overflow, special, size).with_sign_of(at_top)


def _narrow(x: Number, element: hlo.Element) -> Number:
    if _converts_in_hardware(x, element):
        return x.resize(16).bits()
    bits = x.bits().as_unsigned()
    if element is hlo.BF16:
        return (where(x.is_nan(), bits | 1 << 22, round_off(bits, 16)) >> 16).resize(16)
    form, size = _Format(element), abs(x)
    normal = ((round_off(size.bits(), form.dropped) - form.rebias) >> form.dropped).at_most(form.overflow)
    # In the sum with this, the last bit has the value of the smallest subnormal.
    shifter = size.like(form.smallest * 2**23)
    code = where(
        size < form.smallest * 2**form.mantissa_bits, (size + shifter).bits() - shifter.bits(), normal
    )
    code = where(x.is_nan(), form.overflow | 1 << (form.mantissa_bits - 1), code)
    return (code | (bits >> 31 << (element.bits - 1))).resize(element.bits)
