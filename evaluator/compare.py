"""Comparing the results of two engines, and making up arguments for them."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import describe, unflatten
from xdsl_hlo.evaluator.elements import element, precise, rounded, widened
from xdsl_hlo.evaluator.semantics import Array, Value, token

# How far a result may be from the expected one, as a fraction of that array's largest finite element.
# Engines reorder sums and round in different places, so an error follows the terms, not their total.
TOLERANCES: dict[hlo.Element, float] = {
    hlo.F8E5M2: 0.25,
    hlo.F8E4M3FN: 0.125,
    hlo.BF16: 3e-2,
    hlo.F16: 4e-3,
    hlo.F32: 2e-5,
    hlo.F64: 1e-12,
}


def mismatch(
    got: Any, want: Any, *, scale: float = 1, pointwise: bool = False, where: str = "result"
) -> str | None:
    """Why `got` is not `want`, or None. Both are arrays or nested tuples of them.

    `scale` multiplies the tolerances, and zero asks for equal values. `pointwise` measures each
    element's error against that element alone. Integers, predicates, infinities and NaNs always have
    to match, and subnormals count as zero.
    """
    if isinstance(want, tuple | list):
        if not isinstance(got, tuple | list) or len(got) != len(want):
            return f"{where} is not a tuple of {len(want)}"
        found = (
            mismatch(a, b, scale=scale, pointwise=pointwise, where=f"{where}[{i}]")
            for i, (a, b) in enumerate(zip(got, want))
        )
        return next(filter(None, found), None)
    if isinstance(got, tuple | list):
        return f"{where} is a tuple, not an array"
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{where} is {describe(got)}, not {describe(want)}"
    if element(want) is hlo.TOKEN:
        return None
    with np.errstate(all="ignore"):
        wrong = ~np.asarray(_agree(got, want, scale, pointwise))
    if not wrong.any():
        return None
    at = np.unravel_index(wrong.argmax(), wrong.shape)
    return (
        f"{where}, {describe(want)}, differs in {wrong.sum()} of {wrong.size} elements: "
        f"at {list(map(int, at))} it is {got[at]}, not {want[at]}"
    )


def _agree(got: Array, want: Array, scale: float, pointwise: bool) -> Array:
    real = element(want).real
    if real.kind != "float":
        return widened(got) == widened(want)
    got, want = precise(got), precise(want)
    size = np.where(np.isfinite(want), np.abs(want), 0)
    # Only f32 and f64 arithmetic flushes subnormals, and bf16 shares f32's range.
    floor = float(ml_dtypes.finfo(np.float64 if real is hlo.F64 else np.float32).tiny)
    if scale:
        floor = max(floor, float(ml_dtypes.finfo(real.dtype).smallest_subnormal))
    slack = scale * TOLERANCES[real] * (size if pointwise else size.max(initial=0)) + floor
    agree = np.ones(want.shape, bool)
    for a, b in [(got.real, want.real), (got.imag, want.imag)] if want.dtype.kind == "c" else [(got, want)]:
        agree &= (np.abs(a - b) <= slack) | (a == b) | (np.isnan(a) & np.isnan(b))
    return agree


def random_arguments(shapes: Sequence[hlo.AnyShape], seed: int = 0) -> list[Value]:
    """An argument of each shape. Floats are standard normal, and integers are 0 to 7, to suit indices."""
    generator = np.random.default_rng(seed)
    return [unflatten(shape, [_random_array(leaf, generator) for leaf in shape.leaves]) for shape in shapes]


def _random_array(shape: hlo.Shape, generator: np.random.Generator) -> Array:
    match shape.element.kind:
        case "token":
            return token()
        case "float":
            values = generator.standard_normal(shape.dims)
        case "complex":
            values = generator.standard_normal(shape.dims) + 1j * generator.standard_normal(shape.dims)
        case _:
            values = generator.integers(2 if shape.element is hlo.PRED else 8, size=shape.dims)
    return rounded(values, shape.element)
