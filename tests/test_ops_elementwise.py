"""Elementwise ops and conversions, on ordinary values and at the edges of each type."""

import ml_dtypes
import numpy as np
from op_cases import ALL, INTEGERS, USUAL, edge_values, family

from xdsl_hlo.dialects import hlo

WITH_PROPERTIES = (hlo.CompareOp, hlo.ConvertOp, hlo.ReducePrecisionOp, hlo.ComplexOp)
PLAIN = [
    op for op in hlo.OPCODES.values() if issubclass(op, hlo.Unary | hlo.Binary) and op not in WITH_PROPERTIES
]
FLOATS = [hlo.F16, hlo.BF16, hlo.F32, hlo.F64]
# XLA's CPU back end does not lower these.
NOT_IN_XLA = (hlo.AsinOp, hlo.AcosOp, hlo.SinhOp, hlo.CoshOp, hlo.AsinhOp, hlo.AcoshOp, hlo.AtanhOp)


def ops_on(element):
    return [op for op in PLAIN if element.kind in op.KINDS]


def edge_pairs(c, element):
    return [c.given(x.ravel()) for x in np.meshgrid(edge_values(element), edge_values(element))]


def apply(c, op, x, y):
    return c(op, x, y) if issubclass(op, hlo.Binary) else c(op, x)


@family
def test_integer_edges(c):
    for element in [hlo.PRED, *INTEGERS, hlo.S4, hlo.U4]:
        x, y = edge_pairs(c, element)
        for op in ops_on(element):
            # XLA reads only the low six bits of an exponent, and has no unsigned abs or sign.
            differs = op is hlo.PowerOp or (op in (hlo.AbsOp, hlo.SignOp) and element.kind == "unsigned")
            c.case(apply(c, op, x, y), xla=not differs and element.bits != 4)
        if element in INTEGERS:
            c.case(c(hlo.PowerOp, x, c.binary(hlo.RemainderOp, y, 64)))


@family
def test_float_edges(c):
    for element in FLOATS:
        x, y = edge_pairs(c, element)
        for op in ops_on(element):
            rounds = op.TRANSCENDENTAL or op is hlo.DivideOp
            c.case(apply(c, op, x, y), xla=op not in NOT_IN_XLA, pointwise=True, scale=float(rounds))


@family
def test_signs_of_zeros(c):
    for element in (hlo.BF16, hlo.F32, hlo.F64):
        x, y = (c.given(values, element) for values in ([0.0, -0.0, 0.0, -0.0], [0.0, 0.0, -0.0, -0.0]))
        for op in ops_on(element):
            if op not in (hlo.IsFiniteOp, hlo.DivideOp, hlo.RemainderOp):
                c.case(c.divide(c.like(x, 1), apply(c, op, x, y)), xla=op not in NOT_IN_XLA)


@family
def test_ordinary_floats(c):
    for element in [c.choice([hlo.F16, hlo.BF16]), hlo.F32, hlo.F64, hlo.C64, hlo.C128]:
        x, y = (c.array(element, [37]) for _ in range(2))
        for op in ops_on(element):
            c.case(apply(c, op, x, y), xla=op not in NOT_IN_XLA, pointwise=True)
        if element in (hlo.F32, hlo.F64):
            c.case(c(hlo.ComplexOp, x, y))


@family
def test_complex_edges(c):
    parts = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
    values = np.array([complex(real, imag) for real in parts for imag in parts])
    for element in (hlo.C64, hlo.C128):
        x, y = (c.given(grid.ravel(), element) for grid in np.meshgrid(values, values))
        for op in (hlo.MultiplyOp, hlo.DivideOp, hlo.SignOp):
            c.case(apply(c, op, x, y), pointwise=True)
        # These follow C, where an infinite part outweighs a NaN. XLA gives NaN.
        for op in (hlo.AbsOp, hlo.LogOp, hlo.LogPlusOneOp):
            c.case(c(op, x), pointwise=True, xla=False)


@family
def test_complex_functions_at_edges(c):
    """XLA is asked about the functions whose every edge it shares with us."""
    parts = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
    values = np.array([complex(real, imag) for real in parts for imag in parts])
    element = c.choice([hlo.C64, hlo.C128])
    x, y = (c.given(grid.ravel(), element) for grid in np.meshgrid(values, values))
    for op in ops_on(element):
        if op.TRANSCENDENTAL:
            c.case(apply(c, op, x, y), pointwise=True, xla=op in (hlo.RsqrtOp, hlo.TanOp, hlo.TanhOp))
    base = c.given(np.where(c.arguments[0] == 0, 1, c.arguments[0]), element)  # XLA has no 0 ** (1 + 1j)
    c.case(c(hlo.PowerOp, base, y), pointwise=True)


@family
def test_f8_arithmetic(c):
    for element in (hlo.F8E4M3FN, hlo.F8E5M2):
        x, y = edge_pairs(c, element)
        for op in (hlo.AddOp, hlo.MultiplyOp, hlo.MaximumOp, hlo.NegateOp, hlo.AbsOp, hlo.IsFiniteOp):
            c.case(apply(c, op, x, y), scale=0)


@family
def test_compare(c):
    for element in ALL:
        is_complex = element.kind == "complex"
        x, y = (c.ties(element, [9]) for _ in range(2)) if is_complex else edge_pairs(c, element)
        for direction in ("EQ", "NE") if is_complex else c.shuffled(["EQ", "NE", "LT", "LE", "GT", "GE"])[:3]:
            c.case(c.compare(x, direction, y))
            if element.kind == "float":
                c.case(c(hlo.CompareOp, x, y, direction=direction, type="TOTALORDER"))


@family
def test_convert(c):
    extra = [
        0.3,
        -0.9,
        7.9,
        -8.5,
        15.5,
        127.5,
        255.9,
        465,
        65519,
        65520,
        2**31,
        -(2**31),
        2**32,
        2**63,
        2.0**64,
    ]
    for source in ALL:
        values = edge_values(source.real)
        if source.kind in ("float", "complex"):
            values = np.concatenate([values.astype(np.float64), extra])
        x = c.given(values, source)
        for target in ALL:
            if c.chance():
                c.case(c.convert(x, target), scale=0, xla=source.kind != "complex" or target is not hlo.PRED)


@family
def test_reduce_precision(c):
    for element in FLOATS:
        spread = c.normal(element, [40]) * 4.0 ** c.random.integers(-4, 9, 40)
        x = c.given(np.concatenate([edge_values(element).astype(np.float64), spread]), element)
        info = ml_dtypes.finfo(element.dtype)
        for exponent, mantissa in [
            (info.nexp, info.nmant),
            (5, 2),
            (c.between(2, 12), c.between(1, 24)),
            (3, 0),
        ]:
            c.case(c(hlo.ReducePrecisionOp, x, exponent_bits=exponent, mantissa_bits=mantissa), scale=0)


@family
def test_select_and_clamp(c):
    for element in USUAL:
        dims = c.dims()
        low, x, high = (c.array(element, [] if i != 1 and c.chance() else dims) for i in range(3))
        c.case(c(hlo.SelectOp, c.array(hlo.PRED, c.choice([dims, []])), x, c.array(element, dims)), scale=0)
        if element.kind != "complex":
            c.case(c(hlo.ClampOp, low, x, high), scale=0)
    x, y = edge_pairs(c, hlo.F32)
    c.case(c(hlo.ClampOp, x, y, c.given(2, hlo.F32)), scale=0)


@family
def test_map(c):
    def formula(b, x, y):
        return b.select(b.compare(x, "LT", 0.5), b.multiply(x, b.convert(y, hlo.F32)), 3)

    def through_an_array(b, x, y):
        return b.reduce(b.stack([x, b.convert(y, hlo.F32)], 0), [0], hlo.MaximumOp)

    for build in (formula, through_an_array, lambda b, x, y: x, lambda b, x, y: b.constant(2, hlo.F32)):
        dims = c.dims()
        x, y = c.array(hlo.F32, dims), c.array(hlo.S32, dims)
        callee = c.scalar_computation([hlo.F32, hlo.S32], build)
        mapped = c(hlo.MapOp, x, y, shape=x.shape, dimensions=range(len(dims)), to_apply=callee)
        c.case(mapped, xla=build is not through_an_array)
