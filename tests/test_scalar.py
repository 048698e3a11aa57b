"""Every elementwise op on every type, natively, against the evaluator."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from helpers import parse
from lanes import BASELINE, Loops

from xdsl_hlo.dialects import hlo
from xdsl_hlo.evaluator.compare import mismatch
from xdsl_hlo.evaluator.elements import bits, precise, rounded
from xdsl_hlo.evaluator.interpreter import evaluate
from xdsl_hlo.lowering import scalar

ELEMENTS = [element for element in hlo.ELEMENTS.values() if element is not hlo.TOKEN]
FLOATS = [element for element in ELEMENTS if element.kind == "float"]
SPECIAL = (hlo.CompareOp, hlo.ConvertOp, hlo.ReducePrecisionOp, hlo.SelectOp, hlo.ComplexOp)
PLAIN = [kind for kind in hlo.OPCODES.values() if issubclass(kind, hlo.Elementwise) and kind not in SPECIAL]
LANES = (1, 16, 3, 8, 10, 2, 4)


def edge_values(element):
    if element is hlo.PRED:
        return np.array([False, True])
    if element.is_integer:
        info = ml_dtypes.iinfo(element.dtype)
        numbers = [0, 1, 2, 3, 7, -1, -2, element.bits - 1, element.bits, info.max, info.max - 1, info.min]
        return rounded(np.array([int(number) % 2**64 for number in numbers], np.uint64), element)
    if element.kind == "complex":
        parts = [0.0, -0.0, 0.5, -0.5, 1.5, -3, 1e-5]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], element.dtype)
    info = ml_dtypes.finfo(element.dtype)
    sizes = [
        0,
        2 * float(info.tiny),
        0.5,
        1,
        1.5,
        2.5,
        3,
        127.5,
        256,
        2.0**31,
        2.0**63,
        info.max,
        np.inf,
        np.nan,
    ]
    return np.array(sizes + [-size for size in sizes], np.float64).astype(element.dtype)


def random_values(element, count, rng):
    if element.kind == "complex":
        parts = rng.standard_normal(2 * count) * 2 ** rng.uniform(-4, 2, 2 * count)
        return parts.view(np.complex128).astype(element.dtype)
    if element.kind == "float":
        return (rng.standard_normal(count) * 2 ** rng.uniform(-8, 6, count)).astype(element.dtype)
    whole = rng.integers(0, 2**64, count, np.uint64) >> rng.integers(0, 64, count, np.uint64)
    return whole % 2 == 0 if element is hlo.PRED else rounded(whole, element)


def operands(*elements):
    """Each combination of edge values, and then random ones."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        grids = np.meshgrid(*map(edge_values, elements))
        return [np.concatenate([x.ravel(), random_values(e, 500, rng)]) for x, e in zip(grids, elements)]


def program(opcode, arrays, target=None, attributes=""):
    size = len(arrays[0])
    lines = [f"x{i} = {hlo.element_of(x.dtype)}[{size}] parameter({i})" for i, x in enumerate(arrays)]
    names = ", ".join(f"x{i}" for i in range(len(arrays)))
    lines.append(f"ROOT y = {f'{target}[{size}]' if target else ''} {opcode}({names}){attributes}")
    return parse("HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}")


def add_loop(loops, op, lanes):
    sources = [x.shape.element for x in op.inputs]
    return loops.add(lambda b, values: scalar.apply(b, op, values), sources, op.shape.element, lanes)


def disagreement(op, got, want):
    element = op.shape.element
    if element.kind == "complex" or (
        op.inputs[0].shape.element.kind == "complex" and element.kind == "float"
    ):
        got, want = precise(got), precise(want)
        size = abs(want)
        if isinstance(op, hlo.PowerOp):  # the error grows with the exponent
            size *= np.nan_to_num(1 + abs(np.log(size)), posinf=1)
        if isinstance(op, hlo.Atan2Op):  # a logarithm near 1, whose cut no signed zero decides
            size = np.maximum(size, 1)
            got = got + 2 * np.pi * np.round((want - got).real / (2 * np.pi))
        is_close = abs(got - want) <= 8 * np.finfo(element.dtype).eps * size
        wrong = np.flatnonzero(np.where(np.isfinite(want), ~is_close, np.isfinite(got)))
        return f"at {wrong[0]}: {got[wrong[0]]}, not {want[wrong[0]]}" if len(wrong) else None
    if element.kind == "float" and op.TRANSCENDENTAL:
        return mismatch(got, want, scale=0.05 if element.bits >= 32 else 1, pointwise=True)
    if element.kind == "float" and (np.signbit(got) != np.signbit(want))[~np.isnan(want)].any():
        return "a sign differs"
    return mismatch(got, want, scale=0)


def check(cases, lanes=LANES, triple=None):
    """Each case is the arguments of `program`. They share a module, and take turns with the lane counts."""
    loops, failures = Loops(triple), []
    modules = [program(*case) for case in cases]
    runs = [add_loop(loops, module.entry.root, n) for module, n in zip(modules, itertools.cycle(lanes))]
    for (opcode, arrays, *rest), module, run in zip(cases, modules, runs):
        with np.errstate(all="ignore"):
            if why := disagreement(module.entry.root, run(*arrays), evaluate(module, *arrays)):
                failures.append(f"{opcode} {arrays[0].dtype} {rest}: {why}")
    assert not failures, "\n".join(failures)


def plain_cases(element):
    arrays = {count: operands(*[element] * count) for count in (1, 2)}
    arrays[3] = [*arrays[2], np.roll(arrays[2][0], 5)]
    kinds = [kind for kind in PLAIN if element.kind in kind.KINDS]
    cases = [(kind.opcode(), arrays[len(kind.get_irdl_definition().operands)]) for kind in kinds]
    cases.append(("select", operands(hlo.PRED, element, element)))
    for order in ("", ", type=TOTALORDER")[: 1 + (element.kind == "float")]:
        for direction in ("EQ", "NE", "LT", "LE", "GT", "GE"):
            cases.append(("compare", arrays[2], None, f", direction={direction}{order}"))
    return cases + [("complex", arrays[2])] * (element in (hlo.F32, hlo.F64))


def conversion_cases(source):
    return [("convert", operands(source), target) for target in ELEMENTS]


@pytest.mark.parametrize("element", ELEMENTS, ids=str)
def test_every_op(element):
    turn = ELEMENTS.index(element) % len(LANES)
    check(plain_cases(element), LANES[turn:] + LANES[:turn])


@pytest.mark.parametrize("lanes", [1, 7, 64])
def test_lane_counts(lanes):
    check(plain_cases(hlo.F32) + plain_cases(hlo.S32), [lanes])


@pytest.mark.parametrize("source", ELEMENTS, ids=str)
def test_conversions(source):
    check(conversion_cases(source))


@pytest.mark.parametrize("element", [e for e in FLOATS if e.bits < 32], ids=str)
@pytest.mark.parametrize("triple", [None, BASELINE], ids=["host", "baseline"])
def test_narrow_floats_convert_exactly(element, triple):
    """Every number of the type, the midpoints between them, and the floats next to those."""
    every = np.arange(2**element.bits).astype(f"u{element.bytes}").view(element.dtype)
    with np.errstate(all="ignore"):
        numbers = np.unique(every.astype(np.float32))
        middle = numbers[1:] / 2 + numbers[:-1] / 2
        near = np.concatenate([numbers, middle, np.nextafter(middle, np.inf), np.nextafter(middle, -np.inf)])
    check([("convert", [every], hlo.F32), ("convert", [near], element)], [8], triple)


@pytest.mark.parametrize("element", [e for e in FLOATS if e.bits < 32], ids=str)
def test_f64_is_rounded_once(element):
    step = float(ml_dtypes.finfo(element.dtype).eps)
    x = 1 + step * np.array([0.5 + 1e-9, 0.5, 1.5 - 1e-9, 1.5])
    got = add_loop(Loops(), program("convert", [x], element).entry.root, 4)(x)
    assert precise(got).tolist() == [1 + step, 1, 1 + step, 1 + 2 * step]


@pytest.mark.parametrize("element", FLOATS, ids=str)
def test_reduce_precision(element):
    formats = [(5, 10), (8, 7), (4, 3), (2, 1), (1, 0), (11, 52), (8, 23), (3, 60), (20, 2)]
    attributes = [f", exponent_bits={exponent}, mantissa_bits={mantissa}" for exponent, mantissa in formats]
    check([("reduce-precision", operands(element), None, text) for text in attributes])


def test_bitcasts_keep_every_bit():
    for source, target in [(hlo.U32, hlo.F32), (hlo.F64, hlo.S64), (hlo.S16, hlo.BF16), (hlo.S4, hlo.U4)]:
        (x,) = operands(source)
        got = add_loop(Loops(), program("bitcast-convert", [x], target).entry.root, 4)(x)
        assert np.array_equal(bits(got), bits(x))


@pytest.mark.parametrize("element", [hlo.C64, hlo.C128], ids=str)
def test_complex_functions_at_the_extremes(element):
    """Parts that are huge, tiny or infinite: each finite part of the result is close, and the rest equal."""
    info = np.finfo(element.dtype)
    sizes = [0, float(info.tiny) ** 0.9, 1, float(np.log(info.max)) + 0.25, float(info.max) / 4, np.inf]
    parts = sizes + [-size for size in sizes]
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], element.dtype)
    finite_angle, finite_height = z[np.isfinite(z.imag)], z[np.isfinite(z.real)]
    cases = dict.fromkeys(["abs", "sqrt", "log", "asin", "acos", "asinh", "acosh", "atanh"], z)
    cases |= dict.fromkeys(["exponential", "sinh", "cosh", "tanh"], finite_angle)
    cases |= dict.fromkeys(["sine", "cosine", "tan"], finite_height)
    for opcode, x in cases.items():
        module = program(opcode, [x])
        got, want = add_loop(Loops(), module.entry.root, 2)(x), evaluate(module, x)
        for part in (np.real, np.imag):
            close = np.isclose(part(got), part(want), 16 * info.eps, 2 * info.tiny, equal_nan=True)
            assert close.all(), (opcode, x[~close], got[~close], want[~close])


CALLS = """HloModule m
inner {
  p = (f32[], f32[]) parameter(0)
  x = f32[] get-tuple-element(p), index=0
  y = f32[] get-tuple-element(p), index=1
  ROOT d = f32[] subtract(x, y)
}
ENTRY main {
  x = f32[] parameter(0)
  two = f32[] constant(2)
  one = f32[1] broadcast(x), dimensions={}
  same = f32[] reshape(one)
  pair = (f32[], f32[]) tuple(two, same)
  d = f32[] call(pair), to_apply=inner
  ROOT y = %s
}"""


def call_scalar(root):
    entry = parse(CALLS % root).entry
    return Loops().add(lambda b, values: scalar.call_scalar(b, entry, values)[0], [hlo.F32], hlo.F32, 4)


def test_scalar_computations_are_inlined():
    assert call_scalar("f32[] multiply(d, x)")(np.arange(4, dtype=np.float32)).tolist() == [0, 1, 0, -3]


def test_arrays_in_scalar_computations_are_refused():
    with pytest.raises(hlo.HloError, match="broadcast %y in @main"):
        call_scalar("f32[3] broadcast(d), dimensions={}")
