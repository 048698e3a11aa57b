"""HLO to linalg and back, and linalg as other compilers write it."""

import math

import numpy as np
import pytest
import test_ops_control
import test_ops_elementwise
import test_ops_indexed
import test_ops_linear
import test_ops_movement
import test_ops_reductions
from helpers import arguments_for, assert_close, check_pass, hlo_of, parse
from op_cases import Cases
from xdsl.context import Context
from xdsl.dialects import arith, builtin, get_all_dialects
from xdsl.dialects import math as math_dialect
from xdsl.interpreter import Interpreter, InterpreterFunctions, impl, register_impls
from xdsl.interpreters import register_implementations
from xdsl.interpreters.math import MathFunctions
from xdsl.interpreters.shaped_array import ShapedArray
from xdsl.interpreters.utils.ptr import TypedPtr
from xdsl.parser import Parser

import xdsl_hlo
from xdsl_hlo.dialects import hlo
from xdsl_hlo.passes.expand.expand import Expand
from xdsl_hlo.passes.fusion.windows import LowerContractions
from xdsl_hlo.passes.interop.from_linalg import FromLinalg
from xdsl_hlo.passes.interop.to_linalg import ToLinalg, to_linalg
from xdsl_hlo.passes.pipelines import CpuPipeline


def stock_parse(text):
    context = Context()
    for name, load in get_all_dialects().items():
        context.register_dialect(name, load)
    module = Parser(context, text).parse_module()
    module.verify()
    return module


def lowered(module):
    """The module in linalg, after a trip through xDSL's own printer and parser."""
    outer = builtin.ModuleOp([module.clone()])
    ToLinalg().apply(Context(), outer)
    return stock_parse(str(outer))


def raised(outer):
    FromLinalg().apply(Context(), outer)
    outer.verify()
    return hlo.only_module(outer)


def count(module, kind):
    return sum(isinstance(op, kind) for op in module.walk())


def workload(name):
    """The benchmarks of these names, small."""
    import jax
    import jax.numpy as jnp

    def mlp_loss(layers, x, y):
        for w, b in layers:
            x = x + 0.3 * jnp.tanh(x @ w + b)
        return ((x - y) ** 2).mean()

    def attention(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 2
        scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), scores, -jnp.inf)
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)

    def ones(*dims):
        return np.ones(dims, np.float32)

    function, *arguments = {
        "mlp_train": (jax.value_and_grad(mlp_loss), [(ones(4, 4), ones(4))] * 2, ones(5, 4), ones(5, 4)),
        "attention": (attention, *[ones(1, 9, 2, 4)] * 3),
        "softmax": (jax.nn.softmax, ones(3, 7)),
    }[name]
    return parse(hlo_of(function, *arguments))


@pytest.mark.parametrize("name", ["mlp_train", "attention", "softmax"])
def test_workloads_there_and_back(name):
    module = workload(name)
    arguments, back = arguments_for(module), raised(lowered(module))
    want = xdsl_hlo.evaluate(module, *arguments)
    assert count(back, hlo.DotOp) == count(module, hlo.DotOp)
    assert_close(xdsl_hlo.compile(back)(*arguments), want)
    CpuPipeline().run(module)  # fusions and a schedule
    assert_close(xdsl_hlo.evaluate(raised(lowered(module)), *arguments), want)


def test_tile_loops():
    b = hlo.Builder.new_module()
    x = b.parameter(0, hlo.Shape(hlo.F32, (512, 8)))
    b.finish(b.reduce(b(hlo.TanhOp, b.dot(x, x, ([1], [1]))), [1]))
    arguments = arguments_for(b.module)
    want = xdsl_hlo.evaluate(b.module, *arguments)
    CpuPipeline(memory_limit="400KiB", threads=1).run(b.module)
    assert count(b.module, hlo.TileLoopOp)
    assert_close(xdsl_hlo.evaluate(raised(lowered(b.module)), *arguments), want)


def test_convolutions_lower_as_windows():
    import jax

    x, kernel = np.ones((2, 3, 7, 6), np.float32), np.ones((4, 3, 3, 2), np.float32)
    text = hlo_of(lambda x, kernel: jax.lax.conv(x, kernel, (2, 1), "SAME"), x, kernel)
    back = raised(lowered(check_pass(text, [Expand(), LowerContractions()])))
    arguments = arguments_for(back)
    assert_close(xdsl_hlo.compile(back)(*arguments), xdsl_hlo.evaluate(text, *arguments))


def is_core(op):
    """The docs list these exceptions."""
    if any(leaf.element.kind in ("complex", "token") for leaf in op.any_shape.leaves):
        return False
    if isinstance(op, hlo.PowerOp | hlo.RemainderOp):
        return op.shape.element.is_integer == isinstance(op, hlo.RemainderOp)
    if isinstance(op, hlo.BitcastConvertOp):
        return op.shape.dims == op.inputs[0].shape.dims
    if isinstance(op, hlo.MapOp):
        return not any(x.shape.dims for x in op.callees()[0].instructions)
    if isinstance(op, hlo.BitcastOp):
        return op.shape.element is op.inputs[0].shape.element
    return not isinstance(op, hlo.RealOp | hlo.ImagOp | hlo.ReducePrecisionOp)


FAMILIES = {
    test_ops_control: "conditional while_with_shuffled_state nested_control_flow calls_and_tuples",
    test_ops_elementwise: "integer_edges float_edges signs_of_zeros compare convert select_and_clamp map",
    test_ops_indexed: "gather",
    test_ops_linear: "dot dot_with_a_narrow_result",
    test_ops_movement: "each_move iota unfold bitcast_convert bitcast",
    test_ops_reductions: "reduce reduce_keeps_nans_and_infinities variadic_reduce",
}


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(getattr(file, f"test_{x}"), id=x)
        for file, names in FAMILIES.items()
        for x in names.split()
    ],
)
def test_ops_there_and_back(family, seed=0):
    c = Cases(seed)
    family.add_cases(c)
    core = set()
    for op in c.computation.instructions:
        if is_core(op) and core.issuperset(op.inputs):
            core.add(op)
    results = [result for result in c.results if result[0] in core]
    c.finish([leaf for leaf, *_ in results])
    for op in reversed(c.computation.instructions[:-1]):
        if op not in core:
            hlo.erase(op)
    arguments = [c.arguments[op.number.data] for op in c.computation.parameters]
    for number, op in enumerate(c.computation.parameters):
        op.set(number=number)
    got, want = (xdsl_hlo.evaluate(m, *arguments) for m in (raised(lowered(c.module)), c.module))
    assert results
    for x, y, (_, op, _, tolerance) in zip(got, want, results, strict=True):
        assert_close(x, y, where=f"{op.opcode()}{[x.any_shape for x in op.inputs]}", **tolerance)


@pytest.mark.parametrize("element", [hlo.F8E5M2, hlo.F16, hlo.BF16, hlo.F32, hlo.F64], ids=str)
def test_constants_survive_text(element):
    b = hlo.Builder.new_module()
    odd = [np.inf, -np.inf, np.nan, -0.0, 0.1, 1e-7, 123456792.0, 1e30]
    with np.errstate(over="ignore"):
        values = [*odd, [0.0, -0.0], odd, odd * 20, [-np.inf] * 3, [0.1, 999999.0, 1e-20], []]
        b.finish([b.constant(np.array(x).astype(element.dtype)) for x in values])
    for got, want in zip(
        xdsl_hlo.evaluate(raised(lowered(b.module))), xdsl_hlo.evaluate(b.module), strict=True
    ):
        assert (got.shape, got.tobytes()) == (want.shape, want.tobytes())


def test_signature_and_integer_constants_come_back():
    b = hlo.Builder.new_module()
    pair = b.parameter(0, hlo.TupleShape((hlo.Shape(hlo.U32, (2,)), hlo.Shape(hlo.PRED))))
    values = [([2**64 - 1, 1], hlo.U64), ([True, False], hlo.PRED), ([-8, 7], hlo.S4), ([15, 1], hlo.U4)]
    b.finish([pair, *(b.constant(*value) for value in values)])
    arguments = arguments_for(b.module)
    assert_close(*(xdsl_hlo.evaluate(m, *arguments) for m in (raised(lowered(b.module)), b.module)))


def test_a_refusal_leaves_the_module_alone():
    b = hlo.Builder.new_module()
    x = b.parameter(0, hlo.Shape(hlo.F32, (2,)))
    b.finish(b.call(lambda b, x: b(hlo.RemainderOp, x, x, name="rest"), x))
    before = str(b.module)
    with pytest.raises(hlo.HloError, match="cannot lower remainder %rest"):
        to_linalg(b.module)
    assert str(b.module) == before


# xDSL's interpreter as a second opinion on what we emit


@register_impls
class Missing(InterpreterFunctions):
    """The few things that the programs below need and the interpreter lacks."""

    @impl(arith.DivfOp)
    def divide(self, interpreter, op, args):
        return (builtin.FloatAttr(args[0].value.data / args[1].value.data, op.result.type),)

    @impl(math_dialect.TanhOp)
    def tanh(self, interpreter, op, args):
        return (builtin.FloatAttr(math.tanh(args[0].value.data), op.result.type),)

    @impl(arith.ConstantOp)
    def constant(self, interpreter, op, args):
        if not isinstance(type := op.result.type, builtin.TensorType):
            return (interpreter.value_for_attribute(op.value, type),)
        return (
            ShapedArray(TypedPtr.new(op.value.get_values(), xtype=type.element_type), list(type.get_shape())),
        )


def interpreted(module, arguments):
    outer = lowered(module)
    interpreter = Interpreter(outer)
    register_implementations(interpreter, Context())
    interpreter.register_implementations(MathFunctions())
    interpreter.register_implementations(Missing(), override=True)
    arrays = [
        ShapedArray(TypedPtr.new(x.ravel().tolist(), xtype=hlo.element_of(x.dtype).type), list(x.shape))
        for x in arguments
    ]
    results = interpreter.call_op(module.id, tuple(arrays))
    leaves = module.entry.root.any_shape.leaves
    return [np.array(x.data, leaf.element.dtype).reshape(leaf.dims) for x, leaf in zip(results, leaves)]


def control_and_moves():
    b = hlo.Builder.new_module()
    x, y = b.parameter(0, hlo.Shape(hlo.F32, (2, 3, 4))), b.parameter(1, hlo.Shape(hlo.F32, (4, 2, 5)))
    product = b.dot(b(hlo.ReverseOp, x, dimensions=[2]), y, ([2], [0]), ([0], [1]))

    def step(b, i, x):
        early = b.compare(i, "LT", b.constant(2, hlo.S32))
        sides = [lambda b, x: b(hlo.TanhOp, x), lambda b, x: b.call(lambda b, x: b(hlo.MultiplyOp, x, x), x)]
        return b(hlo.AddOp, i, b.constant(1, hlo.S32)), b.conditional(early, sides, x)

    _, z = b.while_loop(
        lambda b, i, x: b.compare(i, "LT", b.constant(3, hlo.S32)), step, b.constant(0, hlo.S32), product
    )
    windows = b(hlo.UnfoldOp, b.reshape(x, [24]), window=[hlo.WindowDim(3, 4, window_dilation=2)])
    b.finish([b.transpose(z, [1, 2, 0]), b.reduce(z, [0, 2], hlo.MinimumOp), windows])
    return b.module


@pytest.mark.parametrize("name", ["mlp_train", "softmax", "control_and_moves"])
def test_xdsl_interpreter_agrees(name):
    module = control_and_moves() if name == "control_and_moves" else workload(name)
    arguments = arguments_for(module)
    want = xdsl_hlo.evaluate(module, *arguments)
    assert_close(interpreted(module, arguments), want if isinstance(want, tuple) else [want])
