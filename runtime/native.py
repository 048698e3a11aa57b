"""From LLVM IR to machine code in this process."""

import logging
import os
import weakref
from functools import cache
from typing import Any

from llvmlite import binding

_log = logging.getLogger(__name__)

# Any thread may be inside LLVM, if only to free some code. A child would wait for that one for ever.
_LLVM: Any = binding.ffi.lib._lock
os.register_at_fork(before=_LLVM.__enter__, after_in_parent=_LLVM.__exit__, after_in_child=_LLVM.__exit__)


@cache
def _initialize() -> None:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()


def host_machine() -> Any:
    _initialize()
    return binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=2, jit=True
    )


@cache
def _clean_up() -> Any:
    """Made once, because llvmlite never frees a pass manager."""
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    return passes


def optimize(module: Any, machine: Any) -> None:
    """Kernels come vectorized, unrolled and hoisted, so LLVM is only asked to clean up."""
    _clean_up().run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1)))


def object_code(text: str, machine: Any = None) -> bytes:
    """An LLVM module as an object file: for `machine`, or else for loading into this process."""
    _log.info("generating machine code")
    machine = machine or host_machine()
    # A context of its own, so that the module's types and constants are freed with it.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        optimize(module, machine)
        return machine.emit_object(module)


def _close_in_order(engine: Any, context: Any) -> None:
    """Left to the garbage collector, the context may go first, and take the engine's module with it."""
    engine.close()
    context.close()


class NativeCode:
    """A loaded LLVM module or object file. Its functions stay valid for as long as this object lives."""

    def __init__(self, code: str | bytes):
        content = object_code(code) if isinstance(code, str) else code
        self._context = binding.create_context()
        self._engine = binding.create_mcjit_compiler(
            binding.parse_assembly("", self._context), host_machine()
        )
        self._engine.add_object_file(binding.ObjectFileRef.from_data(content))
        self._engine.finalize_object()
        weakref.finalize(self, _close_in_order, self._engine, self._context).atexit = False

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)
