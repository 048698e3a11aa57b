"""HLO's elementwise ops on single elements, in the arith and math dialects."""

from collections.abc import Sequence
from typing import Any, cast

import ml_dtypes
import numpy as np
from xdsl.dialects import arith, builtin, math
from xdsl.ir import Block, Operation, SSAValue

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.interop.common import FLOAT_OPS, INTEGER_OPS, scalar_type, signless

_ON_PREDICATES = {hlo.AddOp: hlo.OrOp, hlo.MaximumOp: hlo.OrOp, hlo.MinimumOp: hlo.AndOp}
_FORMULAS = (
    hlo.ClampOp,
    hlo.CompareOp,
    hlo.ConvertOp,
    hlo.IsFiniteOp,
    hlo.LogisticOp,
    hlo.NotOp,
    hlo.SelectOp,
)
SCALAR_OPS = {*FLOAT_OPS, *INTEGER_OPS, *_FORMULAS, hlo.SignOp}


class Scalars:
    """Adds ops to the end of a block."""

    def __init__(self, block: Block):
        self.block = block

    def add(self, op: Operation) -> SSAValue:
        self.block.add_op(op)
        return op.results[0]

    def constant(self, value: Any, element: hlo.Element) -> SSAValue:
        type = cast(Any, scalar_type(element))
        if element.kind == "float":
            return self.add(arith.ConstantOp(builtin.FloatAttr(float(value), type)))
        return self.add(arith.ConstantOp(builtin.IntegerAttr(int(value), type, truncate_bits=True)))

    def index(self, value: int) -> SSAValue:
        return self.add(arith.ConstantOp(builtin.IntegerAttr(value, builtin.IndexType())))

    def clamped(self, x: SSAValue, element: hlo.Element, highest: int) -> SSAValue:
        """An integer as an index from zero to `highest`."""
        x = self.convert(x, element, hlo.S64)
        if element.kind == "signed":
            x = self.add(arith.MaxSIOp(x, self.constant(0, hlo.S64)))
        kind = arith.MinSIOp if element.kind == "signed" else arith.MinUIOp
        return self.add(
            arith.IndexCastOp(self.add(kind(x, self.constant(highest, hlo.S64))), builtin.IndexType())
        )

    def select(self, condition: SSAValue, on_true: SSAValue, on_false: SSAValue) -> SSAValue:
        return self.add(arith.SelectOp(condition, on_true, on_false))

    def compare(self, x: SSAValue, direction: str, y: SSAValue, element: hlo.Element) -> SSAValue:
        name = direction.lower()
        if element.kind == "float":
            return self.add(arith.CmpfOp(x, y, "une" if name == "ne" else f"o{name}"))
        prefix = "" if name in ("eq", "ne") else "s" if element.kind == "signed" else "u"
        return self.add(arith.CmpiOp(x, y, prefix + name))

    def plain(self, kind: type[hlo.Instruction], element: hlo.Element, *xs: SSAValue) -> SSAValue:
        """The one op that matches, whatever it does at the edges."""
        if element.kind == "float":
            found = FLOAT_OPS.get(kind)
        else:
            kind = _ON_PREDICATES.get(cast(Any, kind), kind) if element is hlo.PRED else kind
            found = INTEGER_OPS[kind][element.kind != "signed"] if kind in INTEGER_OPS else None
        if found is None:
            raise hlo.HloError(f"arith and math have no {kind.opcode()} of {element}")
        return self.add(cast(Any, found)(*xs))

    def run(self, computation: hlo.ComputationOp, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """The leaves of a computation's result, where each array is one element."""
        values: dict[hlo.Instruction, list[SSAValue]] = {}
        for op in computation.instructions:
            xs = [leaf for x in op.inputs for leaf in values[x]]
            match op:
                case hlo.ParameterOp():
                    values[op] = [arguments[op.number.data]]
                case hlo.ConstantOp() if op.shape.size == 1:
                    values[op] = [self.constant(op.array().item(), op.shape.element)]
                case hlo.TupleOp() | hlo.BroadcastOp() | hlo.ReshapeOp() | hlo.CopyOp():
                    values[op] = xs
                case hlo.GetTupleElementOp():
                    values[op] = xs[cast(hlo.TupleShape, op.inputs[0].any_shape).leaf_range(op.index.data)]
                case hlo.CallOp() | hlo.FusionOp():
                    values[op] = self.run(op.callees()[0], xs)
                case _:
                    values[op] = [self.apply(op, xs)]
        return values[computation.root]

    def apply(self, op: hlo.Instruction, xs: Sequence[SSAValue]) -> SSAValue:
        if not (type(op) in SCALAR_OPS or isinstance(op, hlo.BitcastConvertOp)):
            raise hlo.HloError(f"{op.opcode()} %{op.id} is not an op on single elements")
        element, x = op.inputs[0].shape.element, xs[0]
        match op:
            case hlo.SelectOp():
                return self.select(*xs)
            case hlo.ClampOp():
                return self.plain(hlo.MinimumOp, element, self.plain(hlo.MaximumOp, element, x, xs[1]), xs[2])
            case hlo.CompareOp() if op.is_total_order:
                left, right = (self._rank(x, element) for x in xs)
                return self.compare(left, op.direction.data, right, hlo.ELEMENTS[f"s{element.bits}"])
            case hlo.CompareOp():
                return self.compare(x, op.direction.data, xs[1], element)
            case hlo.ConvertOp():
                return self.convert(x, element, op.shape.element)
            case hlo.BitcastConvertOp():
                return self.bitcast(x, op.shape.element)
            case hlo.NotOp():
                return self.add(arith.XOrIOp(x, self.constant(-1, element)))
            case hlo.IsFiniteOp():
                return self.compare(self.add(arith.SubfOp(x, x)), "EQ", self.constant(0, element), element)
            case hlo.LogisticOp():
                one, decay = self.constant(1, element), self.add(math.ExpOp(self.add(arith.NegfOp(x))))
                return self.add(arith.DivfOp(one, self.add(arith.AddfOp(one, decay))))
            case hlo.SignOp():
                zero, one, minus_one = (self.constant(value, element) for value in (0, 1, -1))
                below = self.select(self.compare(x, "LT", zero, element), minus_one, x)
                return self.select(self.compare(x, "GT", zero, element), one, below)
            case _ if element.is_integer:
                return self._on_integers(type(op), element, xs)
            case _:
                return self.plain(type(op), element, *xs)

    def _on_integers(
        self, kind: type[hlo.Instruction], element: hlo.Element, xs: Sequence[SSAValue]
    ) -> SSAValue:
        if kind is hlo.AbsOp:
            return self.add(math.AbsIOp(xs[0])) if element.kind == "signed" else xs[0]
        if kind is hlo.NegateOp:
            return self.add(arith.SubiOp(self.constant(0, element), xs[0]))
        if kind in (hlo.DivideOp, hlo.RemainderOp):
            return self._divide(kind, element, *xs)
        if kind is hlo.ShiftRightArithmeticOp:
            amount = self.add(arith.MinUIOp(xs[1], self.constant(element.bits - 1, element)))
            return self.plain(kind, element, xs[0], amount)
        if issubclass(kind, hlo.Shift):
            fits = self.add(arith.CmpiOp(xs[1], self.constant(element.bits, element), "ult"))
            return self.select(fits, self.plain(kind, element, *xs), self.constant(0, element))
        return self.plain(kind, element, *xs)

    def _divide(
        self, kind: type[hlo.Instruction], element: hlo.Element, x: SSAValue, y: SSAValue
    ) -> SSAValue:
        """arith leaves x / 0 and MIN / -1 undefined, so those divide by one instead."""
        zero, one, minus_one = (self.constant(value, element) for value in (0, 1, -1))
        undefined = by_zero = self.compare(y, "EQ", zero, element)
        if element.kind == "signed":
            is_lowest = self.compare(x, "EQ", self.constant(-(2 ** (element.bits - 1)), element), element)
            overflows = self.add(arith.AndIOp(is_lowest, self.compare(y, "EQ", minus_one, element)))
            undefined = self.add(arith.OrIOp(by_zero, overflows))
        result = self.plain(kind, element, x, self.select(undefined, one, y))
        return self.select(by_zero, minus_one if kind is hlo.DivideOp else x, result)

    def _rank(self, x: SSAValue, element: hlo.Element) -> SSAValue:
        """A signed integer that orders floats totally: a negative one has its other bits inverted."""
        integer = hlo.ELEMENTS[f"s{element.bits}"]
        bits = self.bitcast(x, integer)
        inverted = self.add(arith.XOrIOp(bits, self.constant(2 ** (element.bits - 1) - 1, integer)))
        return self.select(self.compare(bits, "LT", self.constant(0, integer), integer), inverted, bits)

    def bitcast(self, x: SSAValue, element: hlo.Element) -> SSAValue:
        type = scalar_type(element)
        return x if x.type == type else self.add(arith.BitcastOp(x, type))

    def convert(self, x: SSAValue, old: hlo.Element, new: hlo.Element) -> SSAValue:
        if signless(old) is signless(new):
            return x
        if new is hlo.PRED:
            return self.compare(x, "NE", self.constant(0, old), old)
        if old.kind == "float" and new.is_integer:
            return self._saturate(x, old, new)
        if old.kind == "float" and old.bits == new.bits:
            return self.convert(self.convert(x, old, hlo.F32), hlo.F32, new)
        if old.kind == "float":
            kind = arith.ExtFOp if old.bits < new.bits else arith.TruncFOp
        elif new.kind == "float":
            kind = arith.SIToFPOp if old.kind == "signed" else arith.UIToFPOp
        elif old.bits > new.bits:
            kind = arith.TruncIOp
        else:
            kind = arith.ExtSIOp if old.kind == "signed" else arith.ExtUIOp
        return self.add(kind(x, cast(Any, scalar_type(new))))

    def _saturate(self, x: SSAValue, old: hlo.Element, new: hlo.Element) -> SSAValue:
        if old.bits < 32:  # too narrow for the integers' bounds
            x, old = self.convert(x, old, hlo.F32), hlo.F32
        bounds = ml_dtypes.iinfo(new.dtype)
        low, high = int(bounds.min), int(bounds.max)
        kind = arith.FPToSIOp if new.kind == "signed" else arith.FPToUIOp
        result = self.add(kind(x, cast(Any, scalar_type(new))))
        for direction, edge, value in (("LE", low, low), ("GE", high + 1, high)):
            beyond = self.compare(x, direction, self.constant(edge, old), old)
            result = self.select(beyond, self.constant(value, new), result)
        return self.select(self.compare(x, "NE", x, old), self.constant(0, new), result)


def survives_text(array: np.ndarray[Any, Any]) -> bool:
    """Whether xDSL reads these floats back from a dense attribute.

    It prints infinities, NaNs and long whole numbers in hexadecimal and reads those as integers,
    and takes the two zeros for one value.
    """
    with np.errstate(invalid="ignore"):
        wide = array.astype(np.float64)
    return bool(np.all((abs(wide) < 1e6) & ~((wide == 0) & np.signbit(wide))))
