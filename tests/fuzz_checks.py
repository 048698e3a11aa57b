"""What tests/fuzz.py asks of a case. Each check yields the name of a stage before it starts on it."""

import contextlib
import random
from unittest import mock

from guards import call_guarded
from helpers import arguments_for, assert_close, parse, run_xla
from test_formats import check_mutation
from xdsl.context import Context

import xdsl_hlo
from xdsl_hlo.analysis import kernels
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.errors import InvalidOpError
from xdsl_hlo.formats.reader import read
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes import expand, fusion, memory, simplify, tiling
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.passes.tiling import loops, tile
from xdsl_hlo.passes.tiling.sizes import Tiling
from xdsl_hlo.universe import UNIVERSE

# Lowering the precision changes results on purpose, and library calls are for a GPU.
PASSES = sorted(
    {name for group in (expand, fusion, memory, simplify, tiling) for name in group.PASSES}
    - {"hlo-reduce-precision-insertion", "hlo-library-calls"}
)
REQUIRED_OPTIONS = {"hlo-rematerialization": {"memory_limit": 1024}}
# A crash or an error in this stage is XLA's own.
XLA_RUNS = "running XLA"


@contextlib.contextmanager
def everything_is_large(seed):
    """Small programs get checkpoints and tiles of any size, and each kernel is shared among threads."""

    def any_tiling(graph, region, target, budget):
        rng = random.Random(f"{seed} {region.extent} {budget}")
        size = rng.randint(1, max(1, region.extent // 2)) if rng.random() < 0.8 else region.extent
        return Tiling(size, min(rng.choice([1, target.threads]), region.extent // size))

    with (
        mock.patch.object(tile, "choose_tiling", any_tiling),
        mock.patch.object(loops, "MIN_STATE_BYTES", 0),
        mock.patch.object(kernels, "MIN_CYCLES_PER_THREAD", 1),
    ):
        yield


def check_module(case):
    rng, module = random.Random(f"options {case.seed}"), parse(case.text)
    passes, limit = rng.choices(PASSES, k=rng.choice([0, 2, 4])), rng.choice([None, None, rng.random()])
    target = Target(
        rng.randint(1, 4), rng.choice([16, 32, 64]), rng.choice([16, 32]), rng.choice([256, 2**20])
    )
    is_large, at_end, donates, on_gpu = (rng.random() < p for p in (0.6, 0.7, 0.5, 0.3))
    yield "evaluating"
    wanted = xdsl_hlo.evaluate(module, *case.arguments)

    def check(results):
        for number, (got, want, tolerance) in enumerate(zip(results, wanted, case.tolerances, strict=True)):
            assert_close(got, want, where=f"result {number}", **tolerance)

    def check_texts():
        module.parent_op().verify()
        assert str(parse(str(module))) == str(module), "the dialect does not round-trip"
        check(xdsl_hlo.evaluate(module, *case.arguments))
        check(xdsl_hlo.evaluate(write(module), *case.arguments))

    yield "printing"
    check_texts()
    if on_gpu:
        yield "cuda-sim"
        check(xdsl_hlo.compile(case.text, "cuda-sim")(*case.arguments))
    target.write(module)
    with everything_is_large(case.seed) if is_large else contextlib.nullcontext():
        for name in passes:
            yield name
            module = _after(name, module)
            check_texts()
        yield "compiling"
        executable = _compile(module, limit)
    executable.module.verify()
    verify_buffers(executable.module)
    yield "running"
    check(call_guarded(executable, case.arguments, at_end, range(len(case.arguments) * donates)))
    if case.xla:
        plain = parse(case.text)
        plain.aliases = None
        text = write(plain)
        yield XLA_RUNS
        results = run_xla(text, *case.arguments)
        yield "comparing with XLA"
        check(results)


def _after(name, module):
    """A pass may refuse a module that is not ready for it, such as one without a schedule."""
    before = str(module)
    try:
        UNIVERSE.all_passes[name]()(**REQUIRED_OPTIONS.get(name, {})).apply(Context(), module.parent_op())
    except InvalidOpError:
        raise
    except hlo.HloError:
        return parse(before)
    return module


def _compile(module, fraction):
    """With room for this fraction of the arena that it takes without a limit, or else at the lowest peak."""
    executable = xdsl_hlo.compile(module)
    if fraction is None:
        return executable
    limit = max(1, executable.memory.peak_bytes - int((1 - fraction) * executable.memory.temp_bytes))
    try:
        executable = xdsl_hlo.compile(module, memory_limit=limit)
    except hlo.MemoryLimitError as error:
        limit = error.lowest_peak
        executable = xdsl_hlo.compile(module, memory_limit=limit)
    assert executable.memory.peak_bytes <= limit, f"{executable.memory} is over {limit} bytes"
    return executable


def check_text(text):
    """Any bytes give a module or an HloError. A module is refused, or runs within its own memory."""
    yield "reading"
    if not check_mutation(text):
        return
    with contextlib.suppress(hlo.HloError):
        module = hlo.only_module(read(text))
        ops = [op for computation in module.all_computations() for op in computation.instructions]
        if any(leaf.size > 10**6 for op in ops for leaf in op.any_shape.leaves):
            return
        yield "compiling"
        executable = xdsl_hlo.compile(module)
        may_not_end = any(isinstance(op, hlo.WhileOp) for op in ops)
        if not may_not_end and all(isinstance(x.any_shape, hlo.Shape) for x in module.entry.parameters):
            yield "running"
            call_guarded(executable, arguments_for(module))
