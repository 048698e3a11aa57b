"""The simplifiers keep a program's meaning, reach their canonical form, and stay within their bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, check_pass, hlo_of, parse
from random_graphs import ALGEBRA, MAKERS, TRANSPOSES, random_module

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.passes.simplify.algebraic import AlgebraicSimplifier
from xdsl_hlo.passes.simplify.hoist import HoistInvariants
from xdsl_hlo.passes.simplify.inline import Inline
from xdsl_hlo.passes.simplify.layout import LayoutAssignment
from xdsl_hlo.passes.simplify.pipeline import Simplify
from xdsl_hlo.passes.simplify.unroll import Unroll
from xdsl_hlo.passes.simplify.while_loops import WhileSimplifier

LOOPS = [*MAKERS, "loop", "loop"]


def signs(x):
    return np.signbit(x) & ~np.isnan(x) if x.dtype.kind == "f" else x


def opcodes(module):
    return [op.opcode() for computation in module.computations() for op in computation.instructions]


@pytest.mark.parametrize(
    ("pass_", "makers", "seeds"),
    [
        (AlgebraicSimplifier(), ALGEBRA, range(120)),
        (Simplify(), MAKERS, range(200, 260)),
        (LayoutAssignment(), TRANSPOSES, range(25)),
        (WhileSimplifier(), LOOPS, range(12)),
        (HoistInvariants(), LOOPS, range(20, 28)),
        (Unroll(), LOOPS, range(30, 36)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_random_graphs_give_the_same_bits(pass_, makers, seeds):
    for seed in seeds:
        module, arguments = random_module(seed, makers)
        want = evaluate(module, *arguments)
        pass_.run(module)
        module.parent_op().verify()
        got = evaluate(module, *arguments)
        assert_close(got, want, scale=0, where=f"seed {seed}")
        assert_close([*map(signs, got)], [*map(signs, want)], where=f"the signs of seed {seed}")


SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, -2.5, 0.3, 7, 1e-19, 3e-26, 1e19, 4e25, 3e38, 2e-38]


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, -3, -4, 0.5, -0.5, 1.5, -1.5])
@pytest.mark.parametrize("base", ["negate(x)", "abs(x)"])
def test_constant_powers(exponent, base):
    text = f"""ENTRY main {{
      x = f32[16] parameter(0)
      base = f32[16] {base}
      e = f32[] constant({exponent})
      es = f32[16] broadcast(e), dimensions={{}}
      ROOT y = f32[16] power(base, es)
    }}"""
    x = -np.array(SPECIAL, np.float32)
    module = check_pass(text, AlgebraicSimplifier(), x, pointwise=True, scale=0.025)
    assert "power" not in opcodes(module)
    assert ("select" in opcodes(module)) == (exponent % 1 != 0 and base == "negate(x)")
    assert_close(signs(evaluate(module, x)), signs(evaluate(parse(text), x)))


@pytest.mark.parametrize("element", [name for name in hlo.ELEMENTS if name not in ("pred", "token")])
def test_every_element_type(element):
    one, two = ("(1, 0)", "(2, 0)") if element[0] == "c" else (1, 2)
    text = f"""ENTRY main {{
      x = {element}[2,1] parameter(0)
      ones = {element}[2,1] constant({{{{{one}}}, {{{one}}}}})
      twos = {element}[2,1] constant({{{{{two}}}, {{{two}}}}})
      iota = {element}[2,1] iota(), iota_dimension=1
      three = {element}[2,1] add(ones, twos)
      a = {element}[2,1] multiply(x, ones)
      b = {element}[2,1] divide(a, twos)
      c = {element}[2,1] power(b, twos)
      d = {element}[2,1] subtract(c, iota)
      e = pred[2,1] compare(d, three), direction=EQ
      ROOT r = tuple(d, e, three)
    }}"""
    assert "subtract" not in opcodes(check_pass(text, Simplify()))


def simplified(function, *arguments):
    return check_pass(hlo_of(function, *arguments), [Inline(), Simplify()], *arguments)


def test_random_bits_lose_their_loop():
    module = simplified(lambda key: jax.random.bits(key, (20, 8)), np.array([1, 2], np.uint32))
    assert "while" not in opcodes(module)
    assert not any(op.any_shape.leaves[0].element is hlo.U64 for op in module.entry.instructions)
    shifts = [op.inputs[1] for op in module.entry.instructions if isinstance(op, hlo.Shift)]
    assert len(shifts) == 40
    assert all(isinstance(shift.inputs[0], hlo.ConstantOp) for shift in shifts)


def test_an_indexed_update_in_a_loop_of_unknown_length():
    def fill(x, n):
        return jax.lax.fori_loop(0, n, lambda i, x: x.at[i].add(x[i - 1]), x)

    found = opcodes(simplified(fill, np.arange(6, dtype=np.float32), np.int32(8)))
    assert "dynamic-update-slice" in found
    assert not {"scatter", "gather"} & set(found)


@pytest.mark.parametrize("scan", [jax.lax.cumsum, jax.lax.cumprod, jax.lax.cummax])
@pytest.mark.parametrize("reverse", [False, True])
def test_running_reductions(scan, reverse):
    x = np.random.default_rng(0).standard_normal((3, 7), np.float32)
    assert "prefix-reduce" in opcodes(simplified(lambda x: scan(x, 1, reverse), x))


def test_a_layer_norm_gradient_needs_no_reshapes():
    def loss(x):
        centred = x - x.mean(-1, keepdims=True)
        return jnp.sin(centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True))).sum()

    x = np.random.default_rng(0).standard_normal((2, 3, 8), np.float32)
    assert "reshape" not in opcodes(simplified(jax.grad(loss), x))


def doubling(call, levels=30):
    """Computations that each run the one before twice."""
    text = "c0 { x = f32[] parameter(0) ROOT y = f32[] sine(x) }\n"
    text += "test { x = f32[] parameter(0) ROOT y = pred[] is-finite(x) }\n"
    for level in range(1, levels):
        first, second = (call.format(x=x, callee=f"c{level - 1}") for x in "xy")
        steps = f"t = pred[] constant(true) y = f32[] {first} ROOT z = f32[] {second}"
        text += f"c{level} {{ x = f32[] parameter(0) {steps} }}\n"
    return parse(text)


def test_exponential_calls_are_refused():
    with pytest.raises(hlo.HloError, match="over the limit of 1,000,000"):
        Inline().run(doubling("call({x}), to_apply={callee}"))


@pytest.mark.parametrize(
    "call",
    [
        "while({x}), condition=test, body={callee}",
        "conditional(t, {x}, {x}), true_computation={callee}, false_computation=c0",
    ],
)
def test_exponential_control_flow_stays_small(call):
    module = doubling(call)
    Simplify().run(module)
    module.parent_op().verify()
    assert len(opcodes(module)) < 10_000


def test_long_chains_need_no_recursion():
    lines = ["x0 = s32[4] parameter(0)", "y = s32[1] parameter(1)"]
    for i in range(1, 1500):
        lines += [f"w{i} = s32[5] concatenate(x{i - 1}, y), dimensions={{0}}"]
        lines += [f"v{i} = s32[4] slice(w{i}), slice={{[0:4]}}", f"x{i} = s32[4] maximum(v{i}, x0)"]
    module = parse("ENTRY main {" + "\n".join(lines) + "}")
    Simplify().run(module)
    assert module.entry.root.id == "x0"


def test_a_wide_tuple():
    lines = ["x = f32[] parameter(0)"]
    for i in range(300):
        lines += [f"c{i} = f32[] constant({i % 50})", f"y{i} = f32[] call(x, c{i}), to_apply=ratio"]
    lines += [f"r = tuple({', '.join(f'y{i}' for i in range(300))})"]
    ratio = "ratio { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] divide(a, b) }"
    module = check_pass(ratio + "ENTRY main {" + "\n".join(lines) + "}", [Inline(), Simplify()])
    assert len(set(module.entry.root.inputs)) == 50
