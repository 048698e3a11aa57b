"""The sort and top-k kernels against the evaluator, bit for bit, for each vector width."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import hlo_of, parse
from lanes import kernel_runner

from xdsl_hlo.analysis.sorting import sort_keys
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.elements import rounded
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.lowering.cpu.sort import emit_sort, emit_topk

TARGETS = [Target(1, 64, 32), Target(2, 32, 16), Target(3, 16, 32)]
REAL = [element for element in hlo.ELEMENTS.values() if element.kind not in ("complex", "token")]

LESS = "ROOT r = pred[] compare(a0, b0), direction=LT"
GREATER = "ROOT r = pred[] compare(a0, b0), direction=GT"


def as_in_jax(element):
    """JAX's order, in which the zeros are equal and so are all NaNs."""
    key = """
      is_zero_{x} = pred[] compare({x}0, zero), direction=EQ
      is_nan_{x} = pred[] compare({x}0, {x}0), direction=NE
      number_{x} = {e}[] select(is_zero_{x}, zero, {x}0)
      key_{x} = {e}[] select(is_nan_{x}, quiet, number_{x})"""
    return (
        f"zero = {element}[] constant(0)\nquiet = {element}[] constant(nan)"
        + "".join(key.format(x=x, e=element) for x in "ab")
        + "\nROOT r = pred[] compare(key_a, key_b), direction=LT, type=TOTALORDER"
    )


def sort_module(dims, elements, comparator):
    numbered, shape = list(enumerate(elements)), ",".join(map(str, dims))
    pairs = (f"a{i} = {e}[] parameter({2 * i})\nb{i} = {e}[] parameter({2 * i + 1})" for i, e in numbered)
    parameters = (f"x{i} = {e}[{shape}] parameter({i})" for i, e in numbered)
    operands = ", ".join(f"x{i}" for i, _ in numbered)
    root = f"ROOT y = sort({operands}), dimensions={{{len(dims) - 1}}}, is_stable=true, to_apply=less"
    lines = ["HloModule m", "less {", *pairs, comparator, "}", "ENTRY main {", *parameters, root, "}"]
    return parse("\n".join(lines))


def topk_module(dims, element, k, largest=True):
    x = f"x = {element}[{','.join(map(str, dims))}] parameter(0)"
    return parse(
        f"HloModule m\nENTRY main {{\n{x}\nROOT y = topk(x), k={k}, largest={str(largest).lower()}\n}}"
    )


def values(shape, style, rng):
    element = shape.element
    if element is hlo.PRED:
        return rng.random(shape.dims) < 0.5
    if element.is_integer:
        x = rng.integers(0, 2**64, shape.dims, np.uint64)
        return rounded(
            rng.choice(np.array([0, 1, 2**31, 2**32, 2**63 - 1, 2**64 - 1], np.uint64), shape.dims)
            if style == "ties"
            else x,
            element,
        )
    x = rng.standard_normal(shape.dims) * 10
    if style == "ties":
        x = np.round(x / 10)
    if style == "special":
        special = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf], shape.dims)
        x = np.where(rng.random(shape.dims) < 0.2, special, x)
    return (np.sort(x) if style == "sorted" else x).astype(element.dtype)


def check(module, target, styles=("random", "ties", "special", "sorted")):
    op, rng = module.entry.root, np.random.default_rng(0)
    run = kernel_runner(emit_sort if isinstance(op, hlo.SortOp) else emit_topk, op, target)
    for style in styles:
        arrays = [values(x.shape, style, rng) for x in op.inputs]
        want = evaluate(module, *arrays)
        for got, leaf in zip(run(*arrays), want if isinstance(want, tuple) else [want], strict=True):
            assert got.tobytes() == leaf.tobytes(), style


def in_turn(*cases):
    """Give the cases one target each."""
    return pytest.mark.parametrize(("case", "target"), list(zip(cases, itertools.cycle(TARGETS))), ids=str)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: str(target.vector_bytes))
@pytest.mark.parametrize("dims", [(5, 1), (300, 3), (37, 13), (9, 32), (3, 33), (2, 200), (1, 5001)], ids=str)
def test_lengths(dims, target):
    check(sort_module(dims, [hlo.F32], as_in_jax(hlo.F32)), target)


@in_turn(*REAL)
def test_key_types(case, target):
    order = as_in_jax(case) if case.kind == "float" else LESS
    check(sort_module((3, 150), [case], order), target)
    check(sort_module((20, 6), [case, hlo.S32], order.replace("=LT", "=GT")), target)


@in_turn(hlo.F32, hlo.U32, hlo.F64, hlo.U8)
def test_descending_in_total_order(case, target):
    check(sort_module((3, 77), [case], GREATER + ", type=TOTALORDER" * (case.kind == "float")), target)


@in_turn(LESS, GREATER, "ROOT r = pred[] compare(b0, a0), direction=LT")
def test_plain_float_comparisons(case, target):
    check(sort_module((2, 3, 90), [hlo.F32, hlo.C128, hlo.PRED], case), target, ["random", "ties"])


LEXICOGRAPHIC = """
  less = pred[] compare(a0, b0), direction=LT
  same = pred[] compare(a0, b0), direction=EQ
  rest = pred[] compare(a1, b1), direction=GT
  tied = pred[] and(same, rest)
  ROOT r = pred[] or(less, tied)"""
BY_SIZE = "x = abs(a0)\ny = abs(b0)\nROOT r = pred[] compare(x, y), direction=LT"
BY_SUM = "x = add(a0, a1)\ny = add(b0, b1)\nROOT r = pred[] compare(x, y), direction=LT"
BY_DIFFERENCE = (
    "d = subtract(a0, b0)\nzero = f32[] constant(0)\nROOT r = pred[] compare(d, zero), direction=LT"
)
LOPSIDED = "x = abs(a0)\nROOT r = pred[] compare(x, b0), direction=LT"


@pytest.mark.parametrize("dims", [(50, 5), (2, 700)], ids=str)
@pytest.mark.parametrize(
    ("elements", "comparator", "keys"),
    [
        ([hlo.S8, hlo.S64, hlo.F32], LEXICOGRAPHIC, 2),
        ([hlo.F32], BY_SIZE, 1),
        ([hlo.S32, hlo.S32], BY_SUM, 1),
        ([hlo.F32, hlo.U16], BY_DIFFERENCE, 0),
    ],
    ids=["lexicographic", "by size", "by sum", "by difference"],
)
def test_comparators(elements, comparator, keys, dims):
    module = sort_module(dims, elements, comparator)
    assert len(sort_keys(module.entry.root)) == keys
    check(module, TARGETS[dims[0] % 3], ["random", "ties"])


@pytest.mark.parametrize(
    "comparator", [LOPSIDED, LESS, LESS.replace("LT", "NE"), "ROOT r = pred[] constant(true)"]
)
def test_any_comparator_gives_a_permutation(comparator):
    op = sort_module((2, 101), [hlo.F32, hlo.S32], comparator).entry.root
    x = values(op.inputs[0].shape, "special", np.random.default_rng(0))
    got, order = kernel_runner(emit_sort, op, TARGETS[0])(x, np.arange(101))
    assert (np.sort(order) == np.arange(101)).all()
    assert got.tobytes() == np.take_along_axis(x, order, -1).tobytes()


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(
    ("function", "keys"), [(jnp.sort, 1), (jnp.argsort, 1), (lambda x: jax.lax.sort((x, -x), num_keys=2), 2)]
)
def test_the_comparators_of_jax_are_recognised(function, keys, optimized):
    module = parse(hlo_of(function, np.zeros(9, np.float32), optimized=optimized))
    (op,) = (op for op in module.walk() if isinstance(op, hlo.SortOp))
    assert len(sort_keys(op)) == keys


@in_turn((40, 8, 2), (3, 1, 1), (3, 100, 100), (2, 1003, 1), (4, 2048, 8), (2, 131, 16), (2, 3000, 200))
def test_top_k(case, target):
    check(topk_module(case[:2], hlo.F32, case[2]), target)


@in_turn(hlo.F64, hlo.BF16, hlo.U64, hlo.S8, hlo.PRED, hlo.U32)
def test_top_k_of_other_types(case, target):
    check(topk_module((2, 517), case, 5, largest=case.bits != 64), target)
