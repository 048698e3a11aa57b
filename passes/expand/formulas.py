"""A builder for writing an expansion as one would write the formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xdsl_hlo.dialects import hlo

Operand: TypeAlias = hlo.Instruction | complex


class Formulas(hlo.Builder):
    """Its arithmetic takes Python numbers and scalars, and broadcasts them to the other operand."""

    @staticmethod
    def at(op: hlo.Instruction) -> Formulas:
        """A builder that adds instructions before `op`."""
        builder = Formulas(op.module, op.computation, op)
        builder.anchor = op
        return builder

    def nested(self, name: str) -> Formulas:
        """A builder for a new computation. `define` ends it."""
        return Formulas(self.module, hlo.ComputationOp.make(self.module.names.fresh(name)), self.origin)

    def define(self, root: hlo.Instruction) -> str:
        """Add the computation to the module, and give its name."""
        return self.module.add(self.finish(root)).id

    def like(self, model: hlo.Instruction, x: Operand) -> hlo.Instruction:
        """A number or a scalar, with the dimensions of `model`."""
        if not isinstance(x, hlo.Instruction):
            return self.full(model.shape, x)
        return x if x.shape.rank else self.broadcast(x, model.shape.dims)

    def binary(
        self, kind: type[hlo.Binary], x: hlo.Instruction, y: Operand, **properties: Any
    ) -> hlo.Instruction:
        return self(kind, x, self.like(x, y), **properties)

    def add(self, x: hlo.Instruction, y: Operand) -> hlo.Instruction:
        return self.binary(hlo.AddOp, x, y)

    def subtract(self, x: hlo.Instruction, y: Operand) -> hlo.Instruction:
        return self.binary(hlo.SubtractOp, x, y)

    def multiply(self, x: hlo.Instruction, y: Operand) -> hlo.Instruction:
        return self.binary(hlo.MultiplyOp, x, y)

    def divide(self, x: hlo.Instruction, y: Operand) -> hlo.Instruction:
        return self.binary(hlo.DivideOp, x, y)

    def compare(self, x: hlo.Instruction, direction: str, y: Operand) -> hlo.Instruction:
        return self.binary(hlo.CompareOp, x, y, direction=direction)

    def select(self, condition: hlo.Instruction, x: hlo.Instruction, y: Operand) -> hlo.Instruction:
        return self(hlo.SelectOp, self.like(x, condition), x, self.like(x, y))

    def reinterpret(self, x: hlo.Instruction, element: hlo.Element) -> hlo.Instruction:
        """The same bits as another type of the same width."""
        if x.shape.element is element:
            return x
        return self(hlo.BitcastConvertOp, x, shape=x.shape.with_element(element))

    def pad(
        self, x: hlo.Instruction, value: Operand, padding: Sequence[tuple[int, int, int]]
    ) -> hlo.Instruction:
        if not any(map(any, padding)):
            return x
        scalar = value if isinstance(value, hlo.Instruction) else self.constant(value, x.shape.element)
        return self(hlo.PadOp, x, scalar, padding=list(padding))

    def slices(self, x: hlo.Instruction, ranges: Sequence[tuple[int, int, int]]) -> hlo.Instruction:
        """Slice every dimension."""
        is_whole = list(ranges) == [(0, size, 1) for size in x.shape.dims]
        return x if is_whole else self(hlo.SliceOp, x, slice=list(ranges))

    def pick(self, x: hlo.Instruction, index: int) -> hlo.Instruction:
        """One position of the last dimension, without that dimension."""
        return self.reshape(self.slice(x, x.shape.rank - 1, index, index + 1), x.shape.dims[:-1])

    def stack(self, parts: Sequence[hlo.Instruction], dim: int) -> hlo.Instruction:
        """The parts side by side, along a new dimension."""
        dims = parts[0].shape.dims
        return self.concatenate([self.reshape(x, (*dims[:dim], 1, *dims[dim:])) for x in parts], dim)

    def unpack(self, x: hlo.Instruction) -> list[hlo.Instruction]:
        """The results of a variadic op."""
        shape = x.any_shape
        return (
            [self.item(x, i) for i in range(len(shape.items))] if isinstance(shape, hlo.TupleShape) else [x]
        )

    def pack(self, results: Sequence[hlo.Instruction]) -> hlo.Instruction:
        return results[0] if len(results) == 1 else self.tuple(results)

    def loop(
        self,
        trips: int,
        step: Callable[..., hlo.Instruction],
        state: hlo.Instruction,
        *invariants: hlo.Instruction,
    ) -> hlo.Instruction:
        """`for i in range(trips): state = step(builder, i, state, *invariants)`, as a while loop."""
        init = self.tuple([self.constant(0, index_type(trips)), state, *invariants])
        test, body = self.nested("loop_condition"), self.nested("loop_body")
        goes_on = test.compare(test.item(test.parameter(0, init.any_shape), 0), "LT", trips)
        i, current, *others = body.unpack(body.parameter(0, init.any_shape))
        updated = step(body, i, current, *others)
        following = body.tuple([body.add(i, 1), updated, *others])
        return self.item(
            self(hlo.WhileOp, init, condition=test.define(goes_on), body=body.define(following)), 1
        )


def index_type(count: int) -> hlo.Element:
    return hlo.S32 if count < 2**31 else hlo.S64


def unsigned(bits: int) -> hlo.Element:
    return hlo.ELEMENTS[f"u{bits}"]


def at_least_f32(element: hlo.Element) -> hlo.Element:
    """The type in which to compute on floats of this type."""
    return hlo.F32 if element.kind == "float" and element.bits < 32 else element


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes another."""
    return sorted(range(len(order)), key=order.__getitem__)
