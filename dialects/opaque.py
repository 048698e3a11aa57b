"""Ops of other devices' dumps, which can be read, scheduled and analysed but not run."""

import re
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, prop_def, var_operand_def

from xdsl_hlo.dialects.attributes import CalleesAttr, TextAttr, TextsAttr
from xdsl_hlo.dialects.control import FusionOp
from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.module import HloModuleOp
from xdsl_hlo.dialects.shapes import AnyShape

# These talk to other devices, or change hidden state.
ORDERED_OPCODES = frozenset(
    {"ragged-all-to-all", "collective-broadcast", "async", "rng-get-and-update-state"}
)
OPAQUE_OPCODES = ORDERED_OPCODES | {
    *("domain", "get-dimension-size", "ragged-dot", "scaled-dot", "stochastic-convert", "scan", "mulhi"),
}
ASYNC_SUFFIX = re.compile(r"-(start|update|done)$")


@irdl_op_definition
class OpaqueOp(Instruction):
    """A step of an asynchronous op, or another `operation` that only XLA runs.

    Its shape is taken on trust, and its attributes are kept as written.
    """

    name = "hlo.opaque"
    arguments = var_operand_def()
    operation = prop_def(TextAttr)
    # The computations that it names, and for each the attribute of HLO text that does.
    called_computations = prop_def(CalleesAttr, default_value=CalleesAttr(()))
    called_as = prop_def(TextsAttr, default_value=TextsAttr(()))
    NEEDS_SHAPE: ClassVar[bool] = True

    def infer(self) -> AnyShape:
        named = len(self.called_as.data) == len(self.called_computations.data)
        self.require(named, "needs an attribute's name for each computation")
        return self.any_shape

    def has_own_effects(self) -> bool:
        """Every device has to reach its transfers in the same order."""
        operation = self.operation.data
        is_ordered = operation in ORDERED_OPCODES or ASYNC_SUFFIX.search(operation) is not None
        return is_ordered and not isinstance(self.computation.parent_op(), FusionOp)


def refuse_opaque(module: HloModuleOp) -> None:
    """Check that a module uses only ops that can run here."""
    for computation in module.computations():
        for op in computation.instructions:
            if isinstance(op, OpaqueOp):
                raise HloError(f"unsupported op {op.operation.data} (%{op.id}): it can be analysed, not run")
