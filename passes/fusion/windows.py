"""Convolutions, windowed reductions and odd dots, in terms of the two kinds of kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl_hlo.analysis.gpu import suits_cudnn
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.expand.expand import expand_module, rule_for

# Below these a register tile would be mostly empty, and a loop kernel does better.
MIN_DEPTH = 4
MIN_RESULTS = 17
FEW_COLUMNS = 4

_LOWERED = (hlo.Contraction, hlo.ReduceWindowOp)


@dataclass(frozen=True)
class LowerContractions(HloPass):
    """Rewrites a convolution as a dot, and a reduce-window as a reduce, over an `unfold` of the padded input.

    The unfolded array is never stored: it fuses into the kernel's addresses. Dots get operands of
    the type in which they sum, and those with a vector for an operand become multiply and reduce.
    With `spare_cudnn`, the convolutions that `hlo-library-calls` takes stay as they are.
    """

    name = "hlo-lower-contractions"
    spare_cudnn: bool = False

    def run(self, module: hlo.HloModuleOp) -> None:
        # The rewrites below are right only on what `hlo-expand` leaves of these ops.
        expand_module(module, lambda op: rule_for(op) if isinstance(op, _LOWERED) else None)
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            for op in computation.instructions:
                if isinstance(op, _LOWERED):
                    with op.being_rewritten():
                        self._lower(op)

    def _lower(self, op: hlo.Instruction) -> None:
        b = hlo.Builder.before(op)
        match op:
            case hlo.ConvolutionOp() if not (self.spare_cudnn and suits_cudnn(op)):
                hlo.replace(op, _convolution(b, op))
            case hlo.ReduceWindowOp():
                hlo.replace(op, _reduce_window(b, op))
            case hlo.DotOp() if not _suits_a_tile(op):
                contracting, batch = [*map(op.contracting, (0, 1))], [*map(op.batch, (0, 1))]
                hlo.replace(op, _dot(b, op.inputs, contracting, batch, op.shape.element))


def _unfold(
    b: hlo.Builder, x: hlo.Instruction, fill: hlo.Instruction, window: Sequence[hlo.WindowDim]
) -> hlo.Instruction:
    padding = [(dim.pad_low, dim.pad_high, dim.base_dilation - 1) for dim in window]
    if any(map(any, padding)):
        x = b(hlo.PadOp, x, fill, padding=padding)
    plain = [hlo.WindowDim(dim.size, dim.stride, window_dilation=dim.window_dilation) for dim in window]
    return b(hlo.UnfoldOp, x, window=plain)


def _reduce_window(b: hlo.Builder, op: hlo.ReduceWindowOp) -> hlo.Instruction:
    arrays, inits, rank = op.inputs[: op.count], op.inputs[op.count :], len(op.window.data)
    unfolded = [_unfold(b, x, init, op.window.data) for x, init in zip(arrays, inits)]
    return b(hlo.ReduceOp, *unfolded, *inits, dimensions=range(rank, 2 * rank), to_apply=op.to_apply.data)


def _convolution(b: hlo.Builder, op: hlo.ConvolutionOp) -> hlo.Instruction:
    """Dimensions stay in the order they have in memory, and go by their letters in `dim_labels`."""
    (x, kernel), dims = op.inputs, op.dims()
    x_labels, kernel_labels, result_labels = op.dim_labels.data.replace("->", "_").split("_")
    windows = dict(zip("0123456789", op.window.data))
    if backwards := [dims.kernel[2 + i] for i, dim in enumerate(op.window.data) if dim.reversed]:
        kernel = b(hlo.ReverseOp, kernel, dimensions=backwards)
    x = _unfold(
        b, x, b.constant(0, x.shape.element), [windows.get(label, hlo.WindowDim(1)) for label in x_labels]
    )

    # "g" numbers the groups. The window's dimensions are "w0", "w1" and so on.
    groups = op.feature_group_count.data * op.batch_group_count.data
    grouped = "b" if op.batch_group_count.data > 1 else "f"
    x, left = _with_groups(b, x, [*x_labels, *(f"w{label}" for label in x_labels)], grouped, groups)
    names = [f"w{label}" if label.isdigit() else label.replace("i", "f") for label in kernel_labels]
    kernel, right = _with_groups(b, kernel, names, "o", groups)
    summed = [label if label == "f" else f"w{label}" for label in x_labels if label != "b"]
    contracting = [[side.index(label) for label in summed] for side in (left, right)]
    batch = [[side.index("g")] if groups > 1 else [] for side in (left, right)]
    product = _dot(b, [x, kernel], contracting, batch, op.shape.element)

    found = ["g"] * (groups > 1) + [label for label in left + right if label not in ("g", *summed)]
    wanted = [part for label in result_labels for part in ("go" if label == "f" else label) if part in found]
    return b.reshape(b.transpose(product, map(found.index, wanted)), op.shape.dims)


def _with_groups(
    b: hlo.Builder, x: hlo.Instruction, labels: list[str], grouped: str, groups: int
) -> tuple[hlo.Instruction, list[str]]:
    sizes: dict[str, int] = {}
    for label, size in zip(labels, x.shape.dims):
        if label == grouped and groups > 1:
            sizes |= {"g": groups, label: size // groups}
        elif label not in ("wb", "wf"):
            sizes[label] = size
    return b.reshape(x, sizes.values()), list(sizes)


def _summing_type(element: hlo.Element) -> hlo.Element:
    if element.kind == "float" and element.bits < 32:
        return hlo.F32
    return hlo.S8 if element.bits == 4 else element


def _size(x: hlo.Instruction, dims: Sequence[int]) -> int:
    return math.prod(x.shape.dims[d] for d in dims)


def _is_matrix_product(dot: hlo.DotOp) -> bool:
    lhs, rhs = dot.inputs
    depth, rows, columns = _size(lhs, dot.contracting(0)), _size(lhs, dot.free(0)), _size(rhs, dot.free(1))
    side = int(columns > rows)
    if (
        min(rows, columns) <= FEW_COLUMNS
        and depth >= 64
        and dot.inputs[side].shape.rank - 1 in dot.contracting(side)
    ):
        return False  # vectors along the sum are full, and need no transpose
    return depth >= MIN_DEPTH and min(rows, columns) > 1 and rows * columns >= MIN_RESULTS


def _suits_a_tile(dot: hlo.DotOp) -> bool:
    element = dot.shape.element
    is_plain = {x.shape.element for x in dot.inputs} == {_summing_type(element)} == {element}
    return is_plain and element.kind != "complex" and _is_matrix_product(dot)


def _dot(
    b: hlo.Builder,
    operands: Sequence[hlo.Instruction],
    contracting: Sequence[Sequence[int]],
    batch: Sequence[Sequence[int]],
    element: hlo.Element,
) -> hlo.Instruction:
    lhs, rhs = (b.convert(x, _summing_type(element)) for x in operands)
    dot = b.dot(lhs, rhs, contracting, batch)
    assert isinstance(dot, hlo.DotOp)
    if _suits_a_tile(dot):
        return b.convert(dot, element)
    result = _by_parts(b, dot) if _is_matrix_product(dot) else _multiply_and_reduce(b, dot)
    hlo.erase(dot)
    return b.convert(result, element)


def _by_parts(b: hlo.Builder, dot: hlo.DotOp) -> hlo.Instruction:
    """A complex product as four real ones."""
    (p, q), (r, s) = ((b(hlo.RealOp, x), b(hlo.ImagOp, x)) for x in dot.inputs)

    def times(x: hlo.Instruction, y: hlo.Instruction) -> hlo.Instruction:
        return b.copy(dot, [x, y], dot.shape.with_element(x.shape.element))

    return b(
        hlo.ComplexOp, b(hlo.SubtractOp, times(p, r), times(q, s)), b(hlo.AddOp, times(p, s), times(q, r))
    )


def _multiply_and_reduce(b: hlo.Builder, dot: hlo.DotOp) -> hlo.Instruction:
    """The products lie in the order of the larger operand, so that it needs no transpose."""
    large = max((0, 1), key=lambda side: dot.inputs[side].shape.size)
    # What only the smaller operand has goes just before the last dimension, which holds the vectors.
    last = dot.inputs[large].shape.rank - 1
    axes = sorted(dot.axes(), key=lambda axis: last - 0.5 if (dim := axis.operands[large]) is None else dim)
    dims = [
        next(x.shape.dims[d] for x, d in zip(dot.inputs, axis.operands) if d is not None) for axis in axes
    ]
    factors: list[hlo.Instruction] = []
    for side, x in enumerate(dot.inputs):
        places = {dim: i for i, axis in enumerate(axes) if (dim := axis.operands[side]) is not None}
        factors.append(b.broadcast(b.transpose(x, places), dims, places.values()))
    total = b(hlo.MultiplyOp, *factors)
    if summed := [i for i, axis in enumerate(axes) if axis.result is None]:
        total = b.reduce(total, summed)
    kept = [axis.result for axis in axes if axis.result is not None]
    return b.transpose(total, map(kept.index, range(len(kept))))
