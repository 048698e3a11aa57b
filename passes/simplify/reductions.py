"""Identities of reductions."""

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.simplify.patterns import (
    apply,
    can_apply,
    inverse,
    is_repeatable,
    squeeze,
    squeezed_dims,
    used_only_by,
)
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep

REDUCTIONS = Rules()


def _reduce_like(
    b: Sweep, op: hlo.ReduceOp, arrays: list[hlo.Instruction], dims: list[int]
) -> hlo.Instruction:
    inits = op.inputs[op.count :]
    return b(hlo.ReduceOp, *arrays, *inits, dimensions=sorted(dims), to_apply=op.to_apply.data, name=op.id)


@REDUCTIONS.on(hlo.ReduceOp)
def nothing_to_reduce(b: Sweep, op: hlo.ReduceOp) -> Rewritten:
    if op.count > 1:
        return None
    (x, init), dims = op.inputs, op.shape.dims
    if not x.shape.size:
        return b.broadcast(init, dims)
    if x.shape.size == op.shape.size and can_apply(combiner := op.callees()[0]):  # sum([x]) = init + x
        return apply(b, combiner, b.broadcast(init, dims), b.reshape(x, dims))
    return None


@REDUCTIONS.on(hlo.ReduceOp)
def squeeze_reduce(b: Sweep, op: hlo.ReduceOp) -> Rewritten:
    # sum(x[1, m, n]) = reshape(sum(x[m, n]))
    arrays = op.inputs[: op.count]
    shape, dims = arrays[0].shape, op.any_shape.leaves[0].dims
    if 1 not in shape.dims or not (reduced := squeezed_dims(op.dimensions.data, shape)):
        return None
    result = _reduce_like(b, op, [squeeze(b, x) for x in arrays], reduced)
    if op.count == 1:
        return b.reshape(result, dims)
    return b.tuple([b.reshape(b.item(result, i), dims) for i in range(op.count)])


@REDUCTIONS.on(hlo.ReduceOp)
def reduce_of_transpose(b: Sweep, op: hlo.ReduceOp) -> Rewritten:
    # sum(transpose(x)) = transpose(sum(x)), which moves less
    x = op.inputs[0]
    if not isinstance(x, hlo.TransposeOp) or not hlo.simple_combiner(op.callees()[0]):
        return None
    order = x.dimensions.data
    result = _reduce_like(b, op, x.inputs, [order[d] for d in op.dimensions.data])
    return b.transpose(result, inverse(inverse([order[d] for d in op.kept])))


@REDUCTIONS.on(hlo.ReduceOp)
def reduce_twice(b: Sweep, op: hlo.ReduceOp) -> Rewritten:
    # sum(sum(x, a), b) = sum(x, a + b)
    inner, init = op.inputs[0], op.inputs[-1]
    if not isinstance(inner, hlo.ReduceOp) or inner.inputs[1] is not init or not used_only_by(inner, op):
        return None
    combiner = hlo.simple_combiner(op.callees()[0])
    if not combiner or combiner is not hlo.simple_combiner(inner.callees()[0]):
        return None
    dims = [*inner.dimensions.data, *(inner.kept[d] for d in op.dimensions.data)]
    return _reduce_like(b, op, inner.inputs[:1], dims) if is_repeatable(init, combiner) else None


@REDUCTIONS.on(hlo.ReduceWindowOp)
def prefix_window(b: Sweep, op: hlo.ReduceWindowOp) -> Rewritten:
    # A window that ends at each element and reaches back past the first is a running reduction.
    moving = [(d, dim) for d, dim in enumerate(op.window.data) if not dim.is_trivial]
    if len(moving) != 1 or op.count > 1:
        return None
    ((d, dim),) = moving
    forward, backward = (
        hlo.WindowDim(dim.size, 1, dim.size - 1, 0),
        hlo.WindowDim(dim.size, 1, 0, dim.size - 1),
    )
    if dim not in (forward, backward) or dim.size < op.inputs[0].shape.dims[d]:
        return None
    return b(hlo.PrefixReduceOp, *op.inputs, dimension=d, reverse=dim == backward, to_apply=op.to_apply.data)
