"""hlo-run: compile a module, run it, and say what that took."""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xdsl_hlo.compiler import compile
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import describe, flatten, unflatten
from xdsl_hlo.evaluator.compare import mismatch, random_arguments
from xdsl_hlo.loading import evaluate, parse
from xdsl_hlo.runtime.executable import Executable
from xdsl_hlo.runtime.files import replacing
from xdsl_hlo.tools.errors import reporting_errors
from xdsl_hlo.tools.inputs import add_input_options, read_input, require_input
from xdsl_hlo.tools.progress import showing_progress

# The tolerance table is for single ops. Rounding errors add up over a whole program.
CHECK_SCALE = 20
SHOWN = 12


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hlo-run", description="Compiles a module and runs it.")
    add_input_options(parser)
    add = parser.add_argument
    add(
        "arguments",
        nargs="*",
        metavar="ARG.npy",
        help="one array for each parameter, or each leaf of a tuple",
    )
    add("--random", action="store_true", help="make up the arguments")
    add("--seed", type=int, default=0, help="the seed for --random")
    add("-o", "--output", metavar="OUT.npz", type=Path, help="save the results as arr_0, arr_1, ...")
    add("--target", default="cpu")
    add("--cache-dir", metavar="FOLDER", help="keep the compiled code there, for the next run")
    add("--repeat", type=int, default=1, help="run this often, and give the median time")
    add("--check", action="store_true", help="compare the results with the NumPy evaluator's")
    add("--profile", action="store_true", help="list the time of each kernel, with its source op")
    return parser


def _load(path: str, shape: hlo.Shape) -> Any:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file)
    except ValueError as error:
        raise hlo.HloError(f"{path}: not a .npy array: {error}") from None
    # The format has no name for bf16 and the other small types, and keeps them as raw bytes.
    is_raw = array.dtype.kind == "V" and array.itemsize == shape.element.bytes
    return array.view(shape.element.dtype) if is_raw else array


def _arguments(options: argparse.Namespace, module: hlo.HloModuleOp) -> Sequence[Any]:
    shapes = hlo.TupleShape(tuple(parameter.any_shape for parameter in module.entry.parameters))
    if options.random or options.example:
        return random_arguments(shapes.items, options.seed)
    if len(options.arguments) != len(shapes.leaves):
        raise hlo.HloError(
            f"the module takes {len(shapes.leaves)} arrays, but got {len(options.arguments)}; --random makes them up"
        )
    return unflatten(shapes, map(_load, options.arguments, shapes.leaves))


def _print_results(results: Sequence[Any]) -> None:
    for number, array in enumerate(results[:SHOWN]):
        first = ", ".join(map(str, array.flat[:4])) + ", ..." * (array.size > 4)
        print(f"result {number}: {describe(array)} {first}")
    if len(results) > SHOWN:
        print(f"and {len(results) - SHOWN} more results")


def _print_profile(executable: Executable, arguments: Sequence[Any]) -> None:
    times = executable.profile(*arguments)
    total = sum(seconds for _, seconds in times) or 1
    print(f"{'ms':>9} {'share':>6}  {'kernel':32} {'result':28} source")
    for op, seconds in times:
        result = (
            str(op.any_shape.leaves[0]) + ", ..." * (len(op.any_shape.leaves) > 1)
            if op.any_shape.leaves
            else "()"
        )
        print(f"{seconds * 1e3:9.3f} {seconds / total:6.1%}  {op.id:32} {result:28} {op.source()}".rstrip())


def _run(options: argparse.Namespace) -> None:
    text, source = read_input(options.file)
    with showing_progress():
        module = parse(text, source)
    arguments = _arguments(options, hlo.only_module(module))

    start = time.perf_counter()
    with showing_progress():
        # The cache knows a text by its bytes, while a module would have to be printed first.
        program = module if options.cache_dir is None else text
        executable = compile(
            program, options.target, options.memory_limit, options.threads, cache_dir=options.cache_dir
        )
    compile_time, times, results = time.perf_counter() - start, [], None
    for _ in range(options.repeat):
        del results  # so that the next call can use its memory
        start = time.perf_counter()
        results = executable(*arguments)
        times.append(time.perf_counter() - start)

    _print_results(flatten(results))
    print(executable.memory.describe())
    if options.check:
        if why := mismatch(results, evaluate(module, *arguments), scale=CHECK_SCALE):
            raise hlo.HloError(f"the check failed: {why}")
        print("check: the results match the evaluator's")
    if options.output:
        with replacing(options.output) as file:
            np.savez(file, *flatten(results))
    if options.profile:
        _print_profile(executable, arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    require_input(parser, options)
    if options.random and options.arguments:
        parser.error("give either argument files or --random")
    if options.repeat < 1 or options.seed < 0:
        parser.error("--repeat must be positive, and --seed not negative")
    with reporting_errors():
        _run(options)
