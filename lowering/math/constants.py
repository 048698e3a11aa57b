"""Constants to more digits than a float has."""

from fractions import Fraction
from functools import cache

import numpy as np

_BITS = 1400


def _inverse_tangent(n: int, sign: int) -> Fraction:
    """atan(1 / n) where the sign is -1, and atanh(1 / n) where it is 1."""
    total, power, k = 0, (1 << _BITS) // n, 0
    while power:
        total += sign**k * (power // (2 * k + 1))
        power, k = power // (n * n), k + 1
    return Fraction(total, 1 << _BITS)


PI = 16 * _inverse_tangent(5, -1) - 4 * _inverse_tangent(239, -1)
LN2 = 2 * _inverse_tangent(3, 1)


@cache
def split(value: Fraction, width: int, count: int) -> tuple[float, ...]:
    """Floats whose sum is nearest to the value, the largest first."""
    first = float(np.float32(value) if width == 32 else value)
    return (first, *split(value - Fraction(first), width, count - 1)) if count > 1 else (first,)
