"""The schedule attribute: reading, writing, checking and repairing it."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from xdsl_hlo.dialects.attributes import ScheduleAttr
from xdsl_hlo.dialects.errors import HloError, InvalidOpError
from xdsl_hlo.dialects.instruction import Instruction
from xdsl_hlo.dialects.module import ComputationOp, HloModuleOp, Role

Sequences = dict[ComputationOp, list[Instruction]]


class Effects:
    """Which instructions have side effects, their callees' included, apart from those that are `ignored`."""

    def __init__(self, module: HloModuleOp, ignored: Callable[[Instruction], bool] = lambda _: False):
        self._ignored = ignored
        self._computations: set[ComputationOp] = set()
        for computation in module.computations(Role.SEQUENTIAL):
            if any(op in self for op in computation.instructions):
                self._computations.add(computation)

    def __contains__(self, op: Instruction) -> bool:
        if op.has_own_effects() and not self._ignored(op):
            return True
        return bool(self._computations) and any(callee in self._computations for callee in op.callees())


def predecessors(computation: ComputationOp, effects: Effects) -> dict[Instruction, list[Instruction]]:
    """What must run before each instruction: operands, control edges, and earlier side effects."""
    before = {op: list(dict.fromkeys(op.inputs)) for op in computation.instructions}
    effectful = [op for op in before if op in effects]
    edges = [*computation.control_edges(), *pairwise(effectful)]
    for earlier, later in edges:
        before[later].append(earlier)
    for later in {later for _, later in edges}:
        before[later] = list(dict.fromkeys(before[later]))
    return before


def read_schedule(module: HloModuleOp) -> Sequences:
    """Each sequential computation's instructions in scheduled order, callees first."""
    if module.schedule is None:
        raise HloError(f"module @{module.id} has no schedule; run hlo-memory-scheduler first")
    names = dict(module.schedule.data)
    sequences: Sequences = {}
    for computation in module.computations(Role.SEQUENTIAL):
        by_name = {op.id: op for op in computation.instructions}
        sequences[computation] = [by_name[name] for name in names[computation.id]]
    return sequences


def write_schedule(
    module: HloModuleOp, sequences: Mapping[ComputationOp, Sequence[Instruction]] = {}
) -> None:
    """Set the schedule and sort the blocks to match. A computation left out keeps its block's order."""
    for computation, sequence in sequences.items():
        computation.reorder(sequence)
    module.schedule = ScheduleAttr(tuple((c.id, _names(c)) for c in module.computations(Role.SEQUENTIAL)))


def _names(computation: ComputationOp) -> tuple[str, ...]:
    return tuple([op.id for op in computation.instructions])


def update_schedule(module: HloModuleOp) -> None:
    """Repair the schedule after a rewrite: survivors keep their order, and new instructions run early."""
    if module.schedule is not None:
        old, new = dict(module.schedule.data), {c: _names(c) for c in module.computations(Role.SEQUENTIAL)}
        # A block's order is always allowed, so a sequence that matches it needs no repair.
        if stale := [c for c, names in new.items() if old.get(c.id, names) != names]:
            effects = Effects(module)
            write_schedule(module, {c: _updated(old[c.id], predecessors(c, effects)) for c in stale})
        else:
            module.schedule = ScheduleAttr(tuple((c.id, names) for c, names in new.items()))


def _updated(old_names: Sequence[str], before: dict[Instruction, list[Instruction]]) -> list[Instruction]:
    by_name = {op.id: op for op in before}
    survivors = [by_name[name] for name in dict.fromkeys(old_names) if name in by_name]
    waiting = {op: len(earlier) for op, earlier in before.items()}
    followers: dict[Instruction, list[Instruction]] = {op: [] for op in before}
    for op, earlier in before.items():
        for other in earlier:
            followers[other].append(op)

    # A new instruction is due at once. A survivor is due at its turn, but waits for new operands.
    due = set(before) - set(survivors)
    ready = deque(op for op in before if op in due and not waiting[op])
    sequence: list[Instruction] = []
    for survivor in [None, *survivors]:
        if survivor is not None:
            due.add(survivor)
            ready += [] if waiting[survivor] else [survivor]
        while ready:
            sequence.append(ready.popleft())
            for follower in followers[sequence[-1]]:
                waiting[follower] -= 1
                if not waiting[follower] and follower in due:
                    ready.append(follower)
    return sequence


def verify_schedule(module: HloModuleOp, schedule: ScheduleAttr) -> None:
    sequential = {computation.id: computation for computation in module.computations(Role.SEQUENTIAL)}
    effects = Effects(module)
    for name, sequence in schedule.data:
        if name not in sequential:
            raise InvalidOpError(f"the schedule has a surplus sequence for @{name}", module)
        _verify_sequence(sequential.pop(name), sequence, effects)
    for name, computation in sequential.items():
        raise InvalidOpError(f"the schedule has no sequence for @{name}", computation)


def _verify_sequence(computation: ComputationOp, names: Sequence[str], effects: Effects) -> None:
    before = predecessors(computation, effects)
    by_name = {op.id: op for op in before}
    where = f"the schedule of @{computation.id}"
    position: dict[Instruction, int] = {}
    for name in names:
        if name not in by_name:
            raise InvalidOpError(f"{where} names %{name}, which does not exist", computation)
        if by_name[name] in position:
            raise InvalidOpError(f"{where} names %{name} twice", by_name[name])
        position[by_name[name]] = len(position)
    for op, earlier in before.items():
        if op not in position:
            raise InvalidOpError(f"{where} leaves out %{op.id}", op)
        for other in earlier:
            if position[other] > position[op]:
                why = "its operand" if other in op.inputs else "its predecessor"
                raise InvalidOpError(f"{where} runs %{op.id} before {why} %{other.id}", op)
