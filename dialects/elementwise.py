"""Ops that compute each element from the operands' elements at the same index."""

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from xdsl_hlo.dialects.attributes import NumberAttr, TextAttr
from xdsl_hlo.dialects.instruction import Axis
from xdsl_hlo.dialects.shapes import C64, C128, F32, F64, PRED, AnyShape, Element, Shape
from xdsl_hlo.dialects.values import PureInstruction

INTEGER = ("signed", "unsigned")
BITS = ("pred", *INTEGER)
FLOAT = ("float",)
INEXACT = ("float", "complex")
REAL = (*INTEGER, "float")
NUMBER = (*REAL, "complex")
ANY = ("pred", *NUMBER)


class Elementwise(PureInstruction):
    # The kinds of element that it takes, and roughly how many vector instructions it costs.
    KINDS: ClassVar[tuple[str, ...]] = ANY
    COST: ClassVar[int] = 1
    TRANSCENDENTAL: ClassVar[bool] = False

    def result_element(self, element: Element) -> Element:
        return element

    def infer(self) -> AnyShape:
        first, *others = self.arrays()
        for other in others:
            if other != first:
                self.fail(f"the operands differ: {first} and {other}")
        if first.element.kind not in self.KINDS:
            self.fail(f"is not defined on {first.element}")
        return first.with_element(self.result_element(first.element))

    def axes(self) -> list[Axis]:
        ranks = [operand.shape.rank for operand in self.inputs]
        return [Axis(d, tuple(d if rank else None for rank in ranks)) for d in range(self.shape.rank)]


class Unary(Elementwise):
    operand = operand_def()


class Binary(Elementwise):
    lhs = operand_def()
    rhs = operand_def()


class Transcendental(Unary):
    KINDS: ClassVar[tuple[str, ...]] = INEXACT
    COST: ClassVar[int] = 20
    TRANSCENDENTAL: ClassVar[bool] = True


class ToReal(Unary):
    KINDS: ClassVar[tuple[str, ...]] = INEXACT

    def result_element(self, element: Element) -> Element:
        return element.real


class Rounding(Unary):
    KINDS: ClassVar[tuple[str, ...]] = FLOAT


class Bitwise(Binary):
    KINDS: ClassVar[tuple[str, ...]] = BITS


class Shift(Binary):
    KINDS: ClassVar[tuple[str, ...]] = INTEGER


@irdl_op_definition
class AbsOp(ToReal):
    """The magnitude."""

    name = "hlo.abs"
    KINDS: ClassVar[tuple[str, ...]] = NUMBER


@irdl_op_definition
class RealOp(ToReal):
    """The real part."""

    name = "hlo.real"


@irdl_op_definition
class ImagOp(ToReal):
    """The imaginary part, which is zero for a real number."""

    name = "hlo.imag"


@irdl_op_definition
class NegateOp(Unary):
    """-x."""

    name = "hlo.negate"
    KINDS: ClassVar[tuple[str, ...]] = NUMBER


@irdl_op_definition
class SignOp(Unary):
    """-1, 0 or 1; NaNs and signed zeros stay. For a complex number, x / |x|."""

    name = "hlo.sign"
    KINDS: ClassVar[tuple[str, ...]] = NUMBER
    COST: ClassVar[int] = 3


@irdl_op_definition
class NotOp(Unary):
    """Every bit inverted."""

    name = "hlo.not"
    KINDS: ClassVar[tuple[str, ...]] = BITS


@irdl_op_definition
class PopcntOp(Unary):
    """The number of bits set."""

    name = "hlo.popcnt"
    KINDS: ClassVar[tuple[str, ...]] = INTEGER


@irdl_op_definition
class CountLeadingZerosOp(Unary):
    """The number of zeros above the highest bit set."""

    name = "hlo.count_leading_zeros"
    KINDS: ClassVar[tuple[str, ...]] = INTEGER


@irdl_op_definition
class FloorOp(Rounding):
    """Rounded down."""

    name = "hlo.floor"


@irdl_op_definition
class CeilOp(Rounding):
    """Rounded up."""

    name = "hlo.ceil"


@irdl_op_definition
class RoundNearestAfzOp(Rounding):
    """Rounded, with halves away from zero."""

    name = "hlo.round_nearest_afz"


@irdl_op_definition
class RoundNearestEvenOp(Rounding):
    """Rounded, with halves to even."""

    name = "hlo.round_nearest_even"


@irdl_op_definition
class SqrtOp(Transcendental):
    """The square root."""

    name = "hlo.sqrt"
    COST: ClassVar[int] = 12


@irdl_op_definition
class RsqrtOp(Transcendental):
    """1 / sqrt(x)."""

    name = "hlo.rsqrt"


@irdl_op_definition
class CbrtOp(Transcendental):
    """The cube root."""

    name = "hlo.cbrt"
    KINDS: ClassVar[tuple[str, ...]] = FLOAT


@irdl_op_definition
class ExponentialOp(Transcendental):
    """e to the x."""

    name = "hlo.exponential"


@irdl_op_definition
class ExponentialMinusOneOp(Transcendental):
    """exp(x) - 1, accurate near zero."""

    name = "hlo.exponential_minus_one"


@irdl_op_definition
class LogOp(Transcendental):
    """The natural logarithm."""

    name = "hlo.log"


@irdl_op_definition
class LogPlusOneOp(Transcendental):
    """log(1 + x), accurate near zero."""

    name = "hlo.log_plus_one"


@irdl_op_definition
class LogisticOp(Transcendental):
    """1 / (1 + exp(-x))."""

    name = "hlo.logistic"


@irdl_op_definition
class ErfOp(Transcendental):
    """The error function."""

    name = "hlo.erf"
    KINDS: ClassVar[tuple[str, ...]] = FLOAT


@irdl_op_definition
class SineOp(Transcendental):
    """The sine."""

    name = "hlo.sine"


@irdl_op_definition
class CosineOp(Transcendental):
    """The cosine."""

    name = "hlo.cosine"


@irdl_op_definition
class TanOp(Transcendental):
    """The tangent."""

    name = "hlo.tan"


@irdl_op_definition
class AsinOp(Transcendental):
    """The inverse sine."""

    name = "hlo.asin"


@irdl_op_definition
class AcosOp(Transcendental):
    """The inverse cosine."""

    name = "hlo.acos"


@irdl_op_definition
class SinhOp(Transcendental):
    """The hyperbolic sine."""

    name = "hlo.sinh"


@irdl_op_definition
class CoshOp(Transcendental):
    """The hyperbolic cosine."""

    name = "hlo.cosh"


@irdl_op_definition
class TanhOp(Transcendental):
    """The hyperbolic tangent."""

    name = "hlo.tanh"


@irdl_op_definition
class AsinhOp(Transcendental):
    """The inverse hyperbolic sine."""

    name = "hlo.asinh"


@irdl_op_definition
class AcoshOp(Transcendental):
    """The inverse hyperbolic cosine."""

    name = "hlo.acosh"


@irdl_op_definition
class AtanhOp(Transcendental):
    """The inverse hyperbolic tangent."""

    name = "hlo.atanh"


@irdl_op_definition
class AddOp(Binary):
    """x + y. Integers wrap; on predicates, or."""

    name = "hlo.add"


@irdl_op_definition
class SubtractOp(Binary):
    """x - y."""

    name = "hlo.subtract"
    KINDS: ClassVar[tuple[str, ...]] = NUMBER


@irdl_op_definition
class MultiplyOp(Binary):
    """x * y. On predicates, and."""

    name = "hlo.multiply"


@irdl_op_definition
class DivideOp(Binary):
    """x / y. Integers round towards zero; x / 0 has every bit set, and MIN / -1 is MIN."""

    name = "hlo.divide"
    KINDS: ClassVar[tuple[str, ...]] = NUMBER
    COST: ClassVar[int] = 8


@irdl_op_definition
class RemainderOp(Binary):
    """What `divide` leaves, with the sign of x. For integers x % 0 is x."""

    name = "hlo.remainder"
    KINDS: ClassVar[tuple[str, ...]] = REAL
    COST: ClassVar[int] = 20


@irdl_op_definition
class PowerOp(Binary):
    """x to the y."""

    name = "hlo.power"
    KINDS: ClassVar[tuple[str, ...]] = NUMBER
    COST: ClassVar[int] = 50
    TRANSCENDENTAL: ClassVar[bool] = True


@irdl_op_definition
class Atan2Op(Binary):
    """The angle of the point (rhs, lhs)."""

    name = "hlo.atan2"
    KINDS: ClassVar[tuple[str, ...]] = INEXACT
    COST: ClassVar[int] = 30
    TRANSCENDENTAL: ClassVar[bool] = True


@irdl_op_definition
class MaximumOp(Binary):
    """The greater, or NaN if either is."""

    name = "hlo.maximum"
    COST: ClassVar[int] = 2


@irdl_op_definition
class MinimumOp(Binary):
    """The lesser, or NaN if either is."""

    name = "hlo.minimum"
    COST: ClassVar[int] = 2


@irdl_op_definition
class AndOp(Bitwise):
    """Bitwise and."""

    name = "hlo.and"


@irdl_op_definition
class OrOp(Bitwise):
    """Bitwise or."""

    name = "hlo.or"


@irdl_op_definition
class XorOp(Bitwise):
    """Bitwise exclusive or."""

    name = "hlo.xor"


@irdl_op_definition
class ShiftLeftOp(Shift):
    """Zero where the amount, read as unsigned, is the width or more."""

    name = "hlo.shift_left"


@irdl_op_definition
class ShiftRightLogicalOp(Shift):
    """Shifts zeros in. An overlong shift gives zero."""

    name = "hlo.shift_right_logical"


@irdl_op_definition
class ShiftRightArithmeticOp(Shift):
    """Shifts the top bit in. An overlong shift leaves only that bit's copies."""

    name = "hlo.shift_right_arithmetic"


@irdl_op_definition
class IsFiniteOp(Unary):
    """Whether x is neither infinite nor NaN."""

    name = "hlo.is_finite"
    KINDS: ClassVar[tuple[str, ...]] = FLOAT

    def result_element(self, element: Element) -> Element:
        return PRED


@irdl_op_definition
class ComplexOp(Binary):
    """A complex number from its parts."""

    name = "hlo.complex"

    def result_element(self, element: Element) -> Element:
        self.require(element in (F32, F64), f"is not defined on {element}")
        return C64 if element is F32 else C128


@irdl_op_definition
class CompareOp(Binary):
    """EQ, NE, LT, LE, GT or GE. The type TOTALORDER ranks floats as -NaN < -inf < -0 < 0 < inf < NaN."""

    name = "hlo.compare"
    direction = prop_def(TextAttr)
    type = opt_prop_def(TextAttr)

    @property
    def is_total_order(self) -> bool:
        is_float = self.inputs[0].shape.element.kind == "float"
        return is_float and self.type is not None and self.type.data == "TOTALORDER"

    def result_element(self, element: Element) -> Element:
        direction = self.direction.data
        self.require(direction in ("EQ", "NE", "LT", "LE", "GT", "GE"), f"unknown direction {direction}")
        if self.type and self.type.data not in ("FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"):
            self.fail(f"unknown comparison type {self.type.data}")
        return PRED


@irdl_op_definition
class ConvertOp(Unary):
    """The nearest value of another type. Floats become integers by truncation, saturating; NaN gives 0."""

    name = "hlo.convert"
    NEEDS_SHAPE: ClassVar[bool] = True

    def result_element(self, element: Element) -> Element:
        return self.declared().element


@irdl_op_definition
class ReducePrecisionOp(Unary):
    """Rounded to a narrower float format, in the same type."""

    name = "hlo.reduce_precision"
    exponent_bits = prop_def(NumberAttr)
    mantissa_bits = prop_def(NumberAttr)
    KINDS: ClassVar[tuple[str, ...]] = FLOAT
    COST: ClassVar[int] = 6

    def result_element(self, element: Element) -> Element:
        self.require(self.exponent_bits.data >= 1, "needs at least one exponent bit")
        self.require(self.mantissa_bits.data >= 0, "mantissa_bits is negative")
        return element


@irdl_op_definition
class SelectOp(Elementwise):
    """`on_true` where `condition` holds, else `on_false`. The condition may be a scalar."""

    name = "hlo.select"
    condition = operand_def()
    on_true = operand_def()
    on_false = operand_def()

    def infer(self) -> AnyShape:
        condition, on_true, on_false = self.arrays()
        if on_true != on_false:
            self.fail(f"the choices differ: {on_true} and {on_false}")
        if condition not in (Shape(PRED), on_true.with_element(PRED)):
            self.fail(f"the condition is {condition}, not {on_true.with_element(PRED)}")
        return on_true


@irdl_op_definition
class ClampOp(Elementwise):
    """minimum(maximum(low, x), high). The bounds may be scalars."""

    name = "hlo.clamp"
    low = operand_def()
    operand = operand_def()
    high = operand_def()
    COST: ClassVar[int] = 4

    def infer(self) -> AnyShape:
        low, operand, high = self.arrays()
        for bound in (low, high):
            self.require(
                bound in (operand, operand.with_dims(())), f"the bound {bound} does not fit {operand}"
            )
        return operand
