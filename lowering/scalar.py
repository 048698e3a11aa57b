"""What each elementwise op computes, for any number of lanes and for every back end.

Nothing here traps, calls a library or gives poison, whatever a lane holds.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import ml_dtypes

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, machine
from xdsl_hlo.lowering.emit import IRBuilder, Value
from xdsl_hlo.lowering.math import arithmetic, complex, exponential, logarithm, trigonometric
from xdsl_hlo.lowering.number import Number
from xdsl_hlo.lowering.storage import convert, is_narrow_float, pack, unpack, unpack_real

__all__ = ["apply", "binary", "call_scalar", "convert", "evaluate_scalars"]

Formula: TypeAlias = Callable[..., Any]


def _fusible(integer: str, floating: str, pred: str = "") -> Formula:
    """Arithmetic whose float form may become part of a fused multiply-add."""

    def formula(x: Number, y: Number) -> Number:
        if x.is_float:
            return x.wrap(getattr(x.b, floating)(x.value, y.value, flags=["contract"]))
        return x.wrap(getattr(x.b, pred if x.width == 1 else integer)(x.value, y.value))

    return formula


def _intrinsic(name: str) -> Formula:
    return lambda x: x.call(name)


def _power(x: Number, y: Number) -> Number:
    return logarithm.power(x, y) if x.is_float else arithmetic.integer_power(x, y)


def _clamp(module: Any) -> Formula:
    return lambda low, x, high: module.minimum(module.maximum(low, x), high)


# For each op, its formula on real numbers and, if it takes them, on complex ones.
_FORMULAS: dict[type[hlo.Instruction], tuple[Formula, ...]] = {
    hlo.AbsOp: (abs, abs),
    hlo.RealOp: (lambda x: x, lambda z: z.re),
    hlo.ImagOp: (lambda x: x.like(0), lambda z: z.im),
    hlo.ComplexOp: (complex.Complex,),
    hlo.NegateOp: (operator.neg, operator.neg),
    hlo.SignOp: (arithmetic.sign, complex.sign),
    hlo.IsFiniteOp: (Number.is_finite,),
    hlo.FloorOp: (_intrinsic("floor"),),
    hlo.CeilOp: (_intrinsic("ceil"),),
    hlo.RoundNearestAfzOp: (_intrinsic("round"),),
    hlo.RoundNearestEvenOp: (_intrinsic("roundeven"),),
    hlo.AddOp: (_fusible("add", "fadd", "or_"), operator.add),
    hlo.SubtractOp: (_fusible("sub", "fsub"), operator.sub),
    hlo.MultiplyOp: (_fusible("mul", "fmul", "and_"), operator.mul),
    hlo.DivideOp: (arithmetic.divide, operator.truediv),
    hlo.RemainderOp: (arithmetic.remainder,),
    hlo.MaximumOp: (arithmetic.maximum, complex.maximum),
    hlo.MinimumOp: (arithmetic.minimum, complex.minimum),
    hlo.ClampOp: (_clamp(arithmetic), _clamp(complex)),
    hlo.NotOp: (operator.invert,),
    hlo.AndOp: (operator.and_,),
    hlo.OrOp: (operator.or_,),
    hlo.XorOp: (operator.xor,),
    hlo.PopcntOp: (_intrinsic("ctpop"),),
    hlo.CountLeadingZerosOp: (arithmetic.count_leading_zeros,),
    hlo.ShiftLeftOp: (arithmetic.shift_left,),
    hlo.ShiftRightLogicalOp: (arithmetic.shift_right_logical,),
    hlo.ShiftRightArithmeticOp: (arithmetic.shift_right_arithmetic,),
    hlo.SqrtOp: (Number.sqrt, complex.sqrt),
    hlo.RsqrtOp: (arithmetic.rsqrt, complex.rsqrt),
    hlo.CbrtOp: (logarithm.cbrt,),
    hlo.PowerOp: (_power, complex.power),
    hlo.ExponentialOp: (exponential.exp, complex.exp),
    hlo.ExponentialMinusOneOp: (exponential.expm1, complex.expm1),
    hlo.LogisticOp: (exponential.logistic, complex.logistic),
    hlo.ErfOp: (exponential.erf,),
    hlo.LogOp: (logarithm.log, complex.log),
    hlo.LogPlusOneOp: (logarithm.log1p, complex.log1p),
    hlo.SineOp: (trigonometric.sin, complex.sin),
    hlo.CosineOp: (trigonometric.cos, complex.cos),
    hlo.TanOp: (trigonometric.tan, complex.tan),
    hlo.AsinOp: (trigonometric.asin, complex.asin),
    hlo.AcosOp: (trigonometric.acos, complex.acos),
    hlo.Atan2Op: (trigonometric.atan2, complex.atan2),
    hlo.SinhOp: (exponential.sinh, complex.sinh),
    hlo.CoshOp: (exponential.cosh, complex.cosh),
    hlo.TanhOp: (exponential.tanh, complex.tanh),
    hlo.AsinhOp: (logarithm.asinh, complex.asinh),
    hlo.AcoshOp: (logarithm.acosh, complex.acosh),
    hlo.AtanhOp: (logarithm.atanh, complex.atanh),
}

_COMPARISONS: dict[str, Formula] = {
    "EQ": lambda x, y: x.eq(y),
    "NE": lambda x, y: x.ne(y),
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def apply(b: IRBuilder, op: hlo.Instruction, args: Sequence[Value]) -> Value:
    """An elementwise op, or a bitcast-convert between types of one width, on values with equal lanes."""
    source, target = op.inputs[-1].shape.element, op.shape.element
    match op:
        case hlo.SelectOp():
            return b.select(*args)
        case hlo.ConvertOp():
            return convert(b, args[0], source, target)
        case hlo.BitcastConvertOp() | hlo.BitcastOp():
            return b.bitcast(args[0], emit.value_type(target, emit.lanes_of(args[0])))
        case hlo.CompareOp(is_total_order=True):
            keys = (arithmetic.total_order(Number(b, x).bits()) for x in args)
            return _COMPARISONS[op.direction.data](*keys).value
        case hlo.CompareOp():
            return _COMPARISONS[op.direction.data](*(unpack(b, x, source) for x in args)).value
        case hlo.ReducePrecisionOp():
            return _reduce_precision(b, op, args[0])
        case hlo.NegateOp() | hlo.AbsOp() if _changes_sign_as_bits(b, source):
            x = Number(b, args[0]).bits()
            changed = x ^ x.sign_bit if isinstance(op, hlo.NegateOp) else x & (x.sign_bit - 1)
            return b.bitcast(changed.value, args[0].type)
    return _compute(b, type(op), args, source, target)


def _changes_sign_as_bits(b: IRBuilder, element: hlo.Element) -> bool:
    """A GPU's own negation and absolute value give a NaN any sign."""
    return is_narrow_float(element) or (
        element.kind == "float" and machine.architecture(b.module) == "nvptx64"
    )


def binary(b: IRBuilder, kind: type[hlo.Binary], element: hlo.Element, x: Value, y: Value) -> Value:
    """An op without properties whose result has its operands' type."""
    return _compute(b, kind, (x, y), element, element)


def _compute(
    b: IRBuilder, kind: type[hlo.Instruction], args: Sequence[Value], source: hlo.Element, target: hlo.Element
) -> Value:
    formula = _FORMULAS[kind][source.kind == "complex"]
    return pack(formula(*(unpack(b, x, source) for x in args)), target)


def _reduce_precision(b: IRBuilder, op: hlo.ReducePrecisionOp, value: Value) -> Value:
    element, exponent_bits, mantissa_bits = op.shape.element, op.exponent_bits.data, op.mantissa_bits.data
    x, own = unpack_real(b, value, element), ml_dtypes.finfo(element.dtype)
    if mantissa_bits < own.nmant and is_narrow_float(element) and element is not hlo.BF16:
        # Its subnormals are normal in f32, where they would keep too many bits. So round what is stored.
        dropped = int(own.nmant) - mantissa_bits
        rounded = arithmetic.round_off(Number(b, value), dropped) & -(1 << dropped)
        x = unpack_real(b, b.select(x.is_nan().value, value, rounded.value), element)
    narrower = exponent_bits if exponent_bits < own.nexp else None
    return pack(arithmetic.reduce_precision(x, narrower, mantissa_bits), element)


def call_scalar(b: IRBuilder, computation: hlo.ComputationOp, args: Sequence[Value]) -> list[Value]:
    """Inline a scalar computation in each lane. Arguments and results are lists of leaves."""
    known: dict[hlo.Instruction, list[Value]] = {}
    first = 0
    for parameter in computation.parameters:
        count = len(parameter.any_shape.leaves)
        known[parameter], first = list(args[first : first + count]), first + count
    evaluate_scalars(b, computation.instructions, known, emit.lanes_of(args[0]) if args else 1)
    return known[computation.root]


def evaluate_scalars(
    b: IRBuilder,
    instructions: Sequence[hlo.Instruction],
    known: dict[hlo.Instruction, list[Value]],
    lanes: int,
) -> None:
    """Add to `known` the leaves of each of these instructions of a scalar computation."""
    for op in instructions:
        if op not in known:
            leaves = _scalar_instruction(b, op, [leaf for x in op.inputs for leaf in known[x]], lanes)
            known[op] = [emit.splat(b, leaf, lanes) for leaf in leaves]


def _scalar_instruction(b: IRBuilder, op: hlo.Instruction, args: list[Value], lanes: int) -> list[Value]:
    if all(leaf.size == 1 for x in (op, *op.inputs) for leaf in x.any_shape.leaves):
        match op:
            case hlo.ConstantOp():
                return [emit.literal(op.shape.element, op.array().tobytes(), lanes)]
            case hlo.Elementwise() | hlo.BitcastConvertOp() | hlo.BitcastOp():
                return [apply(b, op, args)]
            case hlo.ReshapeOp() | hlo.BroadcastOp() | hlo.CopyOp() | hlo.TupleOp() | hlo.OptBarrierOp():
                return args
            case hlo.GetTupleElementOp() if isinstance(shape := op.inputs[0].any_shape, hlo.TupleShape):
                return args[shape.leaf_range(op.index.data)]
            case hlo.CallOp() | hlo.FusionOp() | hlo.MapOp():
                return call_scalar(b, op.callees()[0], args)
    raise hlo.HloError(
        f"{op.opcode()} %{op.id} in @{op.computation.id} cannot be compiled: "
        "reducers, comparators and mapped functions may only use elementwise ops on single elements"
    )
