"""Large dots, as calls to cuBLAS."""

import math
from dataclasses import dataclass

from xdsl_hlo.analysis.gpu import LIBRARY_KIND, matrix_strides
from xdsl_hlo.analysis.kernels import VIEWS, depth_of
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass

# Below these, a launch costs more than the products, and our own kernel saves one by its epilogue.
MIN_PRODUCTS = 2**22
MIN_SIDE = 32


@dataclass(frozen=True)
class LibraryDots(HloPass):
    """Puts each large floating-point dot in a fusion of kind `kCustom`, which a GPU runs on cuBLAS.

    An operand that is not a strided batch of matrices is transposed first. Operands that are
    converted from f16 or bf16 are read as they are. A dot of windows or of a broadcast is left to
    the back end's own kernel, which does not have to store them.
    """

    name = "hlo-library-dots"

    def run(self, module: hlo.HloModuleOp) -> None:
        for computation in module.computations(hlo.Role.SEQUENTIAL):
            pinned = computation.pinned()
            for op in computation.instructions:
                if isinstance(op, hlo.DotOp) and op not in pinned and _suits_the_library(op):
                    hlo.replace(op, _library_call(op))


def _suits_the_library(dot: hlo.DotOp) -> bool:
    sides = [math.prod(dot.inputs[side].shape.dims[d] for d in dot.free(side)) for side in (0, 1)]
    return (
        dot.shape.element in (hlo.F32, hlo.F64, hlo.C64, hlo.C128)
        and all(x.shape.element is dot.shape.element for x in dot.inputs)
        and min(*sides, depth_of(dot)) >= MIN_SIDE
        and dot.shape.size * depth_of(dot) >= MIN_PRODUCTS
        and max(x.shape.size for x in (dot, *dot.inputs)) < 2**31
        and not any(map(_repeats_elements, dot.inputs))
    )


def _repeats_elements(op: hlo.Instruction) -> bool:
    size = op.shape.size
    while isinstance(op, (*VIEWS, hlo.ConvertOp)):
        op = op.inputs[0]
    return op.shape.size < size


def _library_call(dot: hlo.DotOp) -> hlo.Instruction:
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
