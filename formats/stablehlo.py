"""StableHLO to HLO text, and what else we need of JAX's private names, which move between releases."""

import re
from collections.abc import Callable, Hashable
from importlib import import_module
from typing import Any

from xdsl_hlo.dialects.errors import HloError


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
