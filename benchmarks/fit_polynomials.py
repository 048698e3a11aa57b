"""Fit the polynomials of the math functions: `python fit_polynomials.py > lowering/math/coefficients.py`.

Each fit minimises the largest weighted error by Lawson's reweighted least squares, in 90-digit
decimals. Coefficients are rounded one at a time, so that the later ones make up for the rounding.
"""

import math
import sys
from collections.abc import Callable
from decimal import Decimal, getcontext
from typing import Any

import numpy as np

getcontext().prec = 90
Function = Callable[[Decimal], Decimal]


def series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum whose term k is term k - 1 times ratio(k)."""
    total, term, k = first, first, 1
    while abs(term) > Decimal("1e-70"):
        term *= ratio(k)
        total, k = total + term, k + 1
    return total


def sin(x: Decimal) -> Decimal:
    return series(x, lambda k: -x * x / (2 * k * (2 * k + 1)))


def expm1(x: Decimal) -> Decimal:
    return x.exp() - 1


def log1p(x: Decimal) -> Decimal:
    return (1 + x).ln()


def sinh(x: Decimal) -> Decimal:
    return (x.exp() - (-x).exp()) / 2


def asin(x: Decimal) -> Decimal:
    return series(x, lambda k: x * x * (2 * k - 1) ** 2 / (2 * k * (2 * k + 1)))


def atan(x: Decimal) -> Decimal:
    return asin(x / (1 + x * x).sqrt())


def atanh(x: Decimal) -> Decimal:
    return ((1 + x) / (1 - x)).ln() / 2


def tan(x: Decimal) -> Decimal:
    return sin(x) / (1 - sin(x) ** 2).sqrt()


def erf(x: Decimal) -> Decimal:
    return (
        series(x, lambda k: -x * x * (2 * k - 1) / (k * (2 * k + 1))) * 2 / (6 * asin(Decimal("0.5"))).sqrt()
    )


def solve(matrix: Any, right: Any) -> Any:
    rows = np.column_stack([matrix, right])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows = rows - np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, -1]


def fit(form: Callable[[Decimal], Any], low: float, high: float, terms: int, width: int) -> list[float]:
    """`form(x)` gives the polynomial's argument, its ideal value, and the weight of an error in it."""
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(160) + 0.5) / 160)
    argument, ideal, weight = np.array([form(Decimal(x)) for x in nodes]).T
    basis, target = np.array([argument**k * weight for k in range(terms)]).T, ideal * weight
    emphasis, rounded = np.full(len(nodes), Decimal(1)), []
    for known in range(terms):
        for _ in range(4 if known else 25):
            weighted = basis.T * emphasis
            solution = solve(weighted @ basis, weighted @ target)
            error = abs(basis @ solution - target)
            emphasis = emphasis * error / (emphasis @ error) + Decimal("1e-8")
        rounded.append(float(np.float32(solution[0]) if width == 32 else solution[0]))
        target, basis = target - basis[:, 0] * Decimal(rounded[-1]), basis[:, 1:]
    print(
        f"f{width}, {terms} terms: {float(max(abs(target))) * 2 ** (24 if width == 32 else 53):.3f} ulp",
        file=sys.stderr,
    )
    return rounded


def after_linear(f: Function) -> Any:
    return lambda x: (x, (f(x) - x) / x**2, x**2 / f(x))


def odd(f: Function) -> Any:
    return lambda x: (x * x, (f(x) - x) / x**3, x**3 / f(x))


def exp_form(x: Decimal) -> Any:
    return x, expm1(x) / x, x / x.exp()


def erf_form(x: Decimal) -> Any:
    return x * x, erf(x) / x - 1, x / erf(x)


def erfc_form(x: Decimal) -> Any:
    return x - 1, (1 - erf(x)).ln(), 1 - erf(x)


def atanh_tail_form(x: Decimal) -> Any:
    return x * x, (atanh(x) - x - x**3 / 3) / x**5, x**4


ROOT2 = math.sqrt(2)
EXP_RANGE, ATANH_RANGE = (-0.34661, 0.34661), (0, (ROOT2 - 1) / (ROOT2 + 1))

# The name, what P approximates, the form, and for each width the range and the number of terms.
FITS = [
    ("EXP", "exp(x) = 1 + x P(x)", exp_form, {32: (*EXP_RANGE, 5), 64: (*EXP_RANGE, 11)}),
    ("SHORT_EXP", "As EXP, for an f32 result", exp_form, {64: (*EXP_RANGE, 6)}),
    ("EXPM1", "exp(x) - 1 = x + x^2 P(x)", after_linear(expm1), {32: (*EXP_RANGE, 5), 64: (*EXP_RANGE, 10)}),
    ("SINH", "sinh(x) = x + x^3 P(x^2)", odd(sinh), {32: (0, 1, 3), 64: (0, 1, 7)}),
    ("ERF", "erf(x) = x + x P(x^2)", erf_form, {32: (0, 1, 7), 64: (0, 1, 12)}),
    ("ERFC", "erf(x) = 1 - exp(P(x - 1))", erfc_form, {32: (1, 4, 7), 64: (1, 6, 17)}),
    ("LOG1P", "log(1 + x) = x + x^2 P(x)", after_linear(log1p), {32: (1 / ROOT2 - 1, ROOT2 - 1, 8)}),
    ("ATANH", "atanh(x) = x + x^3 P(x^2)", odd(atanh), {64: (*ATANH_RANGE, 7)}),
    ("SHORT_ATANH", "As ATANH, for an f32 result", odd(atanh), {64: (*ATANH_RANGE, 4)}),
    ("ATANH_TAIL", "atanh(x) = x + x^3 / 3 + x^5 P(x^2)", atanh_tail_form, {64: (*ATANH_RANGE, 8)}),
    ("SIN", "sin(x) = x + x^3 P(x^2)", odd(sin), {32: (0, 1.58, 4), 64: (0, 1.571, 8)}),
    ("TAN", "tan(x) = x + x^3 P(x^2)", odd(tan), {32: (0, 0.795, 6), 64: (0, 0.786, 14)}),
    ("ASIN", "asin(x) = x + x^3 P(x^2)", odd(asin), {32: (0, 0.5, 5), 64: (0, 0.5, 12)}),
    ("ATAN", "atan(x) = x + x^3 P(x^2)", odd(atan), {32: (0, 1, 8), 64: (0, 1, 20)}),
]


def main() -> None:
    print('"""Polynomials by float width, constant term first. Written by benchmarks/fit_polynomials.py."""')
    print("\n# fmt: off")
    for name, meaning, form, ranges in FITS:
        print(name, file=sys.stderr)
        print(f"\n# {meaning}\n{name} = {{")
        for width, (low, high, terms) in ranges.items():
            numbers = [repr(c) for c in fit(form, low, high, terms, width)]
            lines = ",\n         ".join(", ".join(numbers[i : i + 4]) for i in range(0, terms, 4))
            print(f"    {width}: ({lines}),")
        print("}")


if __name__ == "__main__":
    main()
