"""Kernels' scratch memory, written where the memory planners see it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl_hlo.analysis import gpu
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
        for op, local in _with_targets(module, target):
            if target.sm:
                op.set(scratch=gpu.scratch_bytes(op) or None)
            elif size := scratch_per_thread(op, local):
                op.set(scratch=size * thread_count(op, local))


def _with_targets(module: hlo.HloModuleOp, target: Target) -> Iterator[tuple[hlo.Instruction, Target]]:
    """Inside a tile loop that uses the threads, a kernel has only one."""
    alone: set[hlo.ComputationOp] = set()
    for computation in reversed(module.computations(hlo.Role.SEQUENTIAL)):
        local = replace(target, threads=1) if computation in alone else target
        for op in computation.instructions:
            if computation in alone or (isinstance(op, hlo.TileLoopOp) and op.threads.data > 1):
                alone.update(op.callees())
            yield op, local
