"""hlo-aot: compile a module to an object file and a C header."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xdsl_hlo.analysis.memory import memory_of
from xdsl_hlo.analysis.target import host, one_core
from xdsl_hlo.compiler import rare_collections, supported_module
from xdsl_hlo.dialects import hlo
from xdsl_hlo.loading import parse
from xdsl_hlo.lowering.cpu.standalone import emit_standalone
from xdsl_hlo.passes.pipelines import CpuPipeline
from xdsl_hlo.runtime.cross import find_processor, linkable_machine
from xdsl_hlo.runtime.files import replacing
from xdsl_hlo.runtime.native import object_code
from xdsl_hlo.tools.c_header import header, identifier
from xdsl_hlo.tools.errors import reporting_errors
from xdsl_hlo.tools.inputs import add_input_options, read_input, require_input
from xdsl_hlo.tools.progress import showing_progress


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hlo-aot", description="Compiles a module for a C caller.")
    add_input_options(parser)
    add = parser.add_argument
    add(
        "-o", "--output", metavar="NAME", required=True, help="write NAME.o and NAME.h, with NAME_run in them"
    )
    add("--triple", help="x86_64-linux-gnu or aarch64-linux-gnu; default: this machine's")
    add("--cpu", help="LLVM's name, such as znver3; default: this one, or a common one for the --triple")
    return parser


def _build(options: argparse.Namespace) -> str:
    stem = options.output.removesuffix(".o").removesuffix(".h")
    if not os.path.basename(stem):
        raise hlo.HloError(f"-o needs a name for the files, not {options.output!r}")
    name, processor = identifier(os.path.basename(stem)), find_processor(options.triple, options.cpu)
    text, source = read_input(options.file)
    # Opened first, so that a wrong path is found before a long compilation.
    with replacing(Path(f"{stem}.h")) as declarations, replacing(Path(f"{stem}.o")) as code:
        with showing_progress(), rare_collections():
            module = supported_module(parse(text, source))
            replace(one_core(processor.triple, processor.features), threads=host().threads).write(module)
            CpuPipeline(options.memory_limit, options.threads).run(module)
            program = emit_standalone(module, processor, f"{name}_run")
            code.write(object_code(str(program.llvm), linkable_machine(processor)))
        declarations.write(header(module, name, processor, program.threads).encode())
        declarations.flush()
    return f"wrote {stem}.o and {stem}.h: {name}_run, for {processor.cpu}\n{memory_of(module).describe()}"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    require_input(parser, options)
    with reporting_errors():
        print(_build(options))
