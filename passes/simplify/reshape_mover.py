"""Moving reshapes and transposes from the operands of elementwise ops to their results."""

from dataclasses import dataclass

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.movement import (
    EMPTY,
    canonical_reshape,
    canonical_transpose,
    placed_after_reshape,
)
from xdsl_hlo.passes.simplify.patterns import inverse, is_pointwise, used_only_by
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep, sweep

RESHAPE_MOVER = Rules()


def _follows_contraction(op: hlo.Instruction, depth: int = 6) -> bool:
    """Whether the op could join the epilogue of a dot or a convolution."""
    if isinstance(op, hlo.Elementwise):
        return depth > 0 and any(_follows_contraction(x, depth - 1) for x in op.inputs)
    return isinstance(op, hlo.Contraction)


def _is_elementwise(op: hlo.Instruction) -> bool:
    if not isinstance(op, hlo.FusionOp):
        return is_pointwise(op)
    return all(
        isinstance(inner, hlo.Elementwise | hlo.ParameterOp)
        and isinstance(inner.any_shape, hlo.Shape)
        and inner.shape.dims == op.any_shape.leaves[0].dims
        for inner in op.body.instructions
    )


def _with_dims(
    b: Sweep, op: hlo.Instruction, inputs: list[hlo.Instruction], dims: hlo.Dims
) -> hlo.Instruction:
    """An elementwise op or fusion, on operands with other dimensions."""
    if not isinstance(op, hlo.FusionOp):
        return b.copy(op, inputs, op.shape.with_dims(dims))
    inside = hlo.Builder.new_computation(b.module, op.body.id)
    values: dict[hlo.Instruction, hlo.Instruction] = {}
    for inner in op.body.instructions:
        values[inner] = inside.copy(inner, [values[x] for x in inner.inputs], inner.shape.with_dims(dims))
    return b(hlo.FusionOp, *inputs, body=inside.finish(values[op.body.root]), kind=op.kind.data, name=op.id)


@RESHAPE_MOVER.on(hlo.Elementwise, hlo.BitcastConvertOp, hlo.FusionOp)
def move_reshapes(b: Sweep, op: hlo.Instruction) -> Rewritten:
    # f(reshape(x), reshape(y)) = reshape(f(x, y))
    inputs = op.inputs
    sources = [x.inputs[0] for x in inputs if isinstance(x, hlo.ReshapeOp)]
    if not sources or not _is_elementwise(op):
        return None
    dims = sources[0].shape.dims
    # Dimensions of size one were reshaped away on purpose.
    if 1 in dims or op.shape.size <= 1 or any(x.shape.dims != dims for x in sources):
        return None
    for x in inputs:
        is_free = isinstance(x, hlo.BroadcastOp) and placed_after_reshape(x, dims) is not None
        if x.shape.dims and not is_free and not isinstance(x, hlo.ReshapeOp):
            return None
    if len(set(sources)) < 2 and not _follows_contraction(sources[0]):
        return None
    moved = [b.reshape(x, dims) if x.shape.dims else x for x in inputs]
    return b.reshape(_with_dims(b, op, moved, dims), op.shape.dims)


@RESHAPE_MOVER.on(hlo.Elementwise, hlo.BitcastConvertOp, hlo.FusionOp)
def move_transposes(b: Sweep, op: hlo.Instruction) -> Rewritten:
    # f(transpose(x), transpose(y)) = transpose(f(x, y)), where that transposes no more bytes
    inputs = op.inputs
    transposes = [x for x in inputs if isinstance(x, hlo.TransposeOp)]
    if not transposes or not _is_elementwise(op):
        return None
    order = transposes[0].dimensions.data
    if op.shape.bytes > sum(x.shape.bytes for x in set(transposes) if used_only_by(x, op)):
        return None
    for x in inputs:
        if isinstance(x, hlo.BroadcastOp):
            is_free = (placed := [order[d] for d in x.dimensions.data]) == sorted(placed)
        else:
            is_free = not x.shape.dims or (isinstance(x, hlo.TransposeOp) and x.dimensions.data == order)
        if not is_free:
            return None
    moved = [b.transpose(x, inverse(order)) if x.shape.dims else x for x in inputs]
    return b.transpose(_with_dims(b, op, moved, transposes[0].inputs[0].shape.dims), order)


@dataclass(frozen=True)
class ReshapeMover(HloPass):
    """Turns an elementwise op or fusion of equivalent reshapes or transposes into one of its result.

    A reshape moves where that merges several, or puts the op next to the dot or convolution that
    feeds it. A transpose moves where that transposes no more bytes. Broadcast operands adapt.
    """

    name = "hlo-reshape-mover"

    def run(self, module: hlo.HloModuleOp) -> None:
        cancelling = (
            Rules.of(hlo.ReshapeOp, canonical_reshape),
            Rules.of(hlo.TransposeOp, canonical_transpose),
        )
        sweep(module, Rules(EMPTY, *cancelling, RESHAPE_MOVER))
