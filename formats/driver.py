"""HLO text for xDSL's command lines: files named x.hlo, `-f hlo` and `-t hlo`."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from xdsl_hlo.formats.reader import read
from xdsl_hlo.formats.writer import write


@dataclass(frozen=True)
class HloFrontend(Frontend):
    name = "hlo"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return read(input.read(), input_name, ctx)


@dataclass(frozen=True)
class HloTarget(Target):
    name = "hlo"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        output.write(write(module))
