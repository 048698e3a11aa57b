"""The pipelines that `compile` runs."""

from dataclasses import dataclass, replace

from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.analysis.memory import parse_bytes
from xdsl_hlo.analysis.target import DEFAULT_SM, Target, check_architecture, gpu, host
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.base import HloPass, log
from xdsl_hlo.passes.expand.expand import Expand
from xdsl_hlo.passes.fusion.windows import LowerContractions
from xdsl_hlo.passes.memory.flatten import check_growth
from xdsl_hlo.passes.planner import plan
from xdsl_hlo.passes.simplify.algebraic import AlgebraicSimplifier
from xdsl_hlo.passes.simplify.inline import Inline, Unfuse
from xdsl_hlo.passes.simplify.pipeline import Simplify
from xdsl_hlo.passes.tiling.tile import keep_threads_outermost


@dataclass(frozen=True)
class CpuPipeline(HloPass):
    """All that `compile` does before it emits code. The result has fusions, a schedule and buffers."""

    name = "hlo-cpu-pipeline"
    memory_limit: int | str | None = None
    threads: int | None = None

    def run(self, module: hlo.HloModuleOp) -> None:
        target = host() if Target.of(module).sm else Target.of(module)
        if self.threads is not None:
            target = replace(target, threads=self.threads)
        _compile(module, target, self.memory_limit)


@dataclass(frozen=True)
class GpuPipeline(HloPass):
    """The same for an NVIDIA GPU. `-t hlo-ptx` prints the result's kernels."""

    name = "hlo-gpu-pipeline"
    memory_limit: int | str | None = None
    arch: str = f"sm_{DEFAULT_SM}"

    def run(self, module: hlo.HloModuleOp) -> None:
        _compile(module, gpu(check_architecture(self.arch)), self.memory_limit)


def _compile(module: hlo.HloModuleOp, target: Target, memory_limit: int | str | None) -> None:
    limit = None if memory_limit is None else parse_bytes(memory_limit)
    check_growth(CallGraph(module))  # now, and not after all the simplification
    target.write(module)
    _forget_plans(module, target)
    for step in (
        Inline(),
        Unfuse(),
        Expand(),
        Inline(),
        Simplify(),
        LowerContractions(spare_cudnn=target.sm > 0),
        AlgebraicSimplifier(),
    ):
        log.info("running %s", step.name)
        step.run(module)
    plan(module, limit)


def _forget_plans(module: hlo.HloModuleOp, target: Target) -> None:
    """Drop an earlier compiler's order, buffers and copies. Side effects keep their order in the block."""
    if module.schedule is not None:
        hlo.write_schedule(module, hlo.read_schedule(module))
    module.schedule = module.arena_bytes = None
    for computation in module.all_computations():
        for op in computation.instructions:
            op.after = op.slots = op.scratch = op.scratch_slot = op.layouts = None
            if isinstance(op, hlo.CopyOp):
                op.result.replace_all_uses_with(op.inputs[0].result)
            if isinstance(op, hlo.TileLoopOp) and target.sm:  # a GPU runs tiles in turn
                op.set(threads=1)
    keep_threads_outermost(module)
