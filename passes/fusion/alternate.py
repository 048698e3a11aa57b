"""Loops whose state cannot be computed in place, such as stencils."""

from dataclasses import dataclass

from xdsl_hlo.analysis.loops import Loop
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.algebraic import AlgebraicSimplifier
from xdsl_hlo.passes.simplify.dce import remove_dead
from xdsl_hlo.passes.simplify.loop_state import rewrite_loops, set_values
from xdsl_hlo.passes.simplify.patterns import number
from xdsl_hlo.passes.simplify.unroll import copy_trip

MIN_BYTES = 2**20
MAX_INSTRUCTIONS = 200
_MOVING = (hlo.SliceOp, hlo.PadOp, hlo.ConcatenateOp, hlo.ReverseOp, hlo.TransposeOp)


@dataclass(frozen=True)
class AlternateBuffers(HloPass):
    """Makes a counted loop take two trips at a time, where a large array's next value reads its neighbours.

    Such a value needs a second buffer, and each trip would end by copying it back. Now the second
    trip writes to the first buffer. An update of most of the array becomes a select.
    """

    name = "hlo-alternate-buffers"

    def run(self, module: hlo.HloModuleOp) -> None:
        loops = (Loop.of(op) for op in module.walk() if isinstance(op, hlo.WhileOp))
        if any(loop and _stencils(loop) for loop in loops) and rewrite_loops(module, [_alternate]):
            AlgebraicSimplifier().run(module)  # so that a counter adds two, and the trips can be counted


def _stencils(loop: Loop) -> list[int]:
    """The slots whose next value one kernel can compute, but not in their own buffer."""
    body = loop.body.instructions
    if len(body) > MAX_INSTRUCTIONS or any(isinstance(op, hlo.ControlFlow) for op in body):
        return []
    large = [slot for slot, x in enumerate(loop.nexts) if x.shape.bytes >= MIN_BYTES]
    return [slot for slot in large if _reads_neighbours(loop, slot)] if (loop.trips or 0) >= 4 else []


def _reads_neighbours(loop: Loop, slot: int) -> bool:
    last = loop.nexts[slot]
    pending, seen = [(last.inputs[1] if _padding(last) else last, False)], set[object]()
    while pending:
        op, has_moved = item = pending.pop()
        if has_moved and loop.slot(op) == slot:
            return True
        if item not in seen and isinstance(op, (hlo.Elementwise, *_MOVING)):
            seen.add(item)
            pending += [(x, has_moved or isinstance(op, _MOVING)) for x in op.inputs]
    return False


def _padding(op: hlo.Instruction) -> list[tuple[int, int, int]]:
    """What lies around an update, if that is at a known place and covers most of its array."""
    if not isinstance(op, hlo.DynamicUpdateSliceOp) or 2 * op.inputs[1].shape.size <= op.shape.size:
        return []
    starts, spare = map(number, op.inputs[2:]), map(int.__sub__, op.shape.dims, op.inputs[1].shape.dims)
    found = [(min(max(start, 0), room), room) for start, room in zip(starts, spare) if start is not None]
    return [(low, room - low, 0) for low, room in found] if len(found) == op.shape.rank else []


def _as_select(op: hlo.Instruction, padding: list[tuple[int, int, int]]) -> hlo.Instruction:
    b, (old, update) = hlo.Builder.before(op), op.inputs[:2]
    everywhere = b.full(update.shape.with_element(hlo.PRED), True)
    inside = b(hlo.PadOp, everywhere, b.constant(False, hlo.PRED), padding=padding)
    return b(
        hlo.SelectOp, inside, b(hlo.PadOp, update, b.constant(0, op.shape.element), padding=padding), old
    )


def _alternate(loop: Loop, effects: hlo.Effects) -> bool:
    slots, trips = _stencils(loop), loop.trips or 0
    if not slots or any(op in effects for op in loop.body.instructions + loop.condition.instructions):
        return False
    for op in dict.fromkeys(loop.nexts[slot] for slot in slots):
        if padding := _padding(op):
            hlo.replace(op, _as_select(op, padding))
    loop = Loop(loop.op)
    body, inits = loop.body.instructions, loop.inits
    if trips % 2:
        inits = copy_trip(hlo.Builder.before(loop.op), loop, body, loop.op.inputs[0]).inputs
    # The barrier keeps the second trip from computing the first one's result again for each neighbour.
    b = hlo.Builder(loop.op.module, loop.body, loop.op)
    halfway = b.tuple([b(hlo.OptBarrierOp, x) if slot in slots else x for slot, x in enumerate(loop.nexts)])
    set_values(loop.op, inits, copy_trip(b, loop, body, halfway).inputs)
    remove_dead(loop.body, effects)
    return True
