"""Reading modules, and running them without compiling."""

from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import verify
from xdsl_hlo.evaluator import interpreter
from xdsl_hlo.formats import reader

Program: TypeAlias = str | bytes | Operation


def parse(text: str | bytes, source: str = "<text>") -> ModuleOp:
    """Read HLO text, StableHLO text or the `hlo` dialect. Errors call the text `source`."""
    with hlo.enough_memory(f"reading {source}"):
        return reader.read(text, source)


def private_module(program: Program) -> hlo.HloModuleOp:
    """The program as a verified module that is ours to change."""
    if isinstance(program, str | bytes):
        return hlo.only_module(parse(program))
    if not isinstance(program, Operation):
        raise hlo.HloError(f"expected text or a module, not {type(program).__name__}")
    module = hlo.only_module(program)
    verify(module)
    return module.clone()


def evaluate(program: Program, *arrays: Any, **options: Any) -> Any:
    """Run a program with NumPy, op by op. The options are `infeed`, `outfeed` and `custom_calls`."""
    return interpreter.evaluate(private_module(program), *arrays, **options)
