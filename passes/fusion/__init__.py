"""Grouping instructions into kernels."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {}
