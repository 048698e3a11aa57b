"""Choosing one order of communication for all the members of a group."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xdsl_hlo.analysis.module_group import ModuleGroup
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.groups.verify import verify_group
from xdsl_hlo.passes.memory.scheduler import MemoryScheduler


def order_communication(group: ModuleGroup) -> None:
    """Verify the group and sort its blocks. Every later pass keeps side effects in their block's order."""
    for computation, sequence in verify_group(group).items():
        computation.reorder(sequence)


@dataclass(frozen=True)
class ScheduleModuleGroup(ModulePass):
    """Schedules the modules of a file as one group, which it verifies first.

    Communication gets one order that cannot deadlock: the written one where that works. Around it,
    each module is scheduled for its own memory.
    """

    name = "hlo-schedule-module-group"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        order_communication(ModuleGroup(hlo.hlo_modules(op)))
        MemoryScheduler().apply(ctx, op)
