"""The passes, grouped by purpose, and the pipelines."""
