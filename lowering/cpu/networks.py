"""Sorting signed integers in memory: bitonic networks on blocks, then merges that stream by blocks."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from xdsl_hlo.analysis.sorting import BLOCK_VECTORS, block_words
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I64, POINTER, VOID, IRBuilder, Value, i64
from xdsl_hlo.lowering.number import Number, where


class _Block:
    """Words in vector registers.

    Each bit of a word's position stands either in the number of its register or in that of its
    lane. Words are only compared across registers, so a lane bit first trades places with a
    register bit. That takes one shuffle for each register, and one that every machine has.
    """

    def __init__(self, b: IRBuilder, vectors: Sequence[Value], is_ordered: bool = True):
        self.b, self.vectors, self.lanes = b, list(vectors), emit.lanes_of(vectors[0])
        in_lane, in_register = self.lanes.bit_length() - 1, len(vectors).bit_length() - 1
        self.bits = in_lane + in_register
        # Which bit of the position each bit of those numbers is. Where the order means nothing yet,
        # the low bits, which are compared first and most often, start in the register's.
        bits = list(range(self.bits))
        self.lane_bits = bits[:in_lane] if is_ordered else bits[in_register:]
        self.register_bits = [bit for bit in bits if bit not in self.lane_bits]

    def _pairs(self, bit: int) -> list[tuple[int, int]]:
        step = 1 << self.register_bits.index(bit)
        return [(number, number + step) for number in range(len(self.vectors)) if not number & step]

    def _trade(self, lane_bit: int, register_bit: int) -> None:
        lanes, step = self.lanes, 1 << self.lane_bits.index(lane_bit)
        clear = [lane - step + lanes if lane & step else lane for lane in range(lanes)]
        for low, high in self._pairs(register_bit):
            x, y = self.vectors[low], self.vectors[high]
            self.vectors[low] = emit.shuffle(self.b, x, clear, y)
            self.vectors[high] = emit.shuffle(self.b, x, [lane + step for lane in clear], y)
        self.lane_bits[self.lane_bits.index(lane_bit)] = register_bit
        self.register_bits[self.register_bits.index(register_bit)] = lane_bit

    def _to_register(self, bit: int) -> None:
        if bit in self.lane_bits:
            done = [other for other in self.register_bits if other > bit]
            self._trade(bit, min(done) if done else max(self.register_bits))

    def reverse_upper_halves(self, bit: int) -> None:
        """Two ascending runs of 2^bit words become one that rises and then falls."""
        self._to_register(bit)
        lane_mask, register_mask = (
            sum(1 << place for place, other in enumerate(bits) if other < bit)
            for bits in (self.lane_bits, self.register_bits)
        )
        before, lanes = list(self.vectors), [lane ^ lane_mask for lane in range(self.lanes)]
        for _, high in self._pairs(bit):
            self.vectors[high] = emit.shuffle(self.b, before[high ^ register_mask], lanes)

    def merge(self, level: int) -> None:
        """Sort each bitonic run of 2^level words."""
        for bit in reversed(range(level)):
            self._to_register(bit)
            for low, high in self._pairs(bit):
                self.vectors[low], self.vectors[high] = _in_order(
                    self.b, self.vectors[low], self.vectors[high]
                )

    def in_memory_order(self) -> list[Value]:
        in_lane = len(self.lane_bits)
        for bit in range(in_lane, self.bits):
            if bit in self.lane_bits:
                self._trade(bit, min(self.register_bits))

        def number(bits: list[int], position: int) -> int:
            return sum((position >> bit & 1) << place for place, bit in enumerate(bits))

        lanes = [number(self.lane_bits, lane) for lane in range(self.lanes)]
        registers = [number(self.register_bits, row << in_lane) for row in range(len(self.vectors))]
        return [emit.shuffle(self.b, self.vectors[register], lanes) for register in registers]


def _in_order(b: IRBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    return emit.intrinsic(b, "smin", x, y), emit.intrinsic(b, "smax", x, y)


def _merge_blocks(b: IRBuilder, first: list[Value], second: list[Value]) -> list[list[Value]]:
    """The lower and the upper half of two sorted blocks, each sorted."""
    backwards = [emit.shuffle(b, x, range(emit.lanes_of(x))[::-1]) for x in reversed(second)]
    halves = [_Block(b, half) for half in zip(*(_in_order(b, x, y) for x, y in zip(first, backwards)))]
    for half in halves:
        half.merge(half.bits)
    return [half.in_memory_order() for half in halves]


class WordSorter:
    """Calls the functions that sort one type of word. A module has each of them once."""

    def __init__(self, target: Target, word_bits: int):
        self.word = hlo.ELEMENTS[f"s{word_bits}"]
        self.lanes, self.block = target.lanes(self.word), block_words(target, word_bits)

    def pad(self, b: IRBuilder, words: Value, start: Number | int, count: int) -> None:
        """Store words that sort last."""
        if count:
            last = emit.constant(emit.value_type(self.word, count), 2 ** (self.word.bits - 1) - 1)
            emit.store(b, last, self.at(b, words, start), self.word)

    def at(self, b: IRBuilder, words: Value, index: Number | int) -> Value:
        return emit.address(b, words, self.word, index.value if isinstance(index, Number) else index)

    def sort(self, b: IRBuilder, words: Value, spare: Value, count: Number, run: int | None = None) -> Value:
        """Sort each run of that many words, or else all. Gives whichever buffer the result is in.

        A run is a power of two within a block. The last block is sorted whole, whatever it holds.
        """
        levels = min(run or self.block, self.block).bit_length() - 1
        self._call(
            b, f"blocks{levels}", VOID, lambda *args: self._sort_blocks(levels, *args), words, count.value
        )
        if run is not None and run <= self.block:
            return words
        return self._call(b, "merge", POINTER, self._merge_runs, words, spare, count.value)

    def _call(self, b: IRBuilder, name: str, result: Any, body: Callable[..., None], *args: Value) -> Value:
        full_name = f"sort.{name}.v{self.lanes}{self.word}"
        function = emit.declare(b.module, full_name, result, [POINTER] * (len(args) - 1) + [I64])
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            body(ir.IRBuilder(function.append_basic_block("entry")), *function.args)
        return b.call(function, args)

    def _load(self, b: IRBuilder, block: Value) -> list[Value]:
        starts = range(0, self.block, self.lanes)
        return [emit.load(b, self.at(b, block, start), self.word, self.lanes) for start in starts]

    def _store(self, b: IRBuilder, vectors: list[Value], block: Value) -> None:
        for number in range(BLOCK_VECTORS):
            emit.store(b, vectors[number], self.at(b, block, number * self.lanes), self.word)

    def _sort_blocks(self, levels: int, b: IRBuilder, words: Value, count: Value) -> None:
        with emit.loop(b, 0, count, self.block) as start:
            at = emit.address(b, words, self.word, start)
            block = _Block(b, self._load(b, at), is_ordered=2**levels < self.block)
            for bit in range(levels):
                block.reverse_upper_halves(bit)
                block.merge(bit + 1)
            self._store(b, block.in_memory_order(), at)
        b.ret_void()

    def _merge_runs(self, b: IRBuilder, words: Value, spare: Value, count: Value) -> None:
        total = (Number(b, count) + (self.block - 1)) & -self.block
        buffers = [emit.Variable(b, words), emit.Variable(b, spare)]
        run = emit.Variable(b, i64(self.block))
        with emit.forever(b) as leave_if:
            source, target, size = buffers[0].get(), buffers[1].get(), Number(b, run.get())
            leave_if((size >= total).value)
            with emit.loop(b, 0, ((total - 1) / (size * 2) + 1).value) as pair:
                start = Number(b, pair) * size * 2
                ends = (start + size).at_most(total), (start + size * 2).at_most(total)
                self._merge_pair(b, source, target, start, *ends)
            buffers[0].set(target)
            buffers[1].set(source)
            run.set((size * 2).value)
        b.ret(buffers[0].get())

    def _merge_pair(
        self, b: IRBuilder, source: Value, target: Value, start: Number, middle: Number, end: Number
    ) -> None:
        """Hold one block. Merge it with whichever run's next block starts lower, and hold the upper half."""
        held = [emit.Variable(b, x) for x in self._load(b, self.at(b, source, start))]
        next_left, next_right = emit.Variable(b, (start + self.block).value), emit.Variable(b, middle.value)
        with emit.loop(b, start.value, (end - self.block).value, self.block) as position:
            left, right = Number(b, next_left.get()), Number(b, next_right.get())
            x, y = (Number(b, emit.load(b, self.at(b, source, i), self.word)) for i in (left, right))
            takes_left = (left < middle) & ((right >= end) | (x <= y))
            step = takes_left.resize(64) * self.block
            next_left.set((left + step).value)
            next_right.set((right + self.block - step).value)
            incoming = self._load(b, self.at(b, source, where(takes_left, left, right)))
            lower, upper = _merge_blocks(b, [x.get() for x in held], incoming)
            self._store(b, lower, self.at(b, target, Number(b, position)))
            for variable, vector in zip(held, upper):
                variable.set(vector)
        self._store(b, [x.get() for x in held], self.at(b, target, end - self.block))
