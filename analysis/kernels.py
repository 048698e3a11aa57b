"""What a fusion's kernel looks like from outside: its loops, its threads and its scratch memory."""

import math

from xdsl_hlo.analysis import sorting
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo

# A reduce over at most this many elements is spelled out, and then fuses like an elementwise op.
SMALL_REDUCE = 9

# A contraction keeps at most this many vectors of columns in registers, packs at most this many
# steps of its sum at once, and holds partial sums for at most this many rows.
PANEL_VECTORS = 4
PANEL_DEPTH = 1024
CHUNK_ROWS = 512

# Handing work to another thread costs about a microsecond, and moves its data between caches.
MIN_CYCLES_PER_THREAD = 6000

# These read one element of an operand for each of their own, and compute nothing.
VIEWS = (
    hlo.BroadcastOp,
    hlo.ReshapeOp,
    hlo.TransposeOp,
    hlo.ReverseOp,
    hlo.SliceOp,
    hlo.DynamicSliceOp,
    hlo.UnfoldOp,
)


def is_long_reduce(op: hlo.Instruction) -> bool:
    """Whether it needs loops of its own, and so can only be an output of a kernel."""
    if not isinstance(op, hlo.ReduceOp):
        return False
    return op.count > 1 or op.inputs[0].shape.size > SMALL_REDUCE * op.shape.size


def loop_shape(output: hlo.Instruction) -> hlo.Shape:
    """The positions that a kernel visits to compute one of its outputs."""
    if isinstance(output, hlo.DynamicUpdateSliceOp) and isinstance(output.inputs[0], hlo.ParameterOp):
        return output.inputs[1].shape
    if isinstance(output, hlo.ScatterOp):
        return output.inputs[-1].shape
    return output.inputs[0].shape if is_long_reduce(output) else output.shape


def dot_of(fusion: hlo.FusionOp) -> hlo.DotOp | None:
    return next((op for op in fusion.body.instructions if isinstance(op, hlo.DotOp)), None)


def depth_of(dot: hlo.DotOp) -> int:
    """The length of each of a dot's sums."""
    return math.prod(dot.inputs[0].shape.dims[d] for d in dot.contracting(0))


def panel_vectors(dot: hlo.DotOp, target: Target) -> int:
    """The widest panel that a kernel has scratch memory for."""
    longest = max(math.prod(dot.inputs[side].shape.dims[d] for d in dot.free(side)) for side in (0, 1))
    return min(PANEL_VECTORS, -(-longest // target.lanes(dot.shape.element)))


def panel_elements(dot: hlo.DotOp, target: Target) -> tuple[int, int]:
    """The most that a thread needs for a packed panel, and for partial sums."""
    width, depth = target.lanes(dot.shape.element) * panel_vectors(dot, target), depth_of(dot)
    return width * min(depth, PANEL_DEPTH), width * CHUNK_ROWS * (depth > PANEL_DEPTH)


def cycles(op: hlo.Instruction, target: Target) -> float:
    """A rough time for a kernel on one thread, with its data in cache."""
    if isinstance(op, hlo.SortOp | hlo.TopKOp | hlo.PrefixReduceOp):
        return op.inputs[0].shape.size * (8 if isinstance(op, hlo.SortOp) else 0.5)
    if not isinstance(op, hlo.FusionOp):
        return op.any_shape.bytes / 16
    shape, body = loop_shape(op.outputs()[0]), op.body.instructions
    vectors = shape.size / target.lanes(hlo.F32)
    arithmetic = sum(inner.COST for inner in body if isinstance(inner, hlo.Elementwise)) / 2
    streams = sum(x.any_shape.bytes >= shape.size for x in op.inputs) + 2 * len(op.any_shape.leaves)
    irregular = sum(isinstance(inner, hlo.GatherOp | hlo.ScatterOp | hlo.ReduceOp) for inner in body)
    dot = dot_of(op)
    products = dot.shape.size * depth_of(dot) / target.lanes(dot.shape.element) / 2 if dot else 0
    return products + vectors * (arithmetic + 2 * streams + 2 * irregular)


def thread_count(op: hlo.Instruction, target: Target) -> int:
    """How many threads share a kernel."""
    results = min((leaf.size for leaf in op.any_shape.leaves), default=1)
    if isinstance(op, hlo.SortOp | hlo.TopKOp):
        results //= max(1, op.any_shape.leaves[0].dims[-1])
    if target.threads == 1:
        return 1
    return max(1, min(target.threads, results, int(cycles(op, target) / MIN_CYCLES_PER_THREAD)))


def scratch_per_thread(op: hlo.Instruction, target: Target) -> int:
    if isinstance(op, hlo.FusionOp):
        dot = dot_of(op)
        size = sum(panel_elements(dot, target)) * dot.shape.element.bytes if dot else 0
    else:
        size = sorting.scratch_bytes(op, target)
    return -(-size // 64) * 64
