"""What a compilation leaves: machine code, and all that is needed to call it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl_hlo.analysis.memory import Memory, memory_of
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves
from xdsl_hlo.lowering.cpu.program import emit_program
from xdsl_hlo.lowering.walk import HostCall
from xdsl_hlo.runtime.native import object_code

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Image:
    """Nothing in it depends on the process, so the compilation cache can keep it."""

    code: bytes  # an object file for this machine
    constants: bytes
    frame_size: int
    threads: int
    memory: Memory
    parameters: tuple[hlo.AnyShape, ...]
    result: hlo.AnyShape
    aliases: dict[int, int]
    # Gives the planned module, which a call does not need, and which may have to be parsed first.
    module: Callable[[], hlo.HloModuleOp]
    host_calls: list[HostCall]
    timed: list[tuple[hlo.Instruction, int]] = field(default_factory=list)

    @staticmethod
    def of(module: hlo.HloModuleOp, profile: bool = False) -> "Image":
        """Generate the code of a planned module."""
        memory = memory_of(module)
        _log.info("emitting kernels")
        program = emit_program(module, profile)
        return Image(
            object_code(str(program.llvm)),
            bytes(program.constants),
            program.frame_size,
            program.threads,
            memory,
            tuple(parameter.any_shape for parameter in module.entry.parameters),
            module.entry.root.any_shape,
            aliased_leaves(module),
            lambda: module,
            program.host_calls,
            program.timed,
        )
