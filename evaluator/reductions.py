"""Ops that apply a scalar computation across elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import element, precise, rounded, widened
from xdsl_hlo.evaluator.indexed import combine_at
from xdsl_hlo.evaluator.movement import windows
from xdsl_hlo.evaluator.semantics import Array, Value, one_or_tuple, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


def _float_ufunc(combiner: hlo.ComputationOp) -> np.ufunc | None:
    """NumPy's op for a sum of floats or a product of small floats, which accumulate in a wider type."""
    kind, found = hlo.simple_combiner(combiner), combiner.root.any_shape.leaves[0].element
    if kind is hlo.AddOp and found.kind in ("float", "complex"):
        return np.add
    return np.multiply if kind is hlo.MultiplyOp and found.kind == "float" and found.bits < 32 else None


def _accumulator(ufunc: np.ufunc, init: Array) -> Array:
    return precise(init) if ufunc is np.add else widened(init)


def _reduce(
    evaluator: Evaluator,
    combiner: hlo.ComputationOp,
    arrays: Sequence[Array],
    inits: Sequence[Array],
    dims: Sequence[int],
) -> Sequence[Array]:
    if ufunc := _float_ufunc(combiner):
        start = _accumulator(ufunc, inits[0])
        total = ufunc.reduce(widened(arrays[0]), tuple(dims), start.dtype, initial=start[()])
        return [rounded(total, element(inits[0]))]
    kept = [size for d, size in enumerate(arrays[0].shape) if d not in dims]
    count = math.prod(arrays[0].shape[d] for d in dims)
    if not count:
        return [np.broadcast_to(init, kept) for init in inits]
    rows = [np.moveaxis(x, sorted(dims), range(len(dims))).reshape(count, *kept) for x in arrays]
    # Combining neighbours keeps the order, so the combiner need only be associative.
    while (count := len(rows[0])) > 1:
        pairs = evaluator.apply(combiner, *(x[: count - 1 : 2] for x in rows), *(x[1::2] for x in rows))
        rows = [np.concatenate([pair, x[-1:]]) for pair, x in zip(pairs, rows)] if count % 2 else pairs
    return evaluator.apply(combiner, *inits, *(x[0, ...] for x in rows))


@semantics(hlo.ReduceOp)
def reduce(evaluator: Evaluator, op: hlo.ReduceOp, *operands: Array) -> Value:
    arrays, inits = operands[: op.count], operands[op.count :]
    return one_or_tuple(_reduce(evaluator, op.callees()[0], arrays, inits, op.dimensions.data))


def _scan(
    evaluator: Evaluator,
    combiner: hlo.ComputationOp,
    arrays: Sequence[Array],
    inits: Sequence[Array],
    dim: int,
    reverse: bool,
) -> Sequence[Array]:
    """The reduction of each prefix along a dimension, or of each suffix."""
    if ufunc := _float_ufunc(combiner):
        start, flipped = _accumulator(ufunc, inits[0]), (dim,) if reverse else ()
        running = ufunc.accumulate(np.flip(widened(arrays[0]), flipped), dim, start.dtype)
        return [rounded(ufunc(start, np.flip(running, flipped)), element(inits[0]))]
    rows, reach = [np.moveaxis(x, dim, 0) for x in arrays], 1
    while reach < len(rows[0]):
        joined = evaluator.apply(combiner, *(x[:-reach] for x in rows), *(x[reach:] for x in rows))
        rows = [np.concatenate([j, x[-reach:]] if reverse else [x[:reach], j]) for j, x in zip(joined, rows)]
        reach *= 2
    return evaluator.apply(combiner, *inits, *(np.moveaxis(x, 0, dim) for x in rows))


@semantics(hlo.PrefixReduceOp)
def prefix_reduce(evaluator: Evaluator, op: hlo.PrefixReduceOp, x: Array, init: Array) -> Array:
    return _scan(evaluator, op.callees()[0], [x], [init], op.dimension.data, op.reverse.data)[0]


def _as_scan(window: Sequence[hlo.WindowDim], dims: hlo.Dims) -> tuple[int, bool] | None:
    """The dimension and the direction, where a window covers each prefix or each suffix."""
    moving = [d for d, dim in enumerate(window) if not dim.is_trivial]
    if len(moving) == 1:
        size = dims[moving[0]]
        if window[moving[0]] in (hlo.WindowDim(size, 1, size - 1, 0), hlo.WindowDim(size, 1, 0, size - 1)):
            return moving[0], window[moving[0]].pad_high > 0
    return None


@semantics(hlo.ReduceWindowOp)
def reduce_window(evaluator: Evaluator, op: hlo.ReduceWindowOp, *operands: Array) -> Value:
    arrays, inits = operands[: op.count], operands[op.count :]
    combiner, window, rank = op.callees()[0], op.window.data, arrays[0].ndim
    if scan := _as_scan(window, arrays[0].shape):
        return one_or_tuple(_scan(evaluator, combiner, arrays, inits, *scan))
    if kind := hlo.simple_combiner(combiner):
        view = windows(arrays[0], hlo.identity(kind, element(inits[0])), window)
        return _reduce(evaluator, combiner, [view], inits, range(rank, 2 * rank))[0]
    views, totals = [windows(x, init, window) for x, init in zip(arrays, inits)], inits
    is_element = windows(np.ones(arrays[0].shape, bool), np.array(False), window)
    for offset in np.ndindex(is_element.shape[rank:]):
        at = (..., *offset)
        combined = evaluator.apply(combiner, *totals, *(view[at] for view in views))
        totals = [np.where(is_element[at], new, old) for new, old in zip(combined, totals)]
    return one_or_tuple(totals)


@semantics(hlo.SelectAndScatterOp)
def select_and_scatter(
    evaluator: Evaluator, op: hlo.SelectAndScatterOp, x: Array, source: Array, init: Array
) -> Array:
    (select, scatter), nowhere = op.callees(), np.array(-1)
    values = windows(x, np.zeros((), x.dtype), op.window.data)
    places = windows(np.arange(x.size).reshape(x.shape), nowhere, op.window.data)
    best, chosen = np.zeros(source.shape, x.dtype), np.full(source.shape, nowhere)
    for offset in np.ndindex(values.shape[x.ndim :]):
        value, place = values[(..., *offset)], places[(..., *offset)]
        (stays,) = evaluator.apply(select, best, value)
        takes_over = (place != nowhere) & ((chosen == nowhere) | ~stays)
        best, chosen = np.where(takes_over, value, best), np.where(takes_over, place, chosen)
    found = chosen != nowhere
    return combine_at(evaluator, scatter, [np.broadcast_to(init, x.shape)], chosen[found], [source[found]])[0]


@semantics(hlo.MapOp)
def map_op(evaluator: Evaluator, op: hlo.MapOp, *arrays: Array) -> Array:
    return evaluator.apply(op.callees()[0], *arrays)[0]
