"""Rewrites of rare ops into the core that back ends lower."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {}
