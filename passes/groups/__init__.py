"""Modules that communicate."""

# Each pass, and where its class is.
PASSES = {
    "hlo-expand-shard-map": "passes.groups.shard_map:ExpandShardMap",
    "hlo-schedule-module-group": "passes.groups.schedule:ScheduleModuleGroup",
    "hlo-verify-module-group": "passes.groups.verify:VerifyModuleGroup",
}
