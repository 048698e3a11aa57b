"""The table of what each op computes. The files beside this one fill it, one op family each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xdsl_hlo.dialects import hlo

Array: TypeAlias = np.ndarray[Any, Any]
# Values are never written to once they are made, so they may be views of each other.
Value: TypeAlias = "Array | tuple[Value, ...]"

Function = TypeVar("Function", bound=Callable[..., Any])

# Each function takes the evaluator, the op and the operands' values, and gives the op's value.
SEMANTICS: dict[type[hlo.Instruction], Callable[..., Any]] = {}


def semantics(*kinds: type[hlo.Instruction]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        SEMANTICS.update(dict.fromkeys(kinds, function))
        return function

    return register


def one_or_tuple(arrays: Sequence[Array]) -> Value:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def token() -> Array:
    return np.empty((), hlo.TOKEN.dtype)
