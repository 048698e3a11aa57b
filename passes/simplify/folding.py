"""Constant folding, within bounds on time and size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate_op
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.movement import EMPTY, compute_before_repeating
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep, sweep

# Sizes in elements. A tiny result may be larger than the constants that it comes from.
TINY = 64
LARGEST = 65_536

# Ops whose work the sizes of their operands and result bound. Broadcasts and iotas stay as they are.
_FOLDED = (
    hlo.Elementwise,
    hlo.BitcastConvertOp,
    hlo.ReshapeOp,
    hlo.TransposeOp,
    hlo.ReverseOp,
    hlo.SliceOp,
    hlo.DynamicSliceOp,
    hlo.DynamicUpdateSliceOp,
    hlo.ConcatenateOp,
    hlo.PadOp,
    hlo.GatherOp,
    hlo.DotOp,
    hlo.ReduceOp,
)


def _constant_under(op: hlo.Instruction) -> hlo.ConstantOp | None:
    source = op.inputs[0] if type(op) is hlo.BroadcastOp else op
    return source if type(source) is hlo.ConstantOp and source.value is not None else None


def _array(op: hlo.Instruction, constant: hlo.ConstantOp) -> Any:
    return constant.array() if op is constant else evaluate_op(op, [constant.array()])


def _has_hidden_work(op: hlo.Instruction) -> bool:
    if isinstance(op, hlo.PadOp):
        return any(min(low, high) < 0 for low, high, _ in op.padding.data)
    return isinstance(op, hlo.ReduceOp) and not hlo.simple_combiner(op.callees()[0])


def folding(max_elements: int) -> Rules:
    """The rule that evaluates an op on constants, where no array has more than `max_elements`."""
    rules = Rules()

    @rules.on(*_FOLDED)
    def fold(b: Sweep, op: hlo.Instruction) -> Rewritten:
        inputs, constants = op.inputs, []
        for x in inputs:
            if (constant := _constant_under(x)) is None or x.shape.size > max_elements:
                return None
            constants.append(constant)
        stored = sum(constant.shape.size for constant in set(constants))
        if _has_hidden_work(op) or op.shape.size > min(max_elements, stored + TINY):
            return None
        value = evaluate_op(op, [_array(x, constant) for x, constant in zip(inputs, constants)])
        return b.constant(np.asarray(value), op.shape.element)

    return rules


@dataclass(frozen=True)
class ConstantFolding(HloPass):
    """Replaces ops on constants by their results.

    No operand or result may have more than `max-elements` elements, and no result more than 64
    beyond the constants that it comes from. Broadcasts, iotas, loops and custom calls never fold.
    """

    name = "hlo-constant-folding"

    max_elements: int = LARGEST

    def run(self, module: hlo.HloModuleOp) -> None:
        sinking = Rules.of(hlo.Elementwise, compute_before_repeating)
        sweep(module, Rules(EMPTY, sinking, folding(self.max_elements)))
