"""Work grows with the number of instructions, and the depth of the stack does not.

Work is counted in function calls, which have no noise. benchmarks/scale.py measures time and memory.
"""

import cProfile
import inspect
import pstats
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import check_compiled, check_pass
from xdsl.dialects.builtin import ModuleOp

from xdsl_hlo.analysis.footprint import live_peak
from xdsl_hlo.dialects import hlo
from xdsl_hlo.formats.writer import write
from xdsl_hlo.lowering.expression import Graph
from xdsl_hlo.lowering.index import Index
from xdsl_hlo.passes.memory.remat import Rematerialization
from xdsl_hlo.passes.memory.scheduler import MemoryScheduler
from xdsl_hlo.passes.tiling import loops
from xdsl_hlo.universe import UNIVERSE

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(folder := Path(__file__).parents[1] / "benchmarks")
    SCALE = runpy.run_path(str(folder / "scale.py"))
SEQUENCES = [(layer, sequence.split()) for layer, found in SCALE["SEQUENCES"].items() for sequence in found]
ROW = hlo.Shape(hlo.F32, (1, 3))


def calls(action):
    profile = cProfile.Profile()
    profile.runcall(action)
    return pstats.Stats(profile).total_calls


def ready(graph, name, size):
    """One of the benchmark's steps, with the steps before it done."""
    layer, steps = next((layer, steps) for layer, steps in SEQUENCES if name in steps)
    module = ModuleOp([SCALE["graphs"].build(graph, layer, size)])
    for step, action in zip(steps, SCALE["actions"](module, steps)):
        if step == name:
            return action
        action()


def test_the_benchmark_covers_every_pass():
    assert set(UNIVERSE.all_passes) <= {name for _, steps in SEQUENCES for name in steps}


@pytest.mark.parametrize(
    ("graph", "name"),
    [
        ("wide", "hlo-expand-shard-map"),
        ("state", "hlo-simplify"),
        ("state", "hlo-tile"),
        ("state", "hlo-copy-insertion"),
        ("concatenated", "hlo-tile"),
        ("computations", "hlo-checkpoint-loops"),
        ("computations", "hlo-verify-buffers"),
    ],
)
def test_work_is_linear(graph, name, monkeypatch):
    monkeypatch.setattr(loops, "MAX_VISITS", 0)  # as if even these loops were long
    small, large = (calls(ready(graph, name, size)) for size in (250, 750))
    assert large < 3.6 * small


@pytest.mark.parametrize("name", ["read-hlo", "hlo-cpu-pipeline", "hlo-tile", "hlo-assign-buffers"])
def test_a_chain_needs_no_recursion(name):
    ready("chain", name, 0)()  # Imports nest deeply.
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 80)
    try:
        ready("chain", name, 750)()
    finally:
        sys.setrecursionlimit(usual)


def copied_updates(b, count):
    x, row, start = b.parameter(0, ROW.with_dim(0, 4)), b.parameter(1, ROW), b.constant(1, hlo.S32)
    for _ in range(count):
        x = b(hlo.DynamicUpdateSliceOp, b(hlo.CopyOp, x), row, start, start)
    return x


def shifted_state(b, count):
    return b.while_loop(
        lambda b, go, *_: go,
        lambda b, go, *xs: [b(hlo.NotOp, go), *xs[1:], b(hlo.TanhOp, xs[0])],
        b.parameter(0, hlo.Shape(hlo.PRED)),
        *(b.parameter(1 + n, ROW.with_dim(0, 64)) for n in range(count)),
    )


def tuple_taken_apart(b, count):
    whole = b.tuple([b(hlo.TanhOp, b.parameter(n, ROW)) for n in range(count)])
    return [b(hlo.SineOp, b(hlo.GetTupleElementOp, whole, index=n)) for n in range(count)]


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (copied_updates, "hlo-remove-unnecessary-copies"),
        (shifted_state, "hlo-tile"),
        (shifted_state, "hlo-copy-insertion"),
        (tuple_taken_apart, "hlo-memory-scheduler"),
    ],
)
def test_work_is_linear_in_a_special_case(body, name):
    def work(count):
        b, step = hlo.Builder.new_module(), UNIVERSE.all_passes[name]()()
        b.finish(body(b, count))
        return calls(lambda: step.run(b.module))

    assert work(210) < 3.3 * work(70)


def test_values_are_recomputed_through_a_wide_tuple():
    b = hlo.Builder.new_module()
    xs = [b.parameter(0, ROW.with_dim(0, 16))]
    for _ in range(70):
        xs.append(b(hlo.TanhOp, xs[-1]))
    whole, total = b.tuple(xs), xs[-1]
    for n in reversed(range(70)):
        total = b(hlo.AddOp, total, b(hlo.GetTupleElementOp, whole, index=n))
    b.finish(total)
    limit = 50 * total.shape.bytes
    module = check_pass(write(b.module), [MemoryScheduler(), Rematerialization(limit)])
    assert live_peak(module) <= limit


def test_replacing_one_of_many_operands():
    b = hlo.Builder.new_module()
    x, y = b.parameter(0, ROW), b.parameter(1, ROW)
    root = b.finish([x] * 100).root
    root.operands[7] = y.result
    storage = root._operands
    root.operands[9] = y.result
    assert root._operands is storage
    assert root.inputs == [y if number in (7, 9) else x for number in range(100)]
    assert sorted(use.index for use in y.result.uses) == [7, 9]
    assert root.operands == b.tuple(root.inputs).operands
    ModuleOp([b.module.clone()]).verify()


def concatenation(count):
    b = hlo.Builder.new_module()
    b.finish(b.concatenate([b.parameter(n, ROW.with_dim(0, n % 3)) for n in range(count)], 0))
    return b.module


def test_finding_a_part_of_a_concatenation_visits_no_others():
    def work(count):
        graph, root = Graph(), concatenation(count).entry.root
        return calls(lambda: [graph.read(root, (Index(i), Index(0))) for i in range(root.shape.dims[0])])

    assert work(300) < 3.6 * work(100)


def test_a_long_concatenation_is_several_kernels_and_no_copy():
    rows = [np.full((n % 3, 3), n, np.float32) for n in range(400)]
    executable = check_compiled(write(concatenation(400)), *rows)
    fusions = [op for op in executable.module.entry.instructions if isinstance(op, hlo.FusionOp)]
    assert len(fusions) > 1 and max(len(op.operands) for op in fusions) < 256
    assert executable.memory.temp_bytes == 0
