"""The module and the options that the compiling commands all take."""

import argparse
import sys
from importlib.resources import files
from pathlib import Path

from xdsl_hlo.formats.reader import check_size

EXAMPLE = files("xdsl_hlo.examples") / "transformer_step.hlo"


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", help="HLO text, StableHLO text or the hlo dialect; - reads standard input")
    add("--example", action="store_true", help="take the bundled transformer training step instead")
    add("--memory-limit", metavar="SIZE", help="bytes, or a size such as 40MiB")
    add("--threads", type=int, help="default: the CPUs that this process may use")


def require_input(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if (options.file is not None) == options.example:
        parser.error("give either a file or --example")


def read_input(file: str | None) -> tuple[bytes, str]:
    """The text and its name: of a file, of standard input for -, or else of the bundled example."""
    if file is None:
        return EXAMPLE.read_bytes(), EXAMPLE.name
    if file == "-":
        return sys.stdin.buffer.read(), "stdin"
    check_size(Path(file).stat().st_size, file)
    return Path(file).read_bytes(), file
