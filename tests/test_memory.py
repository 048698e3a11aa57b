"""The memory analyses, the schedulers, buffer assignment and its checker, and random programs."""

import random
import runpy
import statistics
from itertools import combinations
from pathlib import Path

import pytest
from helpers import arguments_for, assert_close, parse
from memory_programs import random_program

import xdsl_hlo
from xdsl_hlo.analysis.call_graph import CallGraph
from xdsl_hlo.analysis.cost import cost, seconds
from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.heap import Graph, Heap, Node
from xdsl_hlo.analysis.memory import memory_of, parse_bytes
from xdsl_hlo.analysis.ordering import orderings
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.passes.fusion.fuse import Fuse
from xdsl_hlo.passes.memory import pipeline
from xdsl_hlo.passes.memory.assign import assign_buffers
from xdsl_hlo.passes.memory.copies import AddSpecialCaseCopies, CopyInsertion
from xdsl_hlo.passes.memory.elision import RemoveUnnecessaryCopies, VerifyLiveRanges
from xdsl_hlo.passes.memory.flatten import flatten_call_graph
from xdsl_hlo.passes.memory.packing import pack
from xdsl_hlo.passes.memory.pipeline import describe_peak, floor_bytes, plan_memory
from xdsl_hlo.passes.memory.remat import rematerialize
from xdsl_hlo.passes.memory.scheduler import MemoryScheduler
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.passes.simplify.dce import Dce

OPTIMALITY = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "optimality.py"))

LOOP = """
HloModule m
test {
  s = (s32[], f32[64,32], f32[32]) parameter(0)
  n = s32[] get-tuple-element(s), index=0
  ROOT go = pred[] compare(n, s32[] constant(10)), direction=LT
}
body {
  s = (s32[], f32[64,32], f32[32]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  table = f32[64,32] get-tuple-element(s), index=1
  row = f32[32] get-tuple-element(s), index=2
  new = f32[64,32] dynamic-update-slice(table, f32[1,32] reshape(f32[32] exponential(row)), i, i)
  ROOT t = (s32[], f32[64,32], f32[32]) tuple(s32[] add(i, s32[] constant(1)), new, row)
}
ENTRY main {
  p = f32[64,32] parameter(0)
  q = f32[32] parameter(1)
  a = f32[64,32] sine(p), metadata={op_name="layer/sin"}
  b = f32[64,32] cosine(p)
  init = (s32[], f32[64,32], f32[32]) tuple(s32[] constant(0), a, q)
  w = (s32[], f32[64,32], f32[32]) while(init), condition=test, body=body
  filled = f32[64,32] get-tuple-element(w), index=1
  ROOT out = f32[32,32] dot(filled, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}
}
"""


def ops_of(module):
    return {op.id: op for c in module.computations() for op in c.instructions}


@pytest.mark.parametrize(
    ("text", "size"),
    [
        (7, 7),
        ("7", 7),
        ("14K", 14336),
        ("40MiB", 40 << 20),
        ("1.5GB", 1_500_000_000),
        (" 2 kib ", 2048),
        (1e6, 10**6),
    ],
)
def test_parse_bytes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("text", ["", "MiB", "-1", -1, "4 parsecs", True, 0.5, float("nan"), "1e3"])
def test_parse_bytes_refuses(text):
    with pytest.raises(hlo.HloError, match="not a memory size"):
        parse_bytes(text)


def test_dataflow_sees_through_tuples_and_loops():
    module = parse(LOOP)
    ops, flow = ops_of(module), Dataflow(module).flows[module.entry]
    _, table, row = flow.leaves[ops["w"]]
    assert row.op is ops["q"] and flow.is_read_only(row)
    assert table.op is ops["w"] and table.updates.op is ops["a"]
    assert flow.leaves[ops["filled"]] == [table] and table.readers == [ops["out"]]


def test_orderings():
    module = parse(LOOP)
    ops, ordering = ops_of(module), orderings(module)[module.entry]
    assert ordering.before(ops["a"], ops["out"]) and not ordering.before(ops["a"], ops["b"])
    assert not ordering.arrange([ops["w"]], ops["a"])
    assert ordering.arrange([ops["b"]], ops["a"]) and ordering.before(ops["b"], ops["w"])
    module = parse(LOOP.replace("HloModule m", "HloModule m, is_scheduled=true"))
    ops = ops_of(module)
    assert orderings(module)[module.entry].before(ops["a"], ops["b"])


def test_flattening_gives_each_call_its_own_computation():
    module = parse(
        LOOP.replace(
            "filled =", "again = (s32[], f32[64,32], f32[32]) while(w), condition=test, body=body filled ="
        )
    )
    assert len(CallGraph(module).callers[module.lookup("body")]) == 2
    flatten_call_graph(module)
    module.verify()
    assert CallGraph(module).is_flat and len(CallGraph(module).computations) == 5


def test_heap_counts_workspace_and_reuse():
    nodes = [Node([], [0]), Node([0], [1], [0], workspace=5, reuses={1: [0]}), Node([1], [2], [1])]
    assert Heap(Graph(nodes, [10, 10, 3], {2}), range(3)).profile == [10, 15, 13]
    assert Heap(Graph(nodes, [10, 10, 3], {0, 2}), range(3)).profile == [10, 25, 23]


def test_cost_of_ops():
    ops = ops_of(parse(LOOP))
    assert (cost(ops["out"]).flops, cost(ops["out"]).bytes) == (2 * 32 * 32 * 64, 4 * (2 * 64 * 32 + 32 * 32))
    assert (cost(ops["a"]).flops, cost(ops["a"]).transcendentals) == (0, 64 * 32)
    assert cost(ops["new"]).bytes == 2 * 4 * 32 + 4
    assert cost(ops["w"]).transcendentals == 10 * 32


def test_trip_counts_survive_planning():
    module = parse(LOOP)
    Fuse().run(module)
    plan_memory(module)
    assert cost(ops_of(module)["w"]).transcendentals == 10 * 32
    assert seconds(module) > seconds(ops_of(module)["w"]) > 0


def test_a_fusion_pays_only_for_what_it_needs():
    module = parse("""
    HloModule m
    inner {
      p = f32[1000] parameter(0)
      part = f32[10] slice(f32[1000] exponential(p)), slice={[0:10]}
      wide = f32[7,10] broadcast(f32[10] multiply(part, part)), dimensions={1}
      ROOT out = f32[7,10] negate(wide)
    }
    ENTRY main { ROOT f = f32[7,10] fusion(f32[1000] parameter(0)), kind=kLoop, calls=inner }
    """)
    found = cost(module.entry.root)
    assert (found.flops, found.transcendentals, found.bytes) == (10 + 70, 10, 4 * (10 + 70))


def test_planners_are_close_to_the_optimum():
    ratios = OPTIMALITY["scheduler_ratios"](range(15), 12)
    assert all(default == min(default, *others) for *others, default in zip(*ratios.values()))
    assert statistics.fmean(ratios["default"]) <= 1.05
    assert statistics.fmean(OPTIMALITY["remat_ratios"](range(15), 12)) <= 1.05


@pytest.mark.parametrize("seed", range(5))
def test_packing_never_overlaps(seed):
    graph, _ = OPTIMALITY["random_graph"](random.Random(seed), 80)
    heap = Heap(graph, range(80))
    size, offsets = pack(heap, 0)
    assert heap.peak <= size <= 1.05 * heap.peak
    for (a, at), (b, bt) in combinations(zip(heap.lifetimes, offsets), 2):
        assert a.last < b.first or b.last < a.first or at + a.size <= bt or bt + b.size <= at


def test_memory_and_the_peak():
    module = parse(LOOP)
    memory = plan_memory(module)
    assert memory == memory_of(module)
    assert (memory.argument_bytes, memory.constant_bytes, memory.output_bytes) == (8320, 12, 4096)
    assert 2 * 8192 <= memory.temp_bytes <= 2 * 8192 + 256
    assert memory.peak_bytes == 8320 + 12 + 4096 + memory.temp_bytes
    assert "8.0 KiB  %b f32[64,32]" in describe_peak(module)


@pytest.mark.parametrize(
    ("name", "slots", "message"),
    [
        ("b", lambda ops: ops["a"].slots.data, "is overwritten by"),
        ("b", lambda _: [("arena", 1 << 20)], "leave the"),
        ("b", lambda _: [("arena", -64)], "leave the"),
        ("b", lambda _: [("arena", 4)], "not aligned"),
        ("b", lambda _: [("argument", 0)], "may not write"),
        ("b", lambda _: [("output", 0)], "leave the 4096 bytes"),
        ("b", lambda _: [("private", 0)], "may not write"),
        ("b", lambda _: [("none", 0)], "cannot be stored"),
        ("b", lambda _: None, "needs a slot"),
        ("new", lambda ops: ops["b"].slots.data, "must update"),
        ("out", lambda _: [("arena", 0)], "is overwritten by"),
    ],
)
def test_the_checker_catches_edited_slots(name, slots, message):
    module = parse(LOOP)
    plan_memory(module)
    verify_buffers(module)
    ops = ops_of(module)
    ops[name].set(slots=slots(ops))
    with pytest.raises(hlo.HloError, match=message):
        verify_buffers(module)


@pytest.mark.parametrize("seed", range(10))
def test_every_limit_from_the_lowest_peak_is_met(seed):
    module = random_program(seed, size=10)
    arguments = arguments_for(module)
    want = evaluate(module, *arguments)
    (Fuse() if seed % 2 else Dce()).run(module)
    lowest, highest = (plan_memory(module.clone(), limit).peak_bytes for limit in (1, None))
    assert floor_bytes(module) <= lowest <= highest
    assert plan_memory(module.clone(), lowest - 1).peak_bytes == lowest
    for limit in (lowest, random.Random(seed).randint(lowest, highest)):
        planned = module.clone()
        assert plan_memory(planned, limit).peak_bytes <= limit
        planned.verify()
        verify_buffers(planned)
        assert_close(evaluate(planned, *arguments), want)


def test_a_plan_that_does_not_pack_falls_back_to_the_lowest(monkeypatch):
    module = random_program(1)
    lowest, highest = (plan_memory(module.clone(), limit).peak_bytes for limit in (1, None))
    assert lowest < highest
    monkeypatch.setattr(pipeline, "assign_buffers", lambda module, goal: assign_buffers(module, goal) + goal)
    assert plan_memory(module, highest - 1).peak_bytes == lowest
    module.verify()
    verify_buffers(module)


@pytest.mark.parametrize("seed", range(6))
def test_elision_leaves_a_module_that_can_run(seed):
    """Copies of random operands are added to those that are needed, and then removed where possible."""
    module, rng = random_program(seed), random.Random(seed)
    CopyInsertion().run(module)
    for computation in module.computations(hlo.Role.SEQUENTIAL):
        for op in computation.instructions:
            if isinstance(op, hlo.Elementwise) and rng.random() < 0.3:
                op.operands[0] = hlo.Builder.before(op)(hlo.CopyOp, op.inputs[0]).result
    if seed % 2:
        MemoryScheduler().run(module)
    for step in (RemoveUnnecessaryCopies(), VerifyLiveRanges(), AddSpecialCaseCopies(), VerifyLiveRanges()):
        step.run(module)
        hlo.update_schedule(module)
    if not seed % 2:
        MemoryScheduler("dfs").run(module)
    rematerialize(module, 0)
    assign_buffers(module)
    module.verify()
    verify_buffers(module)


@pytest.mark.parametrize("seed", range(100, 108))
def test_random_programs_run_under_random_limits(seed):
    module = random_program(seed, size=10)
    arguments = arguments_for(module)
    free = xdsl_hlo.compile(module.parent_op()).memory
    limit = free.peak_bytes - random.Random(seed).randint(0, free.temp_bytes // 2)
    try:
        executable = xdsl_hlo.compile(module.parent_op(), memory_limit=limit)
    except xdsl_hlo.MemoryLimitError as error:
        limit = error.lowest_peak
        executable = xdsl_hlo.compile(module.parent_op(), memory_limit=limit)
    assert executable.memory.peak_bytes <= limit
    verify_buffers(executable.module)
    assert_close(executable(*arguments), evaluate(module, *arguments), scale=100)
