"""Which operands a kernel may overwrite.

A kernel visits positions in some order, and at each one it loads before it stores. So an operand
that is only ever read at the current position, "in step", can share a buffer with an output.
"""

from xdsl_hlo.dialects import hlo


def overwritable(op: hlo.Instruction) -> dict[int, list[int]]:
    """For each leaf of the result, the operands whose buffer it may take.

    An operand's buffer may be taken only if every operand that shares it is listed too.
    """
    if isinstance(op, hlo.Elementwise):
        return {0: [i for i, x in enumerate(op.inputs) if _same_storage(x.shape, op.shape)]}
    if not isinstance(op, hlo.FusionOp) or not all(isinstance(x.any_shape, hlo.Shape) for x in op.outputs()):
        return {}
    outputs = op.outputs()
    in_step, extent = _in_step(op), max(map(_positions, outputs), default=0)
    candidates = [p for p in op.body.parameters if p in in_step and p.shape.size == extent]
    return {
        leaf: [p.number.data for p in candidates if _same_storage(p.shape, output.shape)]
        for leaf, output in enumerate(outputs)
        if not output.in_place() and _positions(output) == output.shape.size
    }


def reads_what_it_updates(op: hlo.FusionOp, number: int) -> bool:
    """Whether an operand that the fusion updates in place is also read where it may have been written."""
    parameter = op.body.parameters[number]
    updates = [user for user in parameter.users if _updates(user, parameter)]
    if len(updates) != 1 or updates[0].inputs.count(parameter) > 1 or parameter in op.outputs():
        return True
    update, readers = updates[0], [user for user in parameter.users if user is not updates[0]]
    in_step = _in_step(op) if readers else set()
    return not all(reader in in_step and _reads_the_slice_of(reader, update) for reader in readers)


def _updates(user: hlo.Instruction, operand: hlo.Instruction) -> bool:
    return any(user.inputs[number] is operand for number in user.in_place().values())


def _reads_the_slice_of(reader: hlo.Instruction, update: hlo.Instruction) -> bool:
    return (
        isinstance(reader, hlo.DynamicSliceOp)
        and isinstance(update, hlo.DynamicUpdateSliceOp)
        and reader.inputs[1:] == update.inputs[2:]
        and reader.shape == update.inputs[1].shape
    )


def _same_storage(a: hlo.Shape, b: hlo.Shape) -> bool:
    return a.size == b.size and a.bytes == b.bytes


def _positions(output: hlo.Instruction) -> int:
    """How many positions a kernel visits to compute this output."""
    if isinstance(output, hlo.DynamicUpdateSliceOp):
        return output.inputs[1].shape.size
    return (
        output.inputs[0].shape.size if isinstance(output, hlo.ReduceOp) else output.any_shape.leaves[0].size
    )


def _in_step(op: hlo.FusionOp) -> set[hlo.Instruction]:
    outputs, root = set(op.outputs()), op.body.root
    extent = max(map(_positions, outputs), default=0)
    found: set[hlo.Instruction] = set()

    def reads_in_step(user: hlo.Instruction, operand: hlo.Instruction) -> bool:
        if user is root and isinstance(user, hlo.TupleOp):
            return True
        if isinstance(user, hlo.DynamicUpdateSliceOp | hlo.ReduceOp):
            stream = user.inputs[1 if isinstance(user, hlo.DynamicUpdateSliceOp) else 0]
            is_last = user in outputs and set(user.users) <= {root}
            return is_last and operand is stream and user.inputs.count(operand) == 1
        return user in found and isinstance(user, hlo.Elementwise | hlo.ReshapeOp)

    for inner in reversed(op.body.instructions):
        is_full = isinstance(inner.any_shape, hlo.Shape) and inner.shape.size == extent
        if is_full and all(reads_in_step(user, inner) for user in inner.users):
            found.add(inner)
    return found
