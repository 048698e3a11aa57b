"""Partial results of reductions, and how threads combine them: by shuffles, then through shared memory."""

from collections.abc import Sequence

from xdsl_hlo.analysis.gpu import THREADS, WARP
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.gpu.kernel import TRUE, Kernel


def commute(reduces: Sequence[hlo.ReduceOp]) -> bool:
    """Other combiners see their terms in order, however those are grouped: argmax finds the first NaN."""
    return all(hlo.simple_combiner(op.callees()[0]) for op in reduces)


class Sums:
    """Applies the combiners of several reduces at once, to a list with one value for each result.

    Where the combiners have no known identity, a last value tells whether the others hold anything.
    """

    def __init__(self, kernel: Kernel, reduces: Sequence[hlo.ReduceOp], lanes: int = 1):
        self.kernel, self.b, self.reduces, self.lanes = kernel, kernel.b, reduces, lanes
        self.elements = [leaf.element for op in reduces for leaf in op.any_shape.leaves]
        self.commute = commute(reduces)

    def empty(self) -> list[Value]:
        if not self.commute:
            return [emit.literal(x, bytes(x.bytes), self.lanes) for x in (*self.elements, hlo.PRED)]
        kinds = filter(None, (hlo.simple_combiner(op.callees()[0]) for op in self.reduces))
        return [
            emit.literal(element, hlo.identity(kind, element).tobytes(), self.lanes)
            for kind, element in zip(kinds, self.elements)
        ]

    def of(self, values: Sequence[Value], mask: Value) -> list[Value]:
        """The sums of just these values where `mask` holds, and of nothing elsewhere."""
        flagged = [*values] if self.commute else [*values, emit.literal(hlo.PRED, b"\1", self.lanes)]
        return flagged if mask is TRUE else self._select(mask, flagged, self.empty())

    def of_terms(self, values: Sequence[Value], mask: Value) -> list[Value]:
        """As `of`, for values that may have a term in each lane where the sums have only one."""
        if (lanes := emit.lanes_of(values[0])) == self.lanes:
            return self.of(values, mask)
        total, *others = ([emit.shuffle(self.b, x, [lane]) for x in values] for lane in range(lanes))
        for other in others:
            total = self._apply(total, other)
        return self.of(total, mask)

    def _select(self, condition: Value, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
        return [self.b.select(condition, *pair) for pair in zip(x, y)]

    def _apply(self, left: list[Value], right: list[Value]) -> list[Value]:
        results: list[Value] = []
        for op in self.reduces:
            own = slice(len(results), len(results) + op.count)
            results += scalar.call_scalar(self.b, op.callees()[0], left[own] + right[own])
        return results

    def combine(self, left: list[Value], right: list[Value]) -> list[Value]:
        both = self._apply(left, right)
        if self.commute:
            return both
        return self._select(left[-1], self._select(right[-1], [*both, left[-1]], left), right)

    def variables(self, values: Sequence[Value]) -> list[emit.Variable]:
        return [emit.Variable(self.b, value) for value in values]

    def accumulate(self, totals: Sequence[emit.Variable], values: list[Value]) -> None:
        for total, value in zip(totals, self.combine([total.get() for total in totals], values)):
            total.set(value)

    def across_threads(self, values: list[Value], stride: int, count: int) -> list[Value]:
        """Combine the values of each `count` threads that are `stride` apart, in order, for all of them."""
        b, thread = self.b, self.kernel.nest.index(self.kernel.thread)
        while count > 1 and stride < WARP:
            partner = b.and_(b.xor(thread, i64(stride)), i64(WARP - 1))
            other = [self.kernel.shuffle(value, partner) for value in values]
            if not self.commute:
                is_first = b.icmp_unsigned("==", b.and_(thread, i64(stride)), i64(0))
                values, other = self._select(is_first, values, other), self._select(is_first, other, values)
            values, stride, count = self.combine(values, other), stride * 2, count // 2
        return self._across_warps(values, stride, count) if count > 1 else values

    def _across_warps(self, values: list[Value], stride: int, count: int) -> list[Value]:
        kernel, nest, lane = self.kernel, self.kernel.nest, self.kernel.nest.lanes(self.lanes)
        elements = [*self.elements, hlo.PRED][: len(values)]
        first = kernel.thread // (stride * count) * (stride * count) + kernel.thread % stride
        # The values take turns in one buffer, so that any number of them fits.
        buffer = kernel.shared(THREADS * self.lanes * max(element.bytes for element in elements))
        gathered: list[list[Value]] = []
        for element, value in zip(elements, values):
            # A typed view of its own, since the nest remembers pointers by their base.
            view = emit.address(self.b, buffer, element, 0)
            nest.store(view, element, kernel.thread * self.lanes + lane, value)
            kernel.barrier()
            gathered.append(
                [nest.load(view, element, (first + i * stride) * self.lanes + lane) for i in range(count)]
            )
            kernel.barrier()
        total, *others = map(list, zip(*gathered))
        for other in others:
            total = self.combine(total, other)
        return total
