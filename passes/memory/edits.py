"""Small rewrites that copy insertion and rematerialization share."""

from bisect import bisect
from collections.abc import Iterable, Mapping

from xdsl_hlo.dialects import hlo


def leaf_of(build: hlo.Builder, x: hlo.Instruction, leaf: int) -> hlo.Instruction:
    """One array of a value that may be a nested tuple."""
    while isinstance(shape := x.any_shape, hlo.TupleShape):
        index = bisect(range(len(shape.items)), leaf, key=lambda i, shape=shape: shape.leaf_range(i).stop)
        x, leaf = build.item(x, index), leaf - shape.leaf_range(index).start
    return x


def with_leaves(
    build: hlo.Builder, x: hlo.Instruction, new: Mapping[int, hlo.Instruction]
) -> hlo.Instruction:
    """A value with some of its arrays replaced by others of the same size."""
    shape = x.any_shape
    if not new:
        return x
    if isinstance(shape, hlo.Shape):
        return build.reshape(new[0], shape.dims)
    items = []
    for index in range(len(shape.items)):
        span = shape.leaf_range(index)
        inner = {leaf - span.start: new[leaf] for leaf in range(span.start, span.stop) if leaf in new}
        items.append(with_leaves(build, build.item(x, index), inner))
    return build.tuple(items)


def erase_unused(ops: Iterable[hlo.Instruction], pinned: set[hlo.Instruction]) -> None:
    """Erase those of `ops` that are pure and unused, and then their operands likewise."""
    pending = list(ops)
    while pending:
        op = pending.pop()
        if op.parent and not op.result.uses and isinstance(op, hlo.PureInstruction) and op not in pinned:
            pending += op.inputs
            hlo.erase(op)


def remove_copies(computation: hlo.ComputationOp, copies: Iterable[hlo.Instruction]) -> None:
    """Send the users of each copy to its operand. Control edges through a copy now go around it."""
    gone = set(copies)
    earlier: dict[str, list[str]] = {}
    for op in computation.instructions if gone else ():
        names = [kept for name in op.after.data for kept in earlier.get(name, [name])] if op.after else []
        if op in gone:
            earlier[op.id] = names
            hlo.redirect(op, op.inputs[0])
        elif op.after:
            op.set(after=list(dict.fromkeys(names)) or None)
