"""Removing the copies that live ranges do not call for, and checking those ranges."""

from dataclasses import dataclass

from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.liveness import Liveness, verify_live_ranges
from xdsl_hlo.analysis.ordering import orderings
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.memory.edits import remove_copies
from xdsl_hlo.passes.memory.flatten import flatten_call_graph


def is_plain_copy(op: hlo.Instruction) -> bool:
    """Whether it is a copy that does not stand for a change of layout."""
    if type(op) is not hlo.CopyOp:
        return False
    before, after = op.inputs[0].layouts, op.layouts
    return before is None or after is None or before == after or not isinstance(op.any_shape, hlo.Shape)


@dataclass(frozen=True)
class RemoveUnnecessaryCopies(HloPass):
    """Removes each copy whose source and result can share a buffer: in the schedule's order, or
    without a schedule in every order that the dependencies allow.
    """

    name = "hlo-remove-unnecessary-copies"

    def run(self, module: hlo.HloModuleOp) -> None:
        flatten_call_graph(module)
        flows = Dataflow(module).flows
        for computation, ordering in orderings(module).items():
            flow = flows[computation]
            liveness = Liveness(flow, ordering)
            copies = [op for op in flow.ops if isinstance(op, hlo.CopyOp) and is_plain_copy(op)]
            copies = [op for op in copies if isinstance(op.any_shape, hlo.Shape) and op.shape.bytes]
            copies.sort(key=lambda op: -op.shape.bytes)
            removed = [op for op in copies if liveness.remove_copy(op)]
            if module.schedule is None:
                _inherit_order(removed, flow.ops)
            remove_copies(computation, removed)


def _inherit_order(copies: list[hlo.CopyOp], ops: list[hlo.Instruction]) -> None:
    """Keep the paths that led through a copy's control edges, since other removals relied on them."""
    gone = {op.id: op for op in copies}
    for op in ops if gone else ():
        names = list(op.after.data) if op.after else []
        names += [gone[name].inputs[0].id for name in names if name in gone]
        names += [x.id for x in op.inputs if x.id in gone and x.after]
        op.set(after=names or None)


@dataclass(frozen=True)
class VerifyLiveRanges(HloPass):
    """Fails if a value may be overwritten while it is still needed, and names the two instructions."""

    name = "hlo-verify-live-ranges"

    def run(self, module: hlo.HloModuleOp) -> None:
        verify_live_ranges(Dataflow(module))
