"""Large dots and convolutions, as calls to cuBLAS and cuDNN."""

from dataclasses import dataclass

from xdsl_hlo.analysis.gpu import CUDNN_LABELS, LIBRARY_KIND, matrix_strides, suits_cublas, suits_cudnn
from xdsl_hlo.analysis.kernels import VIEWS
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass


@dataclass(frozen=True)
class LibraryCalls(HloPass):
    """Puts large dots of floats, and 2-D convolutions of 16-bit floats, in fusions of kind `kCustom`.

    cuBLAS and cuDNN run those. Operands are first transposed, padded or reversed where needed. A dot's
    operands that are converted from f16 or bf16 are read as they are. A dot of windows or of a
    broadcast is left to the back end's own kernel, which does not have to store them.
    """

    name = "hlo-library-calls"

    def run(self, module: hlo.HloModuleOp) -> None:
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            pinned = computation.pinned()
            for op in (op for op in computation.instructions if op not in pinned):
                if (
                    isinstance(op, hlo.DotOp)
                    and suits_cublas(op)
                    and not any(map(_repeats_elements, op.inputs))
                ):
                    hlo.replace(op, _cublas_call(op))
                elif isinstance(op, hlo.ConvolutionOp) and suits_cudnn(op):
                    hlo.replace(op, _cudnn_call(op))


def _repeats_elements(op: hlo.Instruction) -> bool:
    size = op.shape.size
    while isinstance(op, (*VIEWS, hlo.ConvertOp)):
        op = op.inputs[0]
    return op.shape.size < size


def _cublas_call(dot: hlo.DotOp) -> hlo.Instruction:
    b, operands = hlo.Builder.before(dot), dot.inputs
    sources = {x.inputs[0].shape.element if isinstance(x, hlo.ConvertOp) else None for x in operands}
    if dot.shape.element is hlo.F32 and sources in ({hlo.F16}, {hlo.BF16}):
        operands = [x.inputs[0] for x in operands]
    batch, contracting = [*map(dot.batch, (0, 1))], [*map(dot.contracting, (0, 1))]
    for side, x in enumerate(operands):
        if matrix_strides(dot, side) is None:
            operands[side] = b.transpose(x, batch[side] + dot.free(side) + contracting[side])
            batch[side] = tuple(range(len(batch[side])))
            contracting[side] = tuple(range(x.shape.rank - len(contracting[side]), x.shape.rank))

    inner = hlo.Builder.new_computation(dot.module, f"library.{dot.id}", dot)
    lhs, rhs = (inner.convert(inner.parameter(i, x.shape), dot.shape.element) for i, x in enumerate(operands))
    body = inner.finish(inner.dot(lhs, rhs, contracting, batch))
    return b(hlo.FusionOp, *operands, body=body, kind=LIBRARY_KIND)


def _cudnn_call(op: hlo.ConvolutionOp) -> hlo.Instruction:
    """cuDNN gets the features last, and the same padding on both sides."""
    b, dims, window = hlo.Builder.before(op), op.dims(), op.window.data
    x, kernel = (b.transpose(x, [order[0], *order[2:], order[1]]) for x, order in zip(op.inputs, dims))
    if backwards := [1 + i for i, dim in enumerate(window) if dim.reversed]:
        kernel = b(hlo.ReverseOp, kernel, dimensions=backwards)
    even = [max(0, min(dim.pad_low, dim.pad_high)) for dim in window]
    rest = [(dim.pad_low - pad, dim.pad_high - pad, 0) for dim, pad in zip(window, even)]
    if any(map(any, rest)):
        x = b(hlo.PadOp, x, b.constant(0, x.shape.element), padding=[(0, 0, 0), *rest, (0, 0, 0)])
    plain = [dim._replace(pad_low=pad, pad_high=pad, reversed=False) for dim, pad in zip(window, even)]

    inner = hlo.Builder.new_computation(op.module, f"library.{op.id}", op)
    parameters = inner.parameter(0, x.shape), inner.parameter(1, kernel.shape)
    body = inner.finish(inner(hlo.ConvolutionOp, *parameters, window=plain, dim_labels=CUDNN_LABELS))
    result = b(hlo.FusionOp, x, kernel, body=body, kind=LIBRARY_KIND)
    order = [dims.output[0], *dims.output[2:], dims.output[1]]
    return b.transpose(result, map(order.index, range(4)))
