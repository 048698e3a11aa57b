"""Whether one instruction of a computation always runs before another."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from xdsl_hlo.dialects import hlo

Edges = Mapping[hlo.Instruction, list[hlo.Instruction]]


class SequentialOrdering:
    """The order of a schedule."""

    def __init__(self, sequence: Sequence[hlo.Instruction]):
        self.position = {op: number for number, op in enumerate(sequence)}

    def before(self, a: hlo.Instruction, b: hlo.Instruction) -> bool:
        return self.position[a] < self.position[b]

    def straggler(self, others: Iterable[hlo.Instruction], op: hlo.Instruction) -> hlo.Instruction | None:
        """One of `others` that may not have run before `op`."""
        return next((other for other in others if not self.before(other, op)), None)

    def arrange(self, earlier: Collection[hlo.Instruction], op: hlo.Instruction) -> bool:
        """Whether all of `earlier` run before `op`. A schedule is not changed to make it so."""
        return all(self.before(other, op) for other in earlier)


class DependencyOrdering:
    """What holds in every schedule: paths of operands, control edges and side effects."""

    # A search for a path gives up after this many instructions, at the price of a redundant edge.
    PATIENCE = 64

    def __init__(self, computation: hlo.ComputationOp, effects: hlo.Effects):
        self._computation, self._effects = computation, effects
        # One order that is allowed. Paths lead to higher positions, which bounds every search.
        self.position = {op: number for number, op in enumerate(computation.instructions)}

    @cached_property
    def _earlier(self) -> Edges:
        return hlo.predecessors(self._computation, self._effects)

    @cached_property
    def _later(self) -> Edges:
        later: Edges = {op: [] for op in self._earlier}
        for op, earlier in self._earlier.items():
            for other in earlier:
                later[other].append(op)
        return later

    def before(self, a: hlo.Instruction, b: hlo.Instruction) -> bool:
        return a in self._earlier[b] or (a is not b and a in self._ancestors([b], self.position[a]))

    def straggler(self, others: Iterable[hlo.Instruction], op: hlo.Instruction) -> hlo.Instruction | None:
        """One search serves them all, and none is needed once one of them lies after `op`."""
        distant: list[hlo.Instruction] = []
        near = set(self._earlier[op])
        for other in others:
            if self.position[other] >= self.position[op]:
                return other
            if other not in near:
                distant.append(other)
        known = self._ancestors([op], min(map(self.position.__getitem__, distant))) if distant else ()
        return next((other for other in distant if other not in known), None)

    def arrange(self, earlier: Collection[hlo.Instruction], op: hlo.Instruction) -> bool:
        """Make all of `earlier` run before `op`, by control edges, unless one of them depends on it."""
        if not earlier:
            return True
        position = self.position
        if late := [other for other in earlier if position[other] > position[op]]:
            window = range(position[op], max(position[other] for other in late) + 1)
            followers = self._reach([op], self._later, window)
            if not followers.isdisjoint(late):
                return False
            leaders = self._reach(late, self._earlier, window)
            moved = sorted(leaders, key=position.__getitem__) + sorted(followers, key=position.__getitem__)
            position.update(zip(moved, sorted(position[other] for other in moved)))
        known = self._ancestors([op], min(position[other] for other in earlier), self.PATIENCE)
        if missing := [other for other in earlier if other not in known]:
            for other in missing:
                self._later[other].append(op)
            self._earlier[op].extend(missing)
            op.set(after=[*(op.after.data if op.after else ()), *(other.id for other in missing)])
        return True

    def _ancestors(self, ops: Iterable[hlo.Instruction], lowest: int, most: int = 0) -> set[hlo.Instruction]:
        return self._reach(ops, self._earlier, range(lowest, len(self.position)), most)

    def _reach(
        self, starts: Iterable[hlo.Instruction], edges: Edges, window: range, most: int = 0
    ) -> set[hlo.Instruction]:
        queue = list(starts)
        found = set(queue)
        for op in queue:
            for other in edges[op]:
                if other not in found and self.position[other] in window:
                    found.add(other)
                    queue.append(other)
            if 0 < most < len(found):
                break
        return found


Ordering = SequentialOrdering | DependencyOrdering


def orderings(module: hlo.HloModuleOp) -> dict[hlo.ComputationOp, Ordering]:
    """For each sequential computation, the schedule's order if there is one, or else dependency order."""
    if module.schedule is not None:
        return {c: SequentialOrdering(sequence) for c, sequence in hlo.read_schedule(module).items()}
    effects = hlo.Effects(module)
    return {c: DependencyOrdering(c, effects) for c in module.computations(hlo.Role.SEQUENTIAL)}
