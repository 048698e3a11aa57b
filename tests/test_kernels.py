"""Kernels at sizes that reach their vectors, tails, blocks and threads, at each vector width."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from guards import guarded_copy
from helpers import arguments_for, assert_close, check_pass, hlo_of, parse
from jax import lax

import xdsl_hlo
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.passes.simplify.pipeline import Simplify

TARGETS = {"neon": Target(3, 16, 32), "avx2": Target(1, 32, 16), "avx512": Target(2, 64, 32)}


def convolve(labels, stride=1, groups=1):
    return lambda x, w: lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", None, None, labels, groups)


def with_gradient(function):
    return jax.grad(lambda *xs: (function(*xs) ** 2).sum(), (0, 1))


def narrow_product(narrow, wide):
    def product(x, y):
        return jnp.matmul((x * 50).astype(narrow), (y * 50).astype(narrow), preferred_element_type=wide)

    return lambda a, b, c: (product(a, b), product(c, b.T))


CASES = {
    "odd product": (lambda a, b, c: jnp.tanh(a @ b / 8 + c), (131, 67), (67, 203), (203,)),
    "transposed products": (lambda a, b: (a.T @ a, b @ b.T, (a @ b).T), (70, 45), (45, 83)),
    "many long panels": (lambda a, b: a @ b, (390, 1000), (1000, 1210)),
    "long sums": (lambda a, b: a @ b, (531, 2500), (2500, 21)),
    "long sums in two loops": (lambda a, b: jnp.einsum("kil,ljk->ij", a, b), (37, 9, 41), (41, 35, 37)),
    "bf16 product": (narrow_product(jnp.bfloat16, jnp.float32), (45, 2300), (2300, 70), (33, 70)),
    "int8 product": (narrow_product(jnp.int8, jnp.int32), (45, 66), (66, 49), (33, 49)),
    "batched product": (lambda a, b: jnp.einsum("bqhd,bkhd->bhqk", a, b), (3, 21, 2, 19), (3, 50, 2, 19)),
    "convolution": (with_gradient(convolve(("NHWC", "HWIO", "NHWC"), 2)), (3, 19, 21, 5), (3, 3, 5, 20)),
    "channel first": (with_gradient(convolve(("NCHW", "OIHW", "NCHW"), 1, 2)), (2, 6, 9, 18), (10, 3, 3, 2)),
    "transposes": (lambda a, b: (a.T * 2, b.transpose(2, 0, 1)), (75, 133), (5, 18, 37)),
    "reductions": (lambda a: (a.sum(0), a.max(1), (a * a).sum(), a.sum((0, 2)), a.argmax(2)), (67, 5, 149)),
    "minor three": (lambda a: ((a[None] - a[:, None]) ** 2).sum(-1).sum(0), (101, 3)),
    "rolls and pads": (lambda a: jnp.roll(a, 1, 1) + jnp.pad(a[2:, 3:], ((1, 1), (2, 1))), (9, 150)),
    "strides": (lambda a: (a[::2] + a[::-2], a[::3], a[::7], lax.pad(a, 1.0, [(0, 0, 2)])), (1000,)),
    "rows by index": (lambda a, i: a.at[(i * 9).astype(int)].add(a[(i * 5).astype(int)]), (30, 77), (200,)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_matches_the_evaluator(case, target):
    function, *shapes = CASES[case]
    module = parse(hlo_of(function, *(np.zeros(shape, np.float32) for shape in shapes)))
    TARGETS[target].write(module)
    arguments = [guarded_copy(array) for array in arguments_for(module)]
    assert_close(xdsl_hlo.compile(module)(*arguments), xdsl_hlo.evaluate(module, *arguments))


@pytest.mark.parametrize("shape, axis", [((3_000_001,), 0), ((2, 1_000_003), 1), ((500_000, 20), 0)])
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, axis):
    x = np.random.default_rng(0).uniform(0.09, 0.11, shape).astype(np.float32)
    got = xdsl_hlo.compile(hlo_of(lambda x: x.sum(axis), x))(x)
    np.testing.assert_allclose(got, x.sum(axis, np.float64), rtol=4e-7)


def test_argmax_finds_the_first_nan_and_the_first_of_equals():
    x = np.zeros((3, 500), np.float32)
    x[0, [37, 130, 400]], x[1, [21, 66, 499]], x[2, [19, 64]] = np.nan, 1, (np.nan, np.inf)
    assert xdsl_hlo.compile(hlo_of(lambda x: x.argmax(1), x))(x).tolist() == [37, 21, 19]


def test_running_reductions_take_any_combiner_and_count_the_initial_value_once():
    def running(x):
        from_one = lax.reduce_window(x, 1.0, lambda a, b: a + b, (1, 70), (1, 1), [(0, 0), (69, 0)])
        return from_one, lax.cumlogsumexp(x, 1), lax.cumlogsumexp(x, 0, reverse=True)

    x = np.random.default_rng(0).standard_normal((9, 70), np.float32)
    text = hlo_of(running, x)
    from_one, *others = xdsl_hlo.compile(text)(x)
    assert_close(from_one, 1 + x.cumsum(1))
    assert_close(others, jax.jit(running)(x)[1:])
    check_pass(text, Simplify(), x)
