"""The kernel for running reductions."""

import numpy as np
import pytest
from helpers import assert_close
from lanes import kernel_runner

from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.compare import random_arguments
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.formats.reader import read
from xdsl_hlo.lowering.cpu.prefix import emit_prefix

TARGETS = [Target(1, 64, 32), Target(2, 32, 16), Target(3, 16, 32)]

# Associative, but not commutative.
FIRST_NONZERO = "zero = s32[] constant(0)\nset = compare(a, zero), direction=NE\nROOT r = select(set, a, b)"


def prefix_module(shape, dim, combiner="ROOT r = add(a, b)", reverse=False):
    e = shape.element
    module = hlo.only_module(
        read(f"""HloModule m
        combine {{ a = {e}[] parameter(0)  b = {e}[] parameter(1)  {combiner} }}
        ENTRY main {{ x = {shape} parameter(0)  init = {e}[] parameter(1) }}""")
    )
    build = hlo.Builder(module, module.entry)
    build.finish(
        build(
            hlo.PrefixReduceOp, *module.entry.parameters, dimension=dim, reverse=reverse, to_apply="combine"
        )
    )
    return module


def check(module, target, *arrays):
    op = module.entry.root
    arrays = arrays or random_arguments([x.shape for x in op.inputs])
    assert_close(kernel_runner(emit_prefix, op, target)(*arrays)[0], evaluate(module, *arrays))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("dims", "dim"),
    [((4, 1), 1), ((7, 3), 1), ((2, 17), 1), ((2500,), 0), ((70, 3), 0), ((3, 5, 141), 1), ((40, 64), 0)],
    ids=str,
)
def test_sums(dims, dim, reverse):
    check(prefix_module(hlo.Shape(hlo.F32, dims), dim, reverse=reverse), TARGETS[(sum(dims) + reverse) % 3])


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize(
    ("element", "opcode"),
    [
        (hlo.F32, "maximum"),
        (hlo.F64, "multiply"),
        (hlo.BF16, "add"),
        (hlo.C64, "add"),
        (hlo.C128, "multiply"),
        (hlo.S4, "add"),
        (hlo.U8, "minimum"),
        (hlo.PRED, "xor"),
    ],
    ids=str,
)
def test_types_and_combiners(element, opcode, dim):
    check(prefix_module(hlo.Shape(element, (19, 37)), dim, f"ROOT r = {opcode}(a, b)"), TARGETS[dim])


@pytest.mark.parametrize("dim", [0, 1])
def test_the_order_of_operands_is_kept(dim):
    rng = np.random.default_rng(0)
    x = (rng.integers(1, 99, (37, 37)) * (rng.random((37, 37)) < 0.2)).astype(np.int32)
    for reverse in (False, True):
        check(
            prefix_module(hlo.Shape(hlo.S32, x.shape), dim, FIRST_NONZERO, reverse),
            TARGETS[0],
            x,
            np.int32(0),
        )


@pytest.mark.parametrize("dims", [(2_000_000,), (1_000_000, 2)], ids=str)
def test_long_sums_stay_accurate(dims):
    x = np.random.default_rng(0).random(dims, np.float32)
    op = prefix_module(hlo.Shape(hlo.F32, dims), 0).entry.root
    (got,) = kernel_runner(emit_prefix, op, TARGETS[0])(x, np.float32(0))
    np.testing.assert_allclose(got, np.cumsum(x, 0, np.float64), rtol=2e-6)
