"""The evaluator's interface. tests/test_ops_*.py check what each op computes."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, parse

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.arguments import flatten_arguments, unflatten
from xdsl_hlo.evaluator.compare import mismatch, random_arguments
from xdsl_hlo.evaluator.interpreter import evaluate, evaluate_op
from xdsl_hlo.evaluator.semantics import SEMANTICS

f32 = np.float32
VECTOR = hlo.Shape(hlo.F32, (2,))
NESTED = hlo.TupleShape((VECTOR, hlo.TupleShape((hlo.Shape(hlo.S8), hlo.Shape(hlo.TOKEN)))))


def entry(body):
    return parse(f"HloModule m\nENTRY main {{\n{body}\n}}")


def test_every_op_has_semantics():
    assert set(hlo.OPCODES.values()) - set(SEMANTICS) == {hlo.ParameterOp, hlo.OpaqueOp}


def test_results_are_contiguous_and_their_own():
    module = entry("""
        x = f32[2,3] parameter(0)
        t = f32[3,2] transpose(x), dimensions={1,0}
        c = f32[] constant(1)
        ROOT r = (f32[2,3], f32[2,3], f32[3,2], f32[]) tuple(x, x, t, c)""")
    x = np.ones((2, 3), f32)
    results = evaluate(module, x)
    for number, result in enumerate(results):
        assert type(result) is np.ndarray and result.flags.c_contiguous and result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in (x, *results[:number]))


def test_dead_values_are_freed():
    chain = "\n".join(f"x{i + 1} = f32[250000] negate(x{i})" for i in range(50))
    module, x = entry(f"x0 = f32[250000] parameter(0)\n{chain}"), np.ones(250_000, f32)
    tracemalloc.start()
    evaluate(module, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_the_schedule_gives_the_order():
    module = entry(
        """
        a = f32[] custom-call(), custom_call_target="count"
        b = f32[] custom-call(), custom_call_target="count"
        ROOT r = (f32[], f32[]) tuple(a, b)""",
    )
    module.schedule = hlo.ScheduleAttr((("main", ("b", "a", "r")),))
    counter = iter(f32([1, 2]))
    assert evaluate(module, custom_calls={"count": lambda: next(counter)}) == (2, 1)


FEEDS = """
    t = token[] after-all()
    i = (f32[2], token[]) infeed(t)
    x = f32[2] get-tuple-element(i), index=0
    u = token[] get-tuple-element(i), index=1
    y = f32[2] negate(x)
    ROOT o = token[] outfeed(y, u), outfeed_shape=f32[2]"""


def test_infeed_and_outfeed():
    sent = []
    evaluate(entry(FEEDS), infeed=[f32([1, 2])], outfeed=sent.append)
    assert_close(sent, [f32([-1, -2])])
    with pytest.raises(hlo.HloError, match="infeed %i: there are no more values"):
        evaluate(entry(FEEDS))
    with pytest.raises(hlo.HloError, match=r"infeed %i must be f32\[2\], but got f32\[3\]"):
        evaluate(entry(FEEDS), infeed=[f32([1, 2, 3])])


def test_errors_are_short():
    with pytest.raises(hlo.HloError, match="constant %c is elided") as error:
        evaluate(entry("ROOT c = f32[100] constant({...})"))
    assert "\n" not in str(error.value) and not hasattr(error.value, "__notes__")
    with pytest.raises(hlo.HloError, match="%b: out of memory"):
        evaluate(entry("c = f64[] constant(1)\nROOT b = f64[16777216,16777216] broadcast(c), dimensions={}"))


def test_an_exception_in_a_custom_call_reaches_the_caller():
    module = entry('ROOT a = f32[] custom-call(), custom_call_target="fails"')
    with pytest.raises(ZeroDivisionError):
        evaluate(module, custom_calls={"fails": lambda: 1 / 0})


def test_evaluate_op():
    root = entry("x = s32[2] parameter(0)\nROOT q = s32[2] divide(x, x)").entry.root
    assert evaluate_op(root, [np.int32([-7, 7]), np.int32([2, 0])]).tolist() == [-3, -1]


def test_bitcast_follows_the_layouts():
    module = entry("x = s32[2,3]{0,1} parameter(0)\nROOT b = s32[6]{0} bitcast(x)")
    assert evaluate(module, [[0, 1, 2], [3, 4, 5]]).tolist() == [0, 3, 1, 4, 2, 5]


def test_arguments_are_copied_only_where_needed():
    plain, strided = np.ones(2, f32), np.arange(4, dtype=f32)[::2]
    unaligned = np.frombuffer(b"\0" + plain.tobytes(), f32, offset=1)
    arguments = [plain, strided, unaligned, plain.astype(">f4")]
    leaves = flatten_arguments([VECTOR] * 4, arguments)
    assert leaves[0] is plain
    for leaf, argument in zip(leaves, arguments):
        assert leaf.flags.c_contiguous and leaf.flags.aligned and leaf.dtype == f32
        assert (leaf == argument).all()


def test_python_values_take_the_parameters_type():
    vector, (byte, token) = unflatten(NESTED, flatten_arguments([NESTED], [([0.1, 2], (-3, None))]))
    assert_close((vector, byte), (f32([0.1, 2]), np.int8(-3)), scale=0)
    assert token.dtype == hlo.TOKEN.dtype


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        (VECTOR, [], "takes 1 argument, but got 0"),
        (VECTOR, [np.ones(2)], r"argument 0 must be f32\[2\], but got f64\[2\]"),
        (VECTOR, [np.ones(3, f32)], r"but got f32\[3\]"),
        (VECTOR, ["text"], r"must be f32\[2\]"),
        (VECTOR, [[1, [2]]], "is not an array"),
        (VECTOR, [[1, 1e300]], r"cannot hold 1e\+300"),
        (VECTOR, [[1, 1j]], "cannot hold 1j"),
        (hlo.Shape(hlo.U64), [-1], "cannot hold -1"),
        (hlo.Shape(hlo.S32), [1.5], r"cannot hold 1\.5"),
        (hlo.Shape(hlo.PRED), [2], "cannot hold 2"),
        (NESTED, [np.ones(2, f32)], "must be a tuple of 2"),
        (NESTED, [([1, 2], (300, None))], r"argument 0\[1\]\[0\] must be s8\[\], which cannot hold 300"),
    ],
)
def test_wrong_arguments(shape, arguments, message):
    with pytest.raises(hlo.HloError, match=message):
        flatten_arguments([shape], arguments)


def test_mismatch():
    want = f32([100, 0.001, np.nan, np.inf])
    assert mismatch(want + f32(1e-4), want) is None
    assert "at [1]" in mismatch(want + f32(1e-4), want, pointwise=True)
    assert "at [0]" in mismatch(want + f32(1e-4), want, scale=0)
    assert "result[1]" in mismatch((want, want + 1), (want, want))
    assert "2 of 4" in mismatch(f32([100, 0.001, 0, -np.inf]), want)
    assert "is f64[4], not f32[4]" in mismatch(want.astype(float), want)
    assert "not a tuple of 1" in mismatch(want, (want,))
    assert mismatch(np.int32([10**9 + 1]), np.int32([10**9]))
    assert mismatch(f32(0), f32(1e-40), scale=0) is None


def test_random_arguments_fit_and_repeat():
    shapes = [NESTED, *(hlo.Shape(element, (3,)) for element in (hlo.BF16, hlo.S4, hlo.PRED, hlo.C64))]
    assert flatten_arguments(shapes, random_arguments(shapes))[3].dtype == ml_dtypes.bfloat16
    assert mismatch(random_arguments(shapes, 1), random_arguments(shapes, 1), scale=0) is None
    assert mismatch(random_arguments(shapes, 1), random_arguments(shapes, 2))
