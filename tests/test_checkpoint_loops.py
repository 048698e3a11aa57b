"""Loop checkpointing gives the same bits from less memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import arguments_for, assert_close, check_pass, hlo_of, parse

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.passes.simplify.inline import Inline
from xdsl_hlo.passes.simplify.pipeline import Simplify
from xdsl_hlo.passes.tiling.checkpoint import CheckpointLoops, least_bytes, stacked_bytes
from xdsl_hlo.passes.tiling.checkpoint_plan import Demand, least


def cell(w, h, x):
    return jnp.tanh(h * w + x) * jnp.sin(h) + jnp.cos(h * h)


def final_state(w, xs, reverse=False):
    return jax.lax.scan(lambda h, x: (cell(w, h, x), None), w, xs, reverse=reverse)[0].sum()


def backwards(w, xs):
    return final_state(w, xs, reverse=True)


def every_state(w, xs):
    return (jax.lax.scan(lambda h, x: (cell(w, h, x),) * 2, w, xs)[1] ** 2).sum()


def two_layers(w, xs):
    return final_state(w * 2, jax.lax.scan(lambda h, x: (cell(w, h, x),) * 2, w, xs)[1])


def nested(w, xs, checkpoint=lambda f: f):
    def block(h, rows):
        return jax.lax.scan(lambda h, x: (cell(w, h, x), None), h, rows)[0], None

    return jax.lax.scan(checkpoint(block), w, xs.reshape(3, -1, 16))[0].sum()


def nested_by_hand(w, xs):
    return nested(w, xs, jax.checkpoint)


def gradient_of(loss, trips):
    arguments = np.zeros(16, np.float32), np.zeros((trips, 16), np.float32)
    return simplified(hlo_of(jax.value_and_grad(loss, argnums=(0, 1)), *arguments))


def simplified(text):
    module = parse(text)
    Inline().run(module)
    Simplify().run(module)
    return module


def held_bytes(computation):
    """An upper bound on the stacks and checkpoints that exist at once."""
    own = sum(op.shape.bytes for op in computation.instructions if isinstance(op, hlo.EmptyOp))
    loops = [op for op in computation.instructions if isinstance(op, hlo.WhileOp)]
    return own + max((held_bytes(op.callees()[1]) for op in loops), default=0)


def checkpoint(module, **options):
    arguments = arguments_for(module)
    want = evaluate(module, *arguments)
    CheckpointLoops(**options).run(module)
    module.parent_op().verify()
    assert_close(evaluate(module, *arguments), want, scale=0)


@pytest.mark.parametrize(
    ("loss", "trips", "levels"),
    [
        (final_state, 36, 1),
        (final_state, 37, 1),
        (final_state, 47, 2),
        (final_state, 53, 4),
        (backwards, 23, 2),
        (every_state, 29, 2),
        (two_layers, 19, 2),
        (nested, 39, 1),
        (nested, 39, 3),
        (nested_by_hand, 39, 2),
    ],
)
def test_results_are_identical(loss, trips, levels):
    module = gradient_of(loss, trips)
    before = held_bytes(module.entry)
    assert least_bytes(module, levels) < stacked_bytes(module)
    checkpoint(module, levels=levels)
    assert held_bytes(module.entry) < before


@pytest.mark.parametrize("loss", [final_state, nested])
@pytest.mark.parametrize("levels", [1, 2, 3])
def test_the_plan_is_what_gets_built(loss, levels):
    module = gradient_of(loss, 3 * 256)
    others, planned = held_bytes(module.entry) - stacked_bytes(module), least_bytes(module, levels)
    assert planned < least_bytes(module, levels - 1)
    CheckpointLoops(levels=levels).run(module)
    module.parent_op().verify()
    assert held_bytes(module.entry) <= others + planned


def test_it_uses_as_few_levels_as_fit():
    def loops_at(memory):
        module = gradient_of(final_state, 1024)
        CheckpointLoops(memory=memory).run(module)
        return sum(isinstance(op, hlo.WhileOp) for op in module.walk())

    sizes = [least_bytes(gradient_of(final_state, 1024), levels) for levels in range(3)]
    assert [loops_at(size) for size in sizes] == [2, 5, 8]
    assert loops_at(sizes[0] - 1) == 5


def test_one_level_takes_the_square_root():
    assert least(Demand(10_000, 8, 8, ()), 1) == (1600, 100)
    assert least(Demand(10_007, 8, 8, ()), 1).bytes <= 1616
    assert least(Demand(4, 1000, 8, ()), 3) == (32, None)


PAIR = """
HloModule m
test {
  s = (s32[], f32[], f32[16], token[]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(16)
  ROOT lt = pred[] compare(i, n), direction=LT
}
forward {
  s = (s32[], f32[], f32[16], token[]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  h = f32[] get-tuple-element(s), index=1
  stack = f32[16] get-tuple-element(s), index=2
  t = token[] get-tuple-element(s), index=3
  one = s32[] constant(1)
  j = s32[] add(i, one)
  noise = f32[] rng(h, h), distribution=rng_uniform
  next = f32[] cosine(SOURCE)
  row = f32[1] reshape(h)
  written = f32[16] dynamic-update-slice(stack, row, i)
  sent = token[] outfeed(h, t)
  ROOT r = (s32[], f32[], f32[16], token[]) tuple(j, next, written, sent)
}
backward {
  s = (s32[], f32[], f32[16], token[]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  g = f32[] get-tuple-element(s), index=1
  stack = f32[16] get-tuple-element(s), index=2
  t = token[] get-tuple-element(s), index=3
  one = s32[] constant(1)
  j = s32[] add(i, one)
  last = s32[] constant(15)
  reversed = s32[] subtract(last, i)
  row = f32[1] dynamic-slice(stack, INDEX), dynamic_slice_sizes={1}
  h = f32[] reshape(row)
  next = f32[] atan2(g, h)
  ROOT r = (s32[], f32[], f32[16], token[]) tuple(j, next, stack, t)
}
ENTRY main {
  x = f32[] parameter(0)
  zero = s32[] constant(0)
  blank = f32[16] broadcast(x), dimensions={}
  t = token[] after-all()
  first = (s32[], f32[], f32[16], token[]) tuple(zero, x, blank, t)
  f = (s32[], f32[], f32[16], token[]) while(first), condition=test, body=forward
  stack = f32[16] get-tuple-element(f), index=2
  second = (s32[], f32[], f32[16], token[]) tuple(zero, x, stack, t)
  b = (s32[], f32[], f32[16], token[]) while(second), condition=test, body=backward
  g = f32[] get-tuple-element(b), index=1
  ROOT r = RESULT
}
"""


def pair(source="h", index="reversed", result="f32[] negate(g)"):
    return PAIR.replace("SOURCE", source).replace("INDEX", index).replace("RESULT", result)


def test_side_effects_run_once():
    module = simplified(pair())
    assert stacked_bytes(module) == 64
    CheckpointLoops(levels=1).run(module)
    module.parent_op().verify()
    effectful = [op for op in module.walk() if isinstance(op, hlo.OutfeedOp | hlo.RngOp)]
    assert [op.computation.id for op in effectful] == ["advance.body"] * 2


@pytest.mark.parametrize(
    "text",
    [pair(source="noise"), pair(index="i"), pair(result="(f32[], f32[16]) tuple(g, stack)")],
    ids=["rows are random", "read in the same order", "the stack is a result"],
)
def test_what_cannot_be_checkpointed(text):
    assert stacked_bytes(simplified(text)) == 0


def test_bad_options_are_refused():
    with pytest.raises(hlo.HloError, match="levels from 0 to 4"):
        check_pass("HloModule m\nENTRY main { ROOT x = f32[] parameter(0) }", CheckpointLoops(levels=9))
