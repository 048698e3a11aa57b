"""Element types and shapes: plain Python views of the xDSL types that values have.

Every array is stored row-major. The layouts that HLO text shows are notes on instructions.
"""

from __future__ import annotations

import math
import typing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition

from xdsl_hlo.dialects.errors import HloError

MAX_RANK = 32
MAX_ELEMENTS = 2**48

Dims: TypeAlias = tuple[int, ...]
Kind: TypeAlias = typing.Literal["pred", "signed", "unsigned", "float", "complex", "token"]


@irdl_attr_definition
class TokenType(ParametrizedAttribute, TypeAttribute):
    """Orders side effects, and holds no data."""

    name = "hlo.token"


@dataclass(frozen=True, eq=False, repr=False)
class Element:
    """An element type. There is one object for each, so `is` compares them."""

    name: str
    kind: Kind
    bits: int
    dtype: np.dtype[Any]
    type: Attribute

    @property
    def bytes(self) -> int:
        """The size in memory, where 4-bit integers and predicates take a whole byte."""
        return (self.bits + 7) // 8

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def real(self) -> Element:
        """The type of a complex number's parts; any other type is its own."""
        return ELEMENTS[f"f{self.bits // 2}"] if self.kind == "complex" else self

    def __repr__(self) -> str:
        return self.name


ELEMENTS: dict[str, Element] = {}


def _element(name: str, kind: Kind, bits: int, dtype: Any, type: Attribute) -> Element:
    ELEMENTS[name] = Element(name, kind, bits, np.dtype(dtype), type)
    return ELEMENTS[name]


def _signed(bits: int, dtype: Any) -> Element:
    return _element(f"s{bits}", "signed", bits, dtype, builtin.IntegerType(bits))


def _unsigned(bits: int, dtype: Any) -> Element:
    type = builtin.IntegerType(bits, builtin.Signedness.UNSIGNED)
    return _element(f"u{bits}", "unsigned", bits, dtype, type)


PRED = _element("pred", "pred", 1, np.bool_, builtin.i1)
S4, U4 = _signed(4, ml_dtypes.int4), _unsigned(4, ml_dtypes.uint4)
S8, U8 = _signed(8, np.int8), _unsigned(8, np.uint8)
S16, U16 = _signed(16, np.int16), _unsigned(16, np.uint16)
S32, U32 = _signed(32, np.int32), _unsigned(32, np.uint32)
S64, U64 = _signed(64, np.int64), _unsigned(64, np.uint64)
F8E4M3FN = _element("f8e4m3fn", "float", 8, ml_dtypes.float8_e4m3fn, builtin.f8E4M3FN)
F8E5M2 = _element("f8e5m2", "float", 8, ml_dtypes.float8_e5m2, builtin.f8E5M2)
F16 = _element("f16", "float", 16, np.float16, builtin.f16)
BF16 = _element("bf16", "float", 16, ml_dtypes.bfloat16, builtin.bf16)
F32 = _element("f32", "float", 32, np.float32, builtin.f32)
F64 = _element("f64", "float", 64, np.float64, builtin.f64)
C64 = _element("c64", "complex", 64, np.complex64, builtin.ComplexType(builtin.f32))
C128 = _element("c128", "complex", 128, np.complex128, builtin.ComplexType(builtin.f64))
TOKEN = _element("token", "token", 0, "V0", TokenType())

_BY_TYPE = {element.type: element for element in ELEMENTS.values()}
_BY_DTYPE = {element.dtype: element for element in ELEMENTS.values()}


def element_of(dtype: np.dtype[Any]) -> Element:
    if dtype not in _BY_DTYPE:
        raise HloError(f"HLO has no element type for {dtype}")
    return _BY_DTYPE[dtype]


@dataclass(frozen=True, repr=False)
class Shape:
    """The shape of an array, or of a token."""

    element: Element
    dims: Dims = ()

    @property
    def rank(self) -> int:
        return len(self.dims)

    @cached_property
    def size(self) -> int:
        return math.prod(self.dims)

    @cached_property
    def bytes(self) -> int:
        return self.size * self.element.bytes

    @property
    def strides(self) -> Dims:
        """Row-major strides, in elements."""
        return tuple(math.prod(self.dims[d + 1 :]) for d in range(self.rank))

    @property
    def leaves(self) -> tuple[Shape, ...]:
        return (self,)

    def with_dims(self, dims: Any) -> Shape:
        return Shape(self.element, tuple(dims))

    def with_dim(self, dim: int, size: int) -> Shape:
        return Shape(self.element, (*self.dims[:dim], size, *self.dims[dim + 1 :]))

    def with_element(self, element: Element) -> Shape:
        return Shape(element, self.dims)

    def __repr__(self) -> str:
        return f"{self.element.name}[{','.join(map(str, self.dims))}]"


@dataclass(frozen=True, repr=False)
class TupleShape:
    items: tuple[AnyShape, ...]

    @cached_property
    def leaves(self) -> tuple[Shape, ...]:
        """The arrays and tokens inside, depth first. A position in this list is a leaf number."""
        return tuple(leaf for item in self.items for leaf in item.leaves)

    @cached_property
    def bytes(self) -> int:
        return sum(leaf.bytes for leaf in self.leaves)

    @cached_property
    def _first_leaves(self) -> list[int]:
        firsts = [0]
        for item in self.items:
            firsts.append(firsts[-1] + len(item.leaves))
        return firsts

    def leaf_range(self, index: int) -> slice:
        """The leaves that belong to one item."""
        return slice(self._first_leaves[index], self._first_leaves[index + 1])

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.items))})"


AnyShape: TypeAlias = Shape | TupleShape


def one_or_tuple(shapes: list[Shape]) -> AnyShape:
    """The result of a variadic op, which is a tuple only where there are several."""
    return shapes[0] if len(shapes) == 1 else TupleShape(tuple(shapes))


@lru_cache(maxsize=8192)
def type_of(shape: AnyShape) -> Any:
    """The xDSL type of a shape."""
    if isinstance(shape, TupleShape):
        type = builtin.TupleType(builtin.ArrayAttr([type_of(item) for item in shape.items]))
    elif shape.element is TOKEN:
        type = TokenType()
    else:
        _check_dims(shape)
        type = builtin.TensorType(shape.element.type, shape.dims)
    vars(type)["hlo_shape"] = shape
    return type


def shape_of(type: Attribute) -> AnyShape:
    """The shape of an xDSL type, remembered on the type because every pass asks for it."""
    known = vars(type)
    if "hlo_shape" not in known:
        known["hlo_shape"] = _read_shape(type)
    return known["hlo_shape"]


def _read_shape(type: Any) -> AnyShape:
    if isinstance(type, TokenType):
        return Shape(TOKEN)
    if isinstance(type, builtin.TupleType):
        return TupleShape(tuple(shape_of(item) for item in type.types))
    if not isinstance(type, builtin.TensorType) or _BY_TYPE.get(type.element_type, TOKEN) is TOKEN:
        raise HloError(f"{type} is not an HLO type")
    shape = Shape(_BY_TYPE[type.element_type], type.get_shape())
    _check_dims(shape)
    return shape


def _check_dims(shape: Shape) -> None:
    if any(size < 0 for size in shape.dims):
        raise HloError(f"{shape} has a negative or dynamic dimension; only static shapes are supported")
    if shape.rank > MAX_RANK:
        raise HloError(f"rank {shape.rank} is over the limit of {MAX_RANK}")
    if math.prod(size or 1 for size in shape.dims) > MAX_ELEMENTS:
        raise HloError(f"{shape} has more than 2^48 elements")
