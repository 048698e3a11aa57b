"""Fourier transforms as dots with small DFT matrices, on separate real and imaginary parts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.expand.formulas import Formulas, inverse

# The longest transform that is one matrix product.
MAX_RADIX = 64
# The roots of unity become constants, and there are about as many as the transform is long.
MAX_LENGTH = 2**26


class Parts(NamedTuple):
    real: hlo.Instruction
    imag: hlo.Instruction

    @property
    def dims(self) -> hlo.Dims:
        return self.real.shape.dims

    def each(self, build: Callable[..., hlo.Instruction], *arguments: Any) -> "Parts":
        return Parts(build(self.real, *arguments), build(self.imag, *arguments))

    def swapped(self) -> "Parts":
        """Swapping the parts before and after a transform inverts it, but for the scale."""
        return Parts(self.imag, self.real)


def fft(b: Formulas, op: hlo.FftOp) -> hlo.Instruction:
    (operand,), kind, lengths = op.inputs, op.fft_type.data, op.fft_length.data
    op.require(max(lengths) <= MAX_LENGTH, "its length is over the limit of 2^26")
    last, is_inverse = operand.shape.rank - 1, kind.startswith("I")
    x = (
        Parts(operand, b.like(operand, 0))
        if kind == "RFFT"
        else Parts(b(hlo.RealOp, operand), b(hlo.ImagOp, operand))
    )

    def transform(x: Parts, dim: int) -> Parts:
        return _along(b, x.swapped(), dim).swapped() if is_inverse else _along(b, x, dim)

    # The other dimensions are transformed while the last has only its non-redundant half.
    if kind != "IRFFT":
        x = transform(x, last).each(b.slice, last, 0, op.shape.dims[last])
    for dim in range(last + 1 - len(lengths), last):
        x = transform(x, dim)
    if kind == "IRFFT":
        return b.divide(transform(_mirrored(b, x, lengths[-1]), last).real, math.prod(lengths))
    return b(hlo.ComplexOp, *(x.each(b.divide, math.prod(lengths)) if is_inverse else x))


def _mirrored(b: Formulas, x: Parts, length: int) -> Parts:
    """The whole spectrum of a real signal from its first half: x[length - k] is conj(x[k])."""
    last = len(x.dims) - 1
    tail = x.each(b.slice, last, 1, length - x.dims[last] + 1)
    tail = tail.each(lambda part: b(hlo.ReverseOp, part, dimensions=[last]))
    real, imag = [x.real, tail.real], [x.imag, b(hlo.NegateOp, tail.imag)]
    return Parts(b.concatenate(real, last), b.concatenate(imag, last))


def _along(b: Formulas, x: Parts, dim: int) -> Parts:
    order = [*range(dim), *range(dim + 1, len(x.dims)), dim]
    return _transform(b, x.each(b.transpose, order)).each(b.transpose, inverse(order))


def _roots(powers: np.ndarray[Any, Any], n: int) -> np.ndarray[Any, Any]:
    """exp(-2 pi i powers / n). Whole quarter turns are taken out first, so they are exact."""
    quarters, rest = np.divmod(4 * (powers % n), n)
    return np.array([1, -1j, -1, 1j])[quarters] * np.exp(-0.5j * np.pi * rest / n)


def _product(
    b: Formulas,
    x: Parts,
    factor: np.ndarray[Any, Any],
    multiply: Callable[[hlo.Instruction, hlo.Instruction], hlo.Instruction],
) -> Parts:
    """A complex product with a constant, from four real ones."""
    real, imag = (b.constant(part, x.real.shape.element) for part in (factor.real, factor.imag))
    return Parts(
        b.subtract(multiply(x.real, real), multiply(x.imag, imag)),
        b.add(multiply(x.real, imag), multiply(x.imag, real)),
    )


def _scaled(b: Formulas, x: Parts, factor: np.ndarray[Any, Any]) -> Parts:
    """`x` times a constant that has its last dimensions."""
    trailing = range(len(x.dims) - factor.ndim, len(x.dims))
    return _product(b, x, factor, lambda part, c: b.multiply(part, b.broadcast(c, x.dims, trailing)))


def _by_matrix(b: Formulas, x: Parts, dim: int) -> Parts:
    """The transform along a short dimension, which becomes the last."""
    index = np.arange(x.dims[dim])
    return _product(b, x, _roots(np.outer(index, index), len(index)), lambda p, c: b.dot(p, c, [[dim], [0]]))


def _transform(b: Formulas, x: Parts) -> Parts:
    """The forward transform along the last dimension."""
    n = x.dims[-1]
    if n <= MAX_RADIX:
        return x if n == 1 else _by_matrix(b, x, len(x.dims) - 1)
    divisors = [d for d in range(2, MAX_RADIX + 1) if n % d == 0]
    if not divisors:
        return _bluestein(b, x)
    # Cooley and Tukey: transform the columns of a radix by n / radix matrix, twiddle, and transform its rows.
    balanced = n ** (1 / math.ceil(math.log(n, MAX_RADIX)))
    radix = min(divisors, key=lambda d: abs(math.log(d / balanced)))
    columns = _by_matrix(b, x.each(b.reshape, [x.real.shape.size // n, radix, n // radix]), 1)
    twiddled = _scaled(b, columns, _roots(np.outer(np.arange(n // radix), np.arange(radix)), n))
    return _along(b, twiddled, 1).each(b.reshape, x.dims)


def _bluestein(b: Formulas, x: Parts) -> Parts:
    """A length with only large prime factors, as a convolution with a chirp: 2jk = j^2 + k^2 - (k - j)^2."""
    n, last = x.dims[-1], len(x.dims) - 1
    size = 2 ** (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    padded = _scaled(b, x, chirp).each(b.pad, 0, [(0, 0, 0)] * last + [(0, size - n, 0)])
    spectrum = _scaled(b, _transform(b, padded), np.fft.fft(kernel) / size)
    return _scaled(b, _transform(b, spectrum.swapped()).swapped().each(b.slice, last, 0, n), chirp)
