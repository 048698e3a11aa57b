"""What hlo-expand leaves behind. tests/test_ops_*.py check the values of each expansion."""

import numpy as np
import pytest
from helpers import check_pass, hlo_of, parse
from xdsl.context import Context

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.passes.expand.expand import Expand


def expanded(text):
    module = parse(text)
    Expand().apply(Context(), module.parent_op())
    module.parent_op().verify()
    return module


def instructions(module):
    return [op for computation in module.computations() for op in computation.instructions]


ENGINES = {
    "evaluator": lambda text: lambda: evaluate(parse(text)),
    "expanded": lambda text: lambda: evaluate(expanded(text)),
    "compiled": xdsl_hlo.compile,
}


def draws(element, distribution, a, b):
    """Two draws of the same instruction, made in a loop."""
    state = f"(s32[], {element}[20000], {element}[20000])"
    return f"""HloModule draws
    condition {{
      state = {state} parameter(0)
      i = s32[] get-tuple-element(state), index=0
      two = s32[] constant(2)
      ROOT more = pred[] compare(i, two), direction=LT
    }}
    body {{
      state = {state} parameter(0)
      i = s32[] get-tuple-element(state), index=0
      previous = {element}[20000] get-tuple-element(state), index=2
      one = s32[] constant(1)
      next = s32[] add(i, one)
      a = {element}[] constant({a})
      b = {element}[] constant({b})
      fresh = {element}[20000] rng(a, b), distribution={distribution}
      ROOT result = {state} tuple(next, previous, fresh)
    }}
    ENTRY main {{
      start = s32[] constant(0)
      zero = {element}[] constant(0)
      zeros = {element}[20000] broadcast(zero), dimensions={{}}
      init = {state} tuple(start, zeros, zeros)
      ROOT loop = {state} while(init), condition=condition, body=body
    }}"""


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("element", "distribution", "mean", "deviation"),
    [
        ("f32", "rng_uniform", 1, 8 / 12**0.5),
        ("bf16", "rng_uniform", 1, 8 / 12**0.5),
        ("s8", "rng_uniform", 0.5, (63 / 12) ** 0.5),
        ("f32", "rng_normal", -3, 5),
        ("f64", "rng_normal", -3, 5),
    ],
)
def test_rng(engine, element, distribution, mean, deviation):
    run = ENGINES[engine](draws(element, distribution, -3, 5))
    samples = np.array([*run()[1:], *run()[1:]], float)
    # The draws are not seeded, so each bound is more than seven standard errors wide.
    assert abs(samples.mean() - mean) < 0.05 * deviation
    assert abs(samples.std() - deviation) < 0.05 * deviation
    assert abs(np.corrcoef(samples) - np.eye(4)).max() < 0.06
    if distribution == "rng_uniform":
        assert samples.min() >= -3 and samples.max() < 5


@pytest.mark.parametrize("length", [2**14, 10007, 3 * 4099])
def test_a_long_fft_needs_linear_memory(length):
    text = f"""HloModule m
    ENTRY main {{
      x = c64[{length}] parameter(0)
      ROOT y = c64[{length}] fft(x), fft_type=FFT, fft_length={{{length}}}
    }}"""
    module = check_pass(text, Expand(), scale=0.1)
    assert max(op.shape.size for op in instructions(module)) <= 4 * length


def test_max_pool_gradient_needs_no_scatter():
    import flax.linen
    import jax

    def loss(x):
        return (flax.linen.max_pool(x, (3, 3), (2, 2), "SAME") ** 2).sum()

    text = hlo_of(jax.grad(loss), np.zeros((2, 9, 8, 3), np.float32))
    assert "select-and-scatter" in text
    module = check_pass(text, Expand())
    assert not any(isinstance(op, hlo.ScatterOp | hlo.SelectAndScatterOp) for op in instructions(module))


def test_optimized_text_keeps_its_schedule_and_loses_its_bitcasts():
    import jax
    import jax.numpy as jnp

    def function(x):
        return jnp.sort(x.reshape(4, 3, 5).transpose(2, 0, 1), 0), jax.lax.top_k(x, 3), x.argmax(0)

    text = hlo_of(function, np.zeros((12, 5), np.float32), optimized=True)
    module = check_pass(text, Expand())
    assert "bitcast(" in text and module.schedule is not None
    assert not any(isinstance(op, hlo.BitcastOp | hlo.CustomCallOp) for op in instructions(module))
