"""What a fusion computes at one position, as a graph of loads and arithmetic.

Ops that only move data leave no node: they change the index at which their operand is read.
Nothing here emits code, so a kernel can try a loop order and look at the addresses it gives.
"""

from __future__ import annotations

import itertools
from bisect import bisect
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias, TypeVar

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering.index import Clamped, Index, Position, Variable, delinearize, linearize


@dataclass(eq=False)
class Node:
    element: hlo.Element
    variables: frozenset[Variable] = field(init=False)

    def __post_init__(self) -> None:
        parts = (*self.operands(), *self.indices())
        self.variables = frozenset[Variable]().union(*(part.variables for part in parts))

    def operands(self) -> tuple[Node, ...]:
        return ()

    def indices(self) -> tuple[Index, ...]:
        return ()


@dataclass(eq=False)
class Load(Node):
    """An element of the kernel's operand `number`. Outside the buffer it is some value, and no fault."""

    number: int
    size: int
    address: Index

    @property
    def in_bounds(self) -> bool:
        return self.address.low >= 0 and self.address.high < self.size

    def indices(self) -> tuple[Index, ...]:
        return (self.address,)


@dataclass(eq=False)
class Literal(Node):
    bytes: bytes


@dataclass(eq=False)
class Counter(Node):
    """An index as a value."""

    index: Index

    def indices(self) -> tuple[Index, ...]:
        return (self.index,)


@dataclass(eq=False)
class Apply(Node):
    """An elementwise op, or the scalar computation of a small reduce."""

    function: hlo.Instruction | hlo.ComputationOp
    arguments: tuple[Node, ...]

    def operands(self) -> tuple[Node, ...]:
        return self.arguments


@dataclass(eq=False)
class Choose(Node):
    """`inside` where no test is negative, else `outside`."""

    tests: tuple[Index, ...]
    inside: Node
    outside: Node

    def operands(self) -> tuple[Node, ...]:
        return self.inside, self.outside

    def indices(self) -> tuple[Index, ...]:
        return self.tests


@dataclass(eq=False)
class Product(Node):
    """What the kernel supplies: an element of the fusion's dot, or the total of a row."""

    position: Position

    def indices(self) -> tuple[Index, ...]:
        return self.position


N = TypeVar("N", bound=Node)
# A rule yields the elements that it needs and is sent their nodes, so long chains need no recursion.
Steps: TypeAlias = Generator[tuple[hlo.Instruction, Position], Node, Any]


class Graph:
    """Builds nodes, each distinct one once. `nodes` lists operands before their users."""

    def __init__(self, product_scope: Position = ()) -> None:
        # Counted into a product's position, so that nothing that uses it is hoisted above its loop.
        self.product_scope = product_scope
        # Instructions whose value the kernel supplies, whatever the position.
        self.given: dict[hlo.Instruction, Node] = {}
        self.parts = cache(_parts)
        self._nodes: dict[tuple[Any, ...], Node] = {}
        self._known: dict[tuple[hlo.Instruction, Position], Node] = {}

    @property
    def nodes(self) -> Iterable[Node]:
        return self._nodes.values()

    def node(self, kind: type[N], *fields: Any) -> N:
        key = (kind, *fields)
        if key not in self._nodes:
            self._nodes[key] = kind(*fields)
        return self._nodes[key]  # pyright: ignore[reportReturnType]

    def read(self, op: hlo.Instruction, position: Position) -> Node:
        """The element of an instruction at a position."""

        def ask() -> Steps:
            return (yield op, position)

        return self.run(ask())

    def run(self, steps: Steps) -> Any:
        stack: list[tuple[Any, Any]] = [(None, steps)]
        answer: Any = None
        while stack:
            try:
                asked = stack[-1][1].send(answer)
            except StopIteration as finished:
                answer = self._known[stack.pop()[0]] = finished.value
                continue
            if asked[0] in self.given:
                answer = self.given[asked[0]]
            elif (answer := self._known.get(asked)) is None:
                stack.append((asked, _rule(asked[0])(self, *asked)))
        return answer


def _rule(op: hlo.Instruction) -> Callable[[Graph, Any, Position], Steps]:
    if isinstance(op, hlo.Elementwise):
        return _elementwise
    if type(op) not in _RULES:
        raise hlo.HloError(f"{op.opcode()} %{op.id} cannot be part of a kernel")
    return _RULES[type(op)]


def _leaf(graph: Graph, op: hlo.Instruction, position: Position) -> Steps:
    yield from ()
    shape = op.shape
    match op:
        case hlo.ParameterOp():
            return graph.node(
                Load, shape.element, op.number.data, shape.size, linearize(position, shape.dims)
            )
        case hlo.ConstantOp() if shape.size == 1:
            return graph.node(Literal, shape.element, op.array().tobytes())
        case hlo.EmptyOp():
            return graph.node(Literal, shape.element, bytes(shape.element.bytes))
        case hlo.IotaOp():
            return graph.node(Counter, shape.element, position[op.iota_dimension.data])
        case hlo.DotOp():
            return graph.node(Product, shape.element, position + graph.product_scope)
        case _:
            raise hlo.HloError(f"the array constant %{op.id} must be an operand of its kernel")


def _elementwise(graph: Graph, op: hlo.Instruction, position: Position) -> Steps:
    arguments: list[Node] = []
    for operand in op.inputs:
        arguments.append((yield operand, position if operand.shape.dims else ()))
    return graph.node(Apply, op.shape.element, op, tuple(arguments))


def reshaped(position: Position, dims: hlo.Dims, other_dims: hlo.Dims) -> Position:
    """The position of the same element in an array of other dimensions."""
    if dims == other_dims:
        return position
    other = [Index()] * len(other_dims)
    for ours, theirs in hlo.reshape_groups(dims, other_dims):
        number = linearize([position[d] for d in ours], [dims[d] for d in ours])
        for d, index in zip(theirs, delinearize(number, [other_dims[d] for d in theirs])):
            other[d] = index
    return tuple(other)


def _view(graph: Graph, op: hlo.Instruction, at: Position) -> Steps:
    operand = op.inputs[0]
    dims = operand.shape.dims
    match op:
        case hlo.BroadcastOp():
            source = [at[d] for d in op.dimensions.data]
        case hlo.TransposeOp():
            source = [at[op.dimensions.data.index(d)] for d in range(len(dims))]
        case hlo.ReverseOp():
            source = [Index(dims[d] - 1) - i if d in op.dimensions.data else i for d, i in enumerate(at)]
        case hlo.SliceOp():
            source = [i * stride + start for i, (start, _, stride) in zip(at, op.slice.data)]
        case hlo.UnfoldOp():
            steps = zip(at, at[len(dims) :], op.window.data)
            source = [i * dim.stride + offset * dim.window_dilation for i, offset, dim in steps]
        case _:
            source = reshaped(at, op.shape.dims, dims)
    return (yield operand, tuple(source))


def _clamped(start: Node, last: int) -> Index:
    if isinstance(start, Literal):
        bits = start.element.bits
        number = int.from_bytes(start.bytes, "little")
        is_negative = start.element.kind == "signed" and number >> (bits - 1)
        return Index(0 if is_negative else min(number, last))
    return Index.of(Clamped(start, 0, last))


def slice_starts(starts: Sequence[hlo.Instruction], whole: hlo.Shape, part: hlo.Shape) -> Steps:
    """Where a dynamic slice or update begins."""
    found: list[Index] = []
    for start, size, length in zip(starts, whole.dims, part.dims):
        found.append(_clamped((yield start, ()), size - length) if length < size else Index())
    return found


def _dynamic_slice(graph: Graph, op: hlo.DynamicSliceOp, at: Position) -> Steps:
    operand, *starts = op.inputs
    origin = yield from slice_starts(starts, operand.shape, op.shape)
    return (yield operand, tuple(i + start for i, start in zip(at, origin)))


def _within(position: Sequence[Index], dims: hlo.Dims) -> list[Index]:
    return [test for i, size in zip(position, dims) for test in (i, Index(size - 1) - i)]


def _choose(graph: Graph, tests: Sequence[Index], inside: Any, outside: Any) -> Steps:
    """Ask only for the sides that the ranges leave possible."""
    undecided = tuple(test for test in tests if test.low < 0)
    if any(test.high < 0 for test in tests):
        return (yield outside)
    chosen = yield inside
    return graph.node(Choose, chosen.element, undecided, chosen, (yield outside)) if undecided else chosen


def _update(graph: Graph, op: hlo.DynamicUpdateSliceOp, at: Position) -> Steps:
    operand, update, *starts = op.inputs
    origin = yield from slice_starts(starts, op.shape, update.shape)
    inner = tuple(i - start for i, start in zip(at, origin))
    return (yield from _choose(graph, _within(inner, update.shape.dims), (update, inner), (operand, at)))


def _pad(graph: Graph, op: hlo.PadOp, at: Position) -> Steps:
    operand, value = op.inputs
    inner: list[Index] = []
    tests: list[Index] = []
    for i, size, (low, _, gap) in zip(at, operand.shape.dims, op.padding.data):
        quotient, between = divmod(i - low, gap + 1)
        inner.append(quotient)
        tests += [*_within([i - low], ((size - 1) * (gap + 1) + 1,)), between * -1]
    return (yield from _choose(graph, tests, (operand, tuple(inner)), (value, ())))


def _concatenate(graph: Graph, op: hlo.ConcatenateOp, at: Position) -> Steps:
    index, parts, result = at[op.dim], graph.parts(op), None
    # An index outside the result is only ever asked for to be thrown away, so any part will do.
    first, last = (max(0, bisect(parts, i, key=lambda part: part[0]) - 1) for i in (index.low, index.high))
    for start, part in parts[first : last + 1]:
        value = yield part, hlo.replaced(at, op.dim, index - start)
        result = graph.node(Choose, value.element, (index - start,), value, result) if result else value
    return result


def _parts(op: hlo.ConcatenateOp) -> list[tuple[int, hlo.Instruction]]:
    """The operands that are not empty, each after the position where it starts."""
    sizes = [part.shape.dims[op.dim] for part in op.inputs]
    starts = itertools.accumulate(sizes, initial=0)
    return [(start, part) for start, part, size in zip(starts, op.inputs, sizes) if size]


def indexed_position(found: hlo.SliceMap, indices: hlo.Instruction, at: Position, last: hlo.Dims) -> Steps:
    """The operand's position for a position of gather's result or scatter's updates.

    Also gives the start index that it read for each indexed dimension, before clamping to `last`.
    """
    which = [Index()] * indices.shape.rank
    position = [Index()] * len(last)
    for d, source in found.windows.items():
        position[source] = at[d]
    for d, source in found.positions.items():
        which[source] = at[d]
        if source in found.batching:
            position[found.batching[source]] = at[d]
    starts: dict[int, Node] = {}
    for component, dim in enumerate(found.starts):
        starts[dim] = yield indices, hlo.replaced(which, found.vector_dim, Index(component))[: len(which)]
        position[dim] += _clamped(starts[dim], last[dim])
    return tuple(position), starts


def _gather(graph: Graph, op: hlo.GatherOp, at: Position) -> Steps:
    operand, indices = op.inputs
    last = tuple(whole - part for whole, part in zip(operand.shape.dims, op.slice_sizes.data))
    position, _ = yield from indexed_position(op.slice_map(), indices, at, last)
    return (yield operand, position)


def _small_reduce(graph: Graph, op: hlo.ReduceOp, at: Position) -> Steps:
    operand, init = op.inputs
    total = yield init, ()
    choices = [
        [Index(i) for i in range(size)] if d in op.dimensions.data else []
        for d, size in enumerate(operand.shape.dims)
    ]
    for d, index in zip(op.kept, at):
        choices[d] = [index]
    for position in itertools.product(*choices):
        total = graph.node(Apply, total.element, op.callees()[0], (total, (yield operand, position)))
    return total


_RULES: dict[type[hlo.Instruction], Callable[[Graph, Any, Position], Steps]] = {
    **dict.fromkeys([hlo.ParameterOp, hlo.ConstantOp, hlo.EmptyOp, hlo.IotaOp, hlo.DotOp], _leaf),
    **dict.fromkeys([hlo.BroadcastOp, hlo.TransposeOp, hlo.ReverseOp, hlo.SliceOp], _view),
    **dict.fromkeys([hlo.UnfoldOp, hlo.ReshapeOp, hlo.CopyOp], _view),
    hlo.BitcastConvertOp: _elementwise,
    hlo.DynamicSliceOp: _dynamic_slice,
    hlo.DynamicUpdateSliceOp: _update,
    hlo.PadOp: _pad,
    hlo.ConcatenateOp: _concatenate,
    hlo.GatherOp: _gather,
    hlo.ReduceOp: _small_reduce,
}
