"""Questions that rules ask about instructions, and pieces that several of them build."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from xdsl_hlo.dialects import hlo


def splat(op: hlo.Instruction) -> hlo.ConstantOp | None:
    """The one-element constant that fills an array."""
    source = op.inputs[0] if type(op) is hlo.BroadcastOp else op
    if type(source) is hlo.ConstantOp and source.value is not None and source.shape.size == 1:
        return source
    return None


def number(op: hlo.Instruction) -> Any:
    """The Python number that fills an array, or None."""
    constant = splat(op)
    return None if constant is None else constant.array().item()


def is_positive_zero(op: hlo.Instruction) -> bool:
    constant = splat(op)
    return constant is not None and not any(constant.array().tobytes())


@cache
def _identity_bytes(combiner: hlo.Combiner, element: hlo.Element) -> bytes | None:
    # (inf + 0i) * (1 + 0i) has a NaN in it.
    if element.kind == "complex" and combiner is not hlo.AddOp:
        return None
    return hlo.identity(combiner, element).tobytes()


def is_identity(op: hlo.Instruction, combiner: hlo.Combiner) -> bool:
    """Whether combining with `op` changes no value, not even a negative zero."""
    constant = splat(op)
    return constant is not None and constant.array().tobytes() == _identity_bytes(combiner, op.shape.element)


def is_repeatable(init: hlo.Instruction, combiner: hlo.Combiner) -> bool:
    """Whether combining with `init` many times is the same as doing so once."""
    if combiner in (hlo.MaximumOp, hlo.MinimumOp, hlo.AndOp, hlo.OrOp):
        return True
    return is_identity(init, combiner) or (combiner is hlo.AddOp and is_positive_zero(init))


def is_unsigned(op: hlo.Instruction, depth: int = 5) -> bool:
    """Whether every element of a float array is surely +0.0, positive or NaN."""
    match op:
        case hlo.AbsOp() | hlo.ExponentialOp() | hlo.LogisticOp():
            return True
        case hlo.MultiplyOp(inputs=[x, y]) if x is y:
            return True
        case hlo.ConstantOp():
            return (value := number(op)) is not None and math.copysign(1, value) > 0
        case hlo.ReduceOp() if hlo.simple_combiner(op.callees()[0]) is not hlo.AddOp:
            return False
        case (
            hlo.AddOp()
            | hlo.MultiplyOp()
            | hlo.SqrtOp()
            | hlo.BroadcastOp()
            | hlo.ReshapeOp()
            | hlo.ReduceOp()
        ):
            return depth > 0 and all(is_unsigned(x, depth - 1) for x in op.inputs)
    return False


def used_only_by(op: hlo.Instruction, user: hlo.Instruction) -> bool:
    return all(use.operation is user for use in op.results[0].uses)


def is_pointwise(op: hlo.Instruction) -> bool:
    """Whether each element comes from the operands' elements at its index, or from scalar operands."""
    if isinstance(op, hlo.BitcastConvertOp):
        return op.shape.dims == op.inputs[0].shape.dims
    return isinstance(op, hlo.Elementwise)


def squeeze(b: hlo.Builder, x: hlo.Instruction) -> hlo.Instruction:
    return b.reshape(x, [size for size in x.shape.dims if size != 1])


def squeezed_dims(dims: Iterable[int], shape: hlo.Shape) -> list[int]:
    """What some dimensions of a shape are called once those of size one are gone."""
    return [d - shape.dims[:d].count(1) for d in dims if shape.dims[d] != 1]


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes this one; for any distinct numbers, the order that sorts them."""
    return sorted(range(len(order)), key=order.__getitem__)


def can_apply(computation: hlo.ComputationOp) -> bool:
    kinds = hlo.Elementwise | hlo.ParameterOp | hlo.ConstantOp
    return all(isinstance(op, kinds) and not op.any_shape.leaves[0].dims for op in computation.instructions)


def apply(b: hlo.Builder, computation: hlo.ComputationOp, *arrays: hlo.Instruction) -> hlo.Instruction:
    """A scalar computation that passes `can_apply`, on whole arrays."""
    dims = arrays[0].shape.dims
    values: dict[hlo.Instruction, hlo.Instruction] = dict(zip(computation.parameters, arrays))
    for op in computation.instructions:
        if isinstance(op, hlo.ConstantOp):
            values[op] = b.broadcast(b.copy(op, []), dims)
        elif op not in values:
            values[op] = b.copy(op, [values[x] for x in op.inputs], op.shape.with_dims(dims))
    return values[computation.root]
