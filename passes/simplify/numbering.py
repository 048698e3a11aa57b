"""Keys that are equal where two instructions, or two computations, compute the same."""

from collections.abc import Hashable

from xdsl_hlo.dialects import hlo

_COMMUTATIVE = frozenset(hlo.COMBINERS.values())

# These stand for a buffer or a point in time, and not only for a value.
_DISTINCT = frozenset({hlo.ParameterOp, hlo.CopyOp, hlo.EmptyOp, hlo.OptBarrierOp, hlo.AfterAllOp})


def _key(op: hlo.Instruction, operands: list[int]) -> Hashable:
    if type(op) in _COMMUTATIVE:
        operands.sort()
    body = computation_key(op.callees()[0]) if op.regions else None
    # The value of an elided constant is unknown, so it equals no other.
    elided = op if type(op) is hlo.ConstantOp and op.value is None else None
    return type(op), op.any_shape, op.meaning(), body, elided, *operands


def value_key(op: hlo.Instruction) -> Hashable | None:
    """Valid for as long as the operands exist. None, where the instruction must not be merged."""
    return None if type(op) in _DISTINCT else _key(op, [id(operand) for operand in op.operands])


def computation_key(computation: hlo.ComputationOp) -> Hashable:
    others = [op for op in computation.instructions if not isinstance(op, hlo.ParameterOp)]
    numbers = {op: number for number, op in enumerate([*computation.parameters, *others])}
    return numbers[computation.root], *(_key(op, [numbers[x] for x in op.inputs]) for op in numbers)
