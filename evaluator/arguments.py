"""Checking the values that users pass, and moving between nested tuples and lists of leaves."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.semantics import Array, Value, token

# Takes an array's shape, the value for it, and what errors call that.
Check = Callable[[hlo.Shape, Any, str], Array]


def flatten_arguments(
    shapes: Sequence[hlo.AnyShape], arguments: Sequence[Any], check: Check | None = None
) -> list[Array]:
    """The arguments' leaves, C-contiguous and aligned. Only those that are not so already are copied."""
    if len(arguments) != len(shapes):
        wanted = f"{len(shapes)} argument{'s' * (len(shapes) != 1)}"
        raise hlo.HloError(f"the module takes {wanted}, but got {len(arguments)}")
    return [
        leaf
        for number, (shape, argument) in enumerate(zip(shapes, arguments))
        for leaf in checked_leaves(shape, argument, f"argument {number}", check)
    ]


def checked_leaves(shape: hlo.AnyShape, value: Any, what: str, check: Check | None = None) -> list[Array]:
    """The leaves of one value from outside, which errors call `what`."""
    if isinstance(shape, hlo.Shape):
        return [(check or _checked_array)(shape, value, what)]
    if not isinstance(value, tuple | list) or len(value) != len(shape.items):
        found = f"{len(value)} items" if isinstance(value, tuple | list) else type(value).__name__
        raise hlo.HloError(f"{what} must be a tuple of {len(shape.items)}, {shape}, but got {found}")
    return [
        leaf
        for index, (item_shape, item) in enumerate(zip(shape.items, value))
        for leaf in checked_leaves(item_shape, item, f"{what}[{index}]", check)
    ]


def _checked_array(shape: hlo.Shape, value: Any, what: str) -> Array:
    dtype = shape.element.dtype
    if type(value) is not np.ndarray:
        value = token() if value is None and shape.element is hlo.TOKEN else _as_array(shape, value, what)
    if value.dtype != dtype and value.dtype.newbyteorder("=") == dtype:
        value = value.astype(dtype)
    if value.dtype != dtype or value.shape != shape.dims:
        raise hlo.HloError(f"{what} must be {shape}, but got {describe(value)}")
    flags = value.flags
    return value if flags.c_contiguous and flags.aligned else value.copy()


def _as_array(shape: hlo.Shape, value: Any, what: str) -> Array:
    """Python numbers have no element type, so they take the one that is wanted if it can hold them."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise hlo.HloError(f"{what} must be {shape}, but is not an array: {error}") from None
    if hasattr(value, "dtype") or not isinstance(value, int | float | complex | list | tuple):
        return array
    if array.dtype.kind not in "biufc" or shape.element is hlo.TOKEN:
        return array
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        converted = array.astype(shape.element.dtype)
        if shape.element.kind in ("float", "complex"):
            # 0.1 is not exact in any type, so floats may round, but not overflow.
            fits = np.isfinite(converted) == np.isfinite(array)
            fits &= shape.element.kind == "complex" or np.isreal(array)
        else:
            fits = converted.astype(object) == array.astype(object)
    if not np.all(fits):
        raise hlo.HloError(f"{what} must be {shape}, which cannot hold {array[~np.asarray(fits)].flat[0]}")
    return converted


def describe(array: Array) -> str:
    """An array's shape as HLO writes it, with NumPy's name for a type that HLO lacks."""
    names = {element.dtype: element.name for element in hlo.ELEMENTS.values()}
    return f"{names.get(array.dtype, array.dtype)}[{','.join(map(str, array.shape))}]"


def flatten(value: Value) -> list[Array]:
    """The leaves of a value, depth first."""
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, tuple) else [value]


def unflatten(shape: hlo.AnyShape, leaves: Iterable[Array]) -> Any:
    """Nest leaves in tuples, as `shape` does."""
    return _nest(shape, iter(leaves))


def _nest(shape: hlo.AnyShape, leaves: Iterator[Array]) -> Value:
    if isinstance(shape, hlo.Shape):
        return next(leaves)
    return tuple([_nest(item, leaves) for item in shape.items])
