"""The error of each math function over its whole range. Run as a script, it prints the measured table."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from lanes import BASELINE, Loops

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.math import arithmetic, exponential, logarithm, trigonometric
from xdsl_hlo.lowering.math.constants import PI
from xdsl_hlo.lowering.number import Number


def erf(x):
    """2 x exp(-x^2) / sqrt(pi) times a series of positive terms, in the precision of x."""
    x = np.clip(x, -6.5, 6.5)
    total = np.ones_like(x)
    for k in range(150, 0, -1):
        total = 1 + total * (2 * x * x) / (2 * k + 1)
    return total * x * np.exp(-x * x) / np.sqrt(np.arctan(np.ones(1, x.dtype)))


FUNCTIONS = {
    "exp": (exponential.exp, np.exp),
    "expm1": (exponential.expm1, np.expm1),
    "logistic": (exponential.logistic, lambda x: 1 / (1 + np.exp(-x))),
    "tanh": (exponential.tanh, np.tanh),
    "sinh": (exponential.sinh, np.sinh),
    "cosh": (exponential.cosh, np.cosh),
    "erf": (exponential.erf, erf),
    "log": (logarithm.log, np.log),
    "log1p": (logarithm.log1p, np.log1p),
    "asinh": (logarithm.asinh, np.arcsinh),
    "acosh": (logarithm.acosh, np.arccosh),
    "atanh": (logarithm.atanh, np.arctanh),
    "cbrt": (logarithm.cbrt, np.cbrt),
    "rsqrt": (arithmetic.rsqrt, lambda x: 1 / np.sqrt(x)),
    "sin": (trigonometric.sin, np.sin),
    "cos": (trigonometric.cos, np.cos),
    "tan": (trigonometric.tan, np.tan),
    "asin": (trigonometric.asin, np.arcsin),
    "acos": (trigonometric.acos, np.arccos),
    "atan2": (trigonometric.atan2, np.arctan2),
    "pow": (logarithm.power, np.power),
    "fmod": (arithmetic.fmod, np.fmod),
}
BINARY = ("atan2", "pow", "fmod")
WIDER = {hlo.F32: np.float64, hlo.F64: np.longdouble}


def documented_bound(name, element):
    text = (Path(__file__).parents[1] / "docs" / "numerics.md").read_text()
    row = re.search(rf"^\| `{name}` +\|([^|]+)\|[^|]+\|([^|]+)\|", text, re.MULTILINE)
    return float(row[1 if element is hlo.F32 else 2])


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.tiny, 0.5, 1, 2, 3, 2.0**info.nmant + 1, info.max, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes], dtype)


def samples(dtype, count, rng):
    """Any bits, moderate sizes, and the neighbours of places where functions vanish, switch or overflow."""
    info, integer = np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    limit = float(np.log(info.max))
    places = [1, 0.5, limit, limit + np.log(2), -np.log(info.tiny), 2.0**17, 2.0**38]
    multiples = np.round(2 ** rng.uniform(0, 40, count)) * (np.pi / 2)
    steps = np.round(2 ** rng.uniform(-2, 20, count)) * rng.choice([-1, 1], count)
    groups = [
        rng.integers(0, 2**info.bits, count, integer).view(dtype),
        2 ** rng.uniform(-30, 30, count),
        *(rng.uniform(0, high, count) for high in (1, 2, 8, limit + 2)),
        rng.choice(places, count) * (1 + steps * float(info.eps)),
        multiples,
    ]
    x = np.concatenate([group.astype(dtype) for group in groups])
    x[np.abs(x) < info.tiny] = 0
    return x * rng.choice(np.array([-1, 1], dtype), len(x))


def arguments(name, dtype, count, seed):
    rng, special = np.random.default_rng(seed), edges(dtype)
    x = samples(dtype, count, rng)
    if name not in BINARY:
        return [np.concatenate([special, x])]
    y = rng.permutation(samples(dtype, count, rng))
    if name == "pow":  # half of the results are spread over the finite range
        y[::2] = (rng.uniform(-1, 1, len(x)) * np.log(np.finfo(dtype).max) / np.log(np.abs(x)))[::2]
        y[::6] = np.round(y[::6])
        y[np.abs(y) < np.finfo(dtype).tiny] = 0
    pairs = np.meshgrid(special, special)
    return [np.concatenate([grid.ravel(), rest]) for grid, rest in zip(pairs, (x, y))]


def errors(got, exact):
    """In units of the last place. A wrong NaN, infinity or sign counts as infinitely wrong."""
    info, rounded = np.finfo(got.dtype), exact.astype(got.dtype)
    ulp = np.ldexp(np.ones_like(exact), np.frexp(exact)[1] - info.nmant - 1)
    error = np.nan_to_num(np.abs(got - exact) / ulp, nan=np.inf)
    is_flushed = (np.abs(exact) < 1.5 * info.tiny) & (got == 0)
    error[(got == rounded) & ~np.isfinite(got) | is_flushed] = 0
    error[(np.signbit(got) != np.signbit(exact)) | (exact == 0) & (got != 0)] = np.inf
    error[np.isnan(got) & np.isnan(exact)] = 0
    return error


def compiled(name, element, lanes, triple=None):
    def formula(b, values):
        return FUNCTIONS[name][0](*(Number(b, value) for value in values)).value

    return Loops(triple).add(formula, [element] * (1 + (name in BINARY)), element, lanes)


def worst_error(name, element, run, count, seed=0):
    with np.errstate(all="ignore"):
        xs = arguments(name, element.dtype.type, count, seed)
        error = errors(run(*xs), FUNCTIONS[name][1](*(x.astype(WIDER[element]) for x in xs)))
    return float(error.max()), [float(x[error.argmax()]) for x in xs]


@pytest.mark.parametrize("element", WIDER, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_the_documented_bound(name, element):
    if np.finfo(WIDER[element]).nmant <= np.finfo(element.dtype).nmant:
        pytest.skip("this platform has no float wider than f64")
    error, where = worst_error(name, element, compiled(name, element, 512 // element.bits), 4000)
    assert error <= documented_bound(name, element), where


@pytest.mark.parametrize("element", WIDER, ids=str)
def test_exact_results_are_exact(element):
    def array(values):
        return np.array(values, element.dtype).ravel()

    for name, x, want in [
        ("exp", 0, 1),
        ("cos", 0, 1),
        ("cosh", 0, 1),
        ("logistic", 0, 0.5),
        ("tanh", 25, 1),
    ]:
        assert compiled(name, element, 4)(array(x)) == want
    base, exponent = map(array, np.meshgrid(range(-10, 11), range(8)))
    assert np.array_equal(
        compiled("pow", element, 4)(base, exponent), base.astype(int) ** exponent.astype(int)
    )
    whole = array(range(-200, 200))
    assert np.array_equal(compiled("cbrt", element, 4)(whole * whole * whole), whole)


@pytest.mark.parametrize("name", ["exp", "tanh", "log1p", "rsqrt", "sin", "pow"])
def test_results_do_not_depend_on_the_lanes(name):
    with np.errstate(all="ignore"):
        xs = arguments(name, np.float32, 100, 0)
    first, *others = (compiled(name, hlo.F32, lanes)(*xs) for lanes in (1, 7, 16, 35))
    assert all(np.array_equal(first, other, equal_nan=True) for other in others)


def test_rsqrt_without_an_estimate_instruction():
    run = compiled("rsqrt", hlo.F32, 8, BASELINE)
    assert worst_error("rsqrt", hlo.F32, run, 4000)[0] <= documented_bound("rsqrt", hlo.F32)


@pytest.mark.parametrize("element", WIDER, ids=str)
def test_bounded_functions_stay_within_one(element):
    near = np.linspace(-4, 4, 20_001) * np.sqrt(np.finfo(element.dtype).eps)
    x = np.concatenate([near, near + np.pi / 2, near + np.pi, np.linspace(3, 40, 20_001)])
    for name in ("sin", "cos", "tanh", "erf", "logistic"):
        assert abs(compiled(name, element, 8)(x.astype(element.dtype))).max() == 1


def test_the_hardest_argument_to_reduce():
    x = 6381956970095103 * 2**797
    distance = abs(x % PI - PI / 2)
    assert distance < 5e-19
    got = compiled("cos", hlo.F64, 1)(np.array([float(x)]))
    np.testing.assert_allclose(abs(got), float(distance), rtol=4e-16)


if __name__ == "__main__":
    for name in sys.argv[2:] or FUNCTIONS:
        for element in WIDER:
            run = compiled(name, element, 512 // element.bits)
            error, where = max(
                worst_error(name, element, run, 20_000, seed) for seed in range(int(sys.argv[1]))
            )
            print(f"{name:9}{element!s:5}{error:6.2f} at {where}")
