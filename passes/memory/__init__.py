"""Schedules, copies, rematerialization and buffers."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {}
