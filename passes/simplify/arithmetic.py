"""Identities of elementwise ops. None hides an overflow or a NaN, or changes the sign of a zero."""

import math

import ml_dtypes

from xdsl_hlo.analysis.loops import integer_limits
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.simplify.patterns import (
    is_identity,
    is_positive_zero,
    is_unsigned,
    number,
    splat,
    used_only_by,
)
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep

ARITHMETIC = Rules()

# Each multiplication rounds, so longer chains would be less accurate than `power` is.
MAX_EXPONENT = 4


def _either_order(op: hlo.Instruction) -> list[tuple[hlo.Instruction, hlo.Instruction]]:
    x, y = op.inputs
    return [(x, y), (y, x)]


@ARITHMETIC.on(*hlo.COMBINERS.values())
def neutral_operand(b: Sweep, op: hlo.Binary) -> Rewritten:
    # x * 1 = x + -0.0 = maximum(x, -inf) = x & true = x
    return next((x for x, y in _either_order(op) if is_identity(y, type(op))), None)


@ARITHMETIC.on(hlo.AddOp)
def add_zero(b: Sweep, op: hlo.AddOp) -> Rewritten:
    # x + 0.0 = x, where x cannot be -0.0
    for x, zero in _either_order(op) if op.shape.element.kind == "float" else ():
        if is_positive_zero(zero):
            is_sum = isinstance(x, hlo.AddOp | hlo.ReduceOp) and any(map(is_positive_zero, x.inputs))
            from_zero = is_sum and all(hlo.simple_combiner(c) is hlo.AddOp for c in x.callees())
            return x if from_zero or is_unsigned(x) else None
    return None


@ARITHMETIC.on(hlo.SubtractOp, hlo.Shift)
def zero_on_the_right(b: Sweep, op: hlo.Binary) -> Rewritten:
    # x - 0 = x << 0 = x
    return op.inputs[0] if is_positive_zero(op.inputs[1]) else None


@ARITHMETIC.on(hlo.MultiplyOp, hlo.AndOp, hlo.OrOp)
def absorbing_operand(b: Sweep, op: hlo.Binary) -> Rewritten:
    # x * 0 = x & 0 = 0 and x | true = true, but not for floats
    if op.shape.element.kind not in hlo.BITS:
        return None
    opposite = hlo.AndOp if isinstance(op, hlo.OrOp) else hlo.OrOp
    return next((x for x in op.inputs if is_identity(x, opposite)), None)


@ARITHMETIC.on(hlo.MaximumOp, hlo.MinimumOp, hlo.Bitwise, hlo.SubtractOp)
def equal_operands(b: Sweep, op: hlo.Binary) -> Rewritten:
    x, y = op.inputs
    if x is not y:
        return None
    if isinstance(op, hlo.XorOp | hlo.SubtractOp):  # x - x = 0, unless x can be infinite
        return b.full(op.shape, 0) if op.shape.element.kind in hlo.BITS else None
    return x  # maximum(x, x) = x & x = x


@ARITHMETIC.on(hlo.NegateOp, hlo.NotOp)
def double_negation(b: Sweep, op: hlo.Unary) -> Rewritten:
    # -(-x) = x
    (inner,) = op.inputs
    return inner.inputs[0] if type(inner) is type(op) else None


@ARITHMETIC.on(hlo.AddOp, hlo.SubtractOp, hlo.MultiplyOp)
def negated_operand(b: Sweep, op: hlo.Binary) -> Rewritten:
    for x, y in _either_order(op)[: 1 if isinstance(op, hlo.SubtractOp) else 2]:
        if not isinstance(y, hlo.NegateOp):
            continue
        if not isinstance(op, hlo.MultiplyOp):  # x + -y = x - y, and x - -y = x + y
            return b(hlo.SubtractOp if isinstance(op, hlo.AddOp) else hlo.AddOp, x, y.inputs[0])
        if isinstance(x, hlo.NegateOp) or splat(x):  # -x * -y = x * y, and c * -y = -c * y
            return b(hlo.MultiplyOp, y.inputs[0], b(hlo.NegateOp, x))
    return None


@ARITHMETIC.on(hlo.AbsOp)
def needless_abs(b: Sweep, op: hlo.AbsOp) -> Rewritten:
    (x,) = op.inputs
    if isinstance(x, hlo.NegateOp) and x.shape.element.kind != "unsigned":  # |-x| = |x|
        return b(hlo.AbsOp, x.inputs[0])
    return x if isinstance(x, hlo.AbsOp) else None  # ||x|| = |x|


def _is_uniform(op: hlo.Instruction) -> bool:
    return splat(op) is not None or (isinstance(op, hlo.BroadcastOp) and not op.dimensions.data)


@ARITHMETIC.on(hlo.AddOp, hlo.MultiplyOp, hlo.Bitwise)
def gather_scalars(b: Sweep, op: hlo.Binary) -> Rewritten:
    # (x + s) + t = x + (s + t), for integers
    for inner, t in _either_order(op) if op.shape.element.is_integer else ():
        if type(inner) is type(op) and _is_uniform(t) and used_only_by(inner, op):
            for x, s in _either_order(inner):
                if _is_uniform(s):
                    return b(type(op), x, b(type(op), s, t))
    return None


@ARITHMETIC.on(hlo.DivideOp)
def divide_by_constant(b: Sweep, op: hlo.DivideOp) -> Rewritten:
    # x / c = x * (1 / c), where both constants are normal numbers
    (x, y), element = op.inputs, op.shape.element
    divisor = number(y)
    if divisor == 1 and element.kind != "complex":
        return x
    if divisor is None or element.kind != "float" or element.bits < 16:
        return None
    smallest = float(ml_dtypes.finfo(element.dtype).smallest_normal)
    if not smallest <= abs(divisor) <= 1 / smallest:
        return None
    return b(hlo.MultiplyOp, x, b.full(op.shape, 1 / divisor))


@ARITHMETIC.on(hlo.PowerOp)
def constant_exponent(b: Sweep, op: hlo.PowerOp) -> Rewritten:
    x, exponent, element = op.inputs[0], number(op.inputs[1]), op.shape.element
    if exponent is None or element.kind == "complex":
        return None
    is_precise = element in (hlo.F32, hlo.F64)
    if exponent in (0.5, -0.5) or (is_precise and exponent in (1.5, -1.5)):
        return _half_power(b, x, exponent)
    if element.is_integer:
        lowest, highest = 0, MAX_EXPONENT
    else:
        lowest, highest = (-MAX_EXPONENT, MAX_EXPONENT) if is_precise else (-1, 2)
    return _whole_power(b, x, int(exponent)) if exponent in range(lowest, highest + 1) else None


def _whole_power(b: Sweep, x: hlo.Instruction, exponent: int) -> hlo.Instruction:
    if exponent < 0:  # Inverting first, no step overflows unless the result does.
        return _whole_power(b, b(hlo.DivideOp, b.full(x.shape, 1), x), -exponent)
    if exponent < 2:
        return x if exponent else b.full(x.shape, 1)
    half = exponent // 2
    return b(hlo.MultiplyOp, _whole_power(b, x, exponent - half), _whole_power(b, x, half))


def _half_power(b: Sweep, x: hlo.Instruction, exponent: float) -> Rewritten:
    if x.shape.element.bits < 16:
        return None
    if not is_unsigned(x):  # Unlike a root, a power treats -0.0 and -inf as it does 0.0 and inf.
        is_lowest = b.compare(x, "EQ", b.full(x.shape, -math.inf))
        x = b(hlo.SelectOp, is_lowest, b.full(x.shape, math.inf), b(hlo.AddOp, x, b.full(x.shape, 0)))
    if exponent < 0:
        return _whole_power(b, b(hlo.RsqrtOp, x), int(-2 * exponent))
    return b(hlo.SqrtOp, x) if exponent == 0.5 else b(hlo.MultiplyOp, x, b(hlo.SqrtOp, x))


def _holds_all_of(wide: hlo.Element, narrow: hlo.Element) -> bool:
    if wide.is_integer and narrow.kind in hlo.BITS:
        (low, high), (lowest, highest) = integer_limits(narrow), integer_limits(wide)
        return lowest <= low and high <= highest
    return wide in (hlo.F32, hlo.F64) and narrow.kind == "float" and narrow.bits < wide.bits


@ARITHMETIC.on(hlo.ConvertOp, hlo.BitcastConvertOp)
def same_type(b: Sweep, op: hlo.Instruction) -> Rewritten:
    return op.inputs[0] if op.inputs[0].shape == op.shape else None


@ARITHMETIC.on(hlo.ConvertOp)
def convert_twice(b: Sweep, op: hlo.ConvertOp) -> Rewritten:
    # convert(convert(x)) = convert(x), where the first loses nothing
    match op.inputs:
        case [hlo.ConvertOp(inputs=[x]) as wide] if _holds_all_of(wide.shape.element, x.shape.element):
            return b.convert(x, op.shape.element)
    return None


@ARITHMETIC.on(hlo.ConvertOp)
def truncate_early(b: Sweep, op: hlo.ConvertOp) -> Rewritten:
    # The low bits of a sum or a product need only the low bits of its operands.
    (x,), element = op.inputs, op.shape.element
    if not (element.is_integer and x.shape.element.is_integer and 32 <= element.bits < x.shape.element.bits):
        return None
    if isinstance(x, hlo.IotaOp) and x.shape.size <= integer_limits(element)[1]:
        return b.iota(x.shape.dims, x.iota_dimension.data, element)
    is_ring = isinstance(x, hlo.AddOp | hlo.SubtractOp | hlo.MultiplyOp)
    if is_ring and all(isinstance(y, hlo.BroadcastOp | hlo.IotaOp) for y in x.inputs):
        return b(type(x), *(b.convert(y, element) for y in x.inputs))
    return None


@ARITHMETIC.on(hlo.SelectOp)
def known_choice(b: Sweep, op: hlo.SelectOp) -> Rewritten:
    condition, x, y = op.inputs
    if (chosen := number(condition)) is not None or x is y:  # select(true, x, y) = select(p, x, x) = x
        return x if chosen else y
    if isinstance(condition, hlo.NotOp):  # select(not p, x, y) = select(p, y, x)
        return b(hlo.SelectOp, condition.inputs[0], y, x)
    if condition.shape == op.shape and number(y) is False:  # select(p, x, false) = p & x
        return b(hlo.AndOp, condition, x)
    return None


@ARITHMETIC.on(hlo.CompareOp)
def known_comparison(b: Sweep, op: hlo.CompareOp) -> Rewritten:
    # i < 0 is false for a counter that starts at 0
    x, y = op.inputs
    if not x.shape.element.is_integer or (op.type and op.type.data.lower() != x.shape.element.kind):
        return None
    (x_low, x_high), (y_low, y_high) = b.ranges.of(x), b.ranges.of(y)
    low, high = (0, 0) if x is y else (x_low - y_high, x_high - y_low)
    signs = range(max(-1, min(low, 1)), max(-1, min(high, 1)) + 1)
    true_for = {"LT": (-1,), "LE": (-1, 0), "EQ": (0,), "NE": (-1, 1), "GE": (0, 1), "GT": (1,)}
    outcomes = {sign in true_for[op.direction.data] for sign in signs}
    return b.full(op.shape, outcomes.pop()) if len(outcomes) == 1 else None


@ARITHMETIC.on(hlo.ShiftRightLogicalOp, hlo.DivideOp)
def known_integer(b: Sweep, op: hlo.Binary) -> Rewritten:
    # iota >> 32 = 0
    if not op.shape.element.is_integer:
        return None
    low, high = b.ranges.of(op)
    return b.full(op.shape, low) if low == high else None


@ARITHMETIC.on(hlo.MaximumOp, hlo.MinimumOp, hlo.ClampOp)
def bound_never_reached(b: Sweep, op: hlo.Instruction) -> Rewritten:
    # maximum(i, 0) = clamp(0, i, n) = i for a counter from 0 to n
    def is_below(x: hlo.Instruction, y: hlo.Instruction) -> bool:
        return b.ranges.of(x)[1] <= b.ranges.of(y)[0]

    if not op.shape.element.is_integer:
        return None
    if isinstance(op, hlo.ClampOp):
        low, x, high = op.inputs
        return x if is_below(low, x) and is_below(x, high) else None
    for x, y in _either_order(op):
        if is_below(x, y):
            return y if isinstance(op, hlo.MaximumOp) else x
    return None
