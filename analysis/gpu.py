"""What planners and the GPU back end have to agree on: the kinds of kernel, and their scratch memory.

No kernel uses atomics, so that results never depend on timing. Where several blocks add to one
result, each leaves a partial result in scratch memory and a second launch combines those in order.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl_hlo.analysis.kernels import depth_of, dot_of, is_long_reduce, loop_shape
from xdsl_hlo.analysis.slots import aligned
from xdsl_hlo.analysis.sorting import Key, sort_keys
from xdsl_hlo.dialects import hlo

WARP = 32
THREADS = 256  # in every block
FULL_GRID = 1024  # the blocks that a large GPU runs at once
MAX_PARTS = 1024
WIDE_TILE, MIN_WIDE_BLOCKS = 128, 128
MIN_REUSE = 32  # a kernel that reads its operands this many times over is bound by arithmetic

LIBRARY_KIND = "kCustom"  # of a fusion that is a call to cuBLAS or cuDNN
CUDNN_LABELS = "b01f_o01i->b01f"
# Below these, a launch costs more than the products, and our own kernel saves one by its epilogue.
MIN_PRODUCTS = 2**22
MIN_SIDE = 32
MAX_WINDOW = 11  # a larger one is a kernel's gradient, whose long sums our own kernel cuts into parts
WORKSPACE_ALIGNMENT = 256
MIN_WORKSPACE, MAX_WORKSPACE = 16 * 1024, 32 * 2**20

# A scatter of up to this many slices that may collide applies them in turn, without sorting them.
MAX_SERIAL_SLICES = 32
SORTED_CHUNK = 2048  # the most items that a block sorts in shared memory
MAX_PICKED_LENGTH = 2**16  # of a row that one warp searches


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def _parts(length: int, least: int, blocks: int) -> int:
    """Into how many stretches of at least `least` to cut a loop, when `blocks` blocks have work already."""
    return max(1, min(length // least, FULL_GRID // blocks, MAX_PARTS))


# Reductions


def long_reduces(ops: Sequence[hlo.Instruction]) -> list[hlo.ReduceOp]:
    return [op for op in ops if isinstance(op, hlo.ReduceOp) and is_long_reduce(op)]


def reduces_rows(op: hlo.ReduceOp) -> bool:
    """Whether each result comes from consecutive elements."""
    dims = op.inputs[0].shape.dims
    is_reduced = [d in op.dimensions.data for d, size in enumerate(dims) if size > 1]
    return is_reduced == sorted(is_reduced)


def is_row_fusion(op: hlo.FusionOp) -> bool:
    """Whether it goes on computing with what it has reduced, or has results of both rows and elements."""
    root, outputs = op.body.root, op.outputs()
    reads = (user for reduce in long_reduces(op.body.instructions) for user in reduce.users)
    goes_on = any(user is not root or not isinstance(root, hlo.TupleOp) for user in reads)
    return goes_on or len({loop_shape(output).size for output in outputs}) > 1


class Reduction(NamedTuple):
    """The loops of a fusion whose outputs include reduces."""

    results: int
    length: int  # the elements for each result
    along_rows: bool  # neighbouring threads take neighbouring terms, and not neighbouring results
    over_pairs: bool = False  # its operands are small, so threads do best to share each term's loads

    @staticmethod
    def of(fusion: hlo.FusionOp) -> "Reduction":
        op = long_reduces(fusion.outputs())[0]
        shape, results = op.inputs[0].shape, op.any_shape.leaves[0].size
        minor = max((d for d, size in enumerate(shape.dims) if size > 1), default=0)
        has_windows = any(isinstance(inner, hlo.UnfoldOp) for inner in fusion.body.instructions)
        touched = sum(leaf.size for x in (fusion, *fusion.inputs) for leaf in x.any_shape.leaves)
        over_pairs = not has_windows and results >= 4 * WARP and shape.size >= MIN_REUSE * touched
        along_rows = minor in op.dimensions.data and not has_windows and not over_pairs
        return Reduction(results, shape.size // results, along_rows, over_pairs)

    @property
    def parts(self) -> int:
        if self.along_rows:
            return _parts(self.length, 16 * THREADS, self.results)
        return _parts(self.length, 128, ceil_div(self.results, 4 * WARP))


class Scan(NamedTuple):
    """A prefix reduction's array, as [outer, length, inner]."""

    outer: int
    length: int
    inner: int

    @staticmethod
    def of(op: hlo.PrefixReduceOp) -> "Scan":
        dims, dim = op.shape.dims, op.dimension.data
        return Scan(math.prod(dims[:dim]), dims[dim], math.prod(dims[dim + 1 :]))

    @property
    def group(self) -> int:
        """How many threads scan each stretch together."""
        return WARP if self.inner == 1 and self.length > 8 else 1

    @property
    def parts(self) -> int:
        blocks = ceil_div(self.outer * self.inner * self.group, THREADS)
        return _parts(self.length, 64 * self.group, blocks)


# Dots and convolutions


def _free_sizes(dot: hlo.DotOp) -> list[int]:
    return [math.prod(dot.inputs[side].shape.dims[d] for d in dot.free(side)) for side in (0, 1)]


def _dot_blocks(dot: hlo.DotOp, tile: int) -> tuple[int, int]:
    """How many tiles the result has, and into how many parts their sums are cut."""
    tiles = ceil_div(dot.shape.size, tile * tile)
    return tiles, _parts(depth_of(dot), 512, 4 * tiles)


def dot_tile(dot: hlo.DotOp) -> int:
    """The longest side of a block's results. Wide tiles load less, if there are enough to fill the GPU."""
    if dot.shape.element.bytes > 4:
        return WIDE_TILE // 4
    is_wide = dot.shape.element.bytes == 4 and min(_free_sizes(dot)) >= WIDE_TILE
    return (
        WIDE_TILE if is_wide and math.prod(_dot_blocks(dot, WIDE_TILE)) >= MIN_WIDE_BLOCKS else WIDE_TILE // 2
    )


def dot_parts(dot: hlo.DotOp) -> int:
    return _dot_blocks(dot, dot_tile(dot))[1]


class Strides(NamedTuple):
    """An operand of a dot as a batch of matrices."""

    batch: int
    free: int
    depth: int


def matrix_strides(dot: hlo.DotOp, side: int) -> Strides | None:
    """None unless each group of dimensions steps through memory as one, and a matrix has a stride of 1."""
    shape, found = dot.inputs[side].shape, list[int]()
    for group in (dot.batch(side), dot.free(side), dot.contracting(side)):
        moving = [d for d in group if shape.dims[d] > 1]
        if any(shape.strides[a] != shape.strides[b] * shape.dims[b] for a, b in itertools.pairwise(moving)):
            return None
        found.append(shape.strides[moving[-1]] if moving else 0)
    return Strides(*found) if 1 in found[1:] else None


def suits_cublas(dot: hlo.DotOp) -> bool:
    is_float = dot.shape.element in (hlo.F32, hlo.F64, hlo.C64, hlo.C128)
    return is_float and _is_large(dot, [*_free_sizes(dot), depth_of(dot)], depth_of(dot))


def suits_cudnn(op: hlo.ConvolutionOp) -> bool:
    """Without tensor cores, our own kernel is faster than cuDNN's plain sums of products."""
    kernel, features = op.inputs[1].shape, op.shape.dims[op.dims().output[1]]
    depth = kernel.size // max(1, features)
    return (
        op.shape.element in (hlo.F16, hlo.BF16)
        and op.feature_group_count.data == op.batch_group_count.data == 1
        and len(op.window.data) == 2
        and all(dim.base_dilation == 1 and dim.size <= MAX_WINDOW for dim in op.window.data)
        and _is_large(op, [features, depth], depth)
    )


def _is_large(op: hlo.Contraction, sides: Sequence[int], depth: int) -> bool:
    """And of one type, and small enough for the libraries' 32-bit sizes."""
    fits = all(x.shape.element is op.shape.element and 0 < x.shape.size < 2**31 for x in (op, *op.inputs))
    return fits and min(sides) >= MIN_SIDE and op.shape.size * depth >= MIN_PRODUCTS


def is_library_call(op: hlo.Instruction) -> bool:
    return isinstance(op, hlo.FusionOp) and op.kind.data == LIBRARY_KIND


def _workspace_bytes(op: hlo.Instruction) -> int:
    """A library picks an algorithm that fits. Up to the most that it can use, it gets a small share."""
    share = sum(x.shape.bytes for x in (op, *op.inputs)) // 8
    return min(MAX_WORKSPACE, max(MIN_WORKSPACE, share)) + WORKSPACE_ALIGNMENT


# Sorts


def short_key(op: hlo.SortOp) -> Key | None:
    """The only key, if it fits one word together with a position."""
    keys = sort_keys(op)
    return keys[0] if len(keys) == 1 and keys[0].value.shape.element.bits <= 32 else None


def picks_in_turn(op: hlo.TopKOp) -> bool:
    """Whether it wants so few elements of each row that sorting would be slower."""
    shape = op.inputs[0].shape
    return shape.element.bits <= 32 and 16 * op.k.data <= shape.dims[-1] <= MAX_PICKED_LENGTH


def _sort_scratch(op: hlo.SortOp | hlo.TopKOp) -> int:
    shape = op.inputs[0].shape
    if isinstance(op, hlo.TopKOp) and picks_in_turn(op):
        return 0
    if short_key(op) if isinstance(op, hlo.SortOp) else shape.element.bits <= 32:
        return hlo.S64.bytes * shape.size * (shape.dims[-1] > SORTED_CHUNK)
    return hlo.S32.bytes * shape.size


# Scatters


def independent_dims(op: hlo.ScatterOp) -> list[int]:
    """The dimensions of the updates along which no two elements can go to the same place."""
    found = op.slice_map()
    if op.unique_indices.data:
        return list(range(op.inputs[-1].shape.rank))
    batches = [d for d, source in found.positions.items() if source in found.batching]
    return sorted(batches + [d for d, source in found.windows.items() if source not in found.starts])


def sorted_dims(op: hlo.ScatterOp) -> list[int]:
    """The dimensions of the updates that the kernel sorts by destination, if it sorts."""
    dims, independent = op.inputs[-1].shape.dims, independent_dims(op)
    if math.prod(size for d, size in enumerate(dims) if d not in independent) <= MAX_SERIAL_SLICES:
        return []
    return [d for d in range(len(dims)) if d not in independent or d not in op.update_window_dims.data]


# Scratch memory


def partial_offsets(shapes: Sequence[hlo.Shape], parts: int) -> list[int]:
    """Where the partial results for each of these arrays start, and last, where they end."""
    return [0, *itertools.accumulate(aligned(parts * shape.bytes) * (parts > 1) for shape in shapes)]


def scratch_bytes(op: hlo.Instruction) -> int:
    if not op.any_shape.bytes:
        return 0
    match op:
        case hlo.SortOp() | hlo.TopKOp():
            return aligned(_sort_scratch(op))
        case hlo.PrefixReduceOp():
            scan = Scan.of(op)
            return partial_offsets([op.shape.with_dims([scan.outer, scan.inner])], scan.parts)[-1]
        case hlo.FusionOp():
            return aligned(_fusion_scratch(op))
    return 0


def _fusion_scratch(op: hlo.FusionOp) -> int:
    outputs = op.outputs()
    if is_library_call(op):
        return _workspace_bytes(op)
    if isinstance(scatter := outputs[0], hlo.ScatterOp):
        sizes = [scatter.inputs[-1].shape.dims[d] for d in sorted_dims(scatter)]
        return hlo.S64.bytes * math.prod(sizes) if sizes else 0
    if dot := dot_of(op):
        return partial_offsets([dot.shape], dot_parts(dot))[-1]
    if (reduces := long_reduces(outputs)) and not is_row_fusion(op):
        leaves = [leaf for reduce in reduces for leaf in reduce.any_shape.leaves]
        return partial_offsets(leaves, Reduction.of(op).parts)[-1]
    return 0
