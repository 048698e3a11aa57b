"""LLVM values with Python's operators, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeAlias

from llvmlite import ir

from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import IRBuilder, Type, Value

FLOATS: dict[int, Type] = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}
_FLOAT_WIDTHS = {type(kind): width for width, kind in FLOATS.items()}

Operand: TypeAlias = "Number | float"
_Method: TypeAlias = "Callable[[Number, Operand], Number]"


def _operator(signed: str, unsigned: str = "", floating: str = "", reflected: bool = False) -> _Method:
    def method(self: Number, other: Operand) -> Number:
        name = floating if self.is_float else signed if self.signed else unsigned or signed
        x, y = (self.like(other), self) if reflected else (self, self.like(other))
        return self.wrap(getattr(self.b, name)(x.value, y.value))

    return method


def _comparison(symbol: str) -> _Method:
    def method(self: Number, other: Operand) -> Number:
        if self.is_float:
            compare = self.b.fcmp_unordered if symbol == "!=" else self.b.fcmp_ordered
        else:
            compare = self.b.icmp_signed if self.signed else self.b.icmp_unsigned
        return Number(self.b, compare(symbol, self.value, self.like(other).value), signed=False)

    return method


class Number:
    """A float, an integer or a truth value in each lane. Float operators round once each and never fuse."""

    def __init__(self, b: IRBuilder, value: Value, signed: bool = True):
        self.b, self.value, self.signed = b, value, signed
        scalar = emit.scalar_of(value.type)
        self.is_float = type(scalar) in _FLOAT_WIDTHS
        self.width: int = _FLOAT_WIDTHS[type(scalar)] if self.is_float else scalar.width
        self.lanes = emit.lanes_of(value)

    __add__ = _operator("add", floating="fadd")
    __radd__ = __add__
    __sub__ = _operator("sub", floating="fsub")
    __rsub__ = _operator("sub", floating="fsub", reflected=True)
    __mul__ = _operator("mul", floating="fmul")
    __rmul__ = __mul__
    __truediv__ = _operator("sdiv", "udiv", "fdiv")
    __rtruediv__ = _operator("sdiv", "udiv", "fdiv", reflected=True)
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    eq = _comparison("==")
    ne = _comparison("!=")

    def __neg__(self) -> Number:
        return self.wrap(self.b.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> Number:
        return self ^ -1

    def __abs__(self) -> Number:
        if self.is_float:
            return self.call("fabs")
        return where(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a Number has no value until the code runs")

    def wrap(self, value: Value) -> Number:
        return Number(self.b, value, self.signed)

    def like(self, other: Operand) -> Number:
        """A Python number as a constant of this type, or a Number as it is."""
        if isinstance(other, Number):
            return other
        number = float(other) if self.is_float else int(other) % 2**self.width
        return self.wrap(emit.constant(self.value.type, number))

    def call(self, name: str, *others: Operand) -> Number:
        """An LLVM intrinsic whose arguments and result all have this type."""
        return self.wrap(emit.intrinsic(self.b, name, self.value, *(self.like(x).value for x in others)))

    @property
    def is_constant(self) -> bool:
        return isinstance(self.value, ir.Constant)

    def any(self) -> Value:
        """Whether this truth value holds in any lane."""
        if self.lanes == 1:
            return self.value
        return emit.intrinsic(self.b, "vector.reduce.or", self.value, result=emit.I1)

    # Changing type

    def _cast(self, instruction: str, scalar: Type, signed: bool = True) -> Number:
        value = getattr(self.b, instruction)(self.value, emit.vector_of(scalar, self.lanes))
        return Number(self.b, value, signed)

    def as_signed(self, signed: bool = True) -> Number:
        return Number(self.b, self.value, signed)

    def as_unsigned(self) -> Number:
        return self.as_signed(False)

    def bits(self) -> Number:
        """The same bits as a signed integer."""
        return self._cast("bitcast", ir.IntType(self.width))

    def bits_as_float(self) -> Number:
        return self._cast("bitcast", FLOATS[self.width])

    def resize(self, width: int) -> Number:
        """The same kind of number with another width. Floats round and integers wrap."""
        if self.is_float:
            return self._cast("fpext" if width > self.width else "fptrunc", FLOATS[width])
        extend = "sext" if self.signed else "zext"
        return self._cast(extend if width > self.width else "trunc", ir.IntType(width), self.signed)

    def to_float(self, width: int) -> Number:
        return self._cast("sitofp" if self.signed else "uitofp", FLOATS[width])

    def to_integer(self, width: int, signed: bool = True) -> Number:
        """Truncated. Lanes that do not fit are poison."""
        return self._cast("fptosi" if signed else "fptoui", ir.IntType(width), signed)

    # Integer limits and float formats

    @property
    def sign_bit(self) -> int:
        return 1 << (self.width - 1)

    @property
    def mantissa_bits(self) -> int:
        return 23 if self.width == 32 else 52

    @property
    def bias(self) -> int:
        return 127 if self.width == 32 else 1023

    def is_nan(self) -> Number:
        return self.ne(self)

    def is_finite(self) -> Number:
        return abs(self) < float("inf")

    def is_infinite(self) -> Number:
        return abs(self).eq(float("inf"))

    def has_sign_bit(self) -> Number:
        return self.bits() < 0

    def with_sign_of(self, other: Number) -> Number:
        return self.call("copysign", other)

    def sqrt(self) -> Number:
        return self.call("sqrt")

    def at_most(self, limit: Operand) -> Number:
        """The lesser. Where either is NaN, self."""
        if self.is_float:
            return where(self > limit, limit, self)
        return self.call("smin" if self.signed else "umin", limit)

    def at_least(self, limit: Operand) -> Number:
        """The greater. Where either is NaN, self."""
        if self.is_float:
            return where(self < limit, limit, self)
        return self.call("smax" if self.signed else "umax", limit)


def where(condition: Number, x: Operand, y: Operand) -> Number:
    """x or y in each lane. At least one of them is a Number."""
    model = x if isinstance(x, Number) else y
    assert isinstance(model, Number)
    return model.wrap(model.b.select(condition.value, model.like(x).value, model.like(y).value))


def fma(x: Number, y: Operand, z: Operand) -> Number:
    """x * y + z with one rounding, for formulas that depend on it."""
    return x.call("fma", y, z)


def multiply_add(x: Number, y: Operand, z: Operand) -> Number:
    """x * y + z, fused where the machine can."""
    return x.call("fmuladd", y, z)


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """By Horner's rule. The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(x, result, coefficient)
    return result


def function(*attributes: str) -> Callable[[Callable[..., Number]], Callable[..., Number]]:
    """Emit a formula once for each module and type, as a function that every use calls.

    The result has the type of the first argument.
    """

    def decorate(formula: Callable[..., Number]) -> Callable[..., Number]:
        @wraps(formula)
        def call(*args: Number) -> Number:
            b, types = args[0].b, [arg.value.type for arg in args]
            name = f"math.{formula.__name__.lstrip('_')}.{emit.type_suffix(types[0])}"
            callee = emit.declare(b.module, name, types[0], types)
            if callee.is_declaration:
                callee.linkage = "internal"
                for attribute in ("nounwind", *attributes):
                    callee.attributes.add(attribute)
                inner = ir.IRBuilder(callee.append_basic_block("entry"))
                inner.ret(formula(*(Number(inner, arg) for arg in callee.args)).value)
            return Number(b, b.call(callee, [arg.value for arg in args]))

        return call

    return decorate


inlined = function("alwaysinline")
outlined = function("noinline")
