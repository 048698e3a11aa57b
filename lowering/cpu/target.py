"""The output target `hlo-llvm`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.cpu.program import emit_program
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers


@dataclass(frozen=True)
class LlvmTarget(Target):
    """The LLVM IR of a module that has been through `hlo-cpu-pipeline`."""

    name = "hlo-llvm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        planned = hlo.only_module(module)
        if planned.arena_bytes is not None:
            verify_buffers(planned)
        output.write(f"{emit_program(planned).llvm}\n")
