"""Ops that run other computations: calls, branches, loops and fusions."""

from typing import ClassVar

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove, NoTerminator

from xdsl_hlo.dialects.attributes import CalleeAttr, CalleesAttr, NumberAttr, TextAttr, TextsAttr
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.module import ComputationOp, ReturnOp, Role
from xdsl_hlo.dialects.reductions import COMBINERS
from xdsl_hlo.dialects.shapes import PRED, S32, AnyShape, Shape, TupleShape
from xdsl_hlo.dialects.values import GetTupleElementOp, ParameterOp, PureInstruction, TupleOp


class ControlFlow(Instruction):
    CALLEE_ROLE: ClassVar[Role] = Role.SEQUENTIAL


@irdl_op_definition
class CallOp(ControlFlow):
    """The result of a computation on the operands."""

    name = "hlo.call"
    arguments = var_operand_def()
    to_apply = prop_def(CalleeAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        return self.any_shape

    def check_callees(self) -> None:
        self.require_signature(self.callees()[0], [x.any_shape for x in self.inputs], self.any_shape)


@irdl_op_definition
class WhileOp(ControlFlow):
    """Replaces the state by `body` of it for as long as `condition` of it holds."""

    name = "hlo.while"
    init = operand_def()
    condition = prop_def(CalleeAttr)
    body = prop_def(CalleeAttr)

    def infer(self) -> AnyShape:
        return self.inputs[0].any_shape

    def check_callees(self) -> None:
        condition, body = self.callees()
        self.require_signature(condition, [self.any_shape], Shape(PRED))
        self.require_signature(body, [self.any_shape], self.any_shape)


@irdl_op_definition
class ConditionalOp(ControlFlow):
    """Runs one branch on its operand. True picks the first; an index out of range picks the last."""

    name = "hlo.conditional"
    selector = operand_def()
    arguments = var_operand_def()
    branch_computations = prop_def(CalleesAttr)
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        selector, count = self.inputs[0].any_shape, len(self.branch_computations.data)
        self.require(0 < count == len(self.operands) - 1, "needs one operand for each branch")
        if selector != Shape(S32) and (selector, count) != (Shape(PRED), 2):
            self.fail(f"{selector} cannot choose among {count} branches")
        return self.any_shape

    def check_callees(self) -> None:
        for branch, argument in zip(self.callees(), self.inputs[1:]):
            self.require_signature(branch, [argument.any_shape], self.any_shape)


class WithBody(Instruction):
    """An instruction whose region holds its own computation."""

    arguments = var_operand_def()
    region = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def body(self) -> ComputationOp:
        return self.callees()[0]

    def checked_body(self) -> ComputationOp:
        ops = list(self.regions[0].block.ops) if self.regions else []
        if len(ops) != 1 or not isinstance(ops[0], ComputationOp):
            self.fail("its region must hold one hlo.computation")
        self.require(isinstance(ops[0].block.last_op, ReturnOp), "its computation has no root")
        return ops[0]

    def outputs(self) -> list[Instruction]:
        """The instructions of the body that give the results."""
        root = self.body.root
        return root.inputs if isinstance(root, TupleOp) else [root]


@irdl_op_definition
class FusionOp(WithBody, PureInstruction):
    """Instructions that run as one kernel, without storing what passes between them."""

    name = "hlo.fusion"
    kind = prop_def(TextAttr, default_value=TextAttr("kLoop"))
    CALLEE_ROLE: ClassVar[Role] = Role.FUSION

    def infer(self) -> AnyShape:
        return self.checked_body().root.any_shape

    def check_callees(self) -> None:
        body = self.body
        self.require_signature(body, [x.any_shape for x in self.inputs], self.any_shape)
        self.require(not body.root.users, "its root has users")
        for op in body.instructions:
            self.require(op.result.uses or isinstance(op, ParameterOp), f"%{op.id} inside it is unused")
            self.require(not op.has_own_effects(), f"%{op.id} inside it has side effects")

    def in_place(self) -> dict[int, int]:
        """An output is updated in place where its instruction updates a parameter."""
        updated: dict[int, int] = {}
        first_leaf = 0
        for output in self.outputs():
            leaves, inputs = output.in_place(), output.inputs
            if isinstance(output, GetTupleElementOp) and output.index.data in inputs[0].in_place():
                leaves, inputs = {0: inputs[0].in_place()[output.index.data]}, inputs[0].inputs
            for leaf, number in leaves.items():
                if isinstance(source := inputs[number], ParameterOp):
                    updated[first_leaf + leaf] = source.number.data
            first_leaf += len(output.any_shape.leaves)
        return updated


@irdl_op_definition
class TileLoopOp(WithBody, ControlFlow):
    """Computes its results one tile at a time.

    The first operands, one for each combiner, are the results' initial values. The body takes the
    tile's number (an s32), the results so far and the other operands, and gives the tuple of
    results with this tile included.

    A result whose combiner is "concatenate" gets a slice from each tile, and never depends on the
    other slices. Any other combiner names the op with which the body accumulates into that result.
    So the tiles are independent: each of `threads` threads takes a consecutive share of them and
    has accumulators of its own, which are combined in order at the end.
    """

    name = "hlo.tile_loop"
    trips = prop_def(NumberAttr)
    combiners = prop_def(TextsAttr)
    threads = prop_def(NumberAttr, default_value=NumberAttr(1))
    # The memory that each thread has for the body's values, once buffers are assigned.
    private_bytes = opt_prop_def(NumberAttr)

    CONCATENATE: ClassVar[str] = "concatenate"

    @property
    def count(self) -> int:
        return len(self.combiners.data)

    def infer(self) -> AnyShape:
        self.checked_body()
        self.require(1 <= self.threads.data <= self.trips.data < 2**31, "needs 1 <= threads <= trips < 2^31")
        self.require(self.count <= len(self.operands), "needs an initial value for each combiner")
        for combiner in self.combiners.data:
            self.require(combiner in (self.CONCATENATE, *COMBINERS), f"unknown combiner {combiner}")
        return TupleShape(tuple(self.arrays()[: self.count]))

    def check_callees(self) -> None:
        self.require_signature(self.body, [Shape(S32), *self.arrays()], self.any_shape)

    def in_place(self) -> dict[int, int]:
        return {i: i for i in range(self.count)}
