"""Finding the loops that can be checkpointed, and choosing the lengths of their segments."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from xdsl_hlo.analysis.loops import Loop, is_read_by_item
from xdsl_hlo.dialects import hlo

# A last, shorter segment needs code of its own, so it has to save this much memory.
UNEVEN_PENALTY = 1.05


class Pair(NamedTuple):
    """A loop that stacks rows, and a later one that reads them from the last written to the first."""

    forward: Loop
    backward: Loop
    # For each slot of the backward loop that holds such a stack, the forward loop's slot.
    sources: dict[int, int]

    @property
    def stacks(self) -> list[int]:
        return sorted(set(self.sources.values()))


class Demand(NamedTuple):
    """The memory that a pair needs."""

    trips: int
    state_bytes: int  # of one checkpoint
    row_bytes: int  # stacked by one trip
    inner: tuple[Demand, ...]  # the parts of a row that are the stacks of loops in the body


class Plan(NamedTuple):
    bytes: int
    segment: int | None  # the trips between checkpoints; None leaves the loops as they are


def rows(loop: Loop, stacks: Iterable[int]) -> list[hlo.Instruction]:
    """What one trip writes into these stacks."""
    return [loop.stacks[slot].write.inputs[1] for slot in stacks]


def recurrent_slots(loop: Loop, stacks: Iterable[int]) -> list[int]:
    """The changing state that the rows depend on, which is what a checkpoint holds."""
    return sorted(loop.dependencies(rows(loop, stacks))[1] - loop.invariant)


def find_pairs(module: hlo.HloModuleOp) -> list[Pair]:
    """No loop is in two of the pairs; those with the larger stacks win."""
    effects = hlo.Effects(module)
    found: list[Pair] = []
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        whiles = [op for op in computation.instructions if isinstance(op, hlo.WhileOp)]
        if len(whiles) > 1:
            pinned = computation.pinned()
            loops = {
                op: loop for op in whiles if op not in pinned and (loop := _counted(op, effects, pinned))
            }
            found += [pair for loop in loops.values() for pair in _pairs_into(loop, loops)]
    taken: set[Loop] = set()
    pairs: list[Pair] = []
    for pair in sorted(found, key=lambda pair: -least(demand(pair.forward, pair.stacks), 0).bytes):
        if taken.isdisjoint(pair[:2]) and _can_recompute(pair, effects):
            taken.update((pair.forward, pair.backward))
            pairs.append(pair)
    return pairs


def _counted(op: hlo.WhileOp, effects: hlo.Effects, pinned: set[hlo.Instruction]) -> Loop | None:
    loop = Loop.of(op)
    if not loop or not 1 < (loop.trips or 0) < 2**31 or not is_read_by_item(op):
        return None
    is_ordered = (
        hlo.communicates(op) or loop.body.control_edges() or not pinned.isdisjoint([*op.users, *op.inputs])
    )
    return None if is_ordered or any(x in effects for x in loop.condition.instructions) else loop


def _pairs_into(backward: Loop, loops: dict[hlo.WhileOp, Loop]) -> list[Pair]:
    init = backward.op.inputs[0]
    if not init.result.has_one_use():
        return []
    sources: dict[Loop, dict[int, int]] = {}
    for slot, value in enumerate(backward.inits):
        if isinstance(value, hlo.GetTupleElementOp) and isinstance(maker := value.inputs[0], hlo.WhileOp):
            forward, stack = loops.get(maker), value.index.data
            is_private = forward and value.result.has_one_use() and forward.results[stack] == [value]
            if forward and is_private and _reads_in_reverse(backward, slot, forward, stack):
                sources.setdefault(forward, {})[slot] = stack
    return [Pair(forward, backward, slots) for forward, slots in sources.items()]


def _reads_in_reverse(backward: Loop, slot: int, forward: Loop, stack: int) -> bool:
    if stack not in forward.stacks or slot not in backward.invariant or slot in backward.tested:
        return False
    written = forward.stacks[stack].row
    for read in backward.reads[slot]:
        for use in read.result.uses:
            if isinstance(user := use.operation, hlo.DynamicSliceOp):
                row = backward.row(user)
                if row is None or row.dim != written.dim or row.position == written.position:
                    return False
            elif user is not backward.body.root or use.index != slot:
                return False
    return True


def _can_recompute(pair: Pair, effects: hlo.Effects) -> bool:
    instructions, slots = pair.forward.dependencies(rows(pair.forward, pair.stacks))
    has_token = any(pair.forward.inits[slot].shape.element is hlo.TOKEN for slot in slots)
    return not has_token and not any(op in effects for op in instructions)


def demand(loop: Loop, stacks: list[int]) -> Demand:
    written = rows(loop, stacks)
    nested: dict[hlo.WhileOp, list[int]] = {}
    for row in written:
        value = row.inputs[0] if isinstance(row, hlo.ReshapeOp) else row
        if isinstance(value, hlo.GetTupleElementOp) and isinstance(maker := value.inputs[0], hlo.WhileOp):
            nested.setdefault(maker, []).append(value.index.data)
    inner: list[Demand] = []
    for op, slots in nested.items():
        if (inside := Loop.of(op)) and (stacked := sorted(inside.stacks.keys() & slots)):
            inner.append(demand(inside, stacked))
    state_bytes = sum(loop.inits[slot].shape.bytes for slot in recurrent_slots(loop, stacks))
    return Demand(loop.trips or 0, state_bytes, sum(row.shape.bytes for row in written), tuple(inner))


@lru_cache(maxsize=65_536)
def least(need: Demand, levels: int) -> Plan:
    """The least memory for checkpoints and stacks, where each trip is recomputed at most `levels` times."""
    trips, state_bytes, row_bytes, inner = need
    if trips == 1:  # A single trip needs no loop, which leaves the loops in its body side by side.
        return Plan(row_bytes - sum(least(x, 0).bytes - least(x, levels).bytes for x in inner), None)
    if levels == 0:
        return Plan(trips * row_bytes, None)
    plans = [least(need, levels - 1)]
    for segment in _segment_lengths(trips):
        inside = least(Demand(segment, state_bytes, row_bytes, inner), levels - 1)
        plans.append(Plan(math.ceil(trips / segment) * state_bytes + inside.bytes, segment))
    return min(plans, key=lambda plan: plan.bytes * (UNEVEN_PENALTY if trips % (plan.segment or 1) else 1))


@lru_cache(maxsize=1024)
def _segment_lengths(trips: int) -> list[int]:
    """The divisors, and a ladder in steps of a sixteenth: near its minimum, memory hardly varies."""
    lengths = {k for d in range(1, math.isqrt(trips) + 1) if trips % d == 0 for k in (d, trips // d)}
    rung = 1
    while rung < trips:
        lengths.add(rung)
        rung += 1 + rung // 16
    return sorted(lengths - {trips})
