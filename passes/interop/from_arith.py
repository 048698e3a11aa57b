"""The arith and math dialects as HLO's elementwise ops. A scalar is an array of rank 0."""

from collections.abc import Callable, Sequence
from math import log
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith, builtin, math
from xdsl.ir import Operation

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.interop.common import FLOAT_OPS, INTEGER_OPS, array_shape

Value = hlo.Instruction

_SAME: dict[type, type[hlo.Instruction]] = {
    **{theirs: ours for ours, theirs in FLOAT_OPS.items()},
    **{theirs: ours for ours, pair in INTEGER_OPS.items() for theirs in pair},
    math.AbsIOp: hlo.AbsOp,
    math.IPowIOp: hlo.PowerOp,
}
_CASTS = (
    *(arith.ExtFOp, arith.TruncFOp, arith.FPToSIOp, arith.SIToFPOp, arith.FPToUIOp, arith.UIToFPOp),
    *(arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp, arith.IndexCastOp),
)
# The ops that read their integers as unsigned.
_UNSIGNED = (
    *(arith.DivUIOp, arith.CeilDivUIOp, arith.RemUIOp, arith.MaxUIOp, arith.MinUIOp, arith.ShRUIOp),
    *(arith.ExtUIOp, arith.UIToFPOp),
)
# What xDSL's parser makes of f32 infinities and NaNs in a dense attribute: their bits, as a number.
_MISREAD = (0x7F800000, 0xFF800000, 0x7FC00000, 0xFFC00000)


def constant(b: hlo.Builder, op: arith.ConstantOp) -> Value:
    shape, value = array_shape(op.result.type), op.value
    element = shape.element
    if isinstance(value, builtin.FloatAttr | builtin.IntegerAttr):
        return b.constant(np.array(value.value.data).astype(element.dtype))
    if not isinstance(value, builtin.DenseIntOrFPElementsAttr):
        raise hlo.HloError("its value is stored outside the module")
    # Predicates and 4-bit integers are stored sign-extended to a byte.
    stored = np.int8 if element.bits < 8 else element.dtype
    array = np.frombuffer(value.data.data, stored).astype(element.dtype)
    if element is hlo.F32 and np.isin(array, _MISREAD).any():
        raise hlo.HloError(
            "xDSL's parser seems to have read a hexadecimal infinity or NaN as an integer; "
            "read the text with hlo-opt or xdsl_hlo.parse"
        )
    if array.size and array.tobytes() == array[:1].tobytes() * array.size:
        return b.full(shape, array[0])
    return b.constant(array.reshape(shape.dims))


def _read_as(b: hlo.Builder, x: Value, unsigned: bool) -> Value:
    """An integer with the sign that an op takes it to have. With a sign, true is -1."""
    element = x.shape.element
    if element is hlo.PRED:
        return b.convert(x, hlo.U8) if unsigned else b(hlo.NegateOp, b.convert(x, hlo.S8))
    return b.convert(x, hlo.ELEMENTS[f"{'su'[unsigned]}{element.bits}"]) if element.is_integer else x


def _store_as(b: hlo.Builder, x: Value, element: hlo.Element) -> Value:
    """An i1 keeps the lowest bit, where HLO's convert would compare with zero."""
    if element is hlo.PRED and x.shape.element is not hlo.PRED:
        x = b.convert(x, hlo.S8)
        x = b(hlo.AndOp, x, b.full(x.shape, 1))
    return b.convert(x, element)


def _compare_floats(b: hlo.Builder, predicate: str, x: Value, y: Value) -> Value:
    if predicate in ("true", "false"):
        return b.full(x.shape.with_element(hlo.PRED), predicate == "true")
    if predicate == "ord":
        return b(hlo.AndOp, b.compare(x, "EQ", x), b.compare(y, "EQ", y))
    if predicate == "one":
        return b(hlo.OrOp, b.compare(x, "LT", y), b.compare(x, "GT", y))
    if predicate == "une" or predicate[0] == "o":
        return b.compare(x, predicate[1:].upper(), y)
    opposite = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord"}
    return b(hlo.NotOp, _compare_floats(b, opposite[predicate], x, y))


def _skipping_nan(b: hlo.Builder, kind: hlo.Combiner, x: Value, y: Value) -> Value:
    unless_x = b(hlo.SelectOp, b.compare(x, "NE", x), y, b(kind, x, y))
    return b(hlo.SelectOp, b.compare(y, "NE", y), x, unless_x)


def rounded_quotient(b: hlo.Builder, x: Value, y: Value, up: bool) -> Value:
    """Division truncates, so a step is due where something remains on the side that we round to."""
    zero, rest = b.full(x.shape, 0), b(hlo.RemainderOp, x, y)
    on_that_side = b.compare(b.compare(rest, "LT", zero), "EQ" if up else "NE", b.compare(y, "LT", zero))
    step = b.convert(b(hlo.AndOp, b.compare(rest, "NE", zero), on_that_side), x.shape.element)
    return b(hlo.AddOp if up else hlo.SubtractOp, b(hlo.DivideOp, x, y), step)


def _copy_sign(b: hlo.Builder, x: Value, y: Value) -> Value:
    bits = b(hlo.BitcastConvertOp, y, shape=y.shape.with_element(hlo.ELEMENTS[f"s{y.shape.element.bits}"]))
    size = b(hlo.AbsOp, x)
    return b(hlo.SelectOp, b.compare(bits, "LT", b.full(bits.shape, 0)), b(hlo.NegateOp, size), size)


def _trailing_zeros(b: hlo.Builder, x: Value) -> Value:
    return b(hlo.PopcntOp, b(hlo.AndOp, b(hlo.NotOp, x), b(hlo.SubtractOp, x, b.full(x.shape, 1))))


_FORMULAS: dict[type, Callable[..., Value]] = {
    **dict.fromkeys(_CASTS, lambda b, x: x),
    arith.CeilDivSIOp: lambda b, x, y: rounded_quotient(b, x, y, up=True),
    arith.CeilDivUIOp: lambda b, x, y: rounded_quotient(b, x, y, up=True),
    arith.FloorDivSIOp: lambda b, x, y: rounded_quotient(b, x, y, up=False),
    arith.MaxnumfOp: lambda b, x, y: _skipping_nan(b, hlo.MaximumOp, x, y),
    arith.MinnumfOp: lambda b, x, y: _skipping_nan(b, hlo.MinimumOp, x, y),
    math.AtanOp: lambda b, x: b(hlo.Atan2Op, x, b.full(x.shape, 1)),
    math.CopySignOp: _copy_sign,
    math.CountTrailingZerosOp: _trailing_zeros,
    math.Exp2Op: lambda b, x: b(hlo.PowerOp, b.full(x.shape, 2), x),
    math.FmaOp: lambda b, x, y, z: b(hlo.AddOp, b(hlo.MultiplyOp, x, y), z),
    math.FPowIOp: lambda b, x, y: b(hlo.PowerOp, x, b.convert(y, x.shape.element)),
    math.Log2Op: lambda b, x: b(hlo.DivideOp, b(hlo.LogOp, x), b.full(x.shape, log(2))),
    math.Log10Op: lambda b, x: b(hlo.DivideOp, b(hlo.LogOp, x), b.full(x.shape, log(10))),
    math.TruncOp: lambda b, x: _copy_sign(b, b(hlo.FloorOp, b(hlo.AbsOp, x)), x),
}
_KNOWN = {*_SAME, *_FORMULAS, arith.SelectOp, arith.BitcastOp, arith.CmpfOp, arith.CmpiOp}


def elementwise(b: hlo.Builder, op: Operation, xs: Sequence[Value]) -> Value:
    """An op of arith or math, on arrays with the same dimensions."""
    if type(op) not in _KNOWN:
        raise hlo.HloError("HLO has nothing like it")
    element = array_shape(op.results[0].type).element
    match op:
        case arith.SelectOp():
            return b(hlo.SelectOp, *xs)
        case arith.BitcastOp():
            return b(hlo.BitcastConvertOp, xs[0], shape=xs[0].shape.with_element(element))
        case arith.CmpfOp():
            return _compare_floats(b, arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data], *xs)
        case arith.CmpiOp():
            predicate = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]
            x, y = (_read_as(b, x, predicate[0] == "u") for x in xs)
            return b.compare(x, predicate[-2:].upper(), y)
        case arith.AndIOp() | arith.OrIOp() | arith.XOrIOp():
            return b(_SAME[type(op)], *xs)
        case arith.FPToUIOp() if element.is_integer:
            return b.convert(b.convert(xs[0], hlo.ELEMENTS[f"u{element.bits}"]), element)
        case _:
            xs = [_read_as(b, x, isinstance(op, _UNSIGNED)) for x in xs]
            result = b(_SAME[type(op)], *xs) if type(op) in _SAME else _FORMULAS[type(op)](b, *xs)
            return _store_as(b, result, element)


def neutral(op: Operation) -> np.ndarray[Any, Any] | None:
    """The value that changes nothing, where an op may combine partial results in any order."""
    kind, element = _SAME.get(type(op)), array_shape(op.results[0].type).element
    if isinstance(op, arith.MaxnumfOp | arith.MinnumfOp):
        return np.array(np.nan, element.dtype)
    if kind not in hlo.COMBINERS.values():
        return None
    if kind in (hlo.MaximumOp, hlo.MinimumOp) and element.kind != "float":
        half = 2 ** (element.bits - 1)
        lowest, highest = (0, -1) if isinstance(op, _UNSIGNED) else (-half, half - 1)
        return np.array(lowest if kind is hlo.MaximumOp else highest).astype(element.dtype)
    return hlo.identity(cast(hlo.Combiner, kind), element)
