"""What tests/fuzz.py asks of a module. Each check yields the name of a stage before it starts on it."""

import contextlib
import functools
import io
import random
from unittest import mock

from fuzz_cases import CUSTOM_CALLS, evaluated, observed
from guards import call_guarded, spread_out
from helpers import assert_close, parse, run_xla
from xdsl.context import Context

import xdsl_hlo
from xdsl_hlo.analysis import kernels
from xdsl_hlo.analysis.memory import memory_of
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.errors import InvalidOpError
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes import expand, fusion, memory, simplify, tiling
from xdsl_hlo.passes.pipelines import CpuPipeline
from xdsl_hlo.passes.tiling import loops, tile
from xdsl_hlo.passes.tiling.sizes import Tiling
from xdsl_hlo.universe import UNIVERSE

# Lowering the precision changes results on purpose, and library calls are for a GPU.
PASSES = sorted(
    {name for group in (expand, fusion, memory, simplify, tiling) for name in group.PASSES}
    - {"hlo-reduce-precision-insertion", "hlo-library-calls"}
)
REQUIRED_OPTIONS = {"hlo-rematerialization": {"memory_limit": 1024}}
# Tiles at every level multiply a module's size, so one that is longer would take seconds.
MOST_LINES_TO_TILE = 200
MOST_ELEMENTS_TO_SIMULATE = 50_000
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


def assert_same(results, wanted, case):
    """Both come from `observed`."""
    tolerances = [*case.tolerances, {"scale": 100}]
    for number, (got, want, tolerance) in enumerate(zip(results, wanted, tolerances, strict=True)):
        assert_close(got, want, where=f"result {number}", **tolerance)


def random_target(rng):
    return Target(
        rng.randint(1, 4), rng.choice([16, 32, 64]), rng.choice([8, 16, 32]), rng.choice([256, 2**20])
    )


def check_module(case):
    rng, module = random.Random(f"options {case.seed}"), parse(case.text)
    passes = rng.choices(PASSES, k=rng.choice([0, 2, 4]))
    limit = 1 - rng.random() ** 2 if rng.random() < 0.3 else None
    is_large, at_end, donates, on_gpu, has_gaps = (rng.random() < p for p in (0.6, 0.7, 0.5, 0.2, 0.5))
    is_large &= case.text.count("\n") < MOST_LINES_TO_TILE
    on_gpu &= sum(x.size for x in case.arguments) < MOST_ELEMENTS_TO_SIMULATE
    yield "evaluating"
    wanted, original = evaluated(module, case.arguments), module.clone()
    yield "printing"
    assert str(module) == case.text, "the dialect does not round-trip"
    assert_same(evaluated(parse(write(module)), case.arguments), wanted, case)
    if on_gpu:
        yield "cuda-sim"
        simulated = xdsl_hlo.compile(module, "cuda-sim", custom_calls=CUSTOM_CALLS)
        assert_same(observed(simulated, *case.arguments), wanted, case)
    random_target(rng).write(module)
    with everything_is_large(case.seed) if is_large else contextlib.nullcontext():
        text = str(module) if passes else ""
        for name in passes:
            yield name
            module, before, text = (after := _after(name, module, text)), text, str(after)
            if text != before:
                module.parent_op().verify()
                assert str(parse(text)) == text, "the dialect does not round-trip"
                for version in (module, parse(write(module))):
                    assert_same(evaluated(version, case.arguments), wanted, case)
        yield "compiling"
        module = planned(module, limit)
        if has_gaps:
            spread_out(module)
        executable = xdsl_hlo.Executable(module, CUSTOM_CALLS)
    yield "running"
    donate = range(len(case.arguments) * donates)
    assert_same(
        observed(call_guarded, executable, *case.arguments, at_end=at_end, donate=donate), wanted, case
    )
    if case.xla:
        yield from _check_xla(original, case, wanted)


def _check_xla(module, case, wanted):
    """Two of XLA's optional passes have faults of their own. docs/guarantees.md names them."""
    module.aliases = None
    run = functools.partial(run_xla, write(module), *case.arguments, shape=module.entry.root.any_shape)
    yield XLA_RUNS
    with contextlib.suppress(AssertionError):
        assert_same((*run(), ()), wanted, case)
        yield "XLA agrees"
        return
    results = run(without="algsimp,dot-library-rewriter")
    yield "XLA differs, and is tried without two passes"
    assert_same((*results, ()), wanted, case)


def _after(name, module, text):
    """A pass may refuse a module that is not ready for it, such as one without a schedule."""
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # rematerialization reports there
            UNIVERSE.all_passes[name]()(**REQUIRED_OPTIONS.get(name, {})).apply(Context(), module.parent_op())
    except InvalidOpError:
        raise
    except hlo.HloError:
        return parse(text)
    return module


def planned(module, fraction=None):
    """With room for this fraction of the arena that it takes without a limit, or else at the lowest peak."""

    def under(limit):
        CpuPipeline(limit).run(copy := module.clone())
        return copy

    free = under(None)
    if fraction is None:
        return free
    limit = max(1, memory_of(free).peak_bytes - int((1 - fraction) * memory_of(free).temp_bytes))
    try:
        fitted = under(limit)
    except hlo.MemoryLimitError as error:
        fitted = under(limit := error.lowest_peak)
    assert memory_of(fitted).peak_bytes <= limit, f"{memory_of(fitted)} is over {limit} bytes"
    return fitted
