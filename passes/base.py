"""What every pass of ours does around its own work."""

import logging
from abc import abstractmethod
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xdsl_hlo.dialects import hlo

# Says what the compiler is doing, at the level INFO. The commands show that as their progress.
log = logging.getLogger("xdsl_hlo.passes")


@dataclass(frozen=True)
class HloPass(ModulePass):
    """Runs on each `hlo.module`, leaves foreign ops alone, and keeps the schedule up to date."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        log.info("running %s", self.name)
        for module in hlo.hlo_modules(op):
            module.forget_names()
            self.run(module)
            hlo.update_schedule(module)

    @abstractmethod
    def run(self, module: hlo.HloModuleOp) -> None:
        """Do the pass's own work. Pipelines call this directly."""
