"""Kernels' scratch memory, written where the memory planners see it."""

from dataclasses import dataclass, replace

from xdsl_hlo.analysis import gpu
from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.analysis.kernels import scratch_per_thread, thread_count
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass


@dataclass(frozen=True)
class ReserveScratch(HloPass):
    """Notes on each kernel the bytes that its threads need for packed panels, partial sums and sorting.

    On a GPU that includes the workspaces of cuBLAS and cuDNN.
    """

    name = "hlo-reserve-scratch"

    def run(self, module: hlo.HloModuleOp) -> None:
        target = Target.of(module)
        target.write(module)
        for computation, answers in CallGraph(module).threaded().items():
            # Inside a tile loop that uses the threads, a kernel has only one.
            targets = [replace(target, threads=1) if is_inside else target for is_inside in answers]
            for op in computation.instructions:
                if target.sm:
                    op.set(scratch=gpu.scratch_bytes(op) or None)
                elif size := max(_bytes(op, local) for local in targets):
                    op.set(scratch=size)


def _bytes(op: hlo.Instruction, target: Target) -> int:
    size = scratch_per_thread(op, target)
    return size and size * thread_count(op, target)
