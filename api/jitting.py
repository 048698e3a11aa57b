"""`jit`: JAX traces a function once for each signature, and we compile and run what it traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, update_wrapper
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

import xdsl_hlo
from xdsl_hlo.dialects.errors import HloError
from xdsl_hlo.formats.stablehlo import (
    KEY_BITS,
    host_callbacks,
    key_array_type,
    key_maker,
    stablehlo_to_hlo,
    token_count,
    trace_settings,
)
from xdsl_hlo.groups import GlobalExecutable
from xdsl_hlo.passes.groups.shard_map import TO_GLOBAL

try:
    import jax
    import jax.core
except ImportError:
    raise HloError("xdsl_hlo.jit needs JAX: pip install 'xdsl-hlo[jax]'") from None

if TYPE_CHECKING:
    from xdsl_hlo import Executable, Memory
    from xdsl_hlo.runtime.cuda.executable import GpuExecutable

# Closed-over arrays of this many elements become hidden arguments, since text is slow to carry them.
HOISTED_SIZE = 4096

Conversions = list[tuple[int, Callable[[Any], Any]]]
Numbers = int | Iterable[int]
Keywords = str | Iterable[str]


class _Entry(NamedTuple):
    """What a call needs for one signature. Positions count the hidden arguments and results too."""

    executable: Executable | GpuExecutable | GlobalExecutable
    hidden_arguments: list[Any]
    argument_conversions: Conversions
    donated: tuple[int, ...]
    hidden_results: int
    result_conversions: Conversions
    result_tree: Any


class Jitted:
    """A function that runs as compiled code. Its results are NumPy arrays, in the function's pytree."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: Numbers = (),
        static_argnames: Keywords = (),
        donate_argnums: Numbers = (),
        donate_argnames: Keywords = (),
        **options: Any,
    ):
        update_wrapper(self, function, updated=())
        self._function = function
        self._options = options
        self._static_numbers, self._static_names = _both_ways(function, static_argnums, static_argnames)
        donated_numbers, donated_names = _both_ways(function, donate_argnums, donate_argnames)
        self._tracer = jax.jit(
            function,
            static_argnums=self._static_numbers,
            static_argnames=self._static_names,
            donate_argnums=donated_numbers,
            donate_argnames=donated_names,
            keep_unused=True,
        )
        self._settings = trace_settings()
        self._entries: dict[Hashable, _Entry] = {}
        self._newest: _Entry | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        key, leaves = self._signature(args, kwargs)
        entry = self._entries.get(key) or self._add(key, args, kwargs, leaves)
        if entry is None:  # under a transformation of JAX, which has to see the ops
            return self._function(*args, **kwargs)
        executable, hidden, conversions, donated, hidden_results, result_conversions, tree = entry
        arrays = hidden + leaves
        for position, convert in conversions:
            arrays[position] = convert(arrays[position])
        results = executable(*arrays, donate=donated) if donated else executable(*arrays)
        results = list(results) if type(results) is tuple else [results]
        for position, convert in result_conversions:
            results[position] = convert(results[position])
        return tree.unflatten(results[hidden_results:])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def compile(self, *args: Any, **kwargs: Any) -> Executable | GpuExecutable | GlobalExecutable:
        """The executable for these arguments, or for `jax.ShapeDtypeStruct`s. Nothing runs."""
        key, leaves = self._signature(args, kwargs)
        entry = self._entries.get(key) or self._add(key, args, kwargs, leaves)
        if entry is None:
            raise HloError("cannot compile a function of values that JAX is tracing")
        return entry.executable

    @property
    def memory(self) -> Memory:
        """The memory of the executable that was compiled last."""
        if self._newest is None:
            raise HloError("the function is not compiled yet: call it, or use .compile(*arguments).memory")
        return self._newest.executable.memory

    def _signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, list[Any]]:
        """The cache's key, and the leaves of the dynamic arguments."""
        static = None
        if self._static_numbers or self._static_names:
            static, args, kwargs = self._split(args, kwargs)
        leaves, tree = _flatten((args, kwargs))
        types = [_describers[type(leaf)](leaf) for leaf in leaves]
        return (tree, static, self._settings(), *types), leaves

    def _split(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, Any, Any]:
        numbers = {number + len(args) if number < 0 else number for number in self._static_numbers}
        static = [(i, type(x), x) for i, x in enumerate(args) if i in numbers]
        named = [(name, type(kwargs[name]), kwargs[name]) for name in self._static_names if name in kwargs]
        for where, kind, value in (*static, *named):
            try:
                hash(value)
            except TypeError:
                raise HloError(f"static argument {where} must be hashable, not {kind.__name__}") from None
        return (
            (*static, *named),
            tuple([x for i, x in enumerate(args) if i not in numbers]),
            {name: x for name, x in kwargs.items() if name not in self._static_names},
        )

    def _add(self, key: Hashable, args: Any, kwargs: Any, leaves: list[Any]) -> _Entry | None:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return None
        traced = self._tracer.trace(*args, **kwargs)
        if len(traced.jaxpr.in_avals) > len(leaves):  # it closes over values that JAX is tracing
            return None
        self._newest = self._entries[key] = _compile(traced, leaves, self._options)
        return self._newest


@overload
def jit(function: Callable[..., Any], **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Like `jax.jit`, and also a decorator: `@jit` or `@jit(memory_limit="40MiB")`.

    It takes `static_argnums`, `static_argnames`, `donate_argnums`, `donate_argnames` and the
    options of `compile`.
    """
    return partial(Jitted, **options) if function is None else Jitted(function, **options)


_flatten = jax.tree_util.default_registry.flatten


class _Describers(dict[type, Callable[[Any], Hashable]]):
    """For each type of leaf, the quickest way to all that tracing sees of one."""

    def __missing__(self, kind: type) -> Callable[[Any], Hashable]:
        if kind is key_array_type():
            self[kind] = attrgetter("dtype", f"{KEY_BITS}.aval")
        elif issubclass(kind, jax.Array) and not issubclass(kind, jax.core.Tracer):
            self[kind] = attrgetter("aval")
        else:
            self[kind] = _describe
        return self[kind]


def _describe(leaf: Any) -> Hashable:
    """A Python number has only its type, which is weak."""
    if not hasattr(leaf, "dtype"):
        return type(leaf)
    return type(leaf), leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)


_describers = _Describers({np.ndarray: attrgetter("shape", "dtype"), float: type, int: type})


def _both_ways(
    function: Callable[..., Any], numbers: Numbers, names: Keywords
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """Where arguments are picked only by position or only by name, pick them the other way too."""
    numbers = (numbers,) if isinstance(numbers, int) else tuple(numbers or ())
    names = (names,) if isinstance(names, str) else tuple(names or ())
    if bool(numbers) == bool(names):
        return numbers, names
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return numbers, names
    either = {i: p.name for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}
    return (
        numbers or tuple(i for i, name in either.items() if name in names),
        names or tuple(name for i, name in either.items() if i in numbers),
    )


def _compile(traced: Any, leaves: list[Any], options: dict[str, Any]) -> _Entry:
    donated = [i for i, info in enumerate(jax.tree.leaves(traced.args_info)) if info.donated]
    constants, lowered = _lower(traced, donated)
    callbacks = partial(_call_back, host_callbacks(lowered))
    targets = {"xla_ffi_python_cpu_callback": callbacks, **(options.get("custom_calls") or {})}
    text = stablehlo_to_hlo(lowered.as_text(debug_info=True), traced.fun_name)
    options = {**options, "custom_calls": targets}
    has_shard_map = f'custom_call_target="{TO_GLOBAL}"' in text
    executable = (GlobalExecutable if has_shard_map else xdsl_hlo.compile)(text, **options)

    # Ordered effects pass a token each, ahead of the arguments and of the results.
    tokens = token_count(lowered)
    hidden = [np.empty((), "V0")] * tokens + constants
    arguments = enumerate(map(_argument_conversion, leaves, traced.jaxpr.in_avals), len(hidden))
    results = enumerate(map(_result_conversion, traced.jaxpr.out_avals), tokens)
    return _Entry(
        executable,
        hidden,
        [(position, convert) for position, convert in arguments if convert],
        # JAX's own arrays are immutable, so the executable copies those.
        tuple(len(hidden) + i for i in donated if type(leaves[i]) is np.ndarray),
        tokens,
        [(position, convert) for position, convert in results if convert],
        traced.out_tree,
    )


def _lower(traced: Any, donated: Sequence[int]) -> tuple[list[Any], Any]:
    """The large constants, and the program for the CPU with those as its first arguments."""
    closed = traced.jaxpr
    large = {
        i: np.array(constant, variable.aval.dtype, order="C")
        for i, (constant, variable) in enumerate(zip(closed.consts, closed.jaxpr.constvars))
        if variable.aval.size >= HOISTED_SIZE and isinstance(variable.aval.dtype, np.dtype)
    }

    def opened(constants: dict[int, Any], *leaves: Any) -> Any:
        values = [constants.get(i, constant) for i, constant in enumerate(closed.consts)]
        return jax.core.eval_jaxpr(closed.jaxpr, values, *leaves)

    if large:
        opened.__name__ = traced.fun_name
        tracer = jax.jit(opened, donate_argnums=[1 + i for i in donated], keep_unused=True)
        traced = tracer.trace(large, *closed.in_avals)
    return list(large.values()), traced.lower(lowering_platforms=("cpu",))


def _call_back(callbacks: Sequence[Callable[..., Any]], *arrays: Any, config: dict[str, int]) -> Any:
    return callbacks[config["index"]](*arrays)


def _is_key(aval: Any) -> bool:
    return jax.numpy.issubdtype(aval.dtype, jax.dtypes.prng_key)


def _argument_conversion(leaf: Any, aval: Any) -> Callable[[Any], Any] | None:
    if _is_key(aval):
        return lambda key: np.asarray(getattr(key, KEY_BITS))
    if aval.dtype == jax.dtypes.float0:
        return lambda _: np.zeros(aval.shape, bool)
    if type(leaf) is np.ndarray and leaf.dtype == aval.dtype:
        return None
    return np.asarray if getattr(leaf, "dtype", None) is aval.dtype else partial(np.asarray, dtype=aval.dtype)


def _result_conversion(aval: Any) -> Callable[[Any], Any] | None:
    if _is_key(aval):
        return key_maker(aval.dtype)
    if aval.dtype == jax.dtypes.float0:  # the gradient of an integer
        return lambda _: np.zeros(aval.shape, aval.dtype)
    return None
