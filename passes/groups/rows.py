"""Collectives in terms of exchanges of whole rows, so that the runtime only moves bytes.

A reduction becomes ordinary instructions. So it follows `to_apply`, in the order of the group, and
the planner fuses it and counts its memory like any other work.
"""

from functools import reduce

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.groups.routes import Routes

# Up to this size, one round in which every member reduces everything beats two that share the work.
SMALL_BYTES = 16 * 1024


def group_sizes(module: hlo.HloModuleOp, routes: Routes, member: int) -> dict[int, int]:
    """By id, the size of the member's group. Members with equal sizes can share their code."""
    ops = (op for c in module.computations(hlo.Role.SEQUENTIAL) for op in c.instructions)
    over_groups = (op for op in ops if isinstance(op, hlo.SpanningCollective | hlo.AllToAllOp))
    return {op.channel: len(routes[op.channel].groups[member][0]) for op in over_groups}


def exchange_rows(module: hlo.HloModuleOp, sizes: dict[int, int]) -> None:
    """Leave no reducing collective, and all-gather and all-to-all only along dimension 0 of one operand."""
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        for op in computation.instructions:
            op.after = None  # the block's order has taken over
            if isinstance(op, hlo.SpanningCollective | hlo.AllToAllOp):
                hlo.replace(op, _Rows(op, sizes[op.channel]).result())


class _Rows:
    """Builds arrays whose first dimension has a row for each member of the group."""

    def __init__(self, op: hlo.Collective, size: int):
        self.op, self.size, self.b = op, size, hlo.Builder.before(op)

    def result(self) -> hlo.Instruction:
        op, b = self.op, self.b
        match op:
            case hlo.AllGatherOp():
                results = [self.joined(self.gather(x), op.dimensions.data[0]) for x in op.inputs]
            case hlo.ReduceScatterOp():
                results = [self.fold(self.exchange(self.split(x, op.dimensions.data[0]))) for x in op.inputs]
            case hlo.AllToAllOp() if op.dimensions:
                (dim,) = op.dimensions.data
                results = [self.joined(self.exchange(self.split(op.inputs[0], dim)), dim)]
            case hlo.AllToAllOp():
                stack = b.concatenate([b.reshape(x, (1, *x.shape.dims)) for x in op.inputs], 0)
                results = self.rows(self.exchange(stack))
            case _:
                results = [self.all_reduce(x) for x in op.inputs]
        return b.tuple(results) if isinstance(op.any_shape, hlo.TupleShape) else results[0]

    def all_reduce(self, x: hlo.Instruction) -> hlo.Instruction:
        if x.shape.bytes <= SMALL_BYTES:
            return self.fold(self.gather(x))
        b, count = self.b, x.shape.size
        flat = b.reshape(x, [count])
        if missing := -count % self.size:
            flat = b(hlo.PadOp, flat, b.constant(0, x.shape.element), padding=[(0, missing, 0)])
        share = self.fold(self.exchange(self.split(flat, 0)))
        return b.reshape(b.slice(self.joined(self.gather(share), 0), 0, 0, count), x.shape.dims)

    def gather(self, x: hlo.Instruction) -> hlo.Instruction:
        row = self.b.reshape(x, (1, *x.shape.dims))
        return self._collective(hlo.AllGatherOp, row, row.shape.with_dim(0, self.size))

    def exchange(self, rows: hlo.Instruction) -> hlo.Instruction:
        return self._collective(hlo.AllToAllOp, rows, rows.shape)

    def _collective(
        self, kind: type[hlo.Collective], x: hlo.Instruction, shape: hlo.Shape
    ) -> hlo.Instruction:
        return self.b(kind, x, name=self.op.id, shape=shape, dimensions=[0], channel_id=self.op.channel)

    def split(self, x: hlo.Instruction, dim: int) -> hlo.Instruction:
        dims = x.shape.dims
        pieces = self.b.reshape(x, (*dims[:dim], self.size, dims[dim] // self.size, *dims[dim + 1 :]))
        return self.b.transpose(pieces, [dim, *range(dim), *range(dim + 1, len(dims) + 1)])

    def joined(self, rows: hlo.Instruction, dim: int) -> hlo.Instruction:
        piece = rows.shape.with_dims(rows.shape.dims[1:])
        pieces = self.b.transpose(rows, [*range(1, dim + 1), 0, *range(dim + 1, piece.rank + 1)])
        return self.b.reshape(pieces, piece.with_dim(dim, self.size * piece.dims[dim]).dims)

    def rows(self, x: hlo.Instruction) -> list[hlo.Instruction]:
        return [self.b.reshape(self.b.slice(x, 0, k, k + 1), x.shape.dims[1:]) for k in range(self.size)]

    def fold(self, x: hlo.Instruction) -> hlo.Instruction:
        def combine(total: hlo.Instruction, row: hlo.Instruction) -> hlo.Instruction:
            (to_apply,), shape = self.op.callee_names(), row.shape
            return self.b(hlo.MapOp, total, row, shape=shape, dimensions=range(shape.rank), to_apply=to_apply)

        return reduce(combine, self.rows(x))
