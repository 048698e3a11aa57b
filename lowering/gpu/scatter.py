"""The kernels of a fusion that ends in a scatter.

Updates that go to the same element are applied by one thread, in their order, so any combiner gives
the same bits each run. A few slices are simply taken in turn. Many are sorted by destination first,
and the thread at the start of each run of equal destinations applies the whole run.
"""

import math
from collections.abc import Sequence

from xdsl_hlo.analysis.gpu import independent_dims, sorted_dims
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import I64, IRBuilder, Value, i64
from xdsl_hlo.lowering.expression import Graph, indexed_position
from xdsl_hlo.lowering.gpu.kernel import TRUE, Kernel, NewKernel, Pass, blocks_for
from xdsl_hlo.lowering.gpu.sort import Keys, Sorter
from xdsl_hlo.lowering.index import Index, Position, delinearize, linearize

NOWHERE = -1  # the destination of a slice that does not fit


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

    def _position(self, slice: Index, column: Index) -> Position:
        position: dict[int, Index] = {}
        for number, group in zip((slice, column), self.groups):
            position.update(zip(group, delinearize(number, [self.dims[d] for d in group])))
        return tuple(position[d] for d in range(len(self.dims)))

    def _destination(self, kernel: Kernel, slice: Index, column: Index) -> tuple[Index, Value]:
        """Where an update goes, and whether its slice fits."""
        op, b = self.op, kernel.b
        found, dims = op.slice_map(), op.inputs[0].shape.dims
        lengths = {source: self.dims[d] for d, source in found.windows.items()}
        last = tuple(size - lengths.get(d, 1) for d, size in enumerate(dims))
        steps = indexed_position(found, op.inputs[op.count], self._position(slice, column), last)
        position, starts = Graph().run(steps)
        fits = TRUE
        for dim, start in starts.items():
            fits = b.and_(fits, b.icmp_unsigned("<=", kernel.nest.wide(start), i64(last[dim])))
        return linearize(position, dims), fits

    def _load(self, kernel: Kernel, address: Index) -> list[Value]:
        return [
            kernel.nest.load(x, new.shape.element, address) for x, new in zip(kernel.outputs, self.updates)
        ]

    def _store(self, kernel: Kernel, address: Index, values: Sequence[Value]) -> None:
        for output, update, value in zip(kernel.outputs, self.updates, values):
            kernel.nest.store(output, update.shape.element, address, value)

    def _combine(self, kernel: Kernel, old: list[Value], slice: Index, column: Index) -> list[Value]:
        graph, position = Graph(), self._position(slice, column)
        new = [kernel.nest.value(graph.read(update, position)) for update in self.updates]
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

    def _key(self, kernel: Kernel, slice: Index) -> Value:
        address, fits = self._destination(kernel, slice, Index())
        return kernel.b.select(fits, kernel.nest.index(address), i64(NOWHERE))

    def _sorted(self, kernel: Kernel, place: Value) -> Index:
        """The slice at a place in the sorted order, or at the nearest place that there is."""
        b, nest, last = kernel.b, kernel.nest, self.slices - 1
        nearest = emit.intrinsic(b, "smin", emit.intrinsic(b, "smax", place, i64(0)), i64(last))
        return nest.bind(
            b.zext(nest.load(kernel.scratch, hlo.S32, nest.bind(nearest, 0, last)), I64), 0, last
        )

    def by_destination(self, new_kernel: NewKernel) -> list[Pass]:
        def less(b: IRBuilder, x: Keys, y: Keys) -> Value:
            return b.icmp_signed("<", x[0], y[0])

        sorter = Sorter(
            new_kernel, 1, self.slices, [hlo.S64], lambda kernel, _, i: [self._key(kernel, i)], less
        )
        passes = sorter.passes()
        kernel = new_kernel(blocks_for(self.slices * self.width))
        b, nest = kernel.b, kernel.nest
        with kernel.each(self.slices * self.width) as number:
            start, column = divmod(number, self.width)
            first, before = (self._sorted(kernel, nest.index(start - back)) for back in (0, 1))
            address, fits = self._destination(kernel, first, column)
            key = self._key(kernel, first)
            starts_run = b.or_(kernel.is_below(start, 1), b.icmp_signed("!=", self._key(kernel, before), key))
            with nest.when(b.and_(fits, starts_run)):
                totals = [emit.Variable(b, value) for value in self._load(kernel, address)]
                place = emit.Variable(b, nest.index(start))
                with emit.forever(b) as leave_if:
                    slice = self._sorted(kernel, place.get())
                    is_past = b.icmp_signed(">=", place.get(), i64(self.slices))
                    leave_if(b.or_(is_past, b.icmp_signed("!=", self._key(kernel, slice), key)))
                    combined = self._combine(kernel, [total.get() for total in totals], slice, column)
                    for total, value in zip(totals, combined):
                        total.set(value)
                    place.set(b.add(place.get(), i64(1)))
                self._store(kernel, address, [total.get() for total in totals])
        return [*passes, Pass(kernel)]
