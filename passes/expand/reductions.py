"""Ops that apply a scalar computation: map, reductions of small floats, and padded windows."""

from collections.abc import Sequence

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import Evaluator
from xdsl_hlo.passes.expand.formulas import Formulas, at_least_f32

# From a scalar to a scalar, these change nothing.
_FORWARDING = (hlo.CopyOp, hlo.ReshapeOp, hlo.BroadcastOp, hlo.TransposeOp)
_CALLS = (hlo.CallOp, hlo.FusionOp)
_AT_EACH_INDEX = (hlo.Elementwise, hlo.BitcastConvertOp, hlo.TupleOp, hlo.GetTupleElementOp)


def map_op(b: Formulas, op: hlo.MapOp) -> hlo.Instruction:
    """Run the computation's ops on whole arrays where they allow it, and else loop over the elements."""
    (callee,), shape = op.callees(), op.shape
    if _runs_on_arrays(callee):
        return _inline(b, callee, op.inputs, shape.dims)

    def step(
        b: Formulas, i: hlo.Instruction, result: hlo.Instruction, *arrays: hlo.Instruction
    ) -> hlo.Instruction:
        scalars = [b.reshape(b.dynamic_slice(x, 0, i, 1), ()) for x in arrays]
        value = b(hlo.CallOp, *scalars, shape=shape.with_dims(()), to_apply=callee.id)
        return b.update_slice(result, b.reshape(value, [1]), 0, i)

    flat = [b.reshape(x, [shape.size]) for x in op.inputs]
    return b.reshape(b.loop(shape.size, step, b.full(shape.with_dims([shape.size]), 0), *flat), shape.dims)


def _runs_on_arrays(computation: hlo.ComputationOp) -> bool:
    return all(
        isinstance(op, (hlo.ParameterOp, hlo.ConstantOp, *_FORWARDING, *_CALLS, *_AT_EACH_INDEX))
        and not any(leaf.rank for leaf in op.any_shape.leaves)
        and all(map(_runs_on_arrays, op.callees()))
        for op in computation.instructions
    )


def _inline(
    b: Formulas, computation: hlo.ComputationOp, arguments: Sequence[hlo.Instruction], dims: hlo.Dims
) -> hlo.Instruction:
    lifted: dict[hlo.Instruction, hlo.Instruction] = {}
    for op in computation.instructions:
        inputs = [lifted[x] for x in op.inputs]
        if isinstance(op, hlo.ParameterOp):
            lifted[op] = arguments[op.number.data]
        elif isinstance(op, hlo.ConstantOp):
            lifted[op] = b.broadcast(b.copy(op, []), dims)
        elif isinstance(op, _FORWARDING):
            lifted[op] = inputs[0]
        elif isinstance(op, _CALLS):
            lifted[op] = _inline(b, op.callees()[0], inputs, dims)
        elif isinstance(op, hlo.TupleOp):
            lifted[op] = b.tuple(inputs)
        elif isinstance(op, hlo.GetTupleElementOp):
            lifted[op] = b.item(inputs[0], op.index.data)
        else:
            lifted[op] = b.copy(op, inputs, op.shape.with_dims(dims))
            lifted[op].metadata = op.metadata or (b.origin.metadata if b.origin else None)
    return lifted[computation.root]


def accumulate_in_f32(b: Formulas, op: hlo.Reduction) -> hlo.Instruction | None:
    """A bf16 sum that rounds after each step stops growing at 256 times its terms."""
    element = op.inputs[0].shape.element
    if at_least_f32(element) is element:
        return None
    kind = hlo.simple_combiner(op.callees()[0])
    if kind is None or kind not in (hlo.AddOp, hlo.MultiplyOp):
        return None
    wide = b.copy(op, [_as_f32(b, x) for x in op.inputs], op.shape.with_element(hlo.F32))
    wide.set(to_apply=b.combiner(kind, hlo.F32))
    return b.convert(wide, element)


def _as_f32(b: Formulas, x: hlo.Instruction) -> hlo.Instruction:
    """A constant initial value stays a constant, which other rules can recognise as the identity."""
    if isinstance(x, hlo.ConstantOp) and x.value is not None and not x.shape.rank:
        return b.constant(x.array(), hlo.F32)
    return b.convert(x, hlo.F32)


def reduce_window(b: Formulas, op: hlo.ReduceWindowOp) -> hlo.Instruction | None:
    """Back ends pad with the initial value, which is right only if combining it again changes nothing."""
    if widened := accumulate_in_f32(b, op):
        return widened
    is_padded = any(dim.pad_low > 0 or dim.pad_high > 0 or dim.base_dilation > 1 for dim in op.window.data)
    if not is_padded or _initial_values_may_repeat(op):
        return None
    if kind := hlo.simple_combiner(op.callees()[0]):
        x, init = op.inputs
        return b.binary(kind, b.copy(op, [x, b.constant(hlo.identity(kind, x.shape.element))]), init)
    return _skipping_padding(b, op) if _runs_on_arrays(op.callees()[0]) else None


def _initial_values_may_repeat(op: hlo.ReduceWindowOp) -> bool:
    (combiner,), inits = op.callees(), op.inputs[op.count :]
    if hlo.simple_combiner(combiner) in (hlo.MaximumOp, hlo.MinimumOp, hlo.AndOp, hlo.OrOp):
        return True
    values = [x.array() for x in inits if isinstance(x, hlo.ConstantOp) and x.value is not None]
    if len(values) < len(inits):
        return False
    try:
        with np.errstate(all="ignore"):
            twice = Evaluator().apply(combiner, *values, *values)
    except hlo.HloError:
        return True  # a combiner that cannot run is left as it is
    return all(x == y or x.tobytes() == y.tobytes() for x, y in zip(twice, values))


def _skipping_padding(b: Formulas, op: hlo.ReduceWindowOp) -> hlo.Instruction:
    """Reduce a flag beside the values, which is false for padding. The initial values come in last."""
    (combiner,), count = op.callees(), op.count
    arrays, inits = op.inputs[:count], op.inputs[count:]
    scalars = [*(x.shape for x in inits), hlo.Shape(hlo.PRED)]
    inner = b.nested("skip_padding")
    *firsts, has_first = (inner.parameter(i, shape) for i, shape in enumerate(scalars))
    *seconds, has_second = (inner.parameter(count + 1 + i, shape) for i, shape in enumerate(scalars))
    both = inner.unpack(_inline(inner, combiner, [*firsts, *seconds], ()))
    results = [
        inner.select(has_first, inner.select(has_second, combined, first), second)
        for combined, first, second in zip(both, firsts, seconds)
    ]
    skipping = inner.define(inner.tuple([*results, inner(hlo.OrOp, has_first, has_second)]))

    flags, no = b.full(arrays[0].shape.with_element(hlo.PRED), True), b.constant(False)
    padding = [(dim.pad_low, dim.pad_high, dim.base_dilation - 1) for dim in op.window.data]
    padded = [b.pad(x, fill, padding) for x, fill in zip([*arrays, flags], [*inits, no])]
    window = [dim._replace(pad_low=0, pad_high=0, base_dilation=1) for dim in op.window.data]
    flagged = b(hlo.ReduceWindowOp, *padded, *inits, no, window=window, to_apply=skipping)
    *totals, has_any = b.unpack(flagged)
    starts = [b.like(has_any, init) for init in inits]
    finished = b.unpack(_inline(b, combiner, [*starts, *totals], has_any.shape.dims))
    return b.pack([b.select(has_any, x, start) for x, start in zip(finished, starts)])
