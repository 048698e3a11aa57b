"""A seeded slice of tests/fuzz.py, proof that it notices faults, and the faults that it has found."""

import ctypes
import time

import fuzz
import numpy as np
import pytest
from fuzz_cases import Case, shrunk
from guards import guarded
from helpers import check_pass, parse

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.fusion.fuse import Fuse
from xdsl_hlo.passes.fusion.windows import LowerContractions


def test_a_slice(capsys):
    options = ["--modules", "60", "--texts", "400", "--shrink", "5", "--jobs", "1"]
    assert fuzz.main(options) == 0, capsys.readouterr().out


def misbehave(how):
    yield how
    if how == "overrun":
        memory = guarded(100)
        ctypes.string_at(memory.ctypes.data, 101)
    time.sleep(60 * (how == "sleep"))


def test_a_crash_or_a_hang_costs_one_case():
    child = fuzz.Child(patience=1)
    assert child.failure(misbehave, "overrun") == ("overrun", "SIGSEGV", "")
    assert child.failure(misbehave, "sleep") == ("sleep", "hang", "")


def test_shrinking_leaves_the_culprit():
    module = parse("""e {
      x = f32[4] parameter(0) y = f32[4] parameter(1)
      a = add(x, y) b = negate(a) c = sine(b) d = multiply(c, x) e = tanh(y)
      ROOT t = tuple(e, d, a) }""")
    case = Case(0, str(module), [np.ones(4, np.float32)] * 2, [{}] * 3, False)
    small = shrunk(case, lambda case: "sine" in case.text)
    assert [op.opcode() for op in parse(small.text).entry.instructions] == ["parameter", "sine", "tuple"]
    assert small.arguments[0].tolist() == [-2] * 4


@pytest.mark.parametrize(
    "body",
    [
        "x = f32[] parameter(0) t = transpose(x), dimensions={} ROOT y = negate(t)",
        "x = f32[99] parameter(0) r = s32[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        "x = s32[0,2] parameter(0) r = reduce(negate(x), s32[] constant(0)), dimensions={1}, to_apply=sum",
        "r = reduce-window(s32[4] parameter(0), s32[] constant(5)), window={size=3 pad=2_2}, to_apply=sum",
        "r = reduce-window(s32[1] parameter(0), s32[] constant(0)), window={size=1 pad=-1_-1}, to_apply=sum",
    ],
)
@pytest.mark.parametrize("pass_", [Fuse(), LowerContractions()], ids=str)
def test_a_late_pass_takes_what_earlier_ones_would_have_removed(pass_, body):
    check_pass(f"sum {{ a = s32[] parameter(0) b = s32[] parameter(1) c = add(a, b) }} e {{ {body} }}", pass_)


def test_a_gpu_takes_tile_loops_that_were_made_for_threads():
    b, vector = hlo.Builder.new_module(), hlo.Shape(hlo.S32, (4,))
    body = b.subcomputation(
        "tile", lambda b, _, total, x: [b(hlo.AddOp, total, x)], hlo.Shape(hlo.S32), vector, vector
    )
    inputs = b.full(vector, 0), b.parameter(0, vector)
    b.finish(b(hlo.TileLoopOp, *inputs, body=body, trips=4, combiners=["add"], threads=2))
    assert xdsl_hlo.compile(b.module, "cuda-sim")(np.arange(4, dtype=np.int32))[0].tolist() == [0, 4, 8, 12]
