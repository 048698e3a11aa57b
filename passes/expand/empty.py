"""Ops on arrays without elements, which no kernel should have to think about."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.expand.formulas import Formulas

# These only name or pass on a value.
_NOT_COMPUTED = (hlo.ConstantOp, hlo.TupleOp, hlo.GetTupleElementOp, hlo.OptBarrierOp, hlo.AddDependencyOp)


def rule_for(op: hlo.Instruction) -> Callable[[Formulas, Any], hlo.Instruction] | None:
    if not isinstance(op, hlo.PureInstruction) or isinstance(op, _NOT_COMPUTED):
        return None
    if not any(leaf.size for leaf in op.any_shape.leaves):
        return lambda b, op: _no_elements(b, op.any_shape)
    if type(op) in _WITH_EMPTY_OPERAND and not all(x.shape.size for x in op.inputs):
        return _WITH_EMPTY_OPERAND[type(op)]
    return None


def _no_elements(b: Formulas, shape: hlo.AnyShape) -> hlo.Instruction:
    if isinstance(shape, hlo.TupleShape):
        return b.tuple([_no_elements(b, item) for item in shape.items])
    return b.constant(np.empty(shape.dims, shape.element.dtype))


def _concatenate(b: Formulas, op: hlo.ConcatenateOp) -> hlo.Instruction:
    return b.concatenate([x for x in op.inputs if x.shape.size], op.dim)


def _initial_values(b: Formulas, op: hlo.Reduction) -> hlo.Instruction:
    return b.pack([b.broadcast(init, op.any_shape.leaves[0].dims) for init in op.inputs[op.count :]])


def _with_one_component(
    b: Formulas, found: hlo.SliceMap, indices: hlo.Instruction, operands: list[hlo.Instruction]
) -> list[hlo.Instruction]:
    """Start indices without components become zeros, into a new last dimension of size one."""
    zeros = b.full(indices.shape.with_dim(found.vector_dim, 1), 0)
    return [*(b.reshape(x, (*x.shape.dims, 1)) for x in operands), zeros]


def _gather(b: Formulas, op: hlo.GatherOp) -> hlo.Instruction:
    operand, indices = op.inputs
    gather, last = b.copy(op, _with_one_component(b, op.slice_map(), indices, [operand])), operand.shape.rank
    gather.set(
        start_index_map=[last],
        collapsed_slice_dims=[*op.collapsed_slice_dims.data, last],
        slice_sizes=[*op.slice_sizes.data, 1],
    )
    return gather


def _scatter(b: Formulas, op: hlo.ScatterOp) -> hlo.Instruction:
    operands, (indices, *updates) = op.inputs[: op.count], op.inputs[op.count :]
    if not updates[0].shape.size:
        return b.pack(operands)
    inputs, dims = _with_one_component(b, op.slice_map(), indices, operands), operands[0].shape.dims
    scatter = b.copy(op, inputs + updates, hlo.one_or_tuple([x.shape for x in inputs[:-1]]))
    scatter.set(
        scatter_dims_to_operand_dims=[len(dims)],
        inserted_window_dims=[*op.inserted_window_dims.data, len(dims)],
    )
    return b.pack([b.reshape(x, dims) for x in b.unpack(scatter)])


# The ops whose result may have elements although an operand has none.
_WITH_EMPTY_OPERAND: dict[type[hlo.Instruction], Callable[[Formulas, Any], hlo.Instruction]] = {
    hlo.ConcatenateOp: _concatenate,
    hlo.PadOp: lambda b, op: b.broadcast(op.inputs[1], op.shape.dims),
    hlo.DynamicUpdateSliceOp: lambda _, op: op.inputs[0],
    hlo.DotOp: lambda b, op: b.full(op.shape, 0),
    hlo.ConvolutionOp: lambda b, op: b.full(op.shape, 0),
    hlo.ReduceOp: _initial_values,
    hlo.ReduceWindowOp: _initial_values,
    hlo.SelectAndScatterOp: lambda b, op: b.broadcast(op.inputs[2], op.shape.dims),
    hlo.GatherOp: _gather,
    hlo.ScatterOp: _scatter,
}
