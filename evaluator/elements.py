"""Element types in NumPy: conversions, bits and order."""

import ml_dtypes
import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.semantics import Array


def element(x: Array) -> hlo.Element:
    return hlo.element_of(x.dtype)


def widened(x: Array) -> Array:
    """The same values in a type that has arithmetic: small floats as f32, 4-bit integers as 8-bit."""
    found = element(x)
    if found.kind == "float" and found.bits < 32:
        return x.astype(np.float32)
    return x.astype(np.int8 if found.kind == "signed" else np.uint8) if found.bits == 4 else x


def precise(x: Array) -> Array:
    """Floats and complex numbers in double precision, so that a result is rounded only once."""
    return x.astype(np.complex128 if element(x).kind == "complex" else np.float64, copy=False)


def rounded(x: Array, target: hlo.Element) -> Array:
    """A result computed in a wider type of the same kind, in its own type again. Integers wrap."""
    x = np.asarray(x)
    if target.bits == 4:
        return np.asarray(x.astype(np.uint8) & 15).view(target.dtype)
    return x.astype(target.dtype, copy=False)


def convert(x: Array, target: hlo.Element) -> Array:
    source = element(x)
    if source is target:
        return x
    x = widened(x)
    if target is hlo.PRED:
        return np.asarray(x != 0)
    if source.kind == "complex" and target.kind != "complex":
        x = x.real
    if source.kind in ("float", "complex") and target.is_integer:
        limits, x = ml_dtypes.iinfo(target.dtype), precise(x)
        too_high, too_low = x >= float(limits.max), x <= float(limits.min)
        inside = np.where(too_high | too_low | np.isnan(x), 0, x)
        whole = inside.astype(np.int64 if target.kind == "signed" else np.uint64)
        x = np.where(too_high, int(limits.max), np.where(too_low, int(limits.min), whole))
    return rounded(x, target)


def bits(x: Array) -> Array:
    """The elements' bits, as unsigned integers."""
    return x.view(f"u{x.itemsize}") & 15 if element(x).bits == 4 else x.view(f"u{x.itemsize}")


def total_order(x: Array) -> Array:
    """Integers that rank real numbers, and floats as -NaN < -inf < -0 < 0 < inf < NaN."""
    if element(x).kind != "float":
        return widened(x)
    signed = x.view(f"i{x.itemsize}")
    return np.where(signed < 0, signed ^ np.iinfo(signed.dtype).max, signed)


def clamped_index(index: Array, highest: int) -> Array:
    """Indices of any integer type, clamped to [0, highest], as int64."""
    index = widened(index)
    if index.dtype == np.uint64:
        index = np.minimum(index, np.uint64(highest))
    return np.clip(index.astype(np.int64), 0, highest)
