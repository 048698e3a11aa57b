"""A bitonic sorting network, on items that tell where in its row each element came from.

Ties go to the lower position, so every sort is stable, and whatever a comparator answers, the result
is a permutation. Every comparison puts the lesser item first, so the fillers that make a row a power
of two long never move. In each round a thread takes a few items through several steps in registers.
The rounds within a chunk run in shared memory in one launch. Each round across chunks is a launch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias

from xdsl_hlo.analysis import gpu
from xdsl_hlo.analysis.gpu import ceil_div
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I32, I64, IRBuilder, Value, i64
from xdsl_hlo.lowering.gpu.kernel import Kernel, NewKernel, Pass, blocks_for, power_of_two
from xdsl_hlo.lowering.index import Index
from xdsl_hlo.lowering.number import Number, where

CHUNK_BYTES = 32 * 1024
MIN_UNROLLED_CHUNKS = 128

# The last of an item's values is all that scratch memory holds. Its low 32 bits are the position, if any.
Item: TypeAlias = list[Value]


@dataclass
class ByKey:
    """An item is one word: a signed key of up to 32 bits, above the position."""

    key: Callable[[Kernel, Index, Index], Number]  # in a row, at a position
    elements, steps, filler = (hlo.S64,), 3, 2**63 - 1

    def item(self, kernel: Kernel, row: Index, position: Index) -> Item:
        key = self.key(kernel, row, position).as_signed().resize(64)
        return [(key << 32 | Number(kernel.b, kernel.nest.index(position))).value]

    def restored(self, kernel: Kernel, row: Index, last: Value, length: int) -> Item:
        return [last]

    def first_key(self, b: IRBuilder, item: Item) -> Value:
        return b.ashr(item[0], i64(32))

    def ordered(self, b: IRBuilder, low: Item, high: Item) -> tuple[Item, Item]:
        """A maximum would compare the words a second time."""
        lesser = emit.intrinsic(b, "smin", *low, *high)
        return [lesser], [b.xor(b.xor(*low, *high), lesser)]


@dataclass
class KeysAlone:
    """An item is just a key, for elements that can be had back from theirs."""

    key: Callable[[Kernel, Index, Index], Number]
    elements, steps, filler = (hlo.S32,), 3, 2**31 - 1

    def item(self, kernel: Kernel, row: Index, position: Index) -> Item:
        return [self.key(kernel, row, position).as_signed().resize(32).value]

    def restored(self, kernel: Kernel, row: Index, last: Value, length: int) -> Item:
        return [last]

    def ordered(self, b: IRBuilder, low: Item, high: Item) -> tuple[Item, Item]:
        return [emit.intrinsic(b, "smin", *low, *high)], [emit.intrinsic(b, "smax", *low, *high)]


@dataclass
class ByComparator:
    """An item is the elements that the comparator reads, then the position."""

    key_elements: Sequence[hlo.Element]
    keys: Callable[[Kernel, Index, Index], list[Value]]
    less: Callable[[IRBuilder, list[Value], list[Value]], Value]
    steps, filler = 1, -1

    @property
    def elements(self) -> tuple[hlo.Element, ...]:
        return *self.key_elements, hlo.S32

    def item(self, kernel: Kernel, row: Index, position: Index) -> Item:
        return [*self.keys(kernel, row, position), kernel.nest.index(position, I32)]

    def restored(self, kernel: Kernel, row: Index, last: Value, length: int) -> Item:
        return self.item(kernel, row, position_in(kernel, last, length))

    def first_key(self, b: IRBuilder, item: Item) -> Value:
        return item[0]

    def ordered(self, b: IRBuilder, low: Item, high: Item) -> tuple[Item, Item]:
        """The element from the later position goes first only if it is strictly less."""
        in_order = b.icmp_signed("<", low[-1], high[-1])
        later, earlier = _exchanged(b, in_order, low, high)
        is_real = b.icmp_signed(">=", high[-1], emit.constant(I32, 0))
        is_wrong = b.icmp_unsigned("==", self.less(b, later[:-1], earlier[:-1]), in_order)
        return _exchanged(b, b.and_(is_real, is_wrong), low, high)


Order: TypeAlias = ByKey | KeysAlone | ByComparator
# Takes a row, a place in it, and the last value of the item that ends up there.
Finish: TypeAlias = Callable[[Kernel, Index, Index, Value], None]


def by_long_key(key: Callable[[Kernel, Index, Index], Number]) -> ByComparator:
    """For signed keys of 64 bits."""
    return ByComparator([hlo.S64], lambda *at: [key(*at).value], lambda b, x, y: b.icmp_signed("<", *x, *y))


def position_in(kernel: Kernel, last: Value, length: int) -> Index:
    return kernel.nest.bind(kernel.b.zext(kernel.b.trunc(last, I32), I64), 0, length - 1)


def _exchanged(b: IRBuilder, condition: Value, x: Item, y: Item) -> tuple[Item, Item]:
    pairs = list(zip(x, y))
    return [b.select(condition, q, p) for p, q in pairs], [b.select(condition, p, q) for p, q in pairs]


def _swizzled(slot: Number) -> Number:
    """A slot's place in shared memory. In every round, neighbouring threads then use different banks."""
    return slot ^ (slot >> 3 & 31)


class Network:
    """A slot is a place in rows that are taken to be a power of two long.

    A level merges runs of 2^level slots, by a step for each lower bit of a slot's number, highest first.
    """

    def __init__(self, new_kernel: NewKernel, rows: int, length: int, order: Order):
        if length > 2**31:
            raise hlo.HloError(f"a GPU cannot sort rows of {length} elements; the limit is 2^31")
        self.new_kernel, self.rows, self.length, self.order = new_kernel, rows, length, order
        self.width, self.held = power_of_two(length), 2**order.steps
        self.slots = rows * self.width
        fitting = CHUNK_BYTES // power_of_two(sum(x.bytes for x in order.elements))
        self.chunk = max(self.held, min(gpu.SORTED_CHUNK, fitting, power_of_two(self.slots)))
        self.chunks = ceil_div(self.slots, self.chunk)

    def passes(self, finish: Finish | None = None) -> list[Pass]:
        """Without `finish`, the sorted items stay in scratch memory."""
        levels = range(self.chunk.bit_length(), self.width.bit_length())
        if not levels:
            return [Pass(self._within_chunks(True, finish))]
        passes, across = [Pass(self._within_chunks(True))], self._across_chunks()
        within = cache(partial(self._within_chunks, False))
        for level in levels:
            top = level - 1
            while 2**top >= self.chunk:
                passes.append(Pass(across, (level, top)))
                top -= self.order.steps
            passes.append(Pass(within(finish if level == levels[-1] else None), (top + 1,)))
        return passes

    def stored(self, kernel: Kernel, row: Index, place: Index) -> Item:
        last = kernel.nest.load(kernel.scratch, self.order.elements[-1], row * self.length + place)
        return self.order.restored(kernel, row, last, self.length)

    def _store(self, kernel: Kernel, row: Index, place: Index, last: Value) -> None:
        kernel.nest.store(kernel.scratch, self.order.elements[-1], row * self.length + place, last)

    def _locate(self, kernel: Kernel, slot: Number) -> tuple[Index, Index, Value]:
        """The nearest row and place that exist, and whether they are the slot's own."""
        row, place = slot >> (self.width.bit_length() - 1), slot & (self.width - 1)
        row, has_row = kernel.clamp(kernel.nest.bind(row.value, 0, self.rows + self.chunk), self.rows)
        place, has_place = kernel.clamp(kernel.nest.bind(place.value, 0, self.width - 1), self.length)
        return row, place, kernel.b.and_(has_row, has_place)

    def _or_filler(self, b: IRBuilder, exists: Value, item: Item) -> Item:
        return [*item[:-1], b.select(exists, item[-1], emit.constant(item[-1].type, self.order.filler))]

    # One round: the steps for the bit `top` and the next few below it

    def _lowest_bit(self, top: Number) -> Number:
        return (top - (self.order.steps - 1)).at_least(0)

    def _slots(
        self, task: Number, level: Number, top: Number, moved: Callable[[Number], Number] = lambda x: x
    ) -> list[Number]:
        """A level's first step mirrors one half onto the other. `moved` has to commute with xor."""
        unit = task.like(1) << self._lowest_bit(top)
        changes = [unit << bit for bit in range(self.order.steps)]
        changes[-1] |= where(top.eq(level - 1), unit - 1, 0)
        slots = [moved((task & -unit) << self.order.steps | task & (unit - 1))]
        for change in map(moved, changes):
            slots += [slot ^ change for slot in slots]
        return slots

    def _round(self, b: IRBuilder, items: list[Item], level: Number, top: Number) -> list[Item]:
        held = [[emit.Variable(b, value) for value in item] for item in items]

        def step(mask: int) -> None:
            for pair in ((held[i], held[i ^ mask]) for i in range(self.held) if i < i ^ mask):
                low, high = ([variable.get() for variable in item] for item in pair)
                low, high = self.order.ordered(b, low, high)
                for variable, value in zip(pair[0] + pair[1], low + high):
                    variable.set(value)

        lowest = self._lowest_bit(top)
        for own in reversed(range(1, self.order.steps)):
            with (
                b.if_then((lowest + own <= top).value),
                b.if_else((lowest + own).eq(level - 1).value) as arms,
            ):
                for arm, mask in zip(arms, (2 ** (own + 1) - 1, 2**own)):
                    with arm:
                        step(mask)
        step(1)
        return [[variable.get() for variable in item] for item in held]

    def _across_chunks(self) -> Kernel:
        kernel = self.new_kernel(blocks_for(self.slots // self.held), 2)
        b, nest = kernel.b, kernel.nest
        with kernel.each(self.slots // self.held) as number:
            task, level, top = (Number(b, x) for x in (nest.index(number), *kernel.numbers))
            places = [self._locate(kernel, slot) for slot in self._slots(task, level, top)]
            items = [self._or_filler(b, exists, self.stored(kernel, *at)) for *at, exists in places]
            for (row, place, exists), item in zip(places, self._round(b, items, level, top)):
                with nest.when(exists):
                    self._store(kernel, row, place, item[-1])
        return kernel

    def _within_chunks(self, is_first: bool, finish: Finish | None = None) -> Kernel:
        kernel = self.new_kernel(self.chunks, int(not is_first))
        self.sort_chunk(kernel, is_first, finish)
        return kernel

    def sort_chunk(self, kernel: Kernel, is_first: bool, finish: Finish | None) -> None:
        """All the levels that fit a chunk, or else the last few steps of one, whose count is an argument."""
        b, nest, first = kernel.b, kernel.nest, kernel.block * self.chunk
        arrays = [(kernel.shared(self.chunk * x.bytes), x) for x in self.order.elements]
        with kernel.spread(self.chunk) as own:
            row, place, exists = self._locate(kernel, Number(b, nest.index(first + own)))
            item = (self.order.item if is_first else self.stored)(kernel, row, place)
            at = self._shared(kernel, _swizzled(Number(b, nest.index(own, I32))))
            for array, value in zip(arrays, self._or_filler(b, exists, item)):
                nest.store(*array, at, value)
        kernel.barrier()
        for level, top in self._rounds(kernel, is_first):
            self._shared_round(kernel, arrays, *(Number(b, x).resize(32) for x in (level, top)))
        with kernel.spread(self.chunk) as own:
            row, place, exists = self._locate(kernel, Number(b, nest.index(first + own)))
            last = nest.load(*arrays[-1], self._shared(kernel, _swizzled(Number(b, nest.index(own, I32)))))
            with nest.when(exists):
                (finish or self._store)(kernel, row, place, last)

    def _shared(self, kernel: Kernel, place: Number) -> Index:
        return kernel.nest.bind(kernel.b.zext(place.value, I64), 0, self.chunk - 1)

    def _rounds(self, kernel: Kernel, is_first: bool) -> Iterator[tuple[Value, Value]]:
        """The level and the top bit of each round in a chunk. Much work is worth spelling them out."""
        nest, steps, levels = kernel.nest, self.order.steps, min(self.width, self.chunk).bit_length()

        def descending(level: Value, count: Value) -> Iterator[tuple[Value, Value]]:
            with nest.loop(64, i64(0), count, steps) as done:
                yield level, kernel.b.sub(count, nest.index(done + 1))

        if not is_first:
            yield from descending(i64(64), kernel.numbers[0])
        elif steps > 1 and self.chunks >= MIN_UNROLLED_CHUNKS:
            for level in range(1, levels):
                yield from ((i64(level), i64(top)) for top in range(level - 1, -1, -steps))
        else:
            with nest.loop(levels + 1, i64(1), i64(levels)) as level:
                yield from descending(nest.index(level), nest.index(level))

    def _shared_round(
        self, kernel: Kernel, arrays: list[tuple[Value, hlo.Element]], level: Number, top: Number
    ) -> None:
        b, nest = kernel.b, kernel.nest
        with kernel.spread(self.chunk // self.held) as task:
            slots = self._slots(Number(b, nest.index(task, I32)), level, top, _swizzled)
            places = [self._shared(kernel, slot) for slot in slots]
            items = [[nest.load(*array, place) for array in arrays] for place in places]
            for place, item in zip(places, self._round(b, items, level, top)):
                for array, value in zip(arrays, item):
                    nest.store(*array, place, value)
        kernel.barrier()
