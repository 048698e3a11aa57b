"""The scheduler and the rematerializer on a `func.func` of any dialect's tensor ops."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects import builtin, func, tensor
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.abstract_ops import LinalgStructuredOperation
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import IsolatedFromAbove, IsTerminator, RecursiveMemoryEffect, is_side_effect_free

from xdsl_hlo.analysis.cost import BANDWIDTH, DOT_FLOPS, LAUNCH_SECONDS
from xdsl_hlo.analysis.heap import Graph, Heap, Node
from xdsl_hlo.analysis.memory import parse_bytes
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.interop.common import captured
from xdsl_hlo.passes.memory.eviction import Timeline
from xdsl_hlo.passes.memory.orders import best_order
from xdsl_hlo.passes.memory.recipes import Recipes
from xdsl_hlo.passes.memory.remat import PRECISION
from xdsl_hlo.passes.memory.search import Fit, cheapest_fit

# xDSL gives these no effects of their own, though on tensors they have just their bodies'.
_LINALG = (LinalgStructuredOperation, linalg.BroadcastOp, linalg.ReduceOp, linalg.IndexOp)


def _number(op: Operation, name: str) -> float | None:
    attribute = op.attributes.get(name)
    if attribute is None:
        return None
    if not isinstance(attribute, builtin.IntegerAttr | builtin.FloatAttr) or not attribute.value.data >= 0:
        raise hlo.HloError(f"{op.name}: {name} must be a number that is not negative")
    return attribute.value.data


class OpModel:
    """What the planners need to know about ops. Subclass it for a dialect, or use the attributes."""

    def bytes(self, value: SSAValue) -> int:
        """The memory that a value takes: `hlo.bytes` of its op, or else the size of a tensor."""
        op, type = value.owner, value.type
        if isinstance(op, Operation) and (stated := _number(op, "hlo.bytes")) is not None:
            return int(stated)
        # An empty tensor only gives a shape. The memory counts for the result that is written there.
        if not isinstance(type, builtin.TensorType) or isinstance(op, tensor.EmptyOp):
            return 0
        element = builtin.i64 if isinstance(type.element_type, builtin.IndexType) else type.element_type
        if (
            not isinstance(element, builtin.CompileTimeFixedBitwidthType)
            or min(type.get_shape(), default=0) < 0
        ):
            maker = op.name if isinstance(op, Operation) else "an argument"
            raise hlo.HloError(f"the size of {type} from {maker} is unknown; give hlo.bytes or an OpModel")
        return math.prod(type.get_shape()) * element.compile_time_size

    def has_effects(self, op: Operation) -> bool:
        """Such ops keep their order and run once. An op has effects unless it, or `hlo.pure`, says not."""
        if "hlo.pure" in op.attributes or is_side_effect_free(op):
            return False
        on_tensors = not any(isinstance(x.type, builtin.MemRefType) for x in op.operands)
        if (isinstance(op, _LINALG) and on_tensors) or op.has_trait(RecursiveMemoryEffect):
            inner = (x for region in op.regions for block in region.blocks for x in block.ops)
            return any(
                self.has_effects(x)
                for x in inner
                if not x.has_trait(IsTerminator, value_if_unregistered=False)
            )
        return True

    def seconds(self, op: Operation) -> float:
        """The price of running it again: `hlo.seconds`, or else an estimate from bytes and loops."""
        if (stated := _number(op, "hlo.seconds")) is not None:
            return stated
        seconds = LAUNCH_SECONDS + sum(map(self.bytes, (*op.operands, *op.results))) / BANDWIDTH
        if isinstance(op, LinalgStructuredOperation):
            seconds += 2 * abs(math.prod(op.get_static_loop_ranges())) / DOT_FLOPS
        return seconds

    def reusable(self, op: Operation, result: int) -> Sequence[SSAValue]:
        """The operands whose memory a result may take over, if they die here and have its size."""
        if isinstance(op, LinalgStructuredOperation):
            return [] if op.outputs[result] in op.inputs else [op.outputs[result]]
        return [op.dest] if isinstance(op, tensor.InsertSliceOp | tensor.InsertOp) else []


class _BlockGraph:
    """A block as a plain graph. Node i is `ops[i]`, and values from outside the block have no number."""

    def __init__(self, block: Block, model: OpModel):
        self.block, self.model = block, model
        *self.ops, self.terminator = block.ops
        self.values: list[SSAValue] = [x for op in self.ops for x in op.results]
        self.numbers = {x: number for number, x in enumerate(self.values)}
        self.effects = [model.has_effects(op) for op in self.ops]
        sizes = [model.bytes(x) for x in self.values]
        positions = {op: number for number, op in enumerate(self.ops)}
        nodes: list[Node] = []
        last_effect: list[int] = []
        for number, op in enumerate(self.ops):
            reads, defines = self._reads(op), [self.numbers[x] for x in op.results]
            after = [positions[cast(Operation, self.values[value].owner)] for value in reads]
            if any(earlier >= number for earlier in after):
                raise hlo.HloError(f"{op.name} reads a value before its definition")
            if self.effects[number]:
                after, last_effect = after + last_effect, [number]
            node = Node(reads, defines, list(dict.fromkeys(after)), self._workspace(op))
            for index, value in enumerate(defines):
                offered = (self.numbers[x] for x in model.reusable(op, index) if x in self.numbers)
                if sizes[value] and (fitting := [x for x in offered if sizes[x] == sizes[value]]):
                    node.reuses[value] = fitting
            nodes.append(node)
        self.graph = Graph(nodes, sizes, set(self._reads(self.terminator)))

    def _reads(self, op: Operation) -> list[int]:
        return list(
            dict.fromkeys(self.numbers[x] for x in (*op.operands, *captured(op)) if x in self.numbers)
        )

    def _workspace(self, op: Operation) -> int:
        """What the ops in its regions need, in the order that they have."""
        if op.has_trait(IsolatedFromAbove, value_if_unregistered=False):
            return 0
        blocks = [block for region in op.regions for block in region.blocks if block.first_op]
        return max((_BlockGraph(block, self.model).peak() for block in blocks), default=0)

    def peak(self) -> int:
        return Heap(self.graph, range(len(self.ops))).peak

    def recipes(self) -> Recipes:
        nodes, times = self.graph.nodes, [self.model.seconds(op) for op in self.ops]
        makers = [number for number, node in enumerate(nodes) for _ in node.defines]
        once = [
            effect or not self.graph.outputs.isdisjoint(node.defines)
            for effect, node in zip(self.effects, nodes)
        ]
        return Recipes(
            nodes,
            node_seconds=times,
            separable=[False] * len(nodes),
            repeatable=[not once[number] for number in makers],
            sources=[nodes[number].reads for number in makers],
            seconds=[times[number] for number in makers],
            overwrites={},
        )

    def write(self, order: Sequence[int]) -> None:
        """Run the ops in this order. One that comes again is cloned, and later ops read the clone."""
        latest: dict[SSAValue, SSAValue] = {}
        sequence: list[Operation] = []
        originals: dict[Operation, dict[SSAValue, SSAValue]] = {}
        for op in (*(self.ops[number] for number in order), self.terminator):
            reads = {x: latest[x] for x in (*op.operands, *captured(op)) if x in latest}
            sequence.append(op.clone(reads) if op in originals else op)
            originals.setdefault(op, reads)
            latest.update(zip(op.results, sequence[-1].results))
        # Only now, since the clones were made from the ops as they were.
        for op, reads in originals.items():
            for inner in op.walk():
                inner.operands = [reads.get(x, x) for x in inner.operands]
        for op in (*self.ops, self.terminator):
            op.detach()
            if op not in originals:  # nothing read it
                op.drop_all_references()
        self.block.add_ops(sequence)


def _graph(function: func.FuncOp, model: OpModel) -> _BlockGraph:
    if len(function.body.blocks) != 1:
        raise hlo.HloError(f"@{function.sym_name.data} needs a body of one block")
    return _BlockGraph(function.body.block, model)


def peak_bytes(function: func.FuncOp, model: OpModel | None = None) -> int:
    """The most bytes that are live at once, with the arguments and the results."""
    model = model or OpModel()
    return _graph(function, model).peak() + sum(map(model.bytes, function.args))


def schedule(function: func.FuncOp, model: OpModel | None = None) -> int:
    """Reorder a function's ops so that few bytes are live at once. Gives the new peak."""
    block = _graph(function, model or OpModel())
    block.write(best_order(block.graph))
    return peak_bytes(function, model)


def rematerialize(function: func.FuncOp, memory_limit: int | str, model: OpModel | None = None) -> int:
    """Recompute values until the peak fits the limit, or as far as it goes. Gives the new peak."""
    model = model or OpModel()
    block = _graph(function, model)
    graph, budget = block.graph, parse_bytes(memory_limit) - sum(map(model.bytes, function.args))
    if (size := block.peak()) > budget:
        timelines = [Timeline(graph, block.recipes(), range(len(graph.nodes)))]

        def fit(budget: int, thorough: bool) -> Fit | None:
            return cheapest_fit(graph, timelines, budget, lambda heap, _: heap.peak, thorough)

        best, missed = fit(budget, thorough=True), max(budget, graph.floor - 1)
        size = best.size if best else size
        while size - missed > max(1, PRECISION * size):
            if smaller := fit(probe := (size + missed) // 2, thorough=False):
                best, size = smaller, smaller.size
            else:
                missed = probe
        if best:
            block.write([step.node for step in best.steps])
    return peak_bytes(function, model)


def _on_tensors(module: builtin.ModuleOp) -> list[func.FuncOp]:
    """The functions of one block whose ops make something that has a size."""
    functions = [op for op in module.walk() if isinstance(op, func.FuncOp) and len(op.body.blocks) == 1]
    return [f for f in functions if any(OpModel().bytes(x) for op in f.body.ops for x in op.results)]


@dataclass(frozen=True)
class FuncScheduler(ModulePass):
    """Reorders the ops of each `func.func` on tensors, of any dialect, so that few bytes are live at once.

    Ops that may have effects keep their order. The attributes `hlo.pure` and `hlo.bytes` say what an
    op's traits and types do not.
    """

    name = "hlo-func-scheduler"

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        for function in _on_tensors(op):
            schedule(function)


@dataclass(frozen=True)
class FuncRematerialization(ModulePass):
    """Recomputes values in each `func.func` on tensors, of any dialect, until it fits `memory-limit`.

    The limit counts arguments and results. Only ops without effects are repeated, and an op's
    `hlo.seconds` is its price. The pass reports the peak on standard error, and warns if it misses.
    """

    name = "hlo-func-rematerialization"
    memory_limit: int | str

    def apply(self, ctx: Context, op: builtin.ModuleOp) -> None:
        limit = parse_bytes(self.memory_limit)
        for function in _on_tensors(op):
            name, before, after = function.sym_name.data, peak_bytes(function), rematerialize(function, limit)
            print(f"{self.name}: the peak of @{name} went from {before} to {after} bytes", file=sys.stderr)
            if after > limit:
                print(f"warning: @{name} misses the memory limit of {limit} bytes", file=sys.stderr)
