"""Sort and top-k. Both sort positions with `network.py`, except that a few largest are picked in turn."""

from xdsl_hlo.analysis import gpu
from xdsl_hlo.analysis.gpu import THREADS, WARP, ceil_div, picks_in_turn, short_key
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import I32, IRBuilder, Value
from xdsl_hlo.lowering.gpu.kernel import TRUE, Kernel, NewKernel, Pass, blocks_for
from xdsl_hlo.lowering.gpu.network import (
    ByComparator,
    ByKey,
    KeysAlone,
    Network,
    Order,
    by_long_key,
    position_in,
)
from xdsl_hlo.lowering.index import Index
from xdsl_hlo.lowering.keys import compute_key, from_key, to_key
from xdsl_hlo.lowering.number import Number, where


def emit_sort(new_kernel: NewKernel, op: hlo.SortOp) -> list[Pass]:
    rows, comparator = _Rows(op), op.callees()[0]
    if key := short_key(op):
        order = ByKey(lambda kernel, *at: compute_key(kernel.b, key, lambda n: rows.load(kernel, n, *at)))
        if (
            len(op.inputs) == 1
            and key.value.shape.element.bits == rows.elements[0].bits
            and rows.length <= gpu.SORTED_CHUNK
        ):
            return [Pass(rows.sorted_as_keys(new_kernel, order, key.descending))]
        return rows.sorted(new_kernel, order)
    read = sorted({p.number.data // 2 for p in comparator.parameters if p.result.uses})

    def less(b: IRBuilder, x: list[Value], y: list[Value]) -> Value:
        unread = [emit.Spelled(emit.value_type(p.shape.element), "poison") for p in comparator.parameters]
        for number, pair in zip(read, zip(x, y)):
            unread[2 * number : 2 * number + 2] = pair
        return scalar.call_scalar(b, comparator, unread)[0]

    def keys(kernel: Kernel, row: Index, position: Index) -> list[Value]:
        return [rows.load(kernel, number, row, position) for number in read]

    return rows.sorted(new_kernel, ByComparator([rows.elements[number] for number in read], keys, less))


def emit_topk(new_kernel: NewKernel, op: hlo.TopKOp) -> list[Pass]:
    rows, element = _Rows(op), op.inputs[0].shape.element

    def key(kernel: Kernel, row: Index, position: Index) -> Number:
        return to_key(kernel.b, rows.load(kernel, 0, row, position), element, op.largest.data)

    if picks_in_turn(op):
        return [Pass(rows.picked(new_kernel, ByKey(key)))]
    return rows.sorted(new_kernel, ByKey(key) if element.bits <= 32 else by_long_key(key))


class _Rows:
    def __init__(self, op: hlo.Instruction):
        self.elements, self.results = [x.shape.element for x in op.inputs], op.any_shape.leaves
        self.length, self.wanted = op.inputs[0].shape.dims[-1], self.results[0].dims[-1]
        self.count = op.inputs[0].shape.size // self.length

    def load(self, kernel: Kernel, number: int, row: Index, position: Index) -> Value:
        return kernel.nest.load(kernel.inputs[number], self.elements[number], row * self.length + position)

    def _finish(self, kernel: Kernel, row: Index, place: Index, last: Value) -> None:
        """Top-k has one result more than it has operands: the positions."""
        with kernel.below(place, self.wanted) as place:
            position = position_in(kernel, last, self.length)
            values = [self.load(kernel, number, row, position) for number in range(len(self.elements))]
            values.append(kernel.nest.index(position, I32))
            for output, shape, value in zip(kernel.outputs, self.results, values):
                kernel.nest.store(output, shape.element, row * self.wanted + place, value)

    def sorted(self, new_kernel: NewKernel, order: Order) -> list[Pass]:
        return Network(new_kernel, self.count, self.length, order).passes(self._finish)

    def sorted_as_keys(self, new_kernel: NewKernel, order: ByKey, descending: bool) -> Kernel:
        """Keys alone sort fastest. A block starts again if an element, such as -0.0, does not come back."""
        (element,), with_positions = self.elements, Network(new_kernel, self.count, self.length, order)
        kernel = new_kernel(with_positions.chunks)
        b, nest, has_lost = kernel.b, kernel.nest, kernel.shared(hlo.PRED.bytes)

        def checked_key(kernel: Kernel, row: Index, position: Index) -> Number:
            key = order.key(kernel, row, position)
            x, y = self.load(kernel, 0, row, position), from_key(key, element, descending)
            with nest.when(Number(b, x).bits().ne(Number(b, y).bits()).value):
                nest.store(has_lost, hlo.PRED, Index(), TRUE)
            return key

        def finish(kernel: Kernel, row: Index, place: Index, key: Value) -> None:
            value = from_key(Number(b, key), element, descending)
            nest.store(kernel.outputs[0], element, row * self.length + place, value)

        with kernel.below(kernel.thread, 1):
            nest.store(has_lost, hlo.PRED, Index(), b.not_(TRUE))
        kernel.barrier()
        Network(new_kernel, self.count, self.length, KeysAlone(checked_key)).sort_chunk(kernel, True, finish)
        with nest.when(nest.load(has_lost, hlo.PRED, Index())):
            with_positions.sort_chunk(kernel, True, self._finish)
        return kernel

    def picked(self, new_kernel: NewKernel, order: ByKey) -> Kernel:
        """A warp takes a row, and each thread knows the least item left among every 32nd element.

        Once that item has been picked, the whole warp looks through those elements for the next.
        """
        kernel = new_kernel(blocks_for(self.count * WARP))
        b, nest = kernel.b, kernel.nest
        row, member = divmod(kernel.block * THREADS + kernel.thread, WARP)
        (row, has_row), lane = kernel.clamp(row, self.count), Number(b, nest.index(member))

        def least_in_warp(item: Number) -> Number:
            for distance in (16, 8, 4, 2, 1):
                item = item.at_most(Number(b, kernel.shuffle(item.value, (lane ^ distance).value)))
            return item

        def least(first: Index, stride: int, above: Number | None = None) -> Number:
            found = emit.Variable(b, lane.like(order.filler).value)
            with nest.loop(ceil_div(self.length, stride)) as step:
                position, is_inside = kernel.clamp(first + step * stride, self.length)
                item, counts = Number(b, order.item(kernel, row, position)[0]), Number(b, is_inside)
                counts = counts if above is None else counts & (item > above)
                found.set(where(counts, item, order.filler).at_most(Number(b, found.get())).value)
            return Number(b, found.get())

        own = emit.Variable(b, least(member, WARP).value)
        with nest.loop(self.wanted) as place:
            picked = least_in_warp(Number(b, own.get()))
            with nest.when(b.and_(has_row, kernel.is_below(member, 1))):
                self._finish(kernel, row, place, picked.value)
            owner = picked & (WARP - 1)
            following = least(nest.bind(owner.value, 0, WARP - 1) + member * WARP, WARP * WARP, picked)
            own.set(where(lane.eq(owner), least_in_warp(following), Number(b, own.get())).value)
        return kernel
