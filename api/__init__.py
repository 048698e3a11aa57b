"""An HLO compiler on xDSL: name a memory limit and the program fits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xdsl_hlo.analysis.memory import Memory as Memory
    from xdsl_hlo.analysis.module_group import ModuleGroup as ModuleGroup
    from xdsl_hlo.compiler import compile as compile
    from xdsl_hlo.dialects.errors import HloError as HloError
    from xdsl_hlo.dialects.errors import MemoryLimitError as MemoryLimitError
    from xdsl_hlo.evaluator.custom_calls import register_custom_call as register_custom_call
    from xdsl_hlo.groups import GroupExecutable as GroupExecutable
    from xdsl_hlo.groups import compile_group as compile_group
    from xdsl_hlo.groups import evaluate_group as evaluate_group
    from xdsl_hlo.jitting import jit as jit
    from xdsl_hlo.loading import evaluate as evaluate
    from xdsl_hlo.loading import parse as parse
    from xdsl_hlo.runtime.executable import Executable as Executable

# Loaded on first use: every xdsl-opt run imports this package, and should not pay for LLVM or JAX.
_HOMES = {
    "Executable": "runtime.executable",
    "GroupExecutable": "groups",
    "HloError": "dialects.errors",
    "Memory": "analysis.memory",
    "MemoryLimitError": "dialects.errors",
    "ModuleGroup": "analysis.module_group",
    "compile": "compiler",
    "compile_group": "groups",
    "evaluate": "loading",
    "evaluate_group": "groups",
    "jit": "jitting",
    "parse": "loading",
    "register_custom_call": "evaluator.custom_calls",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'xdsl_hlo' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"xdsl_hlo.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(_HOMES)
