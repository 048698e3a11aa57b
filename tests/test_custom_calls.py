"""Users' targets, and the built-in ones against XLA."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import check_pass, hlo_of, parse
from jax import lax

import xdsl_hlo
from xdsl_hlo import HloError
from xdsl_hlo.evaluator.custom_calls import config_of
from xdsl_hlo.passes.expand.expand import Expand

X = np.array([1, 2, 3], np.float32)
POINTERS = ctypes.POINTER(ctypes.POINTER(ctypes.c_float))


def module(target="mine", shape="f32[3]", attributes=""):
    call = f'{shape} custom-call(x), custom_call_target="{target}"{attributes}'
    return f"HloModule m ENTRY e {{ x = f32[3] parameter(0) ROOT c = {call} }}"


def test_registered_function():
    xdsl_hlo.register_custom_call("mine", lambda x: (x * 2, np.int32(7)))
    try:
        doubled, (seven,) = xdsl_hlo.evaluate(module(shape="(f32[3], (s32[]))"), X)
        assert (doubled.tolist(), seven) == ([2, 4, 6], 7)
        assert xdsl_hlo.evaluate(module(), X, custom_calls={"mine": np.negative}).tolist() == [-1, -2, -3]
    finally:
        xdsl_hlo.register_custom_call("mine", None)
    with pytest.raises(HloError, match=r"unknown custom-call target 'mine' \(%c\)"):
        xdsl_hlo.evaluate(module(), X)


def test_a_function_cannot_change_its_operands():
    x = X.copy()
    xdsl_hlo.evaluate(module(), x, custom_calls={"mine": lambda x: np.negative(x, out=x)})
    assert x.tolist() == [1, 2, 3]


def test_c_function():
    @ctypes.CFUNCTYPE(ctypes.c_int, POINTERS, POINTERS)
    def reverse(results, operands):
        for i in range(3):
            results[0][i] = operands[0][2 - i]
        return 5 if operands[0][0] < 0 else 0

    assert xdsl_hlo.evaluate(module(), X, custom_calls={"mine": reverse}).tolist() == [3, 2, 1]
    with pytest.raises(HloError, match="failed with status 5"):
        xdsl_hlo.evaluate(module(), -X, custom_calls={"mine": reverse})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:2], r"returned float32\[2\] as result 0, which must be f32\[3\]"),
        (lambda x: x.astype(float), r"returned float64\[3\]"),
        (lambda x: [x, x], "returned 2 arrays, not 1"),
        (lambda x: None, "returned 0 arrays, not 1"),
    ],
)
def test_wrong_results_are_refused(function, message):
    with pytest.raises(HloError, match=message):
        xdsl_hlo.evaluate(module(), X, custom_calls={"mine": function})


@pytest.mark.parametrize(
    ("text", "config"),
    [
        ('"plain"', "plain"),
        ('{"a":[1,"}"]}', {"a": [1, "}"]}),
        (r'"{\"a\": 1}"', {"a": 1}),
        (
            '{a = -1 : i32, b = 1.5e+00 : f32, c = true, d = "x\\22"}',
            {"a": -1, "b": 1.5, "c": True, "d": 'x"'},
        ),
        ("{a = 0xFF800000 : f32, b = array<i64: 1, 2>}", {"a": -np.inf, "b": [1, 2]}),
    ],
)
def test_config(text, config):
    assert config_of(parse(module(attributes=f", backend_config={text}")).entry.root) == config


def test_marker():
    assert xdsl_hlo.evaluate(module("Sharding"), X).tolist() == [1, 2, 3]


def test_markers_are_compiled_away():
    assert check_pass(module("Sharding"), Expand()).entry.root.opcode() == "parameter"


def test_top_k():
    values, indices = xdsl_hlo.evaluate(module("TopK", "(f32[2], s32[2])"), X)
    assert (values.tolist(), indices.tolist()) == ([3, 2], [2, 1])


def test_lapack_refuses_other_operands():
    with pytest.raises(HloError, match="takes matrices of f32"):
        xdsl_hlo.evaluate(module("lapack_sgetrf_ffi"), X)


def factorizations(a, tall):
    """Results that are unique, or are made so: the phase of a vector is LAPACK's to choose."""
    linalg, hermitian = jnp.linalg, a @ a.mT.conj()
    values, vectors = linalg.eig(a)
    return [
        linalg.solve(a, a.mT),
        linalg.inv(a),
        linalg.det(a),
        linalg.cholesky(hermitian),
        linalg.cholesky(-hermitian),
        *lax.linalg.lu(tall),
        *linalg.qr(tall),
        *linalg.qr(tall, "complete"),
        *linalg.qr(tall.mT),
        *jax.scipy.linalg.qr(tall, pivoting=True),
        *map(abs, linalg.eigh(hermitian)),
        *map(abs, linalg.svd(tall, full_matrices=False)),
        abs(linalg.svd(tall.mT)[0]),
        linalg.svdvals(tall * jnp.nan),
        linalg.lstsq(tall[0], tall[1])[0],
        values,
        abs(vectors),
        abs(jax.scipy.linalg.schur(a)[0]),
        jax.scipy.linalg.hessenberg(a),
        *lax.linalg.tridiagonal(hermitian),
        lax.linalg.tridiagonal_solve(a[:, 0], a[:, 1] + 9, a[:, 2], a),
        lax.linalg.triangular_solve(a, tall, left_side=False, transpose_a=True, conjugate_a=True),
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_lapack(dtype):
    random = np.random.default_rng(0)

    def matrices(*dims):
        x = random.normal(size=dims) + 3 * np.eye(*dims[1:])
        return (x + 1j * random.normal(size=dims) if np.dtype(dtype).kind == "c" else x).astype(dtype)

    arguments = matrices(2, 4, 4), matrices(2, 5, 4)
    with jax.enable_x64():
        text, expected = hlo_of(factorizations, *arguments), jax.jit(factorizations)(*arguments)
    tolerance = 2000 * np.finfo(dtype).eps
    for number, (got, want) in enumerate(zip(xdsl_hlo.evaluate(text, *arguments), expected, strict=True)):
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"result {number}")
