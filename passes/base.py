"""What every pass of ours does around its own work."""

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xdsl_hlo.dialects import hlo


@dataclass(frozen=True)
class HloPass(ModulePass):
    """Runs on each `hlo.module`, leaves foreign ops alone, and keeps the schedule up to date."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for module in hlo.hlo_modules(op):
            module.forget_names()
            self.run(module)
            hlo.update_schedule(module)

    @abstractmethod
    def run(self, module: hlo.HloModuleOp) -> None:
        """Do the pass's own work. Pipelines call this directly."""
