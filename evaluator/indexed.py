"""Gather and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import clamped_index, widened
from xdsl_hlo.evaluator.movement import spread
from xdsl_hlo.evaluator.semantics import Array, Value, one_or_tuple, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


def _locate(found: hlo.SliceMap, operand: hlo.Shape, indices: Array, dims: hlo.Dims) -> tuple[Array, Array]:
    """For each element of the slices: its row-major place in the operand, and whether its slice fits.

    The start of a slice that does not fit is clamped.
    """
    if found.vector_dim == indices.ndim:
        indices = indices[..., None]
    components = np.moveaxis(widened(indices), found.vector_dim, 0)
    sizes = {source: dims[d] for d, source in found.windows.items()}
    start, fits = np.zeros(components.shape[1:], np.int64), np.ones(components.shape[1:], bool)
    for component, dim in zip(components, found.starts):
        clamped = clamped_index(np.asarray(component), operand.dims[dim] - sizes.get(dim, 1))
        start += clamped * operand.strides[dim]
        fits &= clamped == component
    for axis, source in enumerate(found.positions.values()):
        if source in found.batching:
            steps = np.arange(start.shape[axis]) * operand.strides[found.batching[source]]
            start += spread(steps, start.shape, [axis])

    offset = np.zeros((), np.int64)
    for d, source in found.windows.items():
        offset = np.add.outer(offset, np.arange(dims[d]) * operand.strides[source])
    place = spread(start, dims, list(found.positions)) + spread(offset, dims, list(found.windows))
    return np.asarray(place), spread(fits, dims, list(found.positions))


@semantics(hlo.GatherOp)
def gather(_: Evaluator, op: hlo.GatherOp, x: Array, indices: Array) -> Array:
    if not op.shape.size:
        return np.empty(op.shape.dims, x.dtype)
    return x.ravel()[_locate(op.slice_map(), op.inputs[0].shape, indices, op.shape.dims)[0]]


@semantics(hlo.ScatterOp)
def scatter(evaluator: Evaluator, op: hlo.ScatterOp, *operands: Array) -> Value:
    arrays, indices, updates = operands[: op.count], operands[op.count], operands[op.count + 1 :]
    if not arrays[0].size:
        return one_or_tuple(arrays)
    found = op.slice_map()
    place, fits = _locate(found, op.inputs[0].shape, indices, updates[0].shape)
    # Whole slices apply one after the other.
    order = [*found.positions, *found.windows]
    place, *updates = (x.transpose(order)[fits.transpose(order)] for x in (place, *updates))
    return one_or_tuple(combine_at(evaluator, op.callees()[0], arrays, place, updates))


_UFUNCS = {hlo.AddOp: np.add, hlo.AndOp: np.bitwise_and, hlo.OrOp: np.bitwise_or, hlo.XorOp: np.bitwise_xor}


def combine_at(
    evaluator: Evaluator,
    combiner: hlo.ComputationOp,
    arrays: Sequence[Array],
    place: Array,
    updates: Sequence[Array],
) -> list[Array]:
    """Copies of the arrays with the updates combined in, in order, at row-major places."""
    results = [x.flatten() for x in arrays]
    ufunc = _UFUNCS.get(hlo.simple_combiner(combiner))
    if ufunc and arrays[0].dtype.kind in "biufc":
        ufunc.at(results[0], place, updates[0])
    else:
        for chosen in _rounds(place):
            at = place[chosen]
            combined = evaluator.apply(combiner, *(x[at] for x in results), *(x[chosen] for x in updates))
            for result, values in zip(results, combined):
                result[at] = values
    return [x.reshape(arrays[0].shape) for x in results]


def _rounds(place: Array) -> list[Array]:
    """Split updates into rounds without collisions: round k has the k-th update of each place."""
    order = np.argsort(place, kind="stable")
    turn = np.arange(len(place)) - np.searchsorted(place[order], place[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])
