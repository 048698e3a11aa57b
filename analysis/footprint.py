"""From the IR to the plain graphs that planners work on, and back."""

from collections.abc import Iterable, Mapping, Sequence

from xdsl_hlo.analysis.dataflow import FORWARDING, Dataflow, Flow, Value
from xdsl_hlo.analysis.heap import Graph, Heap, Node
from xdsl_hlo.analysis.slots import aligned, workspace
from xdsl_hlo.dialects import hlo

_NO_STEP = (*FORWARDING, hlo.ParameterOp, hlo.ConstantOp)
_MANY = 64


class Footprint:
    """One sequential computation as a `Graph`: node i is `ops[i]`, and value i is `values[i]`.

    Instructions that run nothing, such as parameters and tuples, get no node. The values that the
    caller stores, which are the arguments and the results, have no size.
    """

    def __init__(self, flow: Flow, effects: hlo.Effects):
        self.flow = flow
        self.values = flow.values()
        self.numbers = {value: number for number, value in enumerate(self.values)}
        self.pinned = flow.computation.pinned()
        self.hubs = {op for op in flow.ops if _is_hub(op)} - self.pinned
        self.ops = [op for op in flow.ops if type(op) not in _NO_STEP or op in self.pinned or op in self.hubs]
        outside = self._stored_outside()
        self._sizes = [0 if value in outside else aligned(value.bytes) for value in self.values]
        nodes = [self._node(op, after) for op, after in zip(self.ops, self._dependencies(effects))]
        self.graph = Graph(nodes, self._sizes, {self.numbers[value] for value in flow.live_out})
        # The nodes that run other computations, and those computations.
        self.calls = {n: op.callees() for n, op in enumerate(self.ops) if isinstance(op, hlo.ControlFlow)}

    def with_callees(self, needs: Mapping[hlo.ComputationOp, int]) -> Graph:
        """The graph, with room for callees that need this many bytes. They never run together."""
        if not self.calls:
            return self.graph
        nodes = list(self.graph.nodes)
        for number, callees in self.calls.items():
            room = workspace(self.ops[number], max(needs[callee] for callee in callees))
            node = nodes[number]
            nodes[number] = Node(node.reads, node.defines, node.after, room, node.reuses)
        return Graph(nodes, self.graph.sizes, self.graph.outputs)

    def read_by(self, op: hlo.Instruction, operands: Iterable[int]) -> list[int]:
        """The values in some of an op's operands."""
        inputs = op.inputs
        values = (value for number in operands for value in self.flow.leaves[inputs[number]])
        return list(dict.fromkeys(self.numbers[value] for value in values if value))

    def order_of(self, sequence: Iterable[hlo.Instruction]) -> list[int]:
        numbers = {op: number for number, op in enumerate(self.ops)}
        return [numbers[op] for op in sequence if op in numbers]

    def sequence(self, order: Sequence[int]) -> list[hlo.Instruction]:
        """All instructions, with the nodes in this order and the others just before their first user."""
        parameters = [op for op in self.flow.computation.parameters if op not in self.pinned]
        return with_operands([*parameters, *(self.ops[number] for number in order), *self.flow.ops])

    def _stored_outside(self) -> set[Value]:
        flow = self.flow
        homes = set(flow.homes.values())
        outside = {v for v in self.values if type(v.op) in _NO_STEP or v.origin in homes}
        for value in flow.results if flow.fills_results else ():
            while value and value not in outside:
                outside.add(value)
                value = value.updates
        return outside

    def _dependencies(self, effects: hlo.Effects) -> list[list[int]]:
        numbers = {op: number for number, op in enumerate(self.ops)}
        nearest: dict[hlo.Instruction, Sequence[int]] = {}
        dependencies: list[list[int]] = []
        for op, earlier in hlo.predecessors(self.flow.computation, effects).items():
            found = list(dict.fromkeys(number for other in earlier for number in nearest[other]))
            nearest[op] = (numbers[op],) if op in numbers else found
            if op in numbers:
                dependencies.append(found)
        return dependencies

    def _node(self, op: hlo.Instruction, after: list[int]) -> Node:
        flow, numbers, sizes = self.flow, self.numbers, self._sizes
        if type(op) in _NO_STEP:
            return Node([], [], after)
        reads, defines = flow.reads[op], flow.defines[op]
        node = Node([numbers[v] for v in reads], [numbers[v] for v in defines], after, workspace(op))
        by_size: dict[int, list[Value]] = {}
        for value in reads:
            by_size.setdefault(sizes[numbers[value]], []).append(value)
        for result in defines:
            size, old = sizes[numbers[result]], result.updates
            fitting = [old] * (sizes[numbers[old]] == size) if old else by_size.get(size, [])
            safe = flow.safe_uses(result) if size and fitting else None
            if safe and (operands := [numbers[v] for v in fitting if safe.issuperset(reads[v])]):
                node.reuses[numbers[result]] = operands
        return node


def _is_hub(op: hlo.Instruction) -> bool:
    """Without a node for such a tuple, each of its many readers would wait for each of its many items."""
    return type(op) is hlo.TupleOp and len(op.operands) > _MANY and op.result.uses.get_length() > _MANY


def with_operands(ops: Sequence[hlo.Instruction]) -> list[hlo.Instruction]:
    """These instructions in order, each after whichever of its operands have not come yet."""
    placed: dict[hlo.Instruction, None] = {}
    stack = [(op, False) for op in reversed(ops)]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            placed[op] = None
        elif op not in placed:
            stack.append((op, True))
            stack += [(x, False) for x in reversed(op.inputs) if x not in placed]
    return list(placed)


Footprints = dict[hlo.ComputationOp, Footprint]
Orders = dict[hlo.ComputationOp, list[int]]


def footprints(dataflow: Dataflow) -> Footprints:
    """The footprint of each sequential computation, callees first."""
    effects = hlo.Effects(dataflow.module)
    return {computation: Footprint(flow, effects) for computation, flow in dataflow.flows.items()}


def scheduled_orders(module: hlo.HloModuleOp, prints: Footprints) -> Orders:
    return {c: prints[c].order_of(sequence) for c, sequence in hlo.read_schedule(module).items()}


def simulate(prints: Footprints, orders: Orders) -> dict[hlo.ComputationOp, Heap]:
    """The heap of each computation, with its callees' peaks counted."""
    heaps: dict[hlo.ComputationOp, Heap] = {}
    peaks: dict[hlo.ComputationOp, int] = {}
    for computation, footprint in prints.items():
        heaps[computation] = Heap(footprint.with_callees(peaks), orders[computation])
        peaks[computation] = heaps[computation].peak
    return heaps


def live_peak(module: hlo.HloModuleOp) -> int:
    """The most bytes of temporaries that are live at once in a scheduled module."""
    prints = footprints(Dataflow(module))
    return simulate(prints, scheduled_orders(module, prints))[module.entry].peak
