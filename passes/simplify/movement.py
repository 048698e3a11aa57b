"""The canonical form of broadcasts, reshapes and transposes.

A broadcast comes last, repeats a value that has no dimension of size one, and keeps that value's
dimensions in order. Arithmetic and transposes see no dimension of size one either.
"""

import math
from collections.abc import Sequence

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.simplify.patterns import inverse, is_pointwise, splat, squeeze, squeezed_dims
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep

# This goes first in any set of rules about shapes, so that the others need not think of empty results.
EMPTY = Rules()
MOVEMENT = Rules()


@EMPTY.on(hlo.PureInstruction)
def no_elements(b: Sweep, op: hlo.Instruction) -> Rewritten:
    shape = op.any_shape
    if not isinstance(shape, hlo.Shape) or shape.size or not op.operands:
        return None
    # These pass on a place in the order of the program, besides their elements.
    if isinstance(op, hlo.OptBarrierOp | hlo.AddDependencyOp | hlo.GetTupleElementOp):
        return None
    return b(hlo.ConstantOp, shape=shape, value=hlo.Literal(shape.element, b""))


@MOVEMENT.on(hlo.ConstantOp)
def uniform_constant(b: Sweep, op: hlo.ConstantOp) -> Rewritten:
    # [c, c, c] = broadcast(c)
    shape = op.shape
    if op.value is None or not shape.dims or not shape.size:
        return None
    data, width = op.value.data.bytes, shape.element.bytes
    if data[:width] != data[-width:] or data != data[:width] * shape.size:
        return None
    scalar = b(hlo.ConstantOp, shape=shape.with_dims(()), value=hlo.Literal(shape.element, data[:width]))
    return b.broadcast(scalar, shape.dims)


@MOVEMENT.on(hlo.IotaOp)
def smallest_iota(b: Sweep, op: hlo.IotaOp) -> Rewritten:
    # iota[m, n] = broadcast(iota[m])
    shape, dim = op.shape, op.iota_dimension.data
    if shape.dims[dim] == 1:
        return b.full(shape, 0)
    if shape.rank == 1:
        return None
    return b.broadcast(b.iota([shape.dims[dim]], 0, shape.element), shape.dims, [dim])


@MOVEMENT.on(hlo.CopyOp)
def needless_copy(b: Sweep, op: hlo.CopyOp) -> Rewritten:
    # Copy insertion gives a reason for each copy that is needed.
    return op.inputs[0] if op.reason is None and b.module.schedule is None else None


@MOVEMENT.on(hlo.BroadcastOp)
def canonical_broadcast(b: Sweep, op: hlo.BroadcastOp) -> Rewritten:
    (x,), dims, placed = op.inputs, op.shape.dims, op.dimensions.data
    if isinstance(x, hlo.BroadcastOp):  # broadcast(broadcast(x)) = broadcast(x)
        return b.broadcast(x.inputs[0], dims, [placed[d] for d in x.dimensions.data])
    if list(placed) != sorted(placed):
        return b.broadcast(b.transpose(x, inverse(placed)), dims, sorted(placed))
    if op.shape.size == x.shape.size and not (dims and splat(x)):
        return b.reshape(x, dims)
    if 1 in x.shape.dims:
        return b.broadcast(squeeze(b, x), dims, [d for d in placed if dims[d] != 1])
    return None


def placed_after_reshape(op: hlo.BroadcastOp, dims: hlo.Dims) -> list[int] | None:
    """Where a broadcast's operand is once it is reshaped to `dims`, if it is still a broadcast then."""
    before, after = op.dimensions.data, []
    if list(before) != sorted(before):
        return None
    for old, new in hlo.reshape_groups(op.shape.dims, dims) if before else ():
        if all(d in before for d in old):
            after += new
        elif any(d in before for d in old):
            return None
    return after


@MOVEMENT.on(hlo.ReshapeOp)
def canonical_reshape(b: Sweep, op: hlo.ReshapeOp) -> Rewritten:
    (x,), dims = op.inputs, op.shape.dims
    if x.shape.dims == dims:
        return x
    if isinstance(x, hlo.ReshapeOp):  # reshape(reshape(x)) = reshape(x)
        return b.reshape(x.inputs[0], dims)
    if isinstance(x, hlo.BroadcastOp) and (placed := placed_after_reshape(x, dims)) is not None:
        # reshape(broadcast(x)) = broadcast(reshape(x))
        return b.broadcast(b.reshape(x.inputs[0], [dims[d] for d in placed]), dims, placed)
    return None


@MOVEMENT.on(hlo.TransposeOp)
def canonical_transpose(b: Sweep, op: hlo.TransposeOp) -> Rewritten:
    (x,), dims, order = op.inputs, op.shape.dims, op.dimensions.data
    if isinstance(x, hlo.TransposeOp):  # transpose(transpose(x)) = transpose(x)
        return b.transpose(x.inputs[0], [x.dimensions.data[d] for d in order])
    if isinstance(x, hlo.BroadcastOp):  # transpose(broadcast(x)) = broadcast(transpose(x))
        return b.broadcast(x.inputs[0], dims, [order.index(d) for d in x.dimensions.data])
    if 1 in dims:
        return b.reshape(b.transpose(squeeze(b, x), squeezed_dims(order, x.shape)), dims)
    return x if list(order) == sorted(order) else None


@MOVEMENT.on(hlo.ReverseOp)
def canonical_reverse(b: Sweep, op: hlo.ReverseOp) -> Rewritten:
    (x,), flipped = op.inputs, {d for d in op.dimensions.data if op.shape.dims[d] != 1}
    if isinstance(x, hlo.ReverseOp):  # reverse(reverse(x)) = x
        x, flipped = x.inputs[0], flipped ^ set(x.dimensions.data)
    elif isinstance(x, hlo.BroadcastOp):  # Repeats read the same backwards.
        flipped &= set(x.dimensions.data)
    if x is op.inputs[0] and flipped and len(flipped) == len(op.dimensions.data):
        return None
    return b(hlo.ReverseOp, x, dimensions=sorted(flipped)) if flipped else x


@MOVEMENT.on(hlo.Elementwise, hlo.BitcastConvertOp)
def compute_before_repeating(b: Sweep, op: hlo.Instruction) -> Rewritten:
    # f(broadcast(x), broadcast(y)) = broadcast(f(x, y))
    inputs, shape = op.inputs, op.shape
    if not all(isinstance(x, hlo.BroadcastOp) or not x.shape.dims for x in inputs) or not is_pointwise(op):
        return None
    varying = sorted({d for x in inputs if isinstance(x, hlo.BroadcastOp) for d in x.dimensions.data})
    sizes = [shape.dims[d] for d in varying]
    if math.prod(sizes) == shape.size:
        return None
    small = b.copy(op, [_narrowed(b, x, varying, sizes) for x in inputs], shape.with_dims(sizes))
    return b.broadcast(small, shape.dims, varying)


def _narrowed(b: Sweep, x: hlo.Instruction, kept: Sequence[int], sizes: Sequence[int]) -> hlo.Instruction:
    if not isinstance(x, hlo.BroadcastOp) or not x.shape.dims:
        return x
    return b.broadcast(x.inputs[0], sizes, [kept.index(d) for d in x.dimensions.data])


@MOVEMENT.on(hlo.Elementwise, hlo.BitcastConvertOp)
def squeeze_pointwise(b: Sweep, op: hlo.Instruction) -> Rewritten:
    # f(x[n, 1]) = reshape(f(x[n]))
    shape = op.shape
    if 1 not in shape.dims or not is_pointwise(op):
        return None
    squeezed = shape.with_dims(size for size in shape.dims if size != 1)
    return b.reshape(b.copy(op, [squeeze(b, x) for x in op.inputs], squeezed), shape.dims)
