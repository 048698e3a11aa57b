"""`xdsl_hlo.jit` against `jax.jit`."""

import gc
import runpy
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback

import xdsl_hlo
from xdsl_hlo import HloError

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def check(function, *args, **kwargs):
    got, want = xdsl_hlo.jit(function)(*args, **kwargs), jax.jit(function)(*args, **kwargs)
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(want)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(np.float64), np.asarray(theirs, np.float64), 1e-5, 1e-5)


def test_pytrees_keywords_and_unused_arguments():
    def function(tree, unused, *, scale):
        return {"sum": tree["a"] + tree["b"][0] * scale, "rest": [None, (tree["a"],)]}

    check(function, {"b": [jnp.ones(3), None], "a": X}, X, scale=np.float32(2))


@pytest.mark.parametrize("result", [lambda x: None, lambda x: (x,), lambda x: 3, lambda x: (x, x)])
def test_results_of_any_form(result):
    check(result, X)


def test_python_numbers_are_weak_and_wide_arrays_narrow():
    check(lambda x, a, n, flag: (x * a, n + 1, ~flag), X.astype(jnp.bfloat16), 0.5, 3, True)
    check(lambda x, n: (x.T * 2, n), X.astype(np.float64).T, np.arange(3))


def test_each_signature_compiles_once():
    step = xdsl_hlo.jit(lambda x, a: x * a)
    half = X.astype(np.float16)
    assert step.compile(half, 2.0) is step.compile(half + 1, 3.0)
    np.testing.assert_array_equal(step(half, 3.0), half * 3)
    assert step(half, jnp.asarray(2.0)).dtype == np.float16
    assert step(half, jnp.float32(2)).dtype == np.float32
    assert step(half[0], 2.0).shape == (3,)


def test_64_bit_mode_is_part_of_the_signature():
    step = xdsl_hlo.jit(lambda x: x + 1)
    assert step(np.ones(2)).dtype == np.float32
    with jax.enable_x64():
        assert step(np.ones(2)).dtype == np.float64


def test_static_arguments():
    @xdsl_hlo.jit(static_argnames="n")
    def repeat(x, n=1):
        """Repeats."""
        return jnp.tile(x, int(n)), n

    assert repeat.__doc__ == "Repeats."
    assert [repeat(X, 2)[0].shape, repeat(X, n=3)[0].shape, repeat(X)[0].shape] == [(2, 6), (2, 9), (2, 3)]
    assert repeat(X, 2.0)[1].dtype == np.float32
    with pytest.raises(HloError, match="static argument 1 must be hashable, not list"):
        repeat(X, [1])


def test_method():
    class Scaler:
        factor = 3

        @xdsl_hlo.jit(static_argnums=0)
        def scale(self, x):
            return x * self.factor

    np.testing.assert_array_equal(Scaler().scale(X), X * 3)


def test_typed_keys_in_and_out():
    def draw(key):
        key, other = jax.random.split(key)
        return key, jax.random.bits(other, (5,))

    (key, bits), (want_key, want_bits) = xdsl_hlo.jit(draw)(jax.random.key(7)), draw(jax.random.key(7))
    assert key == want_key
    np.testing.assert_array_equal(bits, want_bits)


def test_closed_over_constants_are_fixed_at_tracing():
    small, large = np.arange(20.0), np.arange(5000.0)
    step = xdsl_hlo.jit(lambda x, y: (x + small, y * large), donate_argnums=1)
    step(1.0, np.ones(5000, np.float32))
    large[:] = 0
    got = step(1.0, np.full(5000, 2, np.float32))
    np.testing.assert_array_equal(got[0], small + 1)
    np.testing.assert_array_equal(got[1], 2 * np.arange(5000))


def test_donation_reuses_numpy_arrays_and_spares_those_of_jax():
    step = xdsl_hlo.jit(lambda x, y: x + y, donate_argnums=0)
    x, y = np.ones(1000, np.float32), np.ones(1000, np.float32)
    assert step(x, y).tolist() == [2] * 1000
    assert y.tolist() == [1] * 1000
    assert step.memory.peak_bytes < xdsl_hlo.jit(lambda x, y: x + y).compile(x, y).memory.peak_bytes
    immutable = jnp.ones(1000)
    assert step(immutable, y).tolist() == [2] * 1000
    assert immutable.tolist() == [1] * 1000


def test_memory_without_running():
    step = xdsl_hlo.jit(jnp.negative)
    with pytest.raises(HloError, match="not compiled yet"):
        _ = step.memory
    assert step.compile(jax.ShapeDtypeStruct((256,), np.float32)).memory.output_bytes == 1024


def test_options_reach_the_compiler():
    with pytest.raises(xdsl_hlo.MemoryLimitError):
        xdsl_hlo.jit(lambda x: jnp.outer(x, x), memory_limit=1000)(np.ones(100))


def test_compiled_instructions_know_their_source_lines():
    root = xdsl_hlo.jit(lambda x: jnp.exp(x)).compile(X).module.entry.root
    assert "test_jit.py:" in root.source()


def test_under_transformations_of_jax():
    square = xdsl_hlo.jit(lambda x: x * x)
    assert jax.grad(square)(3.0) == 6
    assert jax.grad(lambda a: xdsl_hlo.jit(lambda x: a * x)(2.0))(3.0) == 2


def test_gradient_of_an_integer():
    gradient = xdsl_hlo.jit(jax.grad(lambda x, n: x * n, (0, 1), allow_int=True))(2.0, 3)
    assert (gradient[0], gradient[1].dtype) == (3, jax.dtypes.float0)


def test_linear_algebra():
    a = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32) + 3 * np.eye(4)
    check(lambda a: (jnp.linalg.solve(a, a.mT), jnp.linalg.cholesky(a @ a.mT), jnp.linalg.svdvals(a)), a)


def test_debug_print_in_a_loop(capsys):
    def body(i, x):
        jax.debug.print("{} {}", i, x)
        return x * 2

    assert xdsl_hlo.jit(lambda x: jax.lax.fori_loop(0, 3, body, x))(1) == 8
    assert capsys.readouterr().out == "0 1\n1 2\n2 4\n"


def test_pure_and_ordered_callbacks():
    seen = []

    def function(x):
        y = jax.pure_callback(np.flip, x, x)
        for value in (y, x):
            io_callback(seen.append, None, value, ordered=True)
        return y + 1

    np.testing.assert_array_equal(xdsl_hlo.jit(function)(X), np.flip(X) + 1)
    np.testing.assert_array_equal(seen, [np.flip(X), X])


def test_an_exception_in_a_callback_reaches_the_caller():
    def fail(x):
        raise KeyError("from the callback")

    with pytest.raises(KeyError, match="from the callback"):
        xdsl_hlo.jit(lambda x: jax.pure_callback(fail, x, x))(X)


def test_callbacks_go_with_their_function():
    def run():
        def callback(x):
            return x

        xdsl_hlo.jit(lambda x: jax.pure_callback(callback, x, x))(X)
        return weakref.ref(callback)

    reference = run()
    jax.clear_caches()
    gc.collect()
    assert reference() is None


def test_ffi_call_with_attributes():
    def function(x):
        return jax.ffi.ffi_call("scale", x)(x, factor=np.float32(1.5))

    step = xdsl_hlo.jit(function, custom_calls={"scale": lambda x, config: x * config["factor"]})
    np.testing.assert_array_equal(step(X), X * 1.5)


def test_flax_example_follows_the_loss_curve_of_jax():
    pytest.importorskip("flax")
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "flax_train.py"))
    state = example["create_state"]().replace(step=np.array(0, np.int32))
    ours, theirs = (
        example["train"](jit(example["train_step"]), state, 12) for jit in (xdsl_hlo.jit, jax.jit)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)
    assert ours[-1] < ours[0]
