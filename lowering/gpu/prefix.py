"""Running reductions, such as cumulative sums.

Along rows, a warp scans 32 elements at a time by shuffles and carries on their total. Down columns,
each thread takes a column. Where that leaves too few blocks, the scans are cut into parts: a first
launch finds each part's total, and the second starts each part from the totals before it.
"""

from xdsl_hlo.analysis.gpu import THREADS, Scan, ceil_div
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, blocks_for
from xdsl_hlo.lowering.index import Index, delinearize, linearize


def emit_prefix(new_kernel: NewKernel, op: hlo.PrefixReduceOp) -> list[Pass]:
    prefix = _Prefix(new_kernel, op)
    return [*([Pass(prefix.totals())] if prefix.parts > 1 else []), Pass(prefix.results())]


class _Prefix:
    def __init__(self, new_kernel: NewKernel, op: hlo.PrefixReduceOp):
        self.new_kernel, self.op, self.element, self.scan = new_kernel, op, op.shape.element, Scan.of(op)
        self.group = self.scan.group
        self.steps = ceil_div(self.scan.length, self.group * self.scan.parts)
        self.parts = ceil_div(self.scan.length, self.group * self.steps)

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
        operands = [new, seen] if self.op.reverse.data else [seen, new]
        return scalar.call_scalar(kernel.b, self.op.callees()[0], operands)[0]

    def _total_address(self, part: Index) -> Index:
        return linearize((self.outer, part, self.inner), (self.scan.outer, self.parts, self.scan.inner))

    def _scan_step(self, kernel: Kernel, step: Index) -> tuple[Index, Value, Value]:
        """This thread's address in a step, whether it is there, and the step's scan up to it."""
        b, length = kernel.b, self.scan.length
        index, is_inside = kernel.clamp((self.part * self.steps + step) * self.group + self.member, length)
        index = Index(length - 1) - index if self.op.reverse.data else index
        address = linearize((self.outer, index, self.inner), self.scan)
        value = kernel.nest.load(kernel.inputs[0], self.element, address)
        for distance in (2**level for level in range(self.group.bit_length() - 1)):
            source = emit.intrinsic(b, "smax", kernel.nest.index(self.member - distance), i64(0))
            combined = self._combine(kernel, kernel.shuffle(value, source), value)
            value = b.select(kernel.is_below(self.member, distance), value, combined)
        return address, is_inside, value

    def _last(self, kernel: Kernel, value: Value) -> Value:
        return kernel.shuffle(value, i64(self.group - 1)) if self.group > 1 else value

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
            address, is_inside, value = self._scan_step(kernel, step)
            value = self._combine(kernel, carry.get(), value)
            with nest.when(b.and_(self.has_task, is_inside)):
                nest.store(kernel.outputs[0], self.element, address, value)
            carry.set(self._last(kernel, value))
        return kernel
