"""Contractions, factorizations, Fourier transforms and batch normalization."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import convert, element, precise, rounded, widened
from xdsl_hlo.evaluator.movement import spread, windows
from xdsl_hlo.evaluator.semantics import Array, Value, semantics

if TYPE_CHECKING:
    from xdsl_hlo.evaluator.interpreter import Evaluator


def _grouped(x: Array, *groups: hlo.Dims) -> Array:
    """`x` with one dimension for each group of its dimensions."""
    sizes = [math.prod(x.shape[d] for d in group) for group in groups]
    return x.transpose([d for group in groups for d in group]).reshape(sizes)


@semantics(hlo.DotOp)
def dot(_: Evaluator, op: hlo.DotOp, lhs: Array, rhs: Array) -> Array:
    lhs, rhs = (widened(convert(x, op.widest_element())) for x in (lhs, rhs))
    lhs = _grouped(lhs, op.batch(0), op.free(0), op.contracting(0))
    rhs = _grouped(rhs, op.batch(1), op.contracting(1), op.free(1))
    return convert((lhs @ rhs).reshape(op.shape.dims), op.shape.element)


@semantics(hlo.ConvolutionOp)
def convolution(_: Evaluator, op: hlo.ConvolutionOp, lhs: Array, rhs: Array) -> Array:
    """For each offset in the window, a matrix product for each group."""
    dims, window = op.dims(), op.window.data
    if not (op.shape.size and rhs.size):
        return np.zeros(op.shape.dims, op.shape.element.dtype)
    lhs, rhs = (widened(convert(x, op.widest_element())) for x in (lhs, rhs))
    lhs, rhs = lhs.transpose(dims.input), rhs.transpose(dims.kernel)
    rhs = np.flip(rhs, tuple(2 + d for d, dim in enumerate(window) if dim.reversed))
    batch, outputs, *positions = (op.shape.dims[d] for d in dims.output)
    groups, inputs = op.feature_group_count.data * op.batch_group_count.data, rhs.shape[1]

    if op.batch_group_count.data > 1:
        lhs = lhs.reshape(groups, batch, inputs, *lhs.shape[2:])
    else:
        lhs = lhs.reshape(batch, groups, inputs, *lhs.shape[2:]).swapaxes(0, 1)
    lhs = np.ascontiguousarray(np.moveaxis(lhs, 2, -1))  # group, batch, spatial..., input
    whole = hlo.WindowDim(1)
    patches = windows(lhs, np.zeros((), lhs.dtype), [whole, whole, *window, whole])
    total = np.zeros((groups, batch * math.prod(positions), outputs // groups), lhs.dtype)
    for offset in np.ndindex(rhs.shape[2:]):
        weights = rhs[(..., *offset)].reshape(groups, -1, inputs).swapaxes(1, 2)
        total += patches[(..., 0, 0, *offset, 0)].reshape(groups, -1, inputs) @ weights.copy()
    result = np.moveaxis(total.swapaxes(0, 1).reshape(batch, *positions, outputs), -1, 1)
    return convert(result.transpose(np.argsort(dims.output)), op.shape.element)


@semantics(hlo.CholeskyOp)
def cholesky(_: Evaluator, op: hlo.CholeskyOp, a: Array) -> Array:
    """A matrix that is not positive definite gives NaN throughout."""
    a = precise(a if op.lower.data else a.mT)
    factor, failed = np.zeros_like(a), np.zeros((*a.shape[:-2], 1, 1), bool)
    for j in range(a.shape[-1]):
        column = a[..., j:, j : j + 1] - factor[..., j:, :j] @ factor[..., j : j + 1, :j].conj().mT
        pivot = np.real(column[..., :1, :])
        factor[..., j:, j : j + 1] = column / np.sqrt(pivot)
        factor[..., j : j + 1, j : j + 1] = np.sqrt(pivot)
        failed |= ~(pivot > 0)
    return rounded(np.where(failed, np.nan, factor if op.lower.data else factor.mT), op.shape.element)


@semantics(hlo.TriangularSolveOp)
def triangular_solve(_: Evaluator, op: hlo.TriangularSolveOp, a: Array, b: Array) -> Array:
    left, lower = op.left_side.data, op.lower.data
    a, x = precise(a), precise(b if left else b.mT).copy()
    if op.transpose_a.data == "ADJOINT":
        a = a.conj()
    # x a = b is a.T x.T = b.T.
    if (op.transpose_a.data == "NO_TRANSPOSE") != left:
        a, lower = a.mT, not lower
    for i in range(a.shape[-1])[:: 1 if lower else -1]:
        row, solved = slice(i, i + 1), slice(0, i) if lower else slice(i + 1, None)
        x[..., row, :] -= a[..., row, solved] @ x[..., solved, :]
        if not op.unit_diagonal.data:
            x[..., row, :] /= a[..., row, row]
    return rounded(x if left else x.mT, op.shape.element)


_TRANSFORMS = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


@semantics(hlo.FftOp)
def fft(_: Evaluator, op: hlo.FftOp, x: Array) -> Array:
    lengths = op.fft_length.data
    if not x.size:
        return np.zeros(op.shape.dims, op.shape.element.dtype)
    result = _TRANSFORMS[op.fft_type.data](precise(x), lengths, range(-len(lengths), 0))
    return rounded(result, op.shape.element)


class _Features:
    """Statistics for each feature of a batch-norm's operand, in double precision."""

    def __init__(self, op: hlo.BatchNorm, x: Array):
        self.op, self.dims, self.element = op, x.shape, element(x)
        self.others = tuple(d for d in range(x.ndim) if d != op.feature_index.data)
        self.count = math.prod(x.shape[d] for d in self.others)

    def sum(self, x: Array) -> Array:
        return precise(x).sum(self.others)

    def spread(self, statistic: Array) -> Array:
        return spread(precise(statistic), self.dims, [self.op.feature_index.data])

    def deviation(self, variance: Array) -> Array:
        return np.sqrt(self.spread(variance) + float(self.op.epsilon.data))

    def normalized(self, x: Array, mean: Array, variance: Array) -> Array:
        return (precise(x) - self.spread(mean)) / self.deviation(variance)

    def results(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple(rounded(x, self.element) for x in arrays)


@semantics(hlo.BatchNormInferenceOp)
def batch_norm_inference(
    _: Evaluator, op: hlo.BatchNorm, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
) -> Array:
    each = _Features(op, x)
    return each.results(each.normalized(x, mean, variance) * each.spread(scale) + each.spread(offset))[0]


@semantics(hlo.BatchNormTrainingOp)
def batch_norm_training(
    evaluator: Evaluator, op: hlo.BatchNorm, x: Array, scale: Array, offset: Array
) -> Value:
    each = _Features(op, x)
    mean = each.sum(x) / each.count
    variance = each.sum((precise(x) - each.spread(mean)) ** 2) / each.count
    return each.results(batch_norm_inference(evaluator, op, x, scale, offset, mean, variance), mean, variance)


@semantics(hlo.BatchNormGradOp)
def batch_norm_grad(
    _: Evaluator, op: hlo.BatchNorm, x: Array, scale: Array, mean: Array, variance: Array, gradient: Array
) -> Value:
    each, gradient = _Features(op, x), precise(gradient)
    normalized = each.normalized(x, mean, variance)
    by_scale, by_offset = each.sum(gradient * normalized), each.sum(gradient)
    centered = gradient - (each.spread(by_offset) + normalized * each.spread(by_scale)) / each.count
    return each.results(centered * each.spread(scale) / each.deviation(variance), by_scale, by_offset)
