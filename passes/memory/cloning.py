"""Between the IR and recomputation: what may be cloned, and writing the chosen steps back."""

from collections.abc import Sequence

from xdsl_hlo.analysis.cost import Roofline
from xdsl_hlo.analysis.dataflow import BARRIERS, FORWARDING, Value
from xdsl_hlo.analysis.footprint import Footprint, with_operands
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.memory.pruning import Parts
from xdsl_hlo.passes.memory.recipes import Recipes, Step


class Cloner:
    """The recipes of one computation, and the rewrite that follows a sequence of steps."""

    def __init__(self, footprint: Footprint, effects: hlo.Effects, roofline: Roofline):
        self.footprint = footprint
        self.parts: dict[int, Parts] = {}
        graph, count = footprint.graph, len(footprint.values)
        recipes = self.recipes = Recipes(
            graph.nodes,
            node_seconds=[roofline.seconds(op) for op in footprint.ops],
            separable=[False] * len(graph.nodes),
            repeatable=[False] * count,
            sources=[[] for _ in range(count)],
            seconds=[0.0] * count,
            overwrites=self._overwrites(),
        )
        fixed = self._fixed_values()
        for number, (op, node) in enumerate(zip(footprint.ops, graph.nodes)):
            can_clone = _can_clone(op) and op not in effects and op not in footprint.pinned
            free = [
                can_clone
                and graph.sizes[v] > 0
                and footprint.values[v] not in fixed
                and (v not in recipes.overwrites or recipes.repeatable[recipes.overwrites[v]])
                for v in node.defines
            ]
            if parts := Parts.of(op) if any(free) else None:
                self.parts[number], recipes.separable[number] = parts, True
            for leaf, value in enumerate(node.defines):
                recipes.repeatable[value] = free[leaf] if parts else all(free)
                recipes.sources[value] = (
                    footprint.read_by(op, parts.operands_of([leaf])) if parts else node.reads
                )
                recipes.seconds[value] = (
                    parts.seconds(leaf, roofline) if parts else recipes.node_seconds[number]
                )

    def _overwrites(self) -> dict[int, int]:
        """In-place updates, and results that take the buffer of loop state or a donated argument."""
        flow = self.footprint.flow
        pairs = {
            v: v.updates for v in self.footprint.values if v.updates and not flow.is_read_only(v.updates)
        }
        last = {old.origin: new for new, old in pairs.items()}
        for leaf, home in flow.homes.items():
            if (result := flow.results[leaf]) and not isinstance(
                result.origin.op, hlo.ParameterOp | hlo.ConstantOp
            ):
                pairs[result.origin] = last.get(home, home)
        numbers = self.footprint.numbers
        return {numbers[new]: numbers[old] for new, old in pairs.items()}

    def _fixed_values(self) -> set[Value | None]:
        """Results, and values that are read through a barrier, a loop or an op with control edges."""
        flow = self.footprint.flow
        fixed: set[Value | None] = set(flow.results)
        for op in self.footprint.ops:
            if isinstance(op, BARRIERS + FORWARDING) and op not in self.footprint.hubs:
                fixed.update(flow.leaves[op])
            elif isinstance(op, hlo.WhileOp):
                for user in op.users:
                    if user.result.uses or not isinstance(user, hlo.GetTupleElementOp):
                        fixed.update(flow.leaves[user if isinstance(user, hlo.GetTupleElementOp) else op])
        return fixed

    def write(self, steps: Sequence[Step]) -> None:
        """Rewrite the computation, and leave its block in the order of the steps."""
        _Writer(self.footprint, self.parts).write(steps)


def _can_clone(op: hlo.Instruction) -> bool:
    shape = op.any_shape
    is_flat = isinstance(shape, hlo.Shape) or shape.items == shape.leaves
    is_pure = isinstance(op, hlo.PureInstruction | hlo.TileLoopOp)
    return is_pure and is_flat and all(leaf.bytes for leaf in shape.leaves)


class _Writer:
    def __init__(self, footprint: Footprint, parts: dict[int, Parts]):
        self.footprint, self.parts = footprint, parts
        self.computation = footprint.flow.computation
        self.build = hlo.Builder(self.computation.module, self.computation)
        # For each leaf of a node, the op that last computed it and the leaf's number there.
        self.latest: dict[tuple[hlo.Instruction, int], tuple[hlo.Instruction, int]] = {}
        self.made: dict[tuple[hlo.Instruction, object], hlo.Instruction] = {}

    def write(self, steps: Sequence[Step]) -> None:
        footprint, computation = self.footprint, self.computation
        self._skip_tuples()
        inputs = [op.inputs for op in footprint.ops]
        done: set[int] = set()
        sequence: list[hlo.Instruction] = [p for p in computation.parameters if p not in footprint.pinned]
        for step in (step for step in steps if footprint.ops[step.node] not in footprint.hubs):
            sequence.append(self._run(step, inputs[step.node], is_first=step.node not in done))
            done.add(step.node)
        computation.root = self._current(computation.root)
        sequence = with_operands([*sequence, computation.root])
        for op in set(computation.instructions).difference(sequence):
            hlo.erase(op)
        computation.reorder(sequence)

    def _skip_tuples(self) -> None:
        """Reading one item through a tuple would wait for all the others, which may move."""
        pinned = self.footprint.pinned
        for op in self.footprint.flow.ops:
            match op, op.inputs:
                case hlo.GetTupleElementOp(), [hlo.TupleOp() as whole] if pinned.isdisjoint([op, whole]):
                    op.result.replace_all_uses_with(whole.operands[op.index.data])

    def _run(self, step: Step, inputs: list[hlo.Instruction], is_first: bool) -> hlo.Instruction:
        op = self.build.origin = self.footprint.ops[step.node]
        leaves = [self.footprint.values[value].leaf for value in step.results]
        name = f"{op.id}.remat"
        if len(leaves) < len(self.footprint.graph.nodes[step.node].defines):
            twin = self.parts[step.node].clone(self.build, leaves, lambda n: self._current(inputs[n]), name)
            if is_first:
                twin.label = op.label
        elif is_first:
            op.operands = [self._current(x).result for x in inputs]
            return op
        else:
            twin = self.build.copy(op, [self._current(x) for x in inputs], name=name)
        self.latest.update(((op, leaf), (twin, index)) for index, leaf in enumerate(leaves))
        return twin

    def _current(self, x: hlo.Instruction) -> hlo.Instruction:
        """What `x` stands for, built on the latest instances."""
        pinned, source = self.footprint.pinned, x
        while isinstance(source, hlo.ReshapeOp) and source not in pinned:
            source = source.inputs[0]
        if source in pinned:
            return x
        if source is not x:
            if (new := self._current(source)) is source:
                return x
            if (new, x.shape) not in self.made:
                self.made[new, x.shape] = self.build.reshape(new, x.shape.dims)
            return self.made[new, x.shape]
        if isinstance(x, hlo.TupleOp):
            items = [self._current(item) for item in x.inputs]
            return x if items == x.inputs else self.build.copy(x, items)
        if isinstance(x, hlo.GetTupleElementOp):
            return self._leaf(x.inputs[0], x.index.data) if (x.inputs[0], x.index.data) in self.latest else x
        leaves = range(len(x.any_shape.leaves))
        if not any((x, leaf) in self.latest for leaf in leaves):
            return x
        items = [self._leaf(x, leaf) for leaf in leaves]
        return items[0] if isinstance(x.any_shape, hlo.Shape) else self.build.tuple(items)

    def _leaf(self, op: hlo.Instruction, leaf: int) -> hlo.Instruction:
        twin, index = self.latest.get((op, leaf), (op, leaf))
        if (twin, index) not in self.made:
            self.made[twin, index] = (
                twin if isinstance(twin.any_shape, hlo.Shape) else self.build.item(twin, index)
            )
        return self.made[twin, index]
