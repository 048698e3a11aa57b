"""Replacing control flow that constants decide by straight-line code."""

from dataclasses import dataclass

from xdsl_hlo.analysis.loops import Loop
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.inline import Inliner, Site
from xdsl_hlo.passes.simplify.loop_state import CopyBudget, Step, rewrite_loops
from xdsl_hlo.passes.simplify.patterns import number
from xdsl_hlo.passes.simplify.sweep import sweep
from xdsl_hlo.passes.simplify.tuples import TUPLES

MAX_TRIPS = 8
MAX_INSTRUCTIONS = 640

# Unrolling pays by fusing across trips, which these prevent.
_UNFUSED = (hlo.ControlFlow, hlo.Contraction, hlo.DynamicUpdateSliceOp, hlo.ScatterOp, hlo.SortOp)


def unrolling(max_trips: int = MAX_TRIPS, max_instructions: int = MAX_INSTRUCTIONS) -> Step:
    def unroll(loop: Loop, effects: hlo.Effects) -> bool:
        trips, body = loop.trips, loop.body.instructions
        if trips is None or trips > max_trips or any(op in effects for op in loop.condition.instructions):
            return False
        if trips > 1 and (trips * len(body) > max_instructions or any(isinstance(x, _UNFUSED) for x in body)):
            return False
        if hlo.communicates(loop.op):
            return False
        b, state = hlo.Builder.before(loop.op), loop.op.inputs[0]
        for _ in range(trips):
            state = copy_trip(b, loop, body, state)
        hlo.redirect(loop.op, state)
        return True

    return unroll


def copy_trip(
    b: hlo.Builder, loop: Loop, body: list[hlo.Instruction], state: hlo.Instruction
) -> hlo.Instruction:
    """The state after one more trip through the instructions of the loop's body."""
    values: dict[hlo.Instruction, hlo.Instruction] = {loop.body.parameters[0]: state}
    for op in body:
        if (slot := loop.slot(op)) is not None:
            values[op] = b.item(state, slot)
        elif op not in values:
            values[op] = b.copy(op, [values[x] for x in op.inputs])
    return values[loop.body.root]


def fold_conditionals(module: hlo.HloModuleOp, budget: CopyBudget) -> bool:
    """Replace each conditional whose branch is known by that branch."""
    changed = False
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        conditionals = [op for op in computation.instructions if isinstance(op, hlo.ConditionalOp)]
        known = [(op, branch) for op in conditionals if (branch := _branch_taken(op)) is not None]
        sites = [Site(op, op.callees()[branch], 1 + branch) for op, branch in known]
        if sites := [site for site in sites if not hlo.communicates(site.op) and budget.allows(site.callee)]:
            Inliner(computation).inline(sites)
            changed = True
    return changed


def _branch_taken(op: hlo.ConditionalOp) -> int | None:
    selector, last = number(op.inputs[0]), len(op.operands) - 2
    if selector is None:
        return None if last else 0
    if isinstance(selector, bool):
        return 0 if selector else 1
    return selector if 0 <= selector <= last else last


@dataclass(frozen=True)
class Unroll(HloPass):
    """Replaces a short counted loop by copies of its body, so that its trips can fuse and be tiled.

    The loop has at most `max-trips` trips, and the copies at most `max-instructions` instructions.
    A body with control flow, a contraction, a sort, an update in place or communication stays a loop.
    """

    name = "hlo-unroll"

    max_trips: int = MAX_TRIPS
    max_instructions: int = MAX_INSTRUCTIONS

    def run(self, module: hlo.HloModuleOp) -> None:
        rewrite_loops(module, [unrolling(self.max_trips, self.max_instructions)])
        sweep(module, TUPLES)
