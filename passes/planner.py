from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.fusion.fuse import Fuse
from xdsl_hlo.passes.fusion.scratch import ReserveScratch
from xdsl_hlo.passes.memory.pipeline import plan_memory


def plan(module: hlo.HloModuleOp, limit: int | None) -> None:
    Fuse().run(module)
    ReserveScratch().run(module)
    if plan_memory(module, limit).peak_bytes > (limit or 1e99):
        raise hlo.MemoryLimitError("does not fit")
