"""Carrying as little as possible around a while loop."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from xdsl_hlo.analysis.loops import Loop, items_read
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.folding import TINY
from xdsl_hlo.passes.simplify.loop_state import (
    CopyBudget,
    Step,
    add_slots,
    keep_slots,
    rewrite_loops,
    set_init,
)
from xdsl_hlo.passes.simplify.sweep import sweep
from xdsl_hlo.passes.simplify.tuples import TUPLES
from xdsl_hlo.passes.simplify.unroll import fold_conditionals, unrolling

# Each round takes a constant into, or an invariant out of, one more level of nested loops.
MAX_ROUNDS = 8


def bypass_loop(loop: Loop, effects: hlo.Effects) -> bool:
    """After the loop, an invariant is its initial value and a counter is a constant."""
    changed = False
    for slot, reads in items_read(loop.op).items():
        element, counter = loop.inits[slot].shape.element, loop.counters.get(slot)
        if slot in loop.invariant and element is not hlo.TOKEN:
            value = loop.inits[slot]
        elif counter and loop.trips is not None and counter.fits(element, loop.trips):
            value = hlo.Builder.before(loop.op).constant(counter.at(loop.trips), element)
        else:
            continue
        for read in reads:
            changed |= bool(read.result.uses)
            hlo.redirect(read, value)
    return changed


def _reads_inside(loop: Loop, slot: int) -> list[hlo.GetTupleElementOp]:
    return [*loop.tested.get(slot, ()), *loop.reads.get(slot, ())]


def _copy_inside(read: hlo.Instruction, init: hlo.Instruction, inputs: Sequence[hlo.Instruction]) -> None:
    """Recompute an invariant where it is read. The slot itself still passes through."""
    twin, root = hlo.Builder.before(read).copy(init, inputs), read.computation.root
    assert isinstance(read, hlo.GetTupleElementOp)
    passing = (root, read.index.data) if isinstance(root, hlo.TupleOp) else None
    read.result.replace_uses_with_if(twin.result, lambda use: (use.operation, use.index) != passing)


def sink_broadcasts(loop: Loop, effects: hlo.Effects) -> bool:
    """Carry the operand of an invariant broadcast, and repeat it inside, where that can fuse."""
    slots = [slot for slot in sorted(loop.invariant) if isinstance(loop.inits[slot], hlo.BroadcastOp)]
    reads = {slot: _reads_inside(loop, slot) for slot in slots}
    if slots:
        add_slots(loop, [loop.inits[slot].inputs[0] for slot in slots])
    for added, slot in enumerate(slots, len(loop.inits)):
        for read in reads[slot]:
            _copy_inside(read, loop.inits[slot], [hlo.Builder.before(read).item(read.inputs[0], added)])
    return bool(slots)


def sink_constants(loop: Loop, effects: hlo.Effects) -> bool:
    def is_cheap(op: hlo.Instruction) -> bool:
        return isinstance(op, hlo.IotaOp) or (isinstance(op, hlo.ConstantOp) and op.shape.size <= TINY)

    slots = [slot for slot in sorted(loop.invariant) if is_cheap(loop.inits[slot])]
    for slot in slots:
        for read in _reads_inside(loop, slot):
            _copy_inside(read, loop.inits[slot], [])
    return bool(slots)


def merge_equal_slots(loop: Loop, effects: hlo.Effects) -> bool:
    """Read the first of the slots that start alike and change alike."""
    first: dict[Hashable, int] = {}
    merged: dict[int, int] = {}
    for slot, init in enumerate(loop.inits):
        if slot in loop.stacks:
            key = "stack", init.shape, *loop.stacks[slot].write.inputs[1:]
        else:
            key = loop.counters.get(slot, init), init.shape, loop.steps.get(slot, loop.nexts[slot])
        if first.setdefault(key, slot) != slot:
            merged[slot] = first[key]
    for holder in loop.holders if merged else ():
        for slot, reads in items_read(holder).items():
            for read in reads if slot in merged else ():
                read.set(index=merged[slot])
    return bool(merged)


def drop_unused_slots(loop: Loop, effects: hlo.Effects) -> bool:
    """Keep the slots that the condition, a side effect or a later instruction depends on."""
    results = {slot for slot, reads in items_read(loop.op).items() if any(read.result.uses for read in reads)}
    effectful = [op for c in (loop.condition, loop.body) for op in c.instructions if op in effects]
    _, slots = loop.dependencies([loop.condition.root, *effectful, *(loop.nexts[slot] for slot in results)])
    used = results | slots
    if len(used) == len(loop.inits):
        return False
    keep_slots(loop, sorted(used), effects)
    return True


def leave_stacks_unfilled(loop: Loop, effects: hlo.Effects) -> bool:
    """Nothing reads the initial value of a stack, so it need not be computed."""
    slots = {slot for slot in loop.stacks if not isinstance(loop.inits[slot], hlo.EmptyOp)}
    if slots:
        b = hlo.Builder.before(loop.op)
        set_init(loop, [b(hlo.EmptyOp, shape=x.shape) if i in slots else x for i, x in enumerate(loop.inits)])
    return bool(slots)


STATE_STEPS: list[Step] = [
    bypass_loop,
    sink_broadcasts,
    sink_constants,
    merge_equal_slots,
    drop_unused_slots,
    leave_stacks_unfilled,
]


def simplify_control_flow(
    module: hlo.HloModuleOp, steps: Sequence[Step], clean_up: Callable[[], None]
) -> None:
    """Alternate between the steps on loops and a clean-up, while the steps find something."""
    budget = CopyBudget(module)
    for _ in range(MAX_ROUNDS):
        folded = fold_conditionals(module, budget)
        if not rewrite_loops(module, steps, budget) and not folded:
            break
        clean_up()


@dataclass(frozen=True)
class WhileSimplifier(HloPass):
    """Makes the state of each while loop a flat tuple of only what it needs.

    Unused and duplicate state goes, constants and broadcasts move into the body, and later
    instructions read invariants directly. A stack that a counted loop fills starts `empty`. Loops of
    zero trips or one, and conditionals on a constant, become straight-line code.
    """

    name = "hlo-while-simplifier"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, TUPLES)
        simplify_control_flow(module, [unrolling(max_trips=1), *STATE_STEPS], lambda: sweep(module, TUPLES))
        sweep(module, TUPLES)
