"""A thread's loads and stores. A GPU has vector accesses, but only aligned and consecutive ones."""

import math
from collections.abc import Callable, Iterable, Sequence

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I32, IRBuilder, Value, i64
from xdsl_hlo.lowering.expression import Graph, Load
from xdsl_hlo.lowering.index import Index, Variable
from xdsl_hlo.lowering.nest import Nest, lane_of

# The widest access. Every buffer is aligned to it, or to its own size if that is less.
VECTOR_BYTES = 16
MAX_LANES = 8


def choose_lanes(count: int, visit: Callable[[Graph, Index], Iterable[Index]]) -> int:
    """How many consecutive positions of `count` a thread takes at once.

    `visit` adds what one position reads to a graph, and gives the addresses that it writes.
    """
    for lanes in (lanes for lanes in (MAX_LANES, 4, 2) if count % lanes == 0):
        graph, lane = Graph(), Variable(0, lanes - 1, is_lane=True)
        writes = list(visit(graph, Index.of(Variable(0, count // lanes - 1)) * lanes + Index.of(lane)))
        loads = [node for node in graph.nodes if isinstance(node, Load) and lane in node.variables]
        widest = max((node.element.bytes for node in loads), default=4)
        strides = {address.stride(lane) for address in writes + [load.address for load in loads]}
        if lanes * widest <= VECTOR_BYTES and strides <= {0, 1}:
            return lanes
    return 1


def vector_from(b: IRBuilder, values: Sequence[Value]) -> Value:
    """One value for each lane. A single one stays a scalar."""
    result = emit.splat(b, values[0], len(values))
    for lane in range(1, len(values)):
        result = b.insert_element(result, values[lane], emit.constant(I32, lane))
    return result


def _common_factor(index: Index) -> int:
    return math.gcd(index.constant, *index.terms.values())


def _alignment(element: hlo.Element, first: Index, lanes: int) -> int:
    """The bytes to which an access is certainly aligned. At index 0 its buffer may be no larger than it."""
    return math.gcd(VECTOR_BYTES, (_common_factor(first) or lanes) * element.bytes)


class GpuNest(Nest):
    def _load(self, node: Load) -> Value:
        base, address, lane = self._inputs[node.number], node.address, lane_of(node.variables)
        if lane and address.stride(lane) == 1 and (shifted := self._load_shifted(node, lane)):
            return shifted
        if node.in_bounds:
            return self.load(base, node.element, address)
        offset = self.index(address)
        return self._gather(
            base, node.element, self.b.select(self._in_bounds(node), offset, emit.constant(offset.type, 0))
        )

    def _load_shifted(self, node: Load, lane: Variable) -> Value | None:
        """A vector at a constant distance from aligned ones is cut from those. None is partly in bounds."""
        shift, count = node.address.constant % lane.size, lane.size
        first, last = node.address.without(lane) - shift, node.size - count
        if (node.in_bounds and not shift) or math.gcd(_common_factor(first), node.size) % count:
            return None
        vectors: list[Value] = []
        for start in (first, first + count)[: 1 + bool(shift)]:
            if start.low < 0 or start.high > last:
                number = emit.intrinsic(self.b, "umin", self.index(start // count), i64(last // count))
                start = self.bind(number, 0, last // count) * count
            vectors.append(self.load(self._inputs[node.number], node.element, start + Index.of(lane)))
        return emit.shuffle(self.b, vectors[0], range(shift, shift + count), vectors[-1])

    def _gather(self, base: Value, element: hlo.Element, offsets: Value) -> Value:
        b, lanes = self.b, emit.lanes_of(offsets)
        if lanes == 1:
            return emit.load(b, emit.address(b, base, element, offsets), element)
        return vector_from(
            b, [self._gather(base, element, emit.shuffle(b, offsets, [i])) for i in range(lanes)]
        )

    def load(self, base: Value, element: hlo.Element, address: Index) -> Value:
        lane = lane_of(address.variables)
        if lane and address.stride(lane) != 1:
            return self._gather(base, element, self.index(address))
        first, lanes = (address.without(lane), lane.size) if lane else (address, 1)
        type, align = emit.vector_of(emit.memory_type(element), lanes), _alignment(element, first, lanes)
        return emit.from_memory(
            self.b, self.b.load(self.pointer(base, element, first), typ=type, align=align), element
        )

    def store(self, base: Value, element: hlo.Element, address: Index, value: Value) -> None:
        b, lane = self.b, lane_of(address.variables)
        first, lanes = (address.without(lane), lane.size) if lane else (address, 1)
        value = emit.splat(b, value, lanes)
        if lane and address.stride(lane) != 1:
            for i in range(lanes):
                pointer = emit.address(b, base, element, emit.shuffle(b, self.index(address), [i]))
                emit.store(b, emit.shuffle(b, value, [i]), pointer, element)
        else:
            pointer = self.pointer(base, element, first)
            b.store(emit.to_memory(b, value, element), pointer, align=_alignment(element, first, lanes))
