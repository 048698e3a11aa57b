"""Schedules, copies, rematerialization and buffers."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {
    "hlo-add-special-case-copies": "passes.memory.copies:AddSpecialCaseCopies",
    "hlo-assign-buffers": "passes.memory.assign:AssignBuffers",
    "hlo-copy-insertion": "passes.memory.copies:CopyInsertion",
    "hlo-descheduler": "passes.memory.scheduler:Descheduler",
    "hlo-flatten-call-graph": "passes.memory.flatten:FlattenCallGraph",
    "hlo-memory-scheduler": "passes.memory.scheduler:MemoryScheduler",
    "hlo-rematerialization": "passes.memory.remat:Rematerialization",
    "hlo-remove-unnecessary-copies": "passes.memory.elision:RemoveUnnecessaryCopies",
    "hlo-update-schedule": "passes.memory.scheduler:UpdateSchedule",
    "hlo-verify-buffers": "passes.memory.verify_buffers:VerifyBuffers",
    "hlo-verify-live-ranges": "passes.memory.elision:VerifyLiveRanges",
}
