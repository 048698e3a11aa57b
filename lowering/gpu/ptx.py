"""From NVVM IR to PTX, and the output target `hlo-ptx`."""

from dataclasses import dataclass
from typing import IO

from llvmlite import binding
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from xdsl_hlo.analysis.target import PTX_VERSIONS, check_architecture
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.gpu.program import TRIPLE, Program, emit_program
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers


def ptx_of(program: Program) -> str:
    sm = check_architecture(f"sm_{program.sm}")
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(TRIPLE)
    machine = target.create_target_machine(cpu=f"sm_{sm}", features=f"+ptx{PTX_VERSIONS[sm]}", opt=2)
    with binding.create_context() as context, binding.parse_assembly(program.llvm, context) as module:
        module.data_layout = str(machine.target_data)
        module.verify()
        options = binding.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        builder = binding.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return machine.emit_assembly(module)


@dataclass(frozen=True)
class PtxTarget(Target):
    """The PTX of a module that has been through `hlo-gpu-pipeline`."""

    name = "hlo-ptx"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        planned = hlo.only_module(module)
        if planned.arena_bytes is not None:
            verify_buffers(planned)
        output.write(ptx_of(emit_program(planned)))
