"""Where the commands get their module from."""

import sys
from importlib.resources import files
from pathlib import Path

EXAMPLE = files("xdsl_hlo.examples") / "transformer_step.hlo"


def read_input(file: str | None) -> tuple[bytes, str]:
    """The text and its name: of a file, of standard input for -, or else of the bundled example."""
    if file is None:
        return EXAMPLE.read_bytes(), EXAMPLE.name
    if file == "-":
        return sys.stdin.buffer.read(), "stdin"
    return Path(file).read_bytes(), file
