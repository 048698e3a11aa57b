"""hlo-run: compile a module, run it, and say what that took."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.ir import Operation

from xdsl_hlo.compiler import compile
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import describe, flatten, unflatten
from xdsl_hlo.evaluator.compare import mismatch, random_arguments
from xdsl_hlo.groups import EvaluatedGroup, Group, compile_group, is_group, world_of
from xdsl_hlo.loading import evaluate, parse
from xdsl_hlo.runtime.executable import KernelTime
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
    add("--mpi", action="store_true", help="run each member of a group in a process of mpiexec")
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


def _arguments(options: argparse.Namespace, parameters: Iterable[hlo.AnyShape]) -> Sequence[Any]:
    shapes = hlo.TupleShape(tuple(parameters))
    if options.random or options.example:
        return random_arguments(shapes.items, options.seed)
    if len(options.arguments) != len(shapes.leaves):
        wanted, given = len(shapes.leaves), len(options.arguments)
        raise hlo.HloError(f"the module takes {wanted} arrays, but got {given}; --random makes them up")
    return unflatten(shapes, map(_load, options.arguments, shapes.leaves))


def _print_results(results: Sequence[Any]) -> None:
    for number, array in enumerate(results[:SHOWN]):
        first = ", ".join(map(str, array.flat[:4])) + ", ..." * (array.size > 4)
        print(f"result {number}: {describe(array)} {first}")
    if len(results) > SHOWN:
        print(f"and {len(results) - SHOWN} more results")


def _print_profile(times: Sequence[KernelTime]) -> None:
    total = sum(seconds for _, seconds in times) or 1
    print(f"{'ms':>9} {'share':>6}  {'kernel':32} {'result':28} source")
    for op, seconds in times:
        result = (
            str(op.any_shape.leaves[0]) + ", ..." * (len(op.any_shape.leaves) > 1)
            if op.any_shape.leaves
            else "()"
        )
        print(f"{seconds * 1e3:9.3f} {seconds / total:6.1%}  {op.id:32} {result:28} {op.source()}".rstrip())


def _timed(options: argparse.Namespace, compile_start: float, call: Callable[[], Any]) -> tuple[Any, str]:
    compile_time, times, results = time.perf_counter() - compile_start, [], None
    for _ in range(options.repeat):
        del results  # so that the next call can use its memory
        start = time.perf_counter()
        results = call()
        times.append(time.perf_counter() - start)
    return results, f"compiled in {compile_time:.2f} s, ran in {statistics.median(times) * 1e3:.3f} ms"


def _check_and_save(options: argparse.Namespace, results: Any, expected: Callable[[], Any]) -> None:
    if options.check:
        if why := mismatch(results, expected(), scale=CHECK_SCALE):
            raise hlo.HloError(f"the check failed: {why}")
        print("check: the results match the evaluator's")
    if options.output:
        with replacing(options.output) as file:
            np.savez(file, *flatten(results))


def _run_group(options: argparse.Namespace, module: Operation) -> None:
    """Arguments and results are the members', one after the other, or a shard_map's whole arrays."""
    if options.profile or options.cache_dir or options.target != "cpu":
        raise hlo.HloError("a group runs on the CPU, without --profile or --cache-dir")
    start = time.perf_counter()
    group = compile_group(module, options.memory_limit, options.threads, mpi=options.mpi)
    distinct = 1 if group.is_global else group.size
    with group.world.agreement():
        arguments = _arguments(options, (hlo.TupleShape(group.parameters(m)) for m in range(distinct)))

    def call(runner: Group) -> list[Any]:
        return runner(*(arguments[m % distinct] for m in range(group.size)), to_host=lambda *_: None)

    local, times = _timed(options, start, lambda: call(group))
    results = group.world.collect(local)
    memories = group.world.collect([group.memory.get(m) for m in range(group.size)])
    if results and memories:  # under MPI, the first rank speaks for all
        for member in range(distinct):
            print(f"member {member}, {memories[member].describe()}")
            _print_results(flatten(results[member]))
        print(times)
        _check_and_save(options, tuple(results[:distinct]), lambda: call(EvaluatedGroup(module))[:distinct])


def _run(options: argparse.Namespace) -> None:
    with world_of(options.mpi).agreement():  # a rank that left on its own would have the others wait
        text, source = read_input(options.file)
        with showing_progress():
            module = parse(text, source)
    if options.mpi or is_group(module):
        return _run_group(options, module)
    arguments = _arguments(options, (op.any_shape for op in hlo.only_module(module).entry.parameters))

    start = time.perf_counter()
    with showing_progress():
        # The cache knows a text by its bytes, while a module would have to be printed first.
        program = module if options.cache_dir is None else text
        executable = compile(
            program, options.target, options.memory_limit, options.threads, cache_dir=options.cache_dir
        )
    results, times = _timed(options, start, lambda: executable(*arguments))
    _print_results(flatten(results))
    print(times, executable.memory.describe(), sep="\n")
    _check_and_save(options, results, lambda: evaluate(module, *arguments))
    if options.profile:
        _print_profile(executable.profile(*arguments))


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
