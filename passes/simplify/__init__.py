"""Clean-ups that keep a program's meaning."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {}
