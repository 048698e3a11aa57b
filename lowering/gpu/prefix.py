"""Running reductions, such as cumulative sums.

Along rows, a warp scans 32 vectors at a time by shuffles and carries on their total. Down columns,
each thread takes a column. Where that leaves too few blocks, the scans are cut into parts: a first
launch finds each part's total, and the second starts each part from the totals before it.
"""

import math
from functools import partial
from itertools import accumulate

from xdsl_hlo.analysis.gpu import THREADS, WARP, Scan, ceil_div
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, blocks_for, power_of_two
from xdsl_hlo.lowering.gpu.vectors import MAX_LANES, VECTOR_BYTES, vector_from
from xdsl_hlo.lowering.index import Index, delinearize, linearize


def emit_prefix(new_kernel: NewKernel, op: hlo.PrefixReduceOp) -> list[Pass]:
    prefix = _Prefix(new_kernel, op)
    return [*([Pass(prefix.totals())] if prefix.parts > 1 else []), Pass(prefix.results())]


class _Prefix:
    def __init__(self, new_kernel: NewKernel, op: hlo.PrefixReduceOp):
        self.new_kernel, self.op, self.element, self.scan = new_kernel, op, op.shape.element, Scan.of(op)
        self.group = self.scan.group
        fitting = min(MAX_LANES, VECTOR_BYTES // self.element.bytes, power_of_two(self.scan.length // WARP))
        self.lanes = math.gcd(self.scan.length, fitting) if self.group > 1 else 1
        self.vectors = self.scan.length // self.lanes
        self.steps = ceil_div(self.vectors, self.group * self.scan.parts)
        self.parts = ceil_div(self.vectors, self.group * self.steps)
        self.direction = -1 if op.reverse.data else 1

    def _start(self, parts: int) -> Kernel:
        """A kernel with a group of threads for each of the first `parts` parts of each scan."""
        tasks = self.scan.outer * parts * self.scan.inner
        kernel = self.new_kernel(blocks_for(tasks * self.group))
        task, self.member = divmod(kernel.block * THREADS + kernel.thread, self.group)
        task, self.has_task = kernel.clamp(task, tasks)
        self.outer, self.part, self.inner = delinearize(task, (self.scan.outer, parts, self.scan.inner))
        return kernel

    def _combine(self, kernel: Kernel, seen: Value, new: Value) -> Value:
        """The operands keep the order that they have in the array, so the combiner need not commute."""
        operands = [seen, new][:: self.direction]
        return scalar.call_scalar(kernel.b, self.op.callees()[0], operands)[0]

    def _total_address(self, part: Index) -> Index:
        return linearize((self.outer, part, self.inner), (self.scan.outer, self.parts, self.scan.inner))

    def _scan_step(self, kernel: Kernel, step: Index) -> tuple[Index, Value, list[Value]]:
        """This thread's address in a step, whether it is there, and the step's scan up to each lane."""
        b, nest, member = kernel.b, kernel.nest, self.member
        index, is_inside = kernel.clamp((self.part * self.steps + step) * self.group + member, self.vectors)
        index = Index(self.vectors - 1) - index if self.op.reverse.data else index
        address = linearize((self.outer, index * self.lanes + nest.lanes(self.lanes), self.inner), self.scan)
        loaded = nest.load(kernel.inputs[0], self.element, address)
        terms = (
            [emit.shuffle(b, loaded, [lane]) for lane in range(self.lanes)] if self.lanes > 1 else [loaded]
        )
        *values, total = accumulate(terms[:: self.direction], partial(self._combine, kernel))

        def continued(distance: int, values: list[Value]) -> list[Value]:
            """These values after the total of the thread that is this far back, if there is one."""
            seen = kernel.shuffle(total, emit.intrinsic(b, "smax", nest.index(member - distance), i64(0)))
            is_first = kernel.is_below(member, distance)
            return [b.select(is_first, value, self._combine(kernel, seen, value)) for value in values]

        for level in range(self.group.bit_length() - 1):
            (total,) = continued(2**level, [total])
        return address, is_inside, [*(continued(1, values) if values else ()), total]

    def _last(self, kernel: Kernel, values: list[Value]) -> Value:
        return kernel.shuffle(values[-1], i64(self.group - 1)) if self.group > 1 else values[-1]

    def totals(self) -> Kernel:
        """No part needs the total of the last, so all the parts here are whole."""
        kernel = self._start(self.parts - 1)
        b, nest = kernel.b, kernel.nest
        total = emit.Variable(b, self._last(kernel, self._scan_step(kernel, Index())[2]))
        with nest.loop(self.steps, i64(1)) as step:
            total.set(
                self._combine(kernel, total.get(), self._last(kernel, self._scan_step(kernel, step)[2]))
            )
        with nest.when(b.and_(self.has_task, kernel.is_below(self.member, 1))):
            nest.store(kernel.scratch, self.element, self._total_address(self.part), total.get())
        return kernel

    def results(self) -> Kernel:
        kernel = self._start(self.parts)
        b, nest = kernel.b, kernel.nest
        carry = emit.Variable(b, nest.load(kernel.inputs[1], self.element, Index()))
        if self.parts > 1:
            with nest.loop(self.parts, i64(0), nest.index(self.part)) as earlier:
                total = nest.load(kernel.scratch, self.element, self._total_address(earlier))
                carry.set(self._combine(kernel, carry.get(), total))
        with nest.loop(self.steps) as step:
            address, is_inside, values = self._scan_step(kernel, step)
            values = [self._combine(kernel, carry.get(), value) for value in values]
            with nest.when(b.and_(self.has_task, is_inside)):
                nest.store(
                    kernel.outputs[0], self.element, address, vector_from(b, values[:: self.direction])
                )
            carry.set(self._last(kernel, values))
        return kernel
