"""Dead code elimination."""

from dataclasses import dataclass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass


def is_dead(op: hlo.Instruction, effects: hlo.Effects) -> bool:
    return not op.results[0].uses and not isinstance(op, hlo.ParameterOp) and op not in effects


def remove_dead(computation: hlo.ComputationOp, effects: hlo.Effects) -> None:
    """Remove the instructions that neither the root, a side effect nor a control edge needs."""
    pinned = computation.pinned()
    for op in reversed(computation.instructions):
        if is_dead(op, effects) and op not in pinned:
            hlo.erase(op)


def remove_dead_computations(module: hlo.HloModuleOp) -> None:
    reached = set(module.computations())
    for computation in module.top_level:
        if computation not in reached:
            module.body.block.detach_op(computation)


@dataclass(frozen=True)
class Dce(HloPass):
    """Removes unused instructions and uncalled computations.

    Parameters, side effects and instructions with control edges stay.
    """

    name = "hlo-dce"

    def run(self, module: hlo.HloModuleOp) -> None:
        effects = hlo.Effects(module)
        for computation in module.computations():
            remove_dead(computation, effects)
        remove_dead_computations(module)
