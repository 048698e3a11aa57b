"""Ops that reach outside the module, and random numbers."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from xdsl_hlo.dialects.attributes import CalleesAttr, FlagAttr, TextAttr
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.shapes import TOKEN, AnyShape, Shape, TupleShape
from xdsl_hlo.dialects.values import PureInstruction


class Effectful(Instruction):
    def has_own_effects(self) -> bool:
        return True


def _require_token(op: Instruction, number: int) -> None:
    op.require(op.inputs[number].any_shape == Shape(TOKEN), f"operand {number} is not a token")


@irdl_op_definition
class AfterAllOp(PureInstruction):
    """A token that is ready when all its operands are."""

    name = "hlo.after_all"
    tokens = var_operand_def()

    def infer(self) -> AnyShape:
        return Shape(TOKEN)


@irdl_op_definition
class AddDependencyOp(PureInstruction):
    """Its operand, once the token is ready."""

    name = "hlo.add_dependency"
    operand = operand_def()
    token = operand_def()

    def infer(self) -> AnyShape:
        return self.inputs[0].any_shape


@irdl_op_definition
class InfeedOp(Effectful):
    """The next value that the host supplies, and a token."""

    name = "hlo.infeed"
    token = operand_def()
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        _require_token(self, 0)
        shape = self.any_shape
        self.require(
            isinstance(shape, TupleShape) and shape.items[1:] == (Shape(TOKEN),), "gives (data, token)"
        )
        return shape


@irdl_op_definition
class OutfeedOp(Effectful):
    """Hands a value to the host."""

    name = "hlo.outfeed"
    operand = operand_def()
    token = operand_def()

    def infer(self) -> AnyShape:
        _require_token(self, 1)
        return Shape(TOKEN)


@irdl_op_definition
class CustomCallOp(Instruction):
    """A call of a registered Python or C function."""

    name = "hlo.custom_call"
    arguments = var_operand_def()
    custom_call_target = prop_def(TextAttr)
    custom_call_has_side_effect = prop_def(FlagAttr, default_value=FlagAttr(False))
    # As HLO text wrote it, with its quotes or braces.
    backend_config = prop_def(TextAttr, default_value=TextAttr(""))
    called_computations = prop_def(CalleesAttr, default_value=CalleesAttr(()))
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return self.any_shape

    def has_own_effects(self) -> bool:
        return self.custom_call_has_side_effect.data


@irdl_op_definition
class RngOp(Effectful):
    """Fresh random numbers: rng_uniform in [a, b), or rng_normal with mean a and deviation b."""

    name = "hlo.rng"
    a = operand_def()
    b = operand_def()
    distribution = prop_def(TextAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        shape, distribution = self.declared(), self.distribution.data
        kinds = {"rng_uniform": ("float", "signed", "unsigned", "pred"), "rng_normal": ("float",)}
        self.require(
            shape.element.kind in kinds.get(distribution, ()), f"no {distribution} of {shape.element}"
        )
        self.require(self.arrays() == [shape.with_dims(())] * 2, f"takes two {shape.element} scalars")
        return shape


@irdl_op_definition
class RngBitGeneratorOp(PureInstruction):
    """The next state of a generator, and random bits: rng_three_fry, rng_philox or rng_default."""

    name = "hlo.rng_bit_generator"
    state = operand_def()
    algorithm = prop_def(TextAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        (state,), shape = self.arrays(), self.any_shape
        self.require(
            self.algorithm.data in ("rng_default", "rng_three_fry", "rng_philox"), "unknown algorithm"
        )
        self.require(str(state) in ("u64[2]", "u64[3]"), f"the state is {state}, not u64[2] or u64[3]")
        flat = isinstance(shape, TupleShape) and shape.items == shape.leaves and len(shape.items) == 2
        self.require(flat and shape.leaves[0] == state, "gives (state, bits)")
        self.require(shape.leaves[1].element.is_integer, "the bits must be integers")
        return shape
