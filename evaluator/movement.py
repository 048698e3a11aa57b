"""Ops that make values or move elements, and the windows that other ops slide over arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import bits, convert, element, rounded
from xdsl_hlo.evaluator.semantics import Array, Value, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


@semantics(hlo.ConstantOp)
def constant(_: Evaluator, op: hlo.ConstantOp) -> Array:
    return op.array()


@semantics(hlo.EmptyOp)
def empty(_: Evaluator, op: hlo.EmptyOp) -> Array:
    return np.zeros(op.shape.dims, op.shape.element.dtype)


def spread(x: Array, dims: Sequence[int], dimensions: Sequence[int]) -> Array:
    """A view of `x` repeated, with its dimension i at `dimensions[i]`."""
    sizes = [size if d in dimensions else 1 for d, size in enumerate(dims)]
    return np.broadcast_to(x.transpose(np.argsort(dimensions)).reshape(sizes), dims)


@semantics(hlo.IotaOp)
def iota(_: Evaluator, op: hlo.IotaOp) -> Array:
    dim, shape = op.iota_dimension.data, op.shape
    return spread(convert(np.arange(shape.dims[dim]), shape.element), shape.dims, [dim])


@semantics(hlo.TupleOp)
def tuple_op(_: Evaluator, op: hlo.TupleOp, *items: Value) -> Value:
    return items


@semantics(hlo.GetTupleElementOp)
def get_tuple_element(_: Evaluator, op: hlo.GetTupleElementOp, items: tuple[Value, ...]) -> Value:
    return items[op.index.data]


@semantics(hlo.CopyOp, hlo.OptBarrierOp, hlo.AddDependencyOp)
def forward(_: Evaluator, op: hlo.Instruction, x: Value, *tokens: Value) -> Value:
    return x


# From a scalar to a scalar, the next three leave the dimensions alone. The scalar may stand
# for a whole array; see `Evaluator.apply`.


@semantics(hlo.BroadcastOp)
def broadcast(_: Evaluator, op: hlo.BroadcastOp, x: Array) -> Array:
    return spread(x, op.shape.dims, op.dimensions.data) if op.shape.rank else x


@semantics(hlo.ReshapeOp)
def reshape(_: Evaluator, op: hlo.ReshapeOp, x: Array) -> Array:
    return x if op.shape == op.inputs[0].shape else x.reshape(op.shape.dims)


@semantics(hlo.BitcastOp)
def bitcast(_: Evaluator, op: hlo.BitcastOp, x: Array) -> Array:
    shape, major_first = op.shape, op.result_layout.data[::-1]
    if not shape.rank and not op.inputs[0].shape.rank:
        return x.view(shape.element.dtype)
    stored = x.transpose(op.operand_layout.data[::-1]).ravel().view(shape.element.dtype)
    return stored.reshape([shape.dims[d] for d in major_first]).transpose(np.argsort(major_first))


@semantics(hlo.BitcastConvertOp)
def bitcast_convert(_: Evaluator, op: hlo.BitcastConvertOp, x: Array) -> Array:
    before, after = element(x), op.shape.element
    if before.bits == after.bits:
        return x.view(after.dtype)
    narrow, wide = sorted((before.bits, after.bits))
    shifts = np.arange(0, wide, narrow, dtype=np.uint64)
    if before.bits > after.bits:
        parts = bits(x)[..., None] >> shifts
    else:
        parts = np.bitwise_or.reduce(bits(x) << shifts, axis=-1)
    return rounded(parts, hlo.ELEMENTS[f"u{after.bits}"]).view(after.dtype)


@semantics(hlo.TransposeOp)
def transpose(_: Evaluator, op: hlo.TransposeOp, x: Array) -> Array:
    return x.transpose(op.dimensions.data)


@semantics(hlo.ReverseOp)
def reverse(_: Evaluator, op: hlo.ReverseOp, x: Array) -> Array:
    return np.flip(x, op.dimensions.data)


@semantics(hlo.SliceOp)
def slice_op(_: Evaluator, op: hlo.SliceOp, x: Array) -> Array:
    return x[tuple(slice(*triple) for triple in op.slice.data)]


def _box(whole: Sequence[int], part: Sequence[int], starts: Sequence[Array]) -> tuple[slice, ...]:
    firsts = [max(0, min(int(start), n - size)) for start, n, size in zip(starts, whole, part)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, part))


@semantics(hlo.DynamicSliceOp)
def dynamic_slice(_: Evaluator, op: hlo.DynamicSliceOp, x: Array, *starts: Array) -> Array:
    return x[_box(x.shape, op.shape.dims, starts)]


@semantics(hlo.DynamicUpdateSliceOp)
def dynamic_update_slice(_: Evaluator, op: hlo.Instruction, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_box(x.shape, update.shape, starts)] = update
    return result


@semantics(hlo.ConcatenateOp)
def concatenate(_: Evaluator, op: hlo.ConcatenateOp, *parts: Array) -> Array:
    return np.concatenate(parts, op.dim)


def padded(x: Array, value: Array, padding: Sequence[tuple[int, int, int]]) -> Array:
    if not any(map(any, padding)):
        return x
    dims, sources, targets = [], [], []
    for (low, high, gap), size in zip(padding, x.shape):
        step, length = gap + 1, max(0, low + size + max(size - 1, 0) * gap + high)
        # Element i lands at low + i * step, if that is inside.
        first = max(0, -(low // step))
        count = max(0, min(size, -((low - length) // step)) - first)
        dims.append(length)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    result = np.full(dims, value, x.dtype)
    result[tuple(targets)] = x[tuple(sources)]
    return result


@semantics(hlo.PadOp)
def pad(_: Evaluator, op: hlo.PadOp, x: Array, value: Array) -> Array:
    return padded(x, value, op.padding.data)


def windows(x: Array, value: Array, window: Sequence[hlo.WindowDim]) -> Array:
    """A view whose dimensions are a window's positions and then its offsets. Padding reads as `value`."""
    positions = [dim.positions(size) for dim, size in zip(window, x.shape)]
    if 0 in positions or not window:
        return np.empty(positions + [dim.size for dim in window], x.dtype) if window else x
    x = padded(x, value, [(dim.pad_low, dim.pad_high, dim.base_dilation - 1) for dim in window])
    reach = tuple((dim.size - 1) * dim.window_dilation + 1 for dim in window)
    # As plain bytes, since NumPy's stride tricks do not know f8e5m2.
    view = sliding_window_view(x.view(f"V{x.itemsize}"), reach).view(x.dtype)
    steps = [dim.stride for dim in window] + [dim.window_dilation for dim in window]
    return view[tuple(slice(None, None, step) for step in steps)]


@semantics(hlo.UnfoldOp)
def unfold(_: Evaluator, op: hlo.UnfoldOp, x: Array) -> Array:
    return windows(x, np.zeros((), x.dtype), op.window.data)
