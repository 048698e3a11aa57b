"""Select-and-scatter, which is the gradient of max-pooling."""

import itertools
import math
from collections.abc import Sequence

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.expand.formulas import Formulas, index_type

# Windows of up to this many elements are unrolled into elementwise ops, which vectorize and fuse.
UNROLL_LIMIT = 36
# The choice of a window that covers nothing but padding.
NOWHERE = -1


def select_and_scatter(b: Formulas, op: hlo.SelectAndScatterOp) -> hlo.Instruction:
    window = op.window.data
    if max(math.prod(dim.size for dim in window), math.prod(map(_overlap, window))) > UNROLL_LIMIT:
        return _scatter(b, op, _choose_places(b, op))
    # An offset within a window is one number, with a digit for each dimension.
    weights = hlo.Shape(hlo.S64, tuple(_overlap(dim) * dim.stride for dim in window))
    return _collect(b, op, _choose_offsets(b, op, weights.strides, index_type(weights.size)), weights.strides)


def _overlap(dim: hlo.WindowDim) -> int:
    """How many positions of the window can reach one element."""
    return (dim.size - 1) * dim.window_dilation // dim.stride + 1


def _apply(b: Formulas, callee: hlo.ComputationOp, x: hlo.Instruction, y: hlo.Instruction) -> hlo.Instruction:
    shape = callee.root.shape.with_dims(x.shape.dims)
    return b(hlo.MapOp, x, y, shape=shape, dimensions=range(shape.rank), to_apply=callee.id)


def _choose_offsets(
    b: Formulas, op: hlo.SelectAndScatterOp, weights: Sequence[int], element: hlo.Element
) -> hlo.Instruction:
    """For each position of the window, the offset of the element that `select` picks."""
    (operand, source, _), window = op.inputs, op.window.data
    padding = [(dim.pad_low, dim.pad_high, dim.base_dilation - 1) for dim in window]
    values, is_padded = b.pad(operand, 0, padding), any(max(triple) > 0 for triple in padding)
    is_element = b.pad(b.full(operand.shape.with_element(hlo.PRED), True), False, padding)
    best, chosen = None, b.full(source.shape.with_element(element), NOWHERE)
    for offset in itertools.product(
        *(range(0, d.size * d.window_dilation, d.window_dilation) for d in window)
    ):
        ranges = [
            (o, o + (n - 1) * d.stride + 1, d.stride) for o, n, d in zip(offset, source.shape.dims, window)
        ]
        value, code = b.slices(values, ranges), sum(o * weight for o, weight in zip(offset, weights))
        if best is None:
            best, chosen = value, b.like(chosen, code)
            if is_padded:
                chosen = b.select(b.slices(is_element, ranges), chosen, NOWHERE)
            continue
        stays = _apply(b, op.callees()[0], best, value)
        if is_padded:
            stays = b(hlo.AndOp, stays, b.compare(chosen, "NE", NOWHERE))
            stays = b(hlo.OrOp, stays, b(hlo.NotOp, b.slices(is_element, ranges)))
        best, chosen = b.select(stays, best, value), b.select(stays, chosen, code)
    return chosen


def _collect(
    b: Formulas, op: hlo.SelectAndScatterOp, chosen: hlo.Instruction, weights: Sequence[int]
) -> hlo.Instruction:
    """Have each element ask the few windows that reach it whether they chose it.

    Index q * stride + r of the padded operand is at offset j * stride + r of window q - j.
    """
    (_, source, init), window = op.inputs, op.window.data
    blocks = [n + _overlap(dim) - 1 for n, dim in zip(source.shape.dims, window)]
    dims: list[int] = []  # each dimension split into q and r
    q_dims: list[int] = []
    for count, dim in zip(blocks, window):
        q_dims.append(len(dims))
        dims += [count, dim.stride] if dim.stride > 1 else [count]
    r_code = b.full(chosen.shape.with_dims(dims), 0)
    for q_dim, dim, weight in zip(q_dims, window, weights):
        if dim.stride > 1:
            r_code = b.add(r_code, b.multiply(b.iota(dims, q_dim + 1, chosen.shape.element), weight))

    total = b.broadcast(init, dims)
    for shifts in itertools.product(*(reversed(range(_overlap(dim))) for dim in window)):
        padding = [(j, _overlap(dim) - 1 - j, 0) for j, dim in zip(shifts, window)]
        choice = b.broadcast(b.pad(chosen, NOWHERE, padding), dims, q_dims)
        value = b.broadcast(b.pad(source, 0, padding), dims, q_dims)
        j_code = sum(j * dim.stride * weight for j, dim, weight in zip(shifts, window, weights))
        is_chosen = b.compare(choice, "EQ", b.add(r_code, j_code) if j_code else r_code)
        total = b.select(is_chosen, _apply(b, op.callees()[1], total, value), total)

    covered = [count * dim.stride for count, dim in zip(blocks, window)]
    dilated = [(n - 1) * dim.base_dilation + 1 for n, dim in zip(op.shape.dims, window)]
    edges = [(-dim.pad_low, n + dim.pad_low - size, 0) for dim, n, size in zip(window, dilated, covered)]
    unpadded = b.pad(b.reshape(total, covered), init, edges)
    return b.slices(unpadded, [(0, n, dim.base_dilation) for n, dim in zip(dilated, window)])


def _choose_places(b: Formulas, op: hlo.SelectAndScatterOp) -> hlo.Instruction:
    """For each position of the window, the row-major place of the element that `select` picks."""
    operand = op.inputs[0]
    element, index = operand.shape.element, index_type(operand.shape.size)
    places = b.reshape(b.iota([operand.shape.size], 0, index), operand.shape.dims)

    inner = b.nested("choose")
    x, i, y, j = (inner.parameter(n, hlo.Shape(kind)) for n, kind in enumerate([element, index] * 2))
    # `select` takes the earlier element first, whatever the order in which the reduction meets them.
    in_order = inner.compare(i, "LT", j)
    first, second = inner.select(in_order, x, y), inner.select(in_order, y, x)
    keeps_x = inner.compare(_apply(inner, op.callees()[0], first, second), "EQ", in_order)
    keeps_x = inner(hlo.AndOp, keeps_x, inner.compare(i, "NE", NOWHERE))
    keeps_x = inner(hlo.OrOp, keeps_x, inner.compare(j, "EQ", NOWHERE))
    choose = inner.define(inner.tuple([inner.select(keeps_x, x, y), inner.select(keeps_x, i, j)]))

    inits = b.constant(0, element), b.constant(NOWHERE, index)
    return b.item(b(hlo.ReduceWindowOp, operand, places, *inits, window=op.window.data, to_apply=choose), 1)


def _scatter(b: Formulas, op: hlo.SelectAndScatterOp, places: hlo.Instruction) -> hlo.Instruction:
    """A scatter skips NOWHERE, since it is out of range."""
    _, source, init = op.inputs
    flat = b(
        hlo.ScatterOp,
        b.broadcast(init, [op.shape.size]),
        places,
        source,
        update_window_dims=[],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=places.shape.rank,
        to_apply=op.scatter.data,
    )
    return b.reshape(flat, op.shape.dims)
