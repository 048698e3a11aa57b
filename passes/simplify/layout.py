"""Choosing the order of dimensions in which intermediate arrays are stored.

Every array is row-major, so another layout for a value means storing its transpose.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from xdsl.utils.disjoint_set import DisjointSet

from xdsl_hlo.analysis.loops import Loop, items_read, sole_callers
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.contractions import TRANSPOSE_FOLDING
from xdsl_hlo.passes.simplify.loop_state import add_slots, builder_after, rewrite_loops
from xdsl_hlo.passes.simplify.movement import EMPTY, canonical_broadcast, canonical_transpose
from xdsl_hlo.passes.simplify.patterns import inverse, is_pointwise
from xdsl_hlo.passes.simplify.reductions import reduce_of_transpose
from xdsl_hlo.passes.simplify.sweep import Rules, frozen_instructions, sweep
from xdsl_hlo.passes.simplify.tuples import TUPLES
from xdsl_hlo.passes.simplify.while_loops import drop_unused_slots

Order = tuple[int, ...]

# A region's choice changes the costs of its neighbours, which choose in the next round.
MAX_ROUNDS = 4

_CANCELLING = Rules(
    TUPLES,
    EMPTY,
    Rules.of(hlo.TransposeOp, canonical_transpose),
    Rules.of(hlo.BroadcastOp, canonical_broadcast),
    Rules.of(hlo.ReduceOp, reduce_of_transpose),
    TRANSPOSE_FOLDING,
)


def _keeps_sequence(dims: Iterable[int], order: Order) -> bool:
    moved = [order.index(d) for d in dims]
    return moved == sorted(moved)


def _cost_to_supply(x: hlo.Instruction, order: Order, readers: Collection[object]) -> int:
    """How many more bytes are transposed if `readers` take `x` in another order. A gain is negative."""
    if isinstance(x, hlo.BroadcastOp):
        return 0 if _keeps_sequence(x.dimensions.data, order) else x.inputs[0].shape.bytes
    if isinstance(x, hlo.TransposeOp):
        goes = all(use.operation in readers for use in x.result.uses)
        cancels = x.dimensions.data == tuple(inverse(order))
        return x.shape.bytes * ((not cancels) - goes)
    return x.shape.bytes if x.shape.dims else 0


def _cost_to_read(x: hlo.Instruction, order: Order, readers: Iterable[object]) -> int:
    """How many more bytes are transposed if `x` is stored in another order than `readers` expect."""
    cost, needs_original = 0, False
    for reader in readers:
        if isinstance(reader, hlo.TransposeOp):
            cost -= x.shape.bytes if reader.dimensions.data == order else 0
        elif isinstance(reader, hlo.ReduceOp) and hlo.simple_combiner(reader.callees()[0]):
            cost += 0 if _keeps_sequence(reader.kept, order) else reader.shape.bytes
        elif isinstance(reader, hlo.DotOp):
            sides = [side for side in (0, 1) if reader.inputs[side] is x]
            needs_original |= not all(_keeps_sequence(reader.free(side), order) for side in sides)
        else:
            needs_original = True
    return cost + x.shape.bytes * needs_original


def _readers(x: hlo.Instruction) -> set[object]:
    return {use.operation for use in x.result.uses}


def _orders_wanted(sources: Iterable[hlo.Instruction], readers: Iterable[object]) -> list[Order]:
    """The orders that would cancel one of the transposes nearby."""
    orders = {tuple(inverse(x.dimensions.data)) for x in sources if isinstance(x, hlo.TransposeOp)}
    return sorted(orders | {x.dimensions.data for x in readers if isinstance(x, hlo.TransposeOp)})


def _regions(instructions: Sequence[hlo.Instruction]) -> list[list[hlo.Instruction]]:
    """The connected groups of elementwise ops, each in the order of the block."""
    members = dict.fromkeys(op for op in instructions if is_pointwise(op) and op.shape.rank > 1)
    groups = DisjointSet(list(members))
    for op in members:
        for x in filter(members.__contains__, op.inputs):
            groups.union(op, x)
    regions: dict[hlo.Instruction, list[hlo.Instruction]] = {}
    for op in members:
        regions.setdefault(groups.find(op), []).append(op)
    return list(regions.values())


def _carried(
    inside: set[hlo.Instruction], sources: Iterable[hlo.Instruction], loop: Loop
) -> set[hlo.Instruction]:
    """The reads and next values of the slots that only this region uses, and that can follow its choice."""
    free: set[hlo.Instruction] = set()
    for read in sources:
        slot = loop.slot(read)
        if slot is None or slot in loop.tested or loop.nexts[slot] not in inside:
            continue
        carriers = sum(use.operation is loop.body.root for use in loop.nexts[slot].result.uses)
        if _readers(read) <= inside and carriers == 1:
            free.update((read, loop.nexts[slot]))
    return free


def _best_order(region: list[hlo.Instruction], loop: Loop | None, settled: set[object]) -> Order | None:
    inside = set(region)
    sources = {x for op in region for x in op.inputs} - inside
    free = _carried(inside, sources, loop) if loop else set()
    readers = {op: _readers(op) - inside - {op.computation.root if op in free else None} for op in region}
    neighbours = set[object](sources).union(*readers.values())
    transposes = {x for x in neighbours if isinstance(x, hlo.TransposeOp)}
    if not settled.isdisjoint(transposes):
        return None

    def cost(order: Order) -> int:
        supplying = sum(_cost_to_supply(x, order, inside) for x in sources - free)
        return supplying + sum(_cost_to_read(op, order, readers[op]) for op in region)

    best = min(_orders_wanted(sources, set[object]().union(*readers.values())), key=cost, default=None)
    if best is None or cost(best) >= 0:
        return None
    settled.update(transposes)
    return best


def _store_transposed(op: hlo.Instruction, order: Order) -> None:
    """f(x) = transpose(f(transpose(x))). Within a region, all these transposes cancel."""
    b = hlo.Builder.before(op)
    inputs = [b.transpose(x, order) if x.shape.dims else x for x in op.inputs]
    twin = b.copy(op, inputs, op.shape.with_dims(op.shape.dims[d] for d in order))
    twin.label = op.label
    hlo.redirect(op, b.transpose(twin, inverse(order)))


def _reorder_regions(module: hlo.HloModuleOp) -> bool:
    callers = sole_callers(module)
    choices: list[tuple[list[hlo.Instruction], Order]] = []
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        caller = callers.get(computation)
        loop = Loop.of(caller) if isinstance(caller, hlo.WhileOp) else None
        fixed = computation.pinned() | frozen_instructions(computation, caller)
        settled: set[object] = set()
        for region in _regions([op for op in computation.instructions if op not in fixed]):
            if order := _best_order(region, loop if loop and loop.body is computation else None, settled):
                choices.append((region, order))
    for region, order in choices:
        for op in region:
            _store_transposed(op, order)
    return bool(choices)


def _best_slot_order(loop: Loop, slot: int) -> Order | None:
    reads, following = loop.reads.get(slot, []), loop.nexts[slot]
    if len(reads) != 1 or slot in loop.tested or slot in loop.invariant:
        return None
    readers = _readers(reads[0])
    # Where the slot is only transposed on its way round, both ends would count the same gain.
    if following in readers and isinstance(following, hlo.TransposeOp):
        return None

    def cost(order: Order) -> int:
        return _cost_to_read(reads[0], order, readers) + _cost_to_supply(following, order, {loop.body.root})

    best = min(_orders_wanted([following], readers), key=cost, default=None)
    return best if best is not None and cost(best) < 0 else None


def _reorder_state(loop: Loop, effects: hlo.Effects) -> bool:
    """Carry a slot in the order that the body wants, and transpose it before and after the loop."""
    orders = {slot: order for slot in range(len(loop.inits)) if (order := _best_slot_order(loop, slot))}
    if not orders:
        return False
    before, at_end = hlo.Builder.before(loop.op), hlo.Builder(loop.op.module, loop.body, loop.op)
    old_reads = [items_read(holder) for holder in loop.holders[1:]]
    inits = [before.transpose(loop.inits[slot], order) for slot, order in orders.items()]
    add_slots(loop, inits, [at_end.transpose(loop.nexts[slot], order) for slot, order in orders.items()])
    for holder, reads in zip(loop.holders[1:], old_reads):
        b = builder_after(holder)
        for added, (slot, order) in enumerate(orders.items(), len(loop.inits)):
            for read in reads.get(slot, ()):
                restored = b.transpose(b.item(holder, added), inverse(order))
                read.result.replace_all_uses_with(restored.result)
    return True


@dataclass(frozen=True)
class LayoutAssignment(HloPass):
    """Stores intermediates in the order of dimensions that leaves the fewest bytes to transpose.

    Each connected group of elementwise ops, and each array that a loop carries, takes the order that
    cancels transposes next to it where that is a net gain. Broadcasts, reductions and dots adapt.
    Parameters and results stay row-major, and the speed of kernels plays no part in the choice.
    """

    name = "hlo-layout-assignment"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, _CANCELLING)
        for _ in range(MAX_ROUNDS):
            if in_regions := _reorder_regions(module):
                sweep(module, _CANCELLING)
            if in_loops := rewrite_loops(module, [_reorder_state, drop_unused_slots]):
                sweep(module, _CANCELLING)
            if not in_regions and not in_loops:
                break
