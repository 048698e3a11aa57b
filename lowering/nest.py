"""Emits loops, and each expression in the outermost loop in which it can be computed."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import access, emit, scalar
from xdsl_hlo.lowering.emit import I32, I64, IRBuilder, Type, Value, i64
from xdsl_hlo.lowering.expression import Apply, Choose, Counter, Literal, Load, Node
from xdsl_hlo.lowering.index import Clamped, Division, Index, Term, Variable


class Nest:
    """The loops that are open, and the values that have been computed in them.

    The block before each open loop has no terminator until the loop closes, so that code which
    does not depend on the loop can still be added there.
    """

    def __init__(self, b: IRBuilder, inputs: Sequence[Value]):
        self.b = b
        self._inputs = inputs
        self._open_blocks: list[Any] = []
        self._counters: list[Variable | None] = []
        self._depths: dict[Variable, int] = {}
        self._values: dict[Any, Value] = {}

    # Loops

    @contextmanager
    def _inside(self, counter: Variable | None) -> Generator[tuple[Any, Any, list[Any]]]:
        """Go one level in. Afterwards the list holds the block that has to branch to the first."""
        body, done = self.b.append_basic_block("body"), self.b.append_basic_block("done")
        self._open_blocks.append(self.b.block)
        self._counters.append(counter)
        self.b.position_at_end(body)
        before: list[Any] = []
        yield body, done, before
        self._counters.pop()
        before.append(self._open_blocks.pop())

    @contextmanager
    def loop(self, count: int, start: Value = None, stop: Value = None, step: int = 1) -> Generator[Index]:
        """Count from 0 up to `count`, or over the part of that range from `start` up to `stop`."""
        b, counter = self.b, Variable(0, count - 1)
        if count == 1 and start is None:
            yield Index()
            return
        start, stop = start or i64(0), stop or i64(count)
        with self._inside(counter) as (body, done, before):
            value = self._values[counter] = b.phi(I64)
            self._depths[counter] = len(self._open_blocks)
            yield Index.of(counter)
            following = b.add(value, i64(step), flags=["nsw", "nuw"])
            value.add_incoming(following, b.block)
            b.cbranch(b.icmp_signed("<", following, stop), body, done)
        value.add_incoming(start, before[0])
        b.position_at_end(before[0])
        b.cbranch(b.icmp_signed("<", start, stop), body, done)
        b.position_at_end(done)

    @contextmanager
    def when(self, condition: Value) -> Generator[None]:
        with self._inside(None) as (body, done, before):
            yield
            self.b.branch(done)
        self.b.position_at_end(before[0])
        self.b.cbranch(condition, body, done)
        self.b.position_at_end(done)

    def lanes(self, count: int) -> Index:
        """The lane numbers of a vector."""
        lane = Variable(0, count - 1, is_lane=True)
        self._depths[lane] = 0
        return Index.of(lane)

    def bind(self, value: Value, low: int, high: int) -> Index:
        """An i64 that was computed in the current loop, as an index."""
        variable = Variable(low, high)
        self._values[variable], self._depths[variable] = value, len(self._open_blocks)
        return Index.of(variable)

    def supply(self, node: Node, value: Value) -> None:
        """Give a node's value from outside. It is valid only in the current loop."""
        self._values[node] = value

    @contextmanager
    def _hoisted(self, variables: frozenset[Variable]) -> Generator[None]:
        depth = max((self._depths[variable] for variable in variables), default=0)
        here = self.b.block
        if depth == len(self._open_blocks):
            yield
            return
        # What is emitted out there may itself hoist, so for now that is the innermost level.
        inner_blocks, self._open_blocks = self._open_blocks[depth + 1 :], self._open_blocks[: depth + 1]
        self.b.position_at_end(self._open_blocks.pop())
        yield
        self._open_blocks += [self.b.block, *inner_blocks]
        self.b.position_at_end(here)

    # Indices

    def index(self, index: Index, type: Type = I64) -> Value:
        """An index's value, which is a vector if it depends on the lane."""
        if not index.terms:
            return emit.constant(type, index.constant)
        if (index, type) not in self._values:
            with self._hoisted(index.variables):
                self._values[index, type] = self._sum(index, type)
        return self._values[index, type]

    def _sum(self, index: Index, type: Type) -> Value:
        """Add the term that changes fastest last, so that the sum of the others is shared and hoisted."""
        b, lanes = self.b, lane_count(index.variables)
        if index.constant:
            rest, last = index - index.constant, emit.constant(type, index.constant)
        else:
            term = max(index.terms, key=self._pace)
            rest, last = index - Index(0, {term: index.terms[term]}), self._term(term, type)
            if index.terms[term] != 1:
                last = b.mul(last, emit.constant(last.type, index.terms[term]))
        if not rest.terms:
            return last
        return b.add(emit.splat(b, self.index(rest, type), lanes), emit.splat(b, last, lanes))

    def _pace(self, term: Term) -> tuple[int, int]:
        return lane_count(term.variables), max((self._depths[v] for v in term.variables), default=0)

    def _term(self, term: Term, type: Type) -> Value:
        b = self.b
        if isinstance(term, Variable) and term.is_lane:
            return emit.integers(type, range(term.size))
        if isinstance(term, Division):
            dividend = self.index(term.dividend, _narrowest(term.dividend))
            value = (b.urem if term.is_remainder else b.udiv)(
                dividend, emit.constant(dividend.type, term.divisor)
            )
        elif isinstance(term, Clamped):
            value = self.wide(term.source)
            if term.source.element.kind == "signed":
                value = emit.intrinsic(b, "smax", value, emit.constant(value.type, 0))
            value = emit.intrinsic(b, "umin", value, emit.constant(value.type, term.high))
        else:
            value = self._values[term]
        resize = b.trunc if emit.scalar_of(value.type).width > type.width else b.zext
        return resize(value, emit.vector_of(type, emit.lanes_of(value)))

    def wide(self, node: Node) -> Value:
        """An integer node's value in 64 bits."""
        wide = hlo.S64 if node.element.kind == "signed" else hlo.U64
        return scalar.convert(self.b, self.value(node), node.element, wide)

    def _none_negative(self, tests: Sequence[Index]) -> Value:
        b, lanes = self.b, max(lane_count(test.variables) for test in tests)
        result = None
        for test in tests:
            value = self.index(test, _narrowest(test))
            passed = emit.splat(b, b.icmp_signed(">=", value, emit.constant(value.type, 0)), lanes)
            result = passed if result is None else b.and_(result, passed)
        return result

    # Values

    def value(self, node: Node, lanes: int = 1) -> Value:
        """A node's value, repeated to `lanes` where it is the same in every lane."""
        pending = [node]
        while pending:
            current = pending[-1]
            missing = [operand for operand in current.operands() if operand not in self._values]
            if missing and current not in self._values:
                pending += missing[::-1]
            elif pending.pop() not in self._values:
                with self._hoisted(current.variables):
                    self._values[current] = self._compute(current)
        if lanes <= emit.lanes_of(self._values[node]):
            return self._values[node]
        if (node, lanes) not in self._values:
            with self._hoisted(node.variables):
                self._values[node, lanes] = emit.splat(self.b, self._values[node], lanes)
        return self._values[node, lanes]

    def _compute(self, node: Node) -> Value:
        b, lanes = self.b, lane_count(node.variables)
        operands = [self.value(operand, lanes) for operand in node.operands()]
        match node:
            case Load():
                return self._load(node)
            case Literal():
                return emit.literal(node.element, node.bytes)
            case Counter():
                type = _narrowest(node.index)
                return scalar.convert(
                    b, self.index(node.index, type), hlo.ELEMENTS[f"s{type.width}"], node.element
                )
            case Choose():
                return b.select(self._none_negative(node.tests), *operands)
            case Apply(function=hlo.ComputationOp() as computation):
                return scalar.call_scalar(b, computation, operands)[0]
            case Apply(function=hlo.Instruction() as op):
                return scalar.apply(b, op, operands)
            case _:
                raise hlo.HloError("a dot's result is read where its kernel does not compute it")

    # Memory

    def pointer(self, base: Value, element: hlo.Element, address: Index) -> Value:
        """The constant comes last, where it folds into the instruction that uses the pointer."""
        moving = address - address.constant
        if (base, moving) not in self._values:
            with self._hoisted(moving.variables):
                self._values[base, moving] = emit.address(self.b, base, element, self.index(moving))
        start = self._values[base, moving]
        return emit.address(self.b, start, element, address.constant) if address.constant else start

    def _load(self, node: Load) -> Value:
        b, base, element, address = self.b, self._inputs[node.number], node.element, node.address
        lane = lane_of(address.variables)
        stride = address.stride(lane) if lane else None
        if lane and stride is not None:
            first = address.without(lane)
            if node.in_bounds and abs(stride) <= access.MAX_STRIDE:
                may_overrun = address.high + abs(stride) <= node.size
                return access.load_strided(
                    b, self.pointer(base, element, first), element, lane.size, stride, may_overrun
                )
            if node.in_bounds and (row := self._block_row(first, lane)):
                return self._load_transposed(node, first, row, stride)
            if stride == 1:
                inside = self._in_bounds(node)
                return access.load_masked(b, self.pointer(base, element, first), element, inside)
        offset = self.index(address, _narrowest(address) if lane else I64)
        if not node.in_bounds:
            offset = b.select(self._in_bounds(node), offset, emit.constant(offset.type, 0))
        if lane:
            return access.gather(b, base, element, offset)
        return emit.load(
            b,
            self.pointer(base, element, address)
            if node.in_bounds
            else emit.address(b, base, element, offset),
            element,
        )

    def _in_bounds(self, node: Load) -> Value:
        tests = (node.address, Index(node.size - 1) - node.address)
        return self._none_negative([test for test in tests if test.low < 0])

    def _block_row(self, first: Index, lane: Variable) -> Variable | None:
        """The innermost counter, where it and the lanes span a square block that is stored transposed."""
        row = self._counters[len(self._open_blocks) - 1] if self._open_blocks else None
        is_square = row is not None and row.size == lane.size and lane.size in access.BLOCK_SIZES
        return row if row and is_square and first.stride(row) == 1 else None

    def _load_transposed(self, node: Load, first: Index, row: Variable, stride: int) -> Value:
        """Transpose the whole block before its loop starts, and read one row of that."""
        b, element, corner, size = self.b, node.element, first.without(row), row.size
        block = emit.stack_slot(b, emit.memory_type(element), size * size)
        with self._hoisted(corner.variables):
            base = self._inputs[node.number]
            columns = [
                emit.load(b, self.pointer(base, element, corner + i * stride), element, size)
                for i in range(size)
            ]
            for i, vector in enumerate(access.transpose(b, columns)):
                emit.store(b, vector, emit.address(b, block, element, i * size), element)
        return emit.load(b, self.pointer(block, element, Index.of(row) * size), element, size)

    def load(self, base: Value, element: hlo.Element, address: Index) -> Value:
        """Read memory that the kernel also writes, at this point."""
        lane = lane_of(address.variables)
        if lane and address.stride(lane) != 1:
            return access.gather(self.b, base, element, self.index(address))
        first = address.without(lane) if lane else address
        return emit.load(self.b, self.pointer(base, element, first), element, lane.size if lane else 1)

    def store(self, base: Value, element: hlo.Element, address: Index, value: Value) -> None:
        lane = lane_of(address.variables)
        value = emit.splat(self.b, value, lane.size if lane else 1)
        if lane and address.stride(lane) != 1:
            access.scatter(self.b, base, element, self.index(address), value)
        else:
            first = address.without(lane) if lane else address
            emit.store(self.b, value, self.pointer(base, element, first), element)


def lane_of(variables: frozenset[Variable]) -> Variable | None:
    return next((variable for variable in variables if variable.is_lane), None)


def lane_count(variables: frozenset[Variable]) -> int:
    lane = lane_of(variables)
    return lane.size if lane else 1


def _narrowest(index: Index) -> Type:
    """Vectors of 32-bit indices take half the registers."""
    return I32 if index.low >= -(2**31) and index.high < 2**31 else I64
