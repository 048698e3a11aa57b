"""Rematerialization: the graphs of XLA's own tests, what must never be recomputed, and deep networks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import arguments_for, assert_close, check_compiled, check_pass, hlo_of, parse

from xdsl_hlo.analysis.cost import seconds
from xdsl_hlo.analysis.dataflow import Dataflow
from xdsl_hlo.analysis.footprint import live_peak
from xdsl_hlo.analysis.liveness import verify_live_ranges
from xdsl_hlo.analysis.memory import memory_with
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.passes.memory.copies import CopyInsertion
from xdsl_hlo.passes.memory.pipeline import plan_memory
from xdsl_hlo.passes.memory.remat import Rematerialization, rematerialize
from xdsl_hlo.passes.memory.scheduler import MemoryScheduler
from xdsl_hlo.passes.memory.verify_buffers import verify_buffers
from xdsl_hlo.passes.simplify.cse import Cse

K = 1024

START = """
  p = f32[1] parameter(0)
  r = f32[] reshape(p)
  b = f32[1024] broadcast(r), dimensions={}
"""
A = f"""{START}
  n = f32[1024] negate(b)
  c = f32[2048] concatenate(n, n), dimensions={{0}}
  s = f32[1] slice(c), slice={{[0:1]}}
  d = f32[1025] concatenate(b, s), dimensions={{0}}
  ROOT out = f32[1] slice(d), slice={{[0:1]}}
"""
S = """
  p = f32[1024] parameter(0)
  c = f32[2048] concatenate(p, p), dimensions={0}
  ROOT s = f32[1024] slice(c), slice={[0:1024]}
"""
R = """
  p = f32[] parameter(0)
  g = f32[1024] rng(p, p), distribution=rng_uniform
  t = f32[1024] tanh(g)
  e = f32[1024] exponential(g)
  a = f32[1024] add(g, t)
  u = f32[1024] add(e, a)
  v = f32[1024] add(g, u)
  x = f32[1024] add(t, v)
  ROOT y = f32[1024] add(g, x)
"""
TO_A2 = """
  p = f32[] parameter(0)
  b = f32[1024] broadcast(p), dimensions={}
  a1 = f32[1024] add(b, b)
  k1 = f32[1024] call(a1), to_apply=S
  a2 = f32[1024] add(b, k1)
"""
M = f"""{TO_A2}
  k2 = f32[1024] call(a2), to_apply=S
  a3 = f32[1024] add(b, k2)
  k3 = f32[1024] call(a3), to_apply=S
  ROOT a4 = f32[1024] add(b, k3)
"""
FOREVER = "p = f32[1] parameter(0)  ROOT t = pred[] constant(true)"


def loop_around(body):
    return f"""{START}
      s = f32[1] slice(b), slice={{[0:1]}}
      w = f32[1] while(s), condition=forever, body={body}
      d = f32[1025] concatenate(b, w), dimensions={{0}}
      ROOT out = f32[1] slice(d), slice={{[0:1]}}
    """


def indirect(index):
    return f"""{TO_A2}
      t = (f32[1024], f32[1024]) tuple(b, a2)
      g = f32[1024] get-tuple-element(t), index={index}
      ROOT n = f32[1024] negate(g)
    """


def text_of(entry, header="", **others):
    computations = "".join(f"{name} {{{body}}}\n" for name, body in others.items())
    return f"HloModule m{header}\n{computations}ENTRY main {{{entry}}}"


def scheduled(entry, **others):
    module = parse(text_of(entry, **others))
    MemoryScheduler().run(module)
    return module


def shrink(module, limit):
    """Rematerialize, and give the peak before and after."""
    peaks = rematerialize(module, limit)
    module.verify()
    assert peaks[1] == memory_with(module, live_peak(module)).peak_bytes
    return peaks


def counts(module, *names):
    return [len(module.lookup(name).instructions) for name in names]


def named(module, name):
    return next(op for op in module.entry.instructions if op.id == name)


def clones(module):
    return [op.id for c in module.computations() for op in c.instructions if ".remat" in op.id]


def test_single_computation():
    module = scheduled(A)
    root = module.entry.root
    before, after = shrink(module, 14 * K)
    assert after <= 14 * K < before
    assert module.entry.root is root
    assert [op.id for op in module.entry.instructions[-3:]] == ["b.remat", "d", "out"]
    assert named(module, "d").inputs[0].id == "b.remat"
    assert counts(module, "main") == [9]


def test_no_rematerialization():
    module = scheduled(A)
    text = str(module)
    before, after = shrink(module, 20 * K)
    assert before == after and str(module) == text


@pytest.mark.parametrize(
    ("entry", "limit", "most"),
    [
        (loop_around("A"), 17 * K, {"main": 8, "A": 8}),
        (loop_around("A"), 15 * K, {"main": 9, "A": 9}),
        (loop_around("middle"), 13 * K, {"main": 9, "middle": 9, "A": 9}),
    ],
    ids=["around-while", "entry-and-body", "nested"],
)
def test_loops(entry, limit, most):
    module = scheduled(entry, forever=FOREVER, A=A, middle=loop_around("A"))
    before, after = shrink(module, limit)
    assert after <= limit < before
    assert all(count <= bound for count, bound in zip(counts(module, *most), most.values()))


def test_rng_is_not_cloned():
    """XLA stops at 20K. Here only the argument's four bytes are over the limit."""
    module = scheduled(R)
    before, after = shrink(module, 16 * K)
    assert after == 16 * K + 4 < before and clones(module)
    assert sum(isinstance(op, hlo.RngOp) for op in module.entry.instructions) == 1


def test_one_value_is_recomputed_several_times():
    module = scheduled(M, S=S)
    before, after = shrink(module, 22 * K)
    assert after <= 22 * K < before
    assert counts(module, "main") <= [12]
    assert all(".remat" in named(module, name).inputs[0].id for name in ("a2", "a3", "a4"))


@pytest.mark.parametrize("index", [0, 1])
def test_indirect_use(index):
    module = scheduled(indirect(index), S=S)
    (argument,) = arguments_for(module)
    want = evaluate(module, argument)
    before, after = shrink(module, 22 * K)
    assert after <= 22 * K < before
    assert counts(module, "main") <= [9]
    assert_close(evaluate(module, argument), want)


def test_cse_keeps_clones():
    module = check_pass(text_of(A), [MemoryScheduler(), Rematerialization("14K"), Cse()])
    assert clones(module) == ["b.remat"]


def test_a_missed_limit_warns(capsys):
    check_pass(text_of(A), [MemoryScheduler(), Rematerialization(100)])
    assert "warning: @m misses the memory limit of 100 bytes" in capsys.readouterr().err


def test_needs_a_schedule():
    with pytest.raises(hlo.HloError, match="no schedule"):
        rematerialize(parse(text_of(A)), 14 * K)


# `kept` is cheap to recompute from `x` after the peak at `wide`, unless `x` is gone by then.
AROUND_THE_PEAK = """
  p = f32[1024] parameter(0)
  zero = s32[] constant(0)
  {source}
  kept = f32[2048] concatenate(x, x), dimensions={{0}}
  head = f32[1] slice(kept), slice={{[5:6]}}
  {change}
  wide = f32[8,1024] broadcast(y), dimensions={{1}}
  corner = f32[1,1] slice(wide), slice={{[3:4], [0:1]}}
  narrow = f32[1] reshape(corner)
  joined = f32[2049] concatenate(kept, narrow), dimensions={{0}}
  last = f32[1024] slice(joined), slice={{[1024:2048]}}
  ROOT out = (f32[1024], f32[1024]) tuple(y, last)
"""
UPDATE = "y = f32[1024] dynamic-update-slice(x, head, zero)"
FRESH = "h = f32[1024] broadcast(f32[] reshape(head)), dimensions={}  y = f32[1024] add(x, h)"
LOOP = """
  w = (f32[1024], f32[1]) while((f32[1024], f32[1]) tuple(x, head)), condition=test, body=step
  y = f32[1024] get-tuple-element(w), index=0
"""
LOOP_PARTS = {
    "test": """
      s = (f32[1024], f32[1]) parameter(0)
      n = f32[1] get-tuple-element(s), index=1
      ROOT go = pred[] compare(f32[] reshape(n), f32[] constant(9)), direction=LT
    """,
    "step": """
      s = (f32[1024], f32[1]) parameter(0)
      x = f32[1024] get-tuple-element(s), index=0
      n = f32[1] get-tuple-element(s), index=1
      ROOT t = (f32[1024], f32[1]) tuple(f32[1024] sine(x), f32[1] add(n, f32[1] constant({4})))
    """,
}
DONATED = ", input_output_alias={ {0}: (0, {}, may-alias) }"


@pytest.mark.parametrize("change", [UPDATE, LOOP, FRESH], ids=["update", "loop", "donation"])
def test_never_recomputes_from_an_overwritten_value(change):
    def run(header):
        entry = AROUND_THE_PEAK.format(source="x = f32[1024] reshape(p)", change=change)
        text = text_of(entry, header, **LOOP_PARTS)
        module = check_pass(text, [CopyInsertion(), MemoryScheduler(), Rematerialization(0)])
        verify_live_ranges(Dataflow(module))
        return module

    assert "kept.remat" in clones(run(""))
    assert "kept.remat" not in clones(run(DONATED))


def test_recomputes_the_overwritten_value_itself_where_it_can():
    entry = AROUND_THE_PEAK.format(source="x = f32[1024] sine(p)", change=UPDATE)
    entry = entry.replace("tuple(y, last)", "tuple(f32[1024] negate(last), last)")
    module = check_pass(text_of(entry), [CopyInsertion(), MemoryScheduler(), Rematerialization(0)])
    verify_live_ranges(Dataflow(module))
    assert clones(module) == ["x.remat", "kept.remat"]


def test_honours_barriers():
    entry = A.replace(
        "d = f32[1025] concatenate(b,", "o = f32[1024] opt-barrier(b) d = f32[1025] concatenate(o,"
    )
    module = scheduled(entry)
    before, after = shrink(module, 14 * K)
    assert before == after and not clones(module)


def test_prefers_to_recompute_outside_a_loop():
    """Either `b` would do, and the one in the loop would run on every trip."""
    module = scheduled(loop_around("A"), forever=FOREVER, A=A)
    shrink(module, 17 * K)
    assert counts(module, "main", "A") == [8, 8]


def test_a_clone_of_a_fusion_computes_only_what_is_needed():
    pair = """
      p = f32[1024] parameter(0)
      q = f32[1024] parameter(1)
      ROOT t = (f32[1024], f32[1024]) tuple(f32[1024] sine(p), f32[1024] cosine(f32[1024] add(p, q)))
    """
    entry = """
      p = f32[1024] parameter(0)
      q = f32[1024] parameter(1)
      both = (f32[1024], f32[1024]) fusion(p, q), kind=kLoop, calls=pair
      first = f32[1024] get-tuple-element(both), index=0
      second = f32[1024] get-tuple-element(both), index=1
      wide = f32[8,1024] broadcast(f32[1024] add(first, second)), dimensions={1}
      row = f32[1,1024] slice(wide), slice={[3:4], [0:1024]}
      ROOT out = f32[1024] add(first, f32[1024] reshape(row))
    """
    module = check_pass(text_of(entry, pair=pair), [MemoryScheduler(), Rematerialization(0)])
    clone = named(module, "both.remat")
    assert [x.id for x in clone.inputs] == ["p"]
    assert [op.opcode() for op in clone.body.instructions] == ["parameter", "sine"]


@pytest.fixture(scope="module")
def residual_network():
    def loss(weights, x):
        for w in weights:
            x = x + 0.3 * jnp.tanh(x @ w)
        return (x**2).mean()

    rng = np.random.default_rng(0)
    weights = [(rng.standard_normal((32, 32)) / 6).astype(np.float32) for _ in range(32)]
    x = rng.standard_normal((256, 32)).astype(np.float32)
    return hlo_of(jax.grad(loss), weights, x), [*weights, x]


def test_a_deep_network_fits_a_quarter_for_about_one_more_forward_pass(residual_network):
    text, _ = residual_network
    free, limited = parse(text), parse(text)
    memory = plan_memory(free)
    limit = memory.peak_bytes - memory.temp_bytes * 3 // 4
    assert plan_memory(limited, limit).peak_bytes <= limit
    verify_buffers(limited)
    assert seconds(limited) < 1.5 * seconds(free)


def test_a_deep_network_runs_in_a_few_activations(residual_network):
    text, arrays = residual_network
    limit = 2 * sum(x.nbytes for x in arrays) + 6 * arrays[-1].nbytes
    executable = check_compiled(text, *arrays, scale=10, memory_limit=limit, threads=1)
    assert executable.memory.peak_bytes <= limit
    verify_buffers(executable.module)
