"""Computing once, before a loop, what would be the same on every trip."""

from dataclasses import dataclass

from xdsl_hlo.analysis.loops import Loop
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.loop_state import add_slots, rewrite_loops
from xdsl_hlo.passes.simplify.sweep import sweep
from xdsl_hlo.passes.simplify.tuples import TUPLES
from xdsl_hlo.passes.simplify.while_loops import drop_unused_slots

# These cost nothing once fused, so they only leave the loop along with something that reads them.
_FREE = (
    hlo.ConstantOp,
    hlo.IotaOp,
    hlo.BroadcastOp,
    hlo.ReshapeOp,
    hlo.SliceOp,
    hlo.DynamicSliceOp,
    hlo.PadOp,
    hlo.UnfoldOp,
    hlo.TupleOp,
)
# These stand for a buffer or a point in time on each trip.
_PER_TRIP = (hlo.EmptyOp, hlo.CopyOp, hlo.OptBarrierOp, hlo.AfterAllOp, hlo.AddDependencyOp)

# A result of this many bytes is always small enough to keep.
SMALL_BYTES = 64


def _worth_hoisting(loop: Loop) -> list[hlo.Instruction]:
    """The invariant results that the rest of the body reads, and that are no larger than their sources."""
    source_bytes: dict[hlo.Instruction, int] = {}
    worthwhile: set[hlo.Instruction] = set()
    body = loop.body.instructions
    for op in body:
        size, is_movable = op.any_shape.bytes, isinstance(op, hlo.PureInstruction)
        if loop.slot(op) in loop.invariant or isinstance(op, hlo.ConstantOp):
            source_bytes[op] = size
        elif is_movable and not isinstance(op, _PER_TRIP) and all(x in source_bytes for x in op.inputs):
            source_bytes[op] = min(size, sum(source_bytes[x] for x in set(op.inputs)))
            is_array = isinstance(op.any_shape, hlo.Shape)
            if is_array and not isinstance(op, _FREE) and size <= max(source_bytes[op], SMALL_BYTES):
                worthwhile.add(op)

    staying = {op for op in body if op not in source_bytes} | {loop.body.root}
    for op in reversed(body):
        if op in staying and op not in worthwhile:
            staying.update(op.inputs)
    return [op for op in body if op in worthwhile and op in staying]


def hoist_invariants(loop: Loop, effects: hlo.Effects) -> bool:
    hoisted = _worth_hoisting(loop)
    if not hoisted:
        return False
    body, needed = loop.body.instructions, set(hoisted)
    for op in reversed(body):
        if op in needed and loop.slot(op) is None:
            needed.update(op.inputs)
    b, outside = hlo.Builder.before(loop.op), {}
    for op in filter(needed.__contains__, body):
        slot = loop.slot(op)
        outside[op] = b.copy(op, [outside[x] for x in op.inputs]) if slot is None else loop.inits[slot]
    for op, read in zip(hoisted, add_slots(loop, [outside[op] for op in hoisted])):
        op.result.replace_all_uses_with(read.result)
    return True


@dataclass(frozen=True)
class HoistInvariants(HloPass):
    """Moves work that is the same on every trip out of while loops.

    A result that is larger than the arrays it comes from, such as a broadcast or a mask, stays inside.
    """

    name = "hlo-hoist-invariants"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, TUPLES)
        rewrite_loops(module, [hoist_invariants, drop_unused_slots])
        sweep(module, TUPLES)
