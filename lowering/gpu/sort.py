"""Sort and top-k, by a bitonic network on the elements' positions.

Ties go to the lower position, so every sort is stable, and whatever a comparator answers, the result
is a permutation. Every comparison puts the lesser element first, so rows need no padding: a pair that
reaches past the end is skipped. The steps within a chunk run in shared memory in one launch. Each
step across chunks is a launch of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl_hlo.analysis.gpu import ceil_div
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.emit import IRBuilder, Value, i64
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, blocks_for, power_of_two
from xdsl_hlo.lowering.index import Index
from xdsl_hlo.lowering.math.arithmetic import total_order
from xdsl_hlo.lowering.number import Number, where
from xdsl_hlo.lowering.storage import unpack_real

MAX_CHUNK = 2048
CHUNK_BYTES = 32 * 1024

Keys: TypeAlias = list[Value]


@dataclass
class Sorter:
    """Leaves in scratch memory, for each place of each row, the s32 position of the element that goes there.

    A slot is a place in rows that are taken to be a power of two long.
    """

    new_kernel: NewKernel
    rows: int
    length: int
    elements: Sequence[hlo.Element]
    load: Callable[[Kernel, Index, Index], Keys]  # the keys in a row, at a position
    less: Callable[[IRBuilder, Keys, Keys], Value]

    def __post_init__(self) -> None:
        if self.length > 2**31:
            raise hlo.HloError(f"a GPU cannot sort rows of {self.length} elements; the limit is 2^31")
        self.width = power_of_two(self.length)
        self.slots = self.rows * self.width
        fitting = CHUNK_BYTES // power_of_two(sum(x.bytes for x in (*self.elements, hlo.S32)))
        self.chunk = max(2, min(MAX_CHUNK, fitting, power_of_two(self.slots)))

    def passes(self) -> list[Pass]:
        passes = [Pass(self._within_chunks(is_first=True))]
        if self.width > self.chunk:
            across, within = self._across_chunks(), self._within_chunks(is_first=False)
            for level in range(self.chunk.bit_length(), self.width.bit_length()):
                bits = range(level - 1, self.chunk.bit_length() - 2, -1)
                passes += [*(Pass(across, (level, bit)) for bit in bits), Pass(within)]
        return passes

    def _pair(self, number: Number, level: Number, bit: Number) -> tuple[Number, Number]:
        """A level merges runs of 2^level slots. Its first step compares one half with the other, mirrored."""
        distance = number.like(1) << bit
        low = number + (number & -distance)
        return low, low ^ where(bit.eq(level - 1), distance * 2 - 1, distance)

    def _exists(self, slot: Number) -> Value:
        return ((slot < self.slots) & ((slot & (self.width - 1)) < self.length)).value

    def _locate(self, kernel: Kernel, slot: Number) -> tuple[Index, Index]:
        """The row of a slot that exists, and its place in scratch memory."""
        row = kernel.nest.bind((slot >> (self.width.bit_length() - 1)).value, 0, self.rows - 1)
        return row, row * self.length + kernel.nest.bind((slot & (self.width - 1)).value, 0, self.length - 1)

    def _item(self, kernel: Kernel, row: Index, position: Value) -> list[Value]:
        """An element's keys, then its position."""
        index = kernel.nest.bind(kernel.b.zext(position, emit.I64), 0, self.length - 1)
        return [*self.load(kernel, row, index), position]

    def _should_swap(self, b: IRBuilder, low: list[Value], high: list[Value]) -> Value:
        """The element from the later position goes first only if it is strictly less."""
        in_order = b.icmp_signed("<", low[-1], high[-1])
        later, earlier = (
            [b.select(in_order, x, y) for x, y in zip(*pair)] for pair in ((high, low), (low, high))
        )
        return b.icmp_unsigned("==", self.less(b, later[:-1], earlier[:-1]), in_order)

    def _across_chunks(self) -> Kernel:
        kernel = self.new_kernel(blocks_for(self.slots // 2), 2)
        b, nest = kernel.b, kernel.nest
        with kernel.each(self.slots // 2) as number:
            pair = self._pair(*(Number(b, x) for x in (nest.index(number), *kernel.numbers)))
            with nest.when(self._exists(pair[1])):
                places = [self._locate(kernel, slot) for slot in pair]
                items = [
                    self._item(kernel, row, nest.load(kernel.scratch, hlo.S32, at)) for row, at in places
                ]
                with nest.when(self._should_swap(b, *items)):
                    for (_, at), item in zip(places, items[::-1]):
                        nest.store(kernel.scratch, hlo.S32, at, item[-1])
        return kernel

    def _within_chunks(self, is_first: bool) -> Kernel:
        kernel = self.new_kernel(ceil_div(self.slots, self.chunk))
        b, nest, first = kernel.b, kernel.nest, kernel.block * self.chunk
        arrays = [(kernel.shared(self.chunk * x.bytes), x) for x in (*self.elements, hlo.S32)]
        with kernel.spread(self.chunk) as own:
            slot = Number(b, nest.index(first + own))
            with nest.when(self._exists(slot)):
                row, at = self._locate(kernel, slot)
                position = (
                    (slot & (self.width - 1)).resize(32).value
                    if is_first
                    else nest.load(kernel.scratch, hlo.S32, at)
                )
                for (array, element), value in zip(arrays, self._item(kernel, row, position)):
                    nest.store(array, element, own, value)
        kernel.barrier()

        levels = min(self.width, self.chunk).bit_length() - 1
        if is_first:
            with nest.loop(levels + 1, i64(1)) as index:
                level = Number(b, nest.index(index))
                self._steps(kernel, arrays, level, level)
        else:
            self._steps(kernel, arrays, Number(b, i64(levels + 1)), Number(b, i64(levels)))

        with kernel.spread(self.chunk) as own:
            slot = Number(b, nest.index(first + own))
            with nest.when(self._exists(slot)):
                nest.store(
                    kernel.scratch, hlo.S32, self._locate(kernel, slot)[1], nest.load(*arrays[-1], own)
                )
        return kernel

    def _steps(
        self, kernel: Kernel, arrays: list[tuple[Value, hlo.Element]], level: Number, count: Number
    ) -> None:
        """The last `count` steps of a level."""
        b, nest = kernel.b, kernel.nest
        first = Number(b, nest.index(kernel.block * self.chunk))
        with nest.loop(64, i64(0), count.value) as step:
            bit = count - 1 - Number(b, nest.index(step))
            with kernel.spread(self.chunk // 2) as number:
                pair = self._pair(Number(b, nest.index(number)), level, bit)
                with nest.when(self._exists(first + pair[1])):
                    places = [nest.bind(slot.value, 0, self.chunk - 1) for slot in pair]
                    items = [[nest.load(*array, place) for array in arrays] for place in places]
                    with nest.when(self._should_swap(b, *items)):
                        for place, item in zip(places, items[::-1]):
                            for array, value in zip(arrays, item):
                                nest.store(*array, place, value)
            kernel.barrier()


def emit_sort(new_kernel: NewKernel, op: hlo.SortOp) -> list[Pass]:
    comparator = op.callees()[0]
    read = sorted({p.number.data // 2 for p in comparator.parameters if p.result.uses})

    def less(b: IRBuilder, x: Keys, y: Keys) -> Value:
        unread = [emit.Spelled(emit.value_type(p.shape.element), "poison") for p in comparator.parameters]
        for number, pair in zip(read, zip(x, y)):
            unread[2 * number : 2 * number + 2] = pair
        return scalar.call_scalar(b, comparator, unread)[0]

    return _sort_rows(new_kernel, op, read, less)


def emit_topk(new_kernel: NewKernel, op: hlo.TopKOp) -> list[Pass]:
    element = op.inputs[0].shape.element

    def less(b: IRBuilder, x: Keys, y: Keys) -> Value:
        first, second = (
            total_order(Number(b, key).bits()) if element.kind == "float" else unpack_real(b, key, element)
            for key in x + y
        )
        return (first > second if op.largest.data else first < second).value

    return _sort_rows(new_kernel, op, [0], less)


def _sort_rows(
    new_kernel: NewKernel,
    op: hlo.Instruction,
    keys: list[int],
    less: Callable[[IRBuilder, Keys, Keys], Value],
) -> list[Pass]:
    """Sort by the operands numbered `keys`, then move the elements to the results."""
    elements, length = [x.shape.element for x in op.inputs], op.inputs[0].shape.dims[-1]
    rows, wanted = op.inputs[0].shape.size // length, op.any_shape.leaves[0].dims[-1]

    def load(kernel: Kernel, row: Index, position: Index, numbers: Sequence[int] = keys) -> Keys:
        return [kernel.nest.load(kernel.inputs[n], elements[n], row * length + position) for n in numbers]

    passes = Sorter(new_kernel, rows, length, [elements[n] for n in keys], load, less).passes()
    kernel = new_kernel(blocks_for(rows * wanted))
    with kernel.each(rows * wanted) as number:
        row, place = divmod(number, wanted)
        position = kernel.nest.load(kernel.scratch, hlo.S32, row * length + place)
        index = kernel.nest.bind(kernel.b.zext(position, emit.I64), 0, length - 1)
        # Top-k has one result more than it has operands.
        values = [*load(kernel, row, index, range(len(elements))), position]
        for output, shape, value in zip(kernel.outputs, op.any_shape.leaves, values):
            kernel.nest.store(output, shape.element, number, value)
    return [*passes, Pass(kernel)]
