"""Dot, convolution, and the linear algebra that expands into them."""

import numpy as np
from op_cases import USUAL, family

from xdsl_hlo.dialects import hlo

WIDER = {hlo.BF16: hlo.F32, hlo.F16: hlo.F32, hlo.S8: hlo.S32, hlo.U8: hlo.U32, hlo.F32: hlo.F64}
INEXACT = [hlo.F32, hlo.F64, hlo.C64, hlo.C128]


def contraction(c, kind, lhs, rhs, **properties):
    """The op, sometimes with a wider result."""
    op = c(kind, lhs, rhs, **properties)
    if op.shape.element in WIDER and c.chance(0.3):
        return c.copy(op, op.inputs, op.shape.with_element(WIDER[op.shape.element]))
    return op


@family
def test_dot(c):
    for element in USUAL + [hlo.F32] * 12:
        batch, contracted = c.dims(0, 2, [1, 2, 3]), c.dims(0, 2, [1, 2, 5, 16])
        operands, properties = [], {}
        for side in ("lhs", "rhs"):
            dims = batch + contracted + c.dims(0, 2, [1, 3, 7, 18])
            order = c.shuffled(range(len(dims)))
            operands.append(c.array(element, [dims[d] for d in order]))
            places = [order.index(d) for d in range(len(batch + contracted))]
            properties[f"{side}_batch_dims"] = places[: len(batch)]
            properties[f"{side}_contracting_dims"] = places[len(batch) :]
        c.case(contraction(c, hlo.DotOp, *operands, **properties), scale=4)


@family
def test_dot_with_a_narrow_result(c):
    """Rounding the operands first would give zeros."""
    for element, first in ((hlo.BF16, 1.001), (hlo.S32, 1.5)):
        product = c.dot(c.given([first, -1], hlo.F32), c.given([1000, 1000], hlo.F32), [[0], [0]])
        c.case(c.copy(product, product.inputs, hlo.Shape(element)))


@family
def test_large_dot(c):
    """Sizes around those of the kernel's tiles and panels."""
    for element in (hlo.F32, hlo.F32, hlo.F64, hlo.BF16):
        m, n, k = (c.choice([1, 5, 48, 97, 130, 515]) for _ in range(3))
        sides = c.between(0, 1), c.between(0, 1)
        lhs, rhs = (c.array(element, [size, k] if side else [k, size]) for size, side in zip((m, n), sides))
        c.case(c.dot(lhs, rhs, [[side] for side in sides]))


@family
def test_convolution(c):
    for element in [hlo.F32] * 18 + [hlo.F64, hlo.BF16, hlo.F16, hlo.S32, hlo.S8, hlo.C64]:
        lengths = [c.choice([2, 4, 5, 9]) for _ in range(c.choice([0, 1, 1, 2, 2, 3]))]
        window = [
            hlo.WindowDim(
                c.between(1, 3),
                c.choice([1, 1, 2, 3]),
                *(c.choice([0, 1, 2, -1]) for _ in range(2)),
                *(c.choice([1, 1, 2]) for _ in range(2)),
                reversed=c.chance(0.2),
            )
            for _ in lengths
        ]
        groups, batch_groups = c.choice([(1, 1), (1, 1), (2, 1), (4, 1), (1, 2), (1, 3)])
        batch, inputs, outputs = c.between(1, 3), c.choice([1, 2, 5]), c.choice([1, 3, 9])
        spatial = "012"[: len(lengths)]
        image = dict(zip("bf" + spatial, [batch * batch_groups, inputs * groups, *lengths]))
        kernel = dict(
            zip("oi" + spatial, [outputs * groups * batch_groups, inputs, *(d.size for d in window)])
        )
        labels = ["".join(c.shuffled(sizes)) for sizes in (image, kernel, image)]
        lhs, rhs = (
            c.array(element, [sizes[x] for x in order]) for sizes, order in zip((image, kernel), labels)
        )
        op = contraction(
            c,
            hlo.ConvolutionOp,
            lhs,
            rhs,
            window=window,
            dim_labels="{}_{}->{}".format(*labels),
            feature_group_count=groups,
            batch_group_count=batch_groups,
        )
        c.case(op, scale=4)


def with_nan_triangle(a, lower):
    """NaN in the triangle that the op must not read."""
    unread = np.triu(np.ones(a.shape[-2:], bool), 1)
    return np.where(unread if lower else unread.T, np.nan, a)


@family
def test_cholesky(c):
    for element, size in zip(c.shuffled([*INEXACT, hlo.F32]), [1, 3, 8, 33, 70]):
        root, lower = c.normal(element, [*c.dims(0, 1, [1, 2]), size, size]), c.chance()
        a = root @ root.conj().mT + size * np.eye(size)
        # XLA leaves the other triangle open.
        factor = c(hlo.CholeskyOp, c.given(with_nan_triangle(a, lower), element), lower=lower)
        rows, columns = (c.iota(a.shape, a.ndim - d) for d in (2, 1))
        c.case(c.select(c.compare(rows, "GE" if lower else "LE", columns), factor, 0))
        c.case(factor, xla=False)
    c.case(c(hlo.CholeskyOp, c.given([[[1, 2], [2, 1]], [[4, 0], [0, 9]]], hlo.F32), lower=True), xla=False)


@family
def test_triangular_solve(c):
    for size in (1, 2, 5, 9, 32, 67):
        element, batch, left, lower = c.choice(INEXACT), c.dims(0, 2, [1, 2]), c.chance(), c.chance()
        a = c.normal(element, [*batch, size, size]) / size + 2 * np.eye(size)
        columns = c.between(1, 9)
        op = c(
            hlo.TriangularSolveOp,
            c.given(with_nan_triangle(a, lower), element),
            c.array(element, batch + ([size, columns] if left else [columns, size])),
            left_side=left,
            lower=lower,
            unit_diagonal=c.chance(0.3),
            transpose_a=c.choice(["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
        )
        c.case(op)


@family
def test_fft(c):
    # One matrix, several factors, a large prime, and a large prime with a factor.
    for last, kind in zip(
        c.shuffled([1, 7, 16, 30, 210, 256, 67, 2 * 71]), ["FFT", "IFFT", "RFFT", "IRFFT"] * 2
    ):
        lengths = [c.choice([1, 2, 5]) for _ in range(c.between(0, 2) * (last < 64))] + [last]
        element = c.choice([hlo.C64, hlo.C128])
        dims = c.dims(0, 1, [1, 3]) + lengths[:-1] + [last // 2 + 1 if kind == "IRFFT" else last]
        x = c.array(element.real if kind == "RFFT" else element, dims)
        c.case(c(hlo.FftOp, x, fft_type=kind, fft_length=lengths))


@family
def test_batch_norm(c):
    for element in (hlo.F32, hlo.F64, hlo.BF16):
        dims = [c.choice([3, 4, 9]) for _ in range(c.between(2, 4))]
        feature = c.between(0, len(dims) - 1)
        x, gradient = (c.array(element, dims) for _ in range(2))
        scale, offset, mean = (c.array(element, [dims[feature]]) for _ in range(3))
        variance = c.given(c.random.uniform(0.5, 2, dims[feature]), element)
        for kind, operands in (
            (hlo.BatchNormTrainingOp, [offset]),
            (hlo.BatchNormInferenceOp, [offset, mean, variance]),
            (hlo.BatchNormGradOp, [mean, variance, gradient]),
        ):
            c.case(c(kind, x, scale, *operands, epsilon="0.0009765625", feature_index=feature), scale=2)
