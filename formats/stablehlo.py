"""StableHLO to HLO text, by jaxlib's converter. Its private names are used here and nowhere else."""

import re
from importlib import import_module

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
