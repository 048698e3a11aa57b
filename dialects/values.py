"""Ops that bring values in, or only rearrange tuples."""

from typing import Any, ClassVar

import numpy as np
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, traits_def, var_operand_def
from xdsl.traits import Pure

from xdsl_hlo.dialects.attributes import LiteralAttr, NumberAttr
from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.dialects.instruction import Axis, Instruction
from xdsl_hlo.dialects.shapes import AnyShape, TupleShape


class PureUnlessScheduled(Pure):
    """xDSL's passes know nothing of the schedule, so they must not remove what it names."""

    @classmethod
    def get_effects(cls, op: Operation) -> Any:
        outer = op.parent_op()
        while outer is not None and outer.name != "hlo.module":
            outer = outer.parent_op()
        return None if outer is not None and "schedule" in outer.properties else super().get_effects(op)


class PureInstruction(Instruction):
    """An instruction that xDSL's own passes may remove when it is unused."""

    traits = traits_def(PureUnlessScheduled())


@irdl_op_definition
class ParameterOp(Instruction):
    """An argument of the computation."""

    name = "hlo.parameter"
    number = prop_def(NumberAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return self.any_shape


@irdl_op_definition
class ConstantOp(PureInstruction):
    """An array of known values. One that a dump elided has no `value`, and cannot run."""

    name = "hlo.constant"
    value = opt_prop_def(LiteralAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        shape = self.declared()
        if self.value is not None:
            element, data = self.value.data
            self.require(element is shape.element and len(data) == shape.bytes, f"the value is not {shape}")
        return shape

    def array(self) -> np.ndarray[Any, Any]:
        if self.value is None:
            raise HloError(f"constant %{self.id} is elided ({{...}}); dump the module with large constants")
        return np.frombuffer(self.value.data.bytes, self.shape.element.dtype).reshape(self.shape.dims)


@irdl_op_definition
class EmptyOp(PureInstruction):
    """An array whose elements are all overwritten before any is used. HLO text shows zeros."""

    name = "hlo.empty"
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return self.declared()

    def axes(self) -> list[Axis]:
        return [Axis(dim, ()) for dim in range(self.shape.rank)]


@irdl_op_definition
class IotaOp(PureInstruction):
    """Each element's index along one dimension."""

    name = "hlo.iota"
    iota_dimension = prop_def(NumberAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        self.require_dims([self.iota_dimension.data], self.declared().rank)
        return self.declared()

    def axes(self) -> list[Axis]:
        """A tile along the counted dimension is a slice of the whole, which costs nothing once fused."""
        return [Axis(dim, ()) for dim in range(self.shape.rank) if dim != self.iota_dimension.data]


@irdl_op_definition
class TupleOp(PureInstruction):
    """Its operands, side by side. A tuple takes no memory of its own."""

    name = "hlo.tuple"
    items = var_operand_def()

    def infer(self) -> AnyShape:
        return TupleShape(tuple(item.any_shape for item in self.inputs))


@irdl_op_definition
class GetTupleElementOp(PureInstruction):
    """One item of a tuple."""

    name = "hlo.get_tuple_element"
    operand = operand_def()
    index = prop_def(NumberAttr)

    def infer(self) -> AnyShape:
        shape = self.inputs[0].any_shape
        if not isinstance(shape, TupleShape) or not 0 <= self.index.data < len(shape.items):
            self.fail(f"{shape} has no element {self.index.data}")
        return shape.items[self.index.data]


@irdl_op_definition
class OptBarrierOp(PureInstruction):
    """Its operand. Nothing is merged, fused or recomputed across it."""

    name = "hlo.opt_barrier"
    operand = operand_def()

    def infer(self) -> AnyShape:
        return self.inputs[0].any_shape
