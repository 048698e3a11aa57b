"""Identities of dots and convolutions, and the transposes that they absorb."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.simplify.movement import EMPTY
from xdsl_hlo.passes.simplify.patterns import inverse, squeeze, squeezed_dims, used_only_by
from xdsl_hlo.passes.simplify.sweep import Rewritten, Rules, Sweep, sweep

CONTRACTIONS = Rules()
TRANSPOSE_FOLDING = Rules()


class Side(NamedTuple):
    """One operand of a dot."""

    array: hlo.Instruction
    batch: Sequence[int]
    contracting: Sequence[int]


def _sides(op: hlo.DotOp) -> list[Side]:
    return [Side(x, op.batch(side), op.contracting(side)) for side, x in enumerate(op.inputs)]


def _dot(b: Sweep, like: hlo.DotOp, sides: Sequence[Side], dims: Sequence[int]) -> hlo.Instruction:
    lhs, rhs = sides
    return b(
        hlo.DotOp,
        lhs.array,
        rhs.array,
        shape=like.shape.with_dims(dims),
        name=like.id,
        metadata=like.metadata.data if like.metadata else None,
        lhs_batch_dims=list(lhs.batch),
        rhs_batch_dims=list(rhs.batch),
        lhs_contracting_dims=list(lhs.contracting),
        rhs_contracting_dims=list(rhs.contracting),
    )


@CONTRACTIONS.on(hlo.DotOp)
def sum_of_nothing(b: Sweep, op: hlo.DotOp) -> Rewritten:
    return None if op.inputs[0].shape.size else b.full(op.shape, 0)


@CONTRACTIONS.on(hlo.DotOp)
def squeeze_dot(b: Sweep, op: hlo.DotOp) -> Rewritten:
    # dot(x[1, m, k], y[1, k, n]) = reshape(dot(x[m, k], y[k, n]))
    if not any(1 in x.shape.dims for x in op.inputs):
        return None
    sides = [
        Side(squeeze(b, x), squeezed_dims(batch, x.shape), squeezed_dims(contracting, x.shape))
        for x, batch, contracting in _sides(op)
    ]
    return b.reshape(_dot(b, op, sides, [size for size in op.shape.dims if size != 1]), op.shape.dims)


@CONTRACTIONS.on(hlo.DotOp)
def outer_product(b: Sweep, op: hlo.DotOp) -> Rewritten:
    # With nothing to contract, dot(x, y) = 0 + broadcast(x) * broadcast(y).
    if op.contracting(0):
        return None
    factors: list[hlo.Instruction] = []
    for side, x in enumerate(op.inputs):
        placed = {axis.operands[side]: axis.result or 0 for axis in op.axes()}
        converted = b.convert(x, op.shape.element)
        factors.append(b.broadcast(converted, op.shape.dims, [placed[d] for d in range(x.shape.rank)]))
    return b(hlo.AddOp, b(hlo.MultiplyOp, *factors), b.full(op.shape, 0))


@CONTRACTIONS.on(hlo.SliceOp)
def slice_of_dot(b: Sweep, op: hlo.SliceOp) -> Rewritten:
    # dot(x, y)[:, a:b] = dot(x, y[:, a:b]), where nothing reads the rest
    (dot,) = op.inputs
    if not isinstance(dot, hlo.DotOp) or not used_only_by(dot, op):
        return None
    sides = _sides(dot)
    for side, x in enumerate(dot.inputs):
        ranges = [(0, size, 1) for size in x.shape.dims]
        for axis, triple in zip(dot.axes(), op.slice.data):
            if (dim := axis.operands[side]) is not None:
                ranges[dim] = triple
        sides[side] = sides[side]._replace(array=b(hlo.SliceOp, x, slice=ranges))
    return _dot(b, dot, sides, op.shape.dims)


@TRANSPOSE_FOLDING.on(hlo.DotOp)
def dot_of_transpose(b: Sweep, op: hlo.DotOp) -> Rewritten:
    # A dot reads its operands in any order that keeps their free dimensions in sequence.
    sides = _sides(op)
    for side, (x, batch, contracting) in enumerate(sides):
        if isinstance(x, hlo.TransposeOp):
            order = x.dimensions.data
            if (free := [order[d] for d in op.free(side)]) == sorted(free):
                sides[side] = Side(x.inputs[0], [order[d] for d in batch], [order[d] for d in contracting])
                return _dot(b, op, sides, op.shape.dims)
    return None


@TRANSPOSE_FOLDING.on(hlo.TransposeOp)
def transpose_of_dot(b: Sweep, op: hlo.TransposeOp) -> Rewritten:
    # transpose(dot(x, y)) = dot(y, x)
    (dot,), order = op.inputs, op.dimensions.data
    if not isinstance(dot, hlo.DotOp) or not used_only_by(dot, op):
        return None
    batch = len(dot.batch(0))
    middle, rank = batch + len(dot.free(0)), len(order)
    in_order, swapped = tuple(range(batch, rank)), (*range(middle, rank), *range(batch, middle))
    if order[batch:] not in (in_order, swapped):
        return None
    sides = [side._replace(batch=[side.batch[d] for d in order[:batch]]) for side in _sides(dot)]
    return _dot(b, dot, sides if order[batch:] == in_order else sides[::-1], op.shape.dims)


def _relabelled(
    b: Sweep, op: hlo.ConvolutionOp, inputs: Sequence[hlo.Instruction], array: int, order: Sequence[int]
) -> hlo.Instruction:
    """The convolution with the dimensions of its input (0), kernel (1) or output (2) in another order."""
    labels = re.split("_|->", op.dim_labels.data)
    labels[array] = "".join(labels[array][d] for d in order)
    twin = op.copy(inputs, op.shape.with_dims(op.shape.dims[d] for d in order) if array == 2 else None)
    twin.set(
        name=b.module.names.fresh(op.id), dim_labels="{}_{}->{}".format(*labels), layouts=None, after=None
    )
    return b.insert(twin)


@TRANSPOSE_FOLDING.on(hlo.ConvolutionOp)
def convolution_of_transpose(b: Sweep, op: hlo.ConvolutionOp) -> Rewritten:
    for side, x in enumerate(op.inputs):
        if isinstance(x, hlo.TransposeOp):
            inputs = hlo.replaced(op.inputs, side, x.inputs[0])
            return _relabelled(b, op, inputs, side, inverse(x.dimensions.data))
    return None


@TRANSPOSE_FOLDING.on(hlo.TransposeOp)
def transpose_of_convolution(b: Sweep, op: hlo.TransposeOp) -> Rewritten:
    (x,) = op.inputs
    if isinstance(x, hlo.ConvolutionOp) and used_only_by(x, op):
        return _relabelled(b, x, x.inputs, 2, op.dimensions.data)
    return None


@dataclass(frozen=True)
class TransposeFolding(HloPass):
    """Folds transposes of the operands and results of dots and convolutions into their dimension numbers."""

    name = "hlo-transpose-folding"

    def run(self, module: hlo.HloModuleOp) -> None:
        sweep(module, Rules(EMPTY, TRANSPOSE_FOLDING))
