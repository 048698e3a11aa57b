"""The kernels of a fusion that ends in a scatter.

Updates that go to the same element are applied by one thread, in their order, so any combiner gives
the same bits each run. A few slices are simply taken in turn. Many are sorted by destination first,
and a thread applies all the runs of equal destinations that start in its stretch of that order.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl_hlo.analysis.gpu import WARP, ceil_div, independent_dims, sorted_dims
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.expression import Graph, Node, indexed_position
from xdsl_hlo.lowering.gpu.kernel import TRUE, Kernel, NewKernel, Pass, blocks_for
from xdsl_hlo.lowering.gpu.network import ByKey, Network, by_long_key, position_in
from xdsl_hlo.lowering.gpu.vectors import choose_lanes
from xdsl_hlo.lowering.index import Index, Position, Variable, delinearize, linearize
from xdsl_hlo.lowering.number import Number, where

MAX_STRETCH = 128


def emit_scatter(new_kernel: NewKernel, op: hlo.ScatterOp) -> list[Pass]:
    if slices := sorted_dims(op):
        return _Scatter(op, slices).by_destination(new_kernel)
    independent = independent_dims(op)
    return [
        Pass(
            _Scatter(op, [d for d in range(op.inputs[-1].shape.rank) if d not in independent]).in_turn(
                new_kernel
            )
        )
    ]


class _Scatter:
    """The updates are seen as [slices, width]. Only elements in the same column can collide."""

    def __init__(self, op: hlo.ScatterOp, slice_dims: list[int]):
        self.op, self.dims = op, op.inputs[-1].shape.dims
        self.groups = slice_dims, [d for d in range(len(self.dims)) if d not in slice_dims]
        self.slices, self.width = (math.prod(self.dims[d] for d in group) for group in self.groups)
        self.updates = op.inputs[op.count + 1 :]
        self.nowhere = op.inputs[0].shape.size  # the destination of slices that do not fit, which sorts last
        self.order = (ByKey if self.nowhere < 2**31 else by_long_key)(self._key)

    def _position(self, slice: Index, column: Index) -> Position:
        position: dict[int, Index] = {}
        for number, group in zip((slice, column), self.groups):
            position.update(zip(group, delinearize(number, [self.dims[d] for d in group])))
        return tuple(position[d] for d in range(len(self.dims)))

    def _target(self, graph: Graph, slice: Index, column: Index) -> tuple[Index, list[tuple[Node, int]]]:
        """Where an update goes, and each of its slice's starts with the highest that fits."""
        op = self.op
        found, dims = op.slice_map(), op.inputs[0].shape.dims
        lengths = {source: self.dims[d] for d, source in found.windows.items()}
        last = tuple(size - lengths.get(d, 1) for d, size in enumerate(dims))
        steps = indexed_position(found, op.inputs[op.count], self._position(slice, column), last)
        position, starts = graph.run(steps)
        return linearize(position, dims), [(start, last[dim]) for dim, start in starts.items()]

    def _destination(self, kernel: Kernel, slice: Index, column: Index) -> tuple[Index, Value]:
        """Where an update goes, and whether its slice fits."""
        (address, starts), b, fits = self._target(Graph(), slice, column), kernel.b, TRUE
        for start, last in starts:
            fits = b.and_(fits, b.icmp_unsigned("<=", kernel.nest.wide(start), i64(last)))
        return address, fits

    def _load(self, kernel: Kernel, address: Index) -> list[Value]:
        return [
            kernel.nest.load(x, new.shape.element, address) for x, new in zip(kernel.outputs, self.updates)
        ]

    def _store(self, kernel: Kernel, address: Index, values: Sequence[Value]) -> None:
        for output, update, value in zip(kernel.outputs, self.updates, values):
            kernel.nest.store(output, update.shape.element, address, value)

    def _combine(self, kernel: Kernel, old: list[Value], slice: Index, column: Index) -> list[Value]:
        graph, position = Graph(), self._position(slice, column)
        new = [
            kernel.nest.value(graph.read(update, position), emit.lanes_of(old[0])) for update in self.updates
        ]
        return scalar.call_scalar(kernel.b, self.op.callees()[0], old + new)

    def in_turn(self, new_kernel: NewKernel) -> Kernel:
        kernel = new_kernel(blocks_for(self.width))
        with kernel.each(self.width) as column, kernel.nest.loop(self.slices) as slice:
            address, fits = self._destination(kernel, slice, column)
            with kernel.nest.when(fits):
                self._store(
                    kernel, address, self._combine(kernel, self._load(kernel, address), slice, column)
                )
        return kernel

    def _key(self, kernel: Kernel, row: Index, slice: Index) -> Number:
        address, fits = self._destination(kernel, slice, Index())
        return Number(kernel.b, kernel.b.select(fits, kernel.nest.index(address), i64(self.nowhere)))

    def _lanes(self) -> int:
        def visit(graph: Graph, column: Index) -> list[Index]:
            slice = Index.of(Variable(0, self.slices - 1))
            for update in self.updates:
                graph.read(update, self._position(slice, column))
            return [self._target(graph, slice, column)[0]]

        return choose_lanes(self.width, visit) if self.width >= 2 * WARP else 1

    def by_destination(self, new_kernel: NewKernel) -> list[Pass]:
        size, lanes = self.nowhere, self._lanes()
        network = Network(new_kernel, 1, self.slices, self.order)
        passes = network.passes()
        # About one run starts in each stretch.
        stretch = min(MAX_STRETCH, ceil_div(self.slices * self.width, size))
        tasks = ceil_div(self.slices, stretch) * (self.width // lanes)
        kernel = new_kernel(blocks_for(tasks))
        with kernel.each(tasks) as task:
            number, vector = divmod(task, self.width // lanes)
            start = Number(kernel.b, kernel.nest.index(number * stretch))
            column = vector * lanes + kernel.nest.lanes(lanes)
            with kernel.nest.when(TRUE):  # so that what depends only on the column comes before the loops
                self._apply_runs(kernel, network, start, (start + stretch).at_most(self.slices), column)
        return [*passes, Pass(kernel)]

    def _apply_runs(
        self, kernel: Kernel, network: Network, start: Number, stop: Number, column: Index
    ) -> None:
        """Apply the runs that start between two places of the sorted order."""
        b, nest, place = kernel.b, kernel.nest, emit.Variable(kernel.b, start.value)

        def at(where: Number) -> tuple[Number, Index]:
            nearest = nest.bind(where.at_least(0).at_most(self.slices - 1).value, 0, self.slices - 1)
            item = network.stored(kernel, Index(), nearest)
            return Number(b, self.order.first_key(b, item)), position_in(kernel, item[-1], self.slices)

        @contextmanager
        def run(key: Number, limit: Number) -> Generator[Index]:
            with emit.forever(b) as leave_if:
                found, slice = at(here := Number(b, place.get()))
                leave_if(((here >= limit) | found.ne(key)).value)
                yield slice
                place.set((here + 1).value)

        with run(at(start - 1)[0], where(start.eq(0), start, stop)):
            pass  # an earlier stretch has this one
        with emit.forever(b) as leave_if:
            leave_if(b.icmp_signed(">=", place.get(), stop.value))
            key, first = at(Number(b, place.get()))
            leave_if(key.eq(self.nowhere).value)
            address, _ = self._destination(kernel, first, column)
            totals = [emit.Variable(b, value) for value in self._load(kernel, address)]
            with run(key, stop.like(self.slices)) as slice:
                combined = self._combine(kernel, [total.get() for total in totals], slice, column)
                for total, value in zip(totals, combined):
                    total.set(value)
            self._store(kernel, address, [total.get() for total in totals])
