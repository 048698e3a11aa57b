"""What custom calls run: users' Python and C functions, and the built-in targets."""

import contextlib
import ctypes
import inspect
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator import lapack
from xdsl_hlo.evaluator.arguments import flatten
from xdsl_hlo.evaluator.semantics import Array, token
from xdsl_hlo.evaluator.sorting import top_k
from xdsl_hlo.formats.scanner import STRING, unquote

Function = Callable[..., Any]

# These tell XLA where to put a value, and leave it as it is.
MARKERS = frozenset(
    {"Sharding", "LayoutConstraint", "annotate_device_placement", "MoveToHost", "MoveToDevice"}
    | {"xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier"}
)

# Gives a fresh u64[2] each time it runs. `rng` expands into it.
SEED_TARGET = "xdsl_hlo.random_seed"

_POINTERS = ctypes.POINTER(ctypes.c_void_p)
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, _POINTERS, _POINTERS)
_ENTRY = re.compile(rf"([\w.]+) = (?:({STRING})|([-+.\w]+)(?: : (\w+))?|array<\w+:?([^>]*)>)(?=\s*[,}}])")

_registered: dict[str, Function] = {}


def register_custom_call(name: str, function: Function | None) -> None:
    """Have custom calls of this target run `function`. None removes the target.

    A Python function takes the operands' arrays and returns the result's. If it has a parameter
    named `config`, that gets the op's `backend_config`. A ctypes function has the signature
    `int f(void **results, const void **operands)`, on row-major arrays, and returns 0 on success.
    """
    if function is None:
        _registered.pop(name, None)
    elif callable(function):
        _registered[name] = function
    else:
        raise hlo.HloError(
            f"the custom-call target '{name}' must be a function, not {type(function).__name__}"
        )


def resolve(
    op: hlo.CustomCallOp, extra: Mapping[str, Function] | None = None
) -> Callable[[Sequence[Array]], Sequence[Array]]:
    """The function from the operands' leaves to the result's. It does not refer to `op`.

    The targets in `extra` come first, then the registered ones, then the built-in ones.
    """
    name, shapes = op.custom_call_target.data, op.any_shape.leaves
    where = f"custom call '{name}' (%{op.id})"
    function = (extra or {}).get(name) or _registered.get(name)
    if function is None:
        run = _built_in(op, where)
    elif isinstance(function, ctypes._CFuncPtr):  # pyright: ignore[reportAttributeAccessIssue]
        run = partial(_call_c, function, shapes, where)
    else:
        wants_config = "config" in _parameter_names(function)
        run = partial(_call_python, partial(function, config=config_of(op)) if wants_config else function)
    return lambda operands: _checked(run(*operands), shapes, where)


def config_of(op: hlo.CustomCallOp) -> Any:
    """`backend_config` as a dict where it is JSON or an MLIR dictionary, else as a string."""
    text = unquote(op.backend_config.data)
    if not text.startswith("{"):
        return text
    with contextlib.suppress(ValueError):
        return json.loads(text)
    with contextlib.suppress(ValueError, OverflowError):
        return {found[1]: _mlir_value(*found.groups()[1:]) for found in _ENTRY.finditer(text)} or text
    return text


def _mlir_value(string: str | None, word: str | None, type: str | None, items: str | None) -> Any:
    if string is not None:
        return re.sub(rb"\\([0-9A-F]{2}|.)", _mlir_escape, string[1:-1].encode()).decode(errors="replace")
    if word is None:
        return [json.loads(item) for item in (items or "").split(",") if item.strip()]
    if word.startswith("0x") and type in ("f32", "f64"):  # MLIR gives awkward floats as their bits
        return np.array(int(word, 16), f"uint{type[1:]}").view(f"float{type[1:]}").item()
    return json.loads(word)


def _mlir_escape(found: re.Match[bytes]) -> bytes:
    return bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else found[1]


def _parameter_names(function: Function) -> Sequence[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # some built-in functions do not tell
        return []


def _call_python(function: Function, *operands: Array) -> Any:
    """The operands may lie in an arena, so a function that might change or keep them gets copies."""
    return function(*(operand.copy() for operand in operands))


def _call_c(function: Any, shapes: Sequence[hlo.Shape], where: str, *operands: Array) -> list[Array]:
    def pointers(arrays: Sequence[Array]) -> Any:
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    inputs = [np.require(operand, requirements=["C", "A"]) for operand in operands]
    results = [np.zeros(shape.dims, shape.element.dtype) for shape in shapes]
    if status := ctypes.cast(function, _C_FUNCTION)(pointers(results), pointers(inputs)):
        raise hlo.HloError(f"{where} failed with status {status}")
    return results


def _built_in(op: hlo.CustomCallOp, where: str) -> Function:
    name, shapes = op.custom_call_target.data, op.any_shape.leaves
    operands = [leaf for operand in op.inputs for leaf in operand.any_shape.leaves]
    if name in MARKERS:
        return lambda *arrays: arrays
    if name == SEED_TARGET:
        return lambda *_: np.frombuffer(os.urandom(16), np.uint64)
    if name == "TopK":
        if len(operands) != 1 or len(shapes) != 2 or not (operands[0].rank and shapes[0].rank):
            raise hlo.HloError(f"{where} takes an array to its largest values and their indices")
        return lambda x: top_k(x, shapes[0].dims[-1], largest=True)
    if routine := lapack.find(name, operands, shapes, config_of(op), where):
        return routine
    hint = "its Python function exists only under xdsl_hlo.jit" if "_python_" in name else "register it first"
    raise hlo.HloError(f"unknown custom-call target '{name}' (%{op.id}): {hint}")


def _checked(value: Any, shapes: Sequence[hlo.Shape], where: str) -> list[Array]:
    values = [] if value is None else flatten(tuple(value) if isinstance(value, list) else value)
    if len(values) != len(shapes):
        raise hlo.HloError(f"{where} returned {len(values)} arrays, not {len(shapes)}")
    results = [token() if shape.element is hlo.TOKEN else np.asarray(x) for x, shape in zip(values, shapes)]
    for number, (result, shape) in enumerate(zip(results, shapes)):
        if (result.dtype, result.shape) != (shape.element.dtype, shape.dims):
            found = f"{result.dtype}{list(result.shape)}"
            raise hlo.HloError(f"{where} returned {found} as result {number}, which must be {shape}")
    return results
