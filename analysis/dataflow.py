"""Which array each leaf of each instruction is, and which arrays must share a buffer.

Tuples, reshapes and barriers only pass arrays on. A loop or a conditional defines new values
for what it changes, so within one computation a leaf always stands for exactly one value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl_hlo.analysis.overwrite import overwritable, reads_what_it_updates
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves

FORWARDING = (hlo.TupleOp, hlo.GetTupleElementOp, hlo.ReshapeOp)
BARRIERS = (hlo.OptBarrierOp, hlo.AddDependencyOp)


class Use(NamedTuple):
    """One leaf of one operand."""

    operand: int
    leaf: int


class Value:
    """An array, named by the instruction and the leaf that define it."""

    __slots__ = ("bytes", "destination", "leaf", "op", "origin", "readers", "updates")

    def __init__(self, op: hlo.Instruction, leaf: int, size: int):
        self.op, self.leaf, self.bytes = op, leaf, size
        self.readers: list[hlo.Instruction] = []
        # The value that it overwrites in place, where its op takes that one, and the first of the chain.
        self.updates: Value | None = None
        self.destination: Sequence[Use] = ()
        self.origin: Value = self

    def __repr__(self) -> str:
        return f"%{self.op.id}" + (
            f"{{{self.leaf}}}" if isinstance(self.op.any_shape, hlo.TupleShape) else ""
        )


# Tokens and empty arrays have no value.
Leaves = list[Value | None]


class Flow:
    """The values of one sequential computation: its tuple points-to analysis and its uses."""

    def __init__(self, computation: hlo.ComputationOp, callees: Mapping[hlo.ComputationOp, Flow]):
        self.computation = computation
        self.ops = computation.instructions
        self.leaves: dict[hlo.Instruction, Leaves] = {}
        self.defines: dict[hlo.Instruction, list[Value]] = {}
        self.reads: dict[hlo.Instruction, dict[Value, list[Use]]] = {}
        for op in self.ops:
            self.leaves[op] = self._visit(op, [self.leaves[x] for x in op.inputs], callees)
        self.arguments: Leaves = [value for p in computation.parameters for value in self.leaves[p]]
        self.results: Leaves = self.leaves[computation.root]
        self.live_out = {value for value in self.results if value}
        # The caller sets these: whether it has a buffer waiting for each result, and for which
        # results that buffer is an argument's. Other arguments are read-only.
        self.fills_results = True
        self.homes: dict[int, Value] = {}
        self._writable: set[Value] = set()

    def tie(self, result: int, argument: int) -> None:
        """Have a result end in an argument's buffer."""
        if home := self.arguments[argument]:
            self.homes[result] = home
            self._writable.add(home)

    def is_read_only(self, value: Value) -> bool:
        return isinstance(value.op, hlo.ConstantOp | hlo.ParameterOp) and value not in self._writable

    def values(self) -> list[Value]:
        return [value for values in self.defines.values() for value in values]

    def safe_uses(self, result: Value) -> set[Use]:
        """The uses that an op has finished with, element by element, when it writes this result."""
        op = result.op
        if result.updates is None:
            updated = op.in_place().values()
            return {Use(n, 0) for n in overwritable(op).get(result.leaf, ()) if n not in updated}
        if isinstance(op, hlo.FusionOp) and reads_what_it_updates(op, result.destination[0].operand):
            return set()
        return set(result.destination)

    def may_overwrite(self, result: Value, operand: Value) -> bool:
        """Whether a result may take the buffer of a value that its own op reads."""
        return self.safe_uses(result).issuperset(self.reads[result.op][operand])

    def _visit(
        self, op: hlo.Instruction, inputs: list[Leaves], callees: Mapping[hlo.ComputationOp, Flow]
    ) -> Leaves:
        kind = type(op)
        if type(op) is hlo.GetTupleElementOp:
            shape = op.inputs[0].any_shape
            assert isinstance(shape, hlo.TupleShape)
            return inputs[0][shape.leaf_range(op.index.data)]
        if kind in FORWARDING:
            return [value for leaves in inputs for value in leaves]
        reads = self.reads[op] = {}
        for operand, leaves in enumerate(inputs):
            for leaf, value in enumerate(leaves):
                if value:
                    reads.setdefault(value, []).append(Use(operand, leaf))
        for value in reads:
            value.readers.append(op)
        if kind in BARRIERS:
            self.defines[op] = []
            return inputs[0]

        results: Leaves = [
            Value(op, leaf, shape.bytes) if shape.bytes else None
            for leaf, shape in enumerate(op.any_shape.leaves)
        ]
        if kind is hlo.WhileOp:
            destinations = _loop_state(results, inputs[0], *(callees[c] for c in op.callees()))
        elif kind in (hlo.ConditionalOp, hlo.CallOp):
            destinations = _branch_results(op, inputs, [callees[c] for c in op.callees()])
        else:
            destinations = {leaf: [Use(number, 0)] for leaf, number in op.in_place().items()}
        if kind is hlo.TileLoopOp:
            for leaf in destinations:
                callees[op.callees()[0]].tie(leaf, leaf + 1)
        for leaf, uses in destinations.items():
            if (result := results[leaf]) and (old := inputs[uses[0].operand][uses[0].leaf]):
                result.updates, result.destination, result.origin = old, uses, old.origin
        self.defines[op] = [value for value in results if value and value.op is op]
        return results


def _loop_state(results: Leaves, init: Leaves, condition: Flow, body: Flow) -> dict[int, list[Use]]:
    """A loop passes on the state that its body leaves alone, and updates the rest in place."""
    condition.fills_results = False
    changed: dict[int, list[Use]] = {}
    for leaf, (before, after) in enumerate(zip(body.arguments, body.results)):
        body.tie(leaf, leaf)
        if before is after:
            results[leaf] = init[leaf]
        else:
            changed[leaf] = [Use(0, leaf)]
    return changed


def _branch_results(op: hlo.Instruction, inputs: list[Leaves], branches: list[Flow]) -> dict[int, list[Use]]:
    """Where some branch returns an argument, updated or not, the op updates that operand in place."""
    if isinstance(op, hlo.CallOp):
        bound = [[Use(number, leaf) for number, leaves in enumerate(inputs) for leaf in range(len(leaves))]]
    else:
        bound = [
            [Use(number, leaf) for leaf in range(len(inputs[number]))] for number in range(1, len(inputs))
        ]
    passed = [[inputs[use.operand][use.leaf] for use in uses] for uses in bound]
    # For each branch, the numbers of the arguments that no result has taken yet.
    free = [{value: n for n, value in enumerate(branch.arguments) if value} for branch in branches]
    places = [_places(values) for values in passed]
    destinations: dict[int, list[Use]] = {}
    for leaf in range(len(op.any_shape.leaves)):
        results = [branch.results[leaf] for branch in branches]
        returned = [numbers.get(result.origin) if result else None for numbers, result in zip(free, results)]
        old = next((values[n] for values, n in zip(passed, returned) if n is not None), None)
        for branch, uses, spots, numbers, own in zip(branches, bound, places, free, returned) if old else ():
            if candidates := spots.get(old):
                own = own if own is not None and own in candidates else next(iter(candidates))
                branch.tie(leaf, own)
                del numbers[branch.homes[leaf]], candidates[own]
                destinations.setdefault(leaf, []).append(uses[own])
    return destinations


def _places(values: Leaves) -> dict[Value | None, dict[int, None]]:
    """Where each value is in the list, as an ordered set."""
    places: dict[Value | None, dict[int, None]] = {}
    for number, value in enumerate(values):
        places.setdefault(value, {})[number] = None
    return places


class Dataflow:
    """The flow of every sequential computation, callees first."""

    def __init__(self, module: hlo.HloModuleOp):
        self.module = module
        self.flows: dict[hlo.ComputationOp, Flow] = {}
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            self.flows[computation] = Flow(computation, self.flows)
        for result, argument in aliased_leaves(module).items():
            self.flows[module.entry].tie(result, argument)
