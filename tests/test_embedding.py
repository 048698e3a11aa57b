"""Living inside another compiler: stock xdsl-opt, foreign ops, the builder, and the example."""

import dataclasses
import random
import subprocess
import sys

import numpy as np
import pytest
from helpers import arguments_for, assert_close
from test_linalg import lowered, raised, stock_parse
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.transforms import get_all_passes

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.examples import tiny_compiler
from xdsl_hlo.formats.writer import write
from xdsl_hlo.passes.interop.functions import OpModel, peak_bytes, rematerialize, schedule
from xdsl_hlo.passes.pipelines import CpuPipeline
from xdsl_hlo.universe import UNIVERSE

VECTOR = hlo.Shape(hlo.F32, (4,))


def sample():
    """Control flow, a dead op, a repeated one, and fusions that differ only in an inner type."""
    b = hlo.Builder.new_module("sample")
    x, _ = b.parameter(0, VECTOR), b.parameter(1, VECTOR)
    b(hlo.NegateOp, x, name="dead")

    def step(b, i, x):
        is_first = b.compare(i, "EQ", b.constant(0, hlo.S32))
        x = b.conditional(is_first, [lambda b, x: b(hlo.TanhOp, x), lambda b, x: b(hlo.AddOp, x, x)], x)
        return b(hlo.AddOp, i, b.constant(1, hlo.S32)), x

    _, y = b.while_loop(
        lambda b, i, x: b.compare(i, "LT", b.constant(3, hlo.S32)), step, b.constant(0, hlo.S32), x
    )
    rounded = [
        b.fusion(lambda b, x, element=element: b.convert(b.convert(x, element), hlo.F32), x)
        for element in (hlo.F16, hlo.F64)
    ]
    b.finish([y, *rounded, b.call(lambda b, x, y: b.dot(x, y), b(hlo.AbsOp, x), b(hlo.AbsOp, x))])
    return b.module


def test_the_builder_makes_control_flow():
    x = np.float32([0.1, -0.7, 2, 3.3])
    want = 4 * np.tanh(x), x.astype(np.float16).astype(np.float32), x, x @ x
    assert_close(xdsl_hlo.compile(sample())(x, x), want)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b(hlo.AddOp, x, 1.0), "takes instructions, not 1.0"),
        (lambda b, x: b.call(lambda b, y: b(hlo.AddOp, x, y), x), "reads %x from outside"),
        (lambda b, x: b.call(lambda b, y: None, x), "must be an instruction or a list of them, not None"),
        (lambda b, x: b.while_loop(lambda b, x: x, lambda b, x: [x], x), r"must take .* to pred\[\]"),
        (lambda b, x: b.conditional(b.constant(True), [lambda b, x: x, lambda b, x: [x]], x), "must take"),
        (lambda b, x: b.items(x), "not a tuple"),
    ],
)
def test_the_builder_explains_mistakes(build, message):
    b = hlo.Builder.new_module()
    with pytest.raises(hlo.HloError, match=message):
        build(b, b.parameter(0, VECTOR, "x"))


def test_stock_xdsl_opt(tmp_path):
    (path := tmp_path / "sample.hlo").write_text(write(builtin.ModuleOp([sample()])))
    passes = "cse,hlo-inline,hlo-to-linalg,canonicalize,cse,dce,hlo-from-linalg,hlo-simplify"
    command = [sys.executable, "-m", "xdsl.tools.xdsl_opt", path, "-p", passes, "-t", "hlo"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    arguments = arguments_for(sample())
    assert_close(xdsl_hlo.evaluate(text, *arguments), xdsl_hlo.evaluate(sample(), *arguments))


@pytest.mark.parametrize("name", ["cse", "dce", "canonicalize"])
@pytest.mark.parametrize("stage", ["plain", "scheduled", "compiled"])
def test_stock_passes_keep_the_meaning(name, stage):
    outer = builtin.ModuleOp([module := sample()])
    arguments = arguments_for(module)
    if stage != "plain":
        (CpuPipeline() if stage == "compiled" else UNIVERSE.all_passes["hlo-memory-scheduler"]()()).run(
            module
        )
    want = xdsl_hlo.evaluate(outer, *arguments)
    get_all_passes()[name]()().apply(Context(), outer)
    assert any(op.id == "dead" for op in module.entry.instructions) == (stage == "scheduled")
    assert_close(xdsl_hlo.evaluate(outer, *arguments), want, scale=0)


# Stock passes would change all of it: there is dead code, a repeated op, and something to fold.
FOREIGN = """
func.func private @unused()
func.func @scalars(%x: i32) -> i32 {
  %zero = arith.constant 0 : i32
  %a = arith.addi %x, %zero : i32
  %b = arith.addi %x, %zero : i32
  func.return %b : i32
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "test.op"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  func.return %y : tensor<4xf32>
}
%dead = arith.constant dense<1.0> : tensor<4xf32>
"""
AFTER_THE_PIPELINE = ("buffers", "live-ranges", "copies", "hlo-rematerialization")


@pytest.mark.parametrize("name", sorted(UNIVERSE.all_passes))
def test_every_pass_leaves_foreign_ops_alone(name):
    outer, module = stock_parse(FOREIGN), sample()
    foreign = list(outer.ops)
    before = list(map(str, foreign))
    outer.body.block.insert_op_after(module, foreign[1])
    if name.endswith(AFTER_THE_PIPELINE):
        CpuPipeline().run(module)
    kind = UNIVERSE.all_passes[name]()
    has_limit = any(field.name == "memory_limit" for field in dataclasses.fields(kind))
    kind(**{"memory_limit": "1MiB"} if has_limit else {}).apply(Context(), outer)
    outer.verify()
    assert [op for op in outer.ops if op in foreign] == foreign
    assert list(map(str, foreign)) == before


def test_the_example_compiler():
    classify = xdsl_hlo.compile(tiny_compiler.front_end(tiny_compiler.PROGRAM), memory_limit="4MiB")
    rng = np.random.default_rng(0)
    x, w1, w2 = (rng.standard_normal(dims, np.float32) / 8 for dims in ((8192, 64), (64, 512), (512, 10)))
    powers = np.exp(np.maximum(x @ w1, 0) @ w2)
    assert_close(classify(x, w1, w2), powers / powers.sum(1, keepdims=True))
    assert classify.memory.peak_bytes <= 4 * 2**20


# The planners on a func.func


def training_like(seed):
    """A forward chain, then a backward one that reads it, partly from inside regions."""
    rng, b = random.Random(seed), hlo.Builder.new_module()
    forward = [b.parameter(0, hlo.Shape(hlo.F32, (256,)))]
    for _ in range(16):
        forward.append(b(hlo.SineOp, b(hlo.AddOp, forward[-1], rng.choice(forward[-2:]))))
    x = forward.pop()
    for kept in reversed(forward):
        if rng.random() < 0.3:
            sides = [lambda b, x, y, kind=kind: b(kind, x, y) for kind in (hlo.AddOp, hlo.SubtractOp)]
            x = b.conditional(b.constant(rng.random() < 0.5), sides, x, kept)
        else:
            x = b(hlo.SubtractOp, kept, x)
    b.finish(x)
    return b.module


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", [10 * 1024, 1])
def test_planning_a_function_keeps_its_results(seed, limit):
    module = training_like(seed)
    outer, arguments = lowered(module), arguments_for(module)
    (function,) = outer.ops
    before = peak_bytes(function)
    assert 16 * 1024 < schedule(function) <= before
    assert rematerialize(function, limit) <= 10 * 1024
    outer.verify()
    assert_close(*(xdsl_hlo.evaluate(m, *arguments) for m in (raised(outer), module)), scale=0)


def test_a_model_gives_sizes_and_effects():
    class Model(OpModel):
        def bytes(self, value):
            return value.type.bitwidth * 100

        def has_effects(self, op):
            return "once" in op.attributes

    text = """
    func.func @f() -> i1 {
      %a = "test.op"() {once} : () -> i64
      %b = "test.op"() : () -> i64
      %c = "test.op"(%a, %b) {once} : (i64, i64) -> i1
      %d = "test.op"(%c) : (i1) -> i64
      %e = "test.op"(%d) : (i64) -> i1
      %f = "test.op"(%a, %b, %e) : (i64, i64, i1) -> i1
      func.return %f : i1
    }"""
    (function,) = stock_parse(text).ops
    assert peak_bytes(function, Model()) == 19300
    assert rematerialize(function, 0, Model()) == 13000
    assert [op.results[0].name_hint for op in function.body.ops if op.results] == list("abcdebf")
