"""StableHLO to HLO text, and what else we need of JAX's private names, which move between releases."""

import re
from collections.abc import Callable, Hashable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from xdsl_hlo.dialects.errors import HloError

# The attribute that holds a typed PRNG key's bits. The public accessors cost more than a whole call.
KEY_BITS = "_base_array"


def stablehlo_to_hlo(text: str, source: str = "<text>") -> str:
    try:
        converter, printer = import_module("jaxlib._jax").mlir, import_module("jaxlib._hlo")
    except ImportError:
        raise HloError(f"{source}:1:1: reading StableHLO needs JAX: pip install 'xdsl-hlo[jax]'") from None
    try:
        module = converter.mlir_module_to_xla_computation(text).get_hlo_module()
    except RuntimeError as error:
        cause = str(error).strip()
        found = re.search(r":(\d+:\d+): error: (.*)", cause)
        where, cause = found.groups() if found else ("1:1", cause.partition("\n")[0])
        raise HloError(f"{source}:{where}: bad StableHLO: {cause}") from None
    options = printer.HloPrintOptions.short_parsable()
    options.print_large_constants = options.print_metadata = options.print_backend_config = True
    options.print_control_dependencies = True
    return module.to_string(options)


def host_callbacks(lowered: Any) -> list[Callable[..., Any]]:
    """The Python functions that a lowered program calls, by their `index`."""
    return list(lowered._lowering.compile_args["host_callbacks"])


def token_count(lowered: Any) -> int:
    return len(lowered._lowering.compile_args["ordered_effects"])


def trace_settings() -> Callable[[], Hashable]:
    """The function that gives those of JAX's settings that change a trace, such as 64-bit mode."""
    return import_module("jax._src.config").trace_context


@cache
def key_array_type() -> type:
    jax = import_module("jax")
    with jax.ensure_compile_time_eval():
        return type(jax.random.wrap_key_data(np.zeros(2, np.uint32), impl="threefry2x32"))


def key_maker(dtype: Any) -> Callable[[Any], Any]:
    """The function from bits to typed keys of this type."""
    return partial(key_array_type(), dtype._impl)
