"""Running a program slice by slice."""

# Each pass, and where its class is.
PASSES: dict[str, str] = {}
