"""Running reductions, such as cumulative sums.

The array is seen as [outer, length, inner]. If inner is 1, each vector of a row is scanned in log
steps and joined to a carry. Otherwise lanes are independent columns, and rows are taken in turn.
"""

import math
from collections.abc import Callable

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.emit import Value, i64
from xdsl_hlo.lowering.number import Number
from xdsl_hlo.lowering.storage import is_narrow_float

_LEAST_BLOCK = 32


def emit_prefix(kernel: Kernel, op: hlo.PrefixReduceOp) -> None:
    scan = _Scan(kernel, op)
    if scan.inner == 1:
        scan.along_rows()
    else:
        scan.down_columns()


class _Carry:
    """All that came before, combined. A float sum has two parts, so that no chain of additions is long."""

    def __init__(self, scan: "_Scan", lanes: int):
        self.scan, init = scan, emit.splat(scan.b, scan.init, lanes)
        self.zero = emit.literal(scan.element, hlo.identity(hlo.AddOp, scan.element).tobytes(), lanes)
        self.blocks = emit.Variable(scan.b, init) if scan.is_float_sum else None
        self.recent = emit.Variable(scan.b, self.zero if scan.is_float_sum else init)

    def join(self, values: Value, total: Value) -> Value:
        """The carry combined with each of these values. From then on it includes `total`."""
        scan, recent, lanes = self.scan, self.recent.get(), emit.lanes_of(values)
        self.recent.set(scan.combine(recent, total))
        joined = scan.combine(_first_lanes(scan, recent, lanes), values)
        return scan.combine(_first_lanes(scan, self.blocks.get(), lanes), joined) if self.blocks else joined

    def end_block(self) -> None:
        if self.blocks:
            self.blocks.set(self.scan.combine(self.blocks.get(), self.recent.get()))
            self.recent.set(self.zero)


def _first_lanes(scan: "_Scan", x: Value, lanes: int) -> Value:
    return x if emit.lanes_of(x) == lanes else emit.shuffle(scan.b, x, range(lanes))


class _Scan:
    def __init__(self, kernel: Kernel, op: hlo.PrefixReduceOp):
        self.kernel, self.b, self.combiner, self.reverse = kernel, kernel.b, op.callees()[0], op.reverse.data
        dims, dim = op.shape.dims, op.dimension.data
        self.outer, self.length, self.inner = math.prod(dims[:dim]), dims[dim], math.prod(dims[dim + 1 :])
        self.kind, self.stored = hlo.simple_combiner(self.combiner), op.shape.element
        self.is_float_sum = self.kind is hlo.AddOp and self.stored.real.kind == "float"
        # The type of the running values. Narrow floats are rounded only as they are stored.
        self.element = hlo.F32 if self.kind and is_narrow_float(self.stored) else self.stored
        self.lanes = min(16, kernel.target.lanes(self.element))
        self.init = self._load(kernel.inputs[1], Number(self.b, i64(0)), 1)

    def _load(self, base: Value, position: Number, lanes: int) -> Value:
        value = emit.load(self.b, emit.address(self.b, base, self.stored, position.value), self.stored, lanes)
        return scalar.convert(self.b, value, self.stored, self.element)

    def _store(self, value: Value, position: Number) -> None:
        at = emit.address(self.b, self.kernel.outputs[0], self.stored, position.value)
        emit.store(self.b, scalar.convert(self.b, value, self.element, self.stored), at, self.stored)

    def combine(self, seen: Value, new: Value) -> Value:
        """The operands keep the order that they have in the array, so the combiner need not commute."""
        x, y = (new, seen) if self.reverse else (seen, new)
        if self.kind:
            return scalar.binary(self.b, self.kind, self.element, x, y)
        return scalar.call_scalar(self.b, self.combiner, [x, y])[0]

    def _steps(self, count: int, carries: list[_Carry], step: Callable[[Number], None]) -> None:
        """Call `step` on 0 to count - 1 in the direction of the scan, in blocks of about sqrt(count)."""
        b, block = self.b, max(_LEAST_BLOCK, math.isqrt(count)) if self.is_float_sum else max(1, count)
        with emit.loop(b, 0, count, block) as start:
            with emit.loop(b, start, (Number(b, start) + block).at_most(count).value) as index:
                step(count - 1 - Number(b, index) if self.reverse else Number(b, index))
            for carry in carries:
                carry.end_block()

    def _scan_lanes(self, x: Value) -> Value:
        lanes = emit.lanes_of(x)
        for level in range((lanes - 1).bit_length()):
            sources = [lane + (2**level if self.reverse else -(2**level)) for lane in range(lanes)]
            seen = emit.shuffle(self.b, x, [min(max(source, 0), lanes - 1) for source in sources])
            picks = [lane if 0 <= source < lanes else lanes + lane for lane, source in enumerate(sources)]
            x = emit.shuffle(self.b, self.combine(seen, x), picks, x)
        return x

    def along_rows(self) -> None:
        b, lanes = self.b, min(self.lanes, self.length)
        whole, rest = divmod(self.length, lanes)
        with emit.loop(b, *self.kernel.share(self.outer)) as row:
            first, carry = Number(b, row) * self.length, _Carry(self, lanes)

            def scan_vector(position: Number, count: int) -> None:
                scanned = self._scan_lanes(self._load(self.kernel.inputs[0], position, count))
                last = scanned if count == 1 else emit.shuffle(b, scanned, [0 if self.reverse else count - 1])
                self._store(carry.join(scanned, emit.splat(b, last, lanes)), position)

            start = first + rest if self.reverse else first
            self._steps(whole, [carry], lambda index: scan_vector(start + index * lanes, lanes))
            if rest:
                scan_vector(first if self.reverse else first + whole * lanes, rest)

    def down_columns(self) -> None:
        b, width = self.b, self.lanes * self.kernel.target.vector_registers // 4
        while width > self.lanes and self.outer * -(-self.inner // width) < self.kernel.parts:
            width //= 2
        whole, rest = divmod(self.inner, width)
        strips = whole + (rest > 0)
        with emit.loop(b, *self.kernel.share(self.outer * strips)) as task:
            outer = Number(b, task, signed=False) / strips
            strip = Number(b, task) - outer * strips
            first = outer * (self.length * self.inner) + strip * width
            if whole:
                with b.if_then((strip < whole).value):
                    self._scan_strip(first, width)
            if rest:
                with b.if_then(strip.eq(whole).value):
                    self._scan_strip(first, rest)

    def _scan_strip(self, first: Number, width: int) -> None:
        counts = {column: min(self.lanes, width - column) for column in range(0, width, self.lanes)}
        carries = [_Carry(self, count) for count in counts.values()]

        def step(index: Number) -> None:
            for (column, count), carry in zip(counts.items(), carries):
                position = first + index * self.inner + column
                x = self._load(self.kernel.inputs[0], position, count)
                self._store(carry.join(x, x), position)

        self._steps(self.length, carries, step)
