"""What ops cost: arithmetic, memory traffic, and the time that a roofline gives them."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from xdsl_hlo.analysis.dataflow import BARRIERS, FORWARDING
from xdsl_hlo.analysis.loops import Loop
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo

# One core with 32-byte vectors, a second: a dot's flops, other vector instructions' lanes, and bytes.
DOT_FLOPS = 100e9
LANES = 40e9
BANDWIDTH = 25e9
LAUNCH_SECONDS = 2e-8
# A kernel gets another thread for each this much of work.
SECONDS_PER_THREAD = 2e-6
UNKNOWN_TRIPS = 100
# A GPU in the same terms, from an H100's data sheet: as many such cores, its bytes, and a launch.
GPU_CORES = 500
GPU_BANDWIDTH = 3e12
GPU_LAUNCH_SECONDS = 2e-6

_FREE = (*FORWARDING, *BARRIERS, hlo.ParameterOp, hlo.ConstantOp, hlo.EmptyOp, hlo.AfterAllOp)
# These read no more elements of an operand than they give.
_SELECTING = (hlo.SliceOp, hlo.DynamicSliceOp, hlo.GatherOp, hlo.UnfoldOp, hlo.BroadcastOp, hlo.PadOp)


@dataclass(slots=True)
class Cost:
    """A multiply-add is two flops. A transcendental function is not counted among the flops."""

    flops: float = 0
    transcendentals: float = 0
    bytes: float = 0
    # The time that its arithmetic takes on one core with 32-byte vectors.
    arithmetic_seconds: float = 0

    def add(self, other: "Cost", times: float = 1) -> None:
        self.flops += other.flops * times
        self.transcendentals += other.transcendentals * times
        self.bytes += other.bytes * times
        self.arithmetic_seconds += other.arithmetic_seconds * times


def cost(op: hlo.Instruction, outputs: Collection[int] | None = None) -> Cost:
    """The cost of an op with its callees, or of just some outputs of a fusion."""
    total = Cost()
    if isinstance(op, hlo.ControlFlow):
        for callee, times in runs(op).items():
            for inner in callee.instructions:
                total.add(cost(inner), times)
    elif isinstance(op, hlo.FusionOp):
        results = [x for n, x in enumerate(op.outputs()) if outputs is None or n in outputs]
        total = _kernel_cost(op.body.instructions, results)
    elif not isinstance(op, _FREE):
        total = _kernel_cost([op], [op])
    return total


def _size(op: hlo.Instruction) -> int:
    return max((leaf.size for leaf in op.any_shape.leaves), default=0)


def _bytes(op: hlo.Instruction, elements: float) -> float:
    return op.any_shape.bytes * elements / (_size(op) or 1)


def _kernel_cost(ops: list[hlo.Instruction], results: list[hlo.Instruction]) -> Cost:
    """Work back from the results, finding how many elements of each instruction are needed."""
    total, inside = Cost(), {op for op in ops if type(op) is not hlo.ParameterOp}
    # Elementwise users all read the same positions, while each other user reads its own.
    shared: dict[hlo.Instruction, float] = {op: _size(op) for op in results}
    separate: dict[hlo.Instruction, float] = {}

    def needed(op: hlo.Instruction) -> float:
        return min(_size(op), shared.get(op, 0) + separate.get(op, 0))

    for op in reversed(ops):
        if op not in inside or not (count := needed(op)):
            continue
        if arithmetic := _arithmetic(op, count):
            total.add(arithmetic)
        if isinstance(op, hlo.Elementwise):
            shared.update({x: max(count, shared.get(x, 0)) for x in op.inputs})
        else:
            updated = op.in_place().values() if op in results else ()
            for number, x in enumerate(op.inputs):
                if number not in updated or x in inside:
                    reads = count if isinstance(op, _SELECTING) else _size(x) * count / _size(op)
                    separate[x] = separate.get(x, 0) + reads
    total.bytes += sum(_bytes(x, needed(x)) for x in shared | separate if x not in inside)
    for op in results:
        if isinstance(op, hlo.DynamicUpdateSliceOp) and op.inputs[0] not in inside:
            total.bytes += op.inputs[1].shape.bytes
        elif isinstance(op, hlo.ScatterOp) and op.inputs[0] not in inside:
            total.bytes += 2 * sum(x.shape.bytes for x in op.inputs[op.count + 1 :])
        else:
            total.bytes += op.any_shape.bytes
    return total


def _arithmetic(op: hlo.Instruction, count: float) -> Cost | None:
    """The arithmetic for `count` elements of an op's result."""
    if isinstance(op, hlo.Elementwise):
        time = count * op.COST * max(1, op.shape.element.bytes / 4) / LANES
        return Cost(0, count, 0, time) if op.TRANSCENDENTAL else Cost(count, 0, 0, time)
    if isinstance(op, hlo.Contraction):
        flops = 2 * count * _depth(op)
        return Cost(flops, 0, 0, flops * max(1, op.shape.element.bytes / 4) / DOT_FLOPS)
    if isinstance(op, hlo.TopKOp | hlo.FftOp):
        flops = _size(op.inputs[0]) * 5 * math.log2(max(2, op.inputs[0].shape.dims[-1]))
        return Cost(flops, 0, 0, flops / LANES)
    if not op.callee_keys() or not (steps := _applications(op)):
        return None
    total = Cost()
    for inner in (inner for callee in op.callees() for inner in callee.instructions):
        total.add(_arithmetic(inner, steps * count / _size(op)) or Cost())
    return total


def _depth(op: hlo.Contraction) -> float:
    """The length of each sum."""
    lhs, rhs = (x.shape for x in op.inputs)
    if isinstance(op, hlo.ConvolutionOp):
        return rhs.size / rhs.dims[op.dims().kernel[0]]
    assert isinstance(op, hlo.DotOp)
    return math.prod(lhs.dims[d] for d in op.contracting(0))


def _applications(op: hlo.Instruction) -> float:
    """How many times an op applies its scalar computation."""
    match op:
        case hlo.ReduceWindowOp():
            return _size(op) * math.prod(dim.size for dim in op.window.data)
        case hlo.SelectAndScatterOp():
            return _size(op.inputs[1]) * math.prod(dim.size for dim in op.window.data)
        case hlo.ScatterOp():
            return _size(op.inputs[-1])
        case hlo.SortOp():
            return _size(op) * math.log2(max(1, op.inputs[0].shape.dims[op.dim]))
        case hlo.Reduction() | hlo.MapOp():
            return _size(op.inputs[0])
    return 0


def runs(op: hlo.ControlFlow) -> dict[hlo.ComputationOp, float]:
    """How many times an op runs each callee. Branches are taken to be equally likely."""
    callees = op.callees()
    if isinstance(op, hlo.WhileOp):
        trips = _trips(op)
        return dict(zip(callees, (trips + 1, trips)))
    if isinstance(op, hlo.TileLoopOp):
        return {op.body: op.trips.data}
    return {callee: callees.count(callee) / len(callees) for callee in callees}


def _trips(op: hlo.WhileOp) -> int:
    """An estimate that also sees a plain counter through the fusions and copies of a planned module."""
    if (loop := Loop.of(op)) is None:
        return UNKNOWN_TRIPS
    if loop.trips is not None:
        return loop.trips
    test = _unwrapped(loop.condition.root)
    if isinstance(test, hlo.CompareOp) and test.direction.data == "LT":
        counter, bound = map(_unwrapped, test.inputs)
        if (slot := loop.slot(counter)) is not None and type(
            add := _unwrapped(loop.nexts[slot])
        ) is hlo.AddOp:
            known = [bound, _unwrapped(loop.inits[slot]), _unwrapped(add.inputs[1])]
            numbers = [x.array().item() for x in known if isinstance(x, hlo.ConstantOp) and x.value]
            if len(numbers) == 3 and all(isinstance(n, int) for n in numbers) and numbers[2] > 0:
                return max(0, -((numbers[1] - numbers[0]) // numbers[2]))
    return UNKNOWN_TRIPS


def _unwrapped(op: hlo.Instruction) -> hlo.Instruction:
    while True:
        if isinstance(op, hlo.CopyOp):
            op = op.inputs[0]
        elif isinstance(op, hlo.FusionOp):
            op = op.body.root
        elif isinstance(op, hlo.GetTupleElementOp) and isinstance(whole := op.inputs[0], hlo.FusionOp):
            if not isinstance(whole.body.root, hlo.TupleOp):
                return op
            op = whole.outputs()[op.index.data]
        elif isinstance(op, hlo.ParameterOp) and isinstance(
            outer := op.computation.parent_op(), hlo.FusionOp
        ):
            op = outer.inputs[op.number.data]
        else:
            return op


class Roofline:
    """Times on one target: each kernel takes as long as its arithmetic or its traffic, whichever is slower.

    It remembers what it has timed, so make a new one after changing the module.
    """

    def __init__(self, target: Target):
        self.target = target
        self._known: dict[hlo.Instruction, float] = {}
        self._alone = self if target.threads == 1 else Roofline(replace(target, threads=1))

    @staticmethod
    def of(module: hlo.HloModuleOp) -> "Roofline":
        """For the target that the module names, or else for one plain core."""
        return Roofline(Target.of(module) if module.target else Target())

    def seconds(self, op: hlo.Instruction) -> float:
        if op not in self._known:
            self._known[op] = self._calls(op) if isinstance(op, hlo.ControlFlow) else self.kernel(op)
        return self._known[op]

    def kernel(self, op: hlo.Instruction, outputs: Collection[int] | None = None) -> float:
        if isinstance(op, _FREE):
            return 0.0
        work = cost(op, outputs)
        if self.target.sm:
            return GPU_LAUNCH_SECONDS + max(work.arithmetic_seconds / GPU_CORES, work.bytes / GPU_BANDWIDTH)
        time = max(work.arithmetic_seconds * 32 / self.target.vector_bytes, work.bytes / BANDWIDTH)
        return LAUNCH_SECONDS + time / max(1, min(self.target.threads, time // SECONDS_PER_THREAD))

    def inside(self, op: hlo.ControlFlow) -> tuple["Roofline", int]:
        """The roofline for an op's callees, and how many threads share their runs."""
        threads = op.threads.data if isinstance(op, hlo.TileLoopOp) else 1
        return self._alone if threads > 1 else self, threads

    def _calls(self, op: hlo.ControlFlow) -> float:
        inner, threads = self.inside(op)
        return sum(times * sum(map(inner.seconds, c.instructions)) for c, times in runs(op).items()) / threads


def seconds(x: hlo.Instruction | hlo.HloModuleOp) -> float:
    """An estimate of the time that an op or a whole module takes."""
    if isinstance(x, hlo.HloModuleOp):
        return sum(map(Roofline.of(x).seconds, x.entry.instructions))
    return Roofline.of(x.module).seconds(x)
