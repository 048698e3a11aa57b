"""Sort and top-k along the last dimension.

Keys become signed integers in the same order. If the elements can be had back from those, they
are all that is sorted. Otherwise each word has a digit of the key above the element's position,
which makes the sort stable and tells where every operand's elements go. Keys of several digits
take a pass for each, the least significant first. Other comparators get a merge sort.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from llvmlite import ir

from xdsl_hlo.analysis.sorting import DIGIT_BITS, Key, Layout, digit_count, merge_index, sort_keys
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit, scalar
from xdsl_hlo.lowering.cpu.kernel import Kernel
from xdsl_hlo.lowering.cpu.networks import WordSorter
from xdsl_hlo.lowering.emit import IRBuilder, Value, i64
from xdsl_hlo.lowering.keys import compute_key, from_key, to_key
from xdsl_hlo.lowering.number import Number

# From the position of an element in the operands, and a number of lanes, to the keys from there on.
KeyLoader: TypeAlias = Callable[[Number, int], Number]


def emit_sort(kernel: Kernel, op: hlo.SortOp) -> None:
    arrays = _Arrays(kernel, op)
    keys = sort_keys(op)
    if not keys:
        _merge_sort(arrays, op.callees()[0])
        return
    sorter = _KeySorter(arrays, Layout.of(op, kernel.target), [_key_loader(arrays, key) for key in keys])
    key, element = keys[0], arrays.elements[0]
    # XLA's dumps have turned a float into an ordered integer already, so only the width has to agree.
    may_be_reversible = len(keys) == len(op.inputs) == 1 and key.value.shape.element.bits == element.bits
    with sorter.batches():
        if not may_be_reversible:
            sorter.sort_with_positions()
        elif not sorter.layout.needs_positions:
            sorter.sort_keys_alone(sorter.store_keys(key.descending)[0], key.descending)
        else:
            words, is_reversible = sorter.store_keys(key.descending)
            with kernel.b.if_else(is_reversible, likely=True) as (then, otherwise):
                with then:
                    sorter.sort_keys_alone(words, key.descending)
                with otherwise:
                    sorter.sort_with_positions()


def emit_topk(kernel: Kernel, op: hlo.TopKOp) -> None:
    if op.inputs[0].shape.dims[-1] > 2**31:
        op.fail("its rows are too long for s32 indices")
    arrays, layout = _Arrays(kernel, op), Layout.of(op, kernel.target)

    def load_key(position: Number, lanes: int) -> Number:
        return to_key(kernel.b, arrays.load(0, position, lanes), arrays.elements[0], op.largest.data)

    sorter = _KeySorter(arrays, layout, [load_key])
    with sorter.batches():
        sorter.sort_with_positions(sorter.find_candidates() if layout.columns else None)


class _Arrays:
    """A kernel's operands and results."""

    def __init__(self, kernel: Kernel, op: hlo.SortOp | hlo.TopKOp):
        self.kernel, self.b = kernel, kernel.b
        self.elements = [x.shape.element for x in op.inputs]
        self.length = op.inputs[0].shape.dims[-1]
        self.rows = op.inputs[0].shape.size // self.length
        self.gives_indices = isinstance(op, hlo.TopKOp)

    def load(self, number: int, position: Number, lanes: int = 1) -> Value:
        element = self.elements[number]
        at = emit.address(self.b, self.kernel.inputs[number], element, position.value)
        return emit.load(self.b, at, element, lanes)

    def store(self, number: int, position: Number, value: Value) -> None:
        element = self.elements[number]
        emit.store(
            self.b, value, emit.address(self.b, self.kernel.outputs[number], element, position.value), element
        )

    def move(self, row: Number, index: Number, position: Number) -> None:
        """Copy each operand's element at an index of a row to its place in the results."""
        for number in range(len(self.elements)):
            self.store(number, position, self.load(number, row * self.length + index))
        if self.gives_indices:
            _Buffer(self.b, self.kernel.outputs[1], hlo.S32)[position] = index


class _Buffer:
    """Integers in memory. They are read as i64."""

    def __init__(self, b: IRBuilder, pointer: Value, element: hlo.Element):
        self.b, self.pointer, self.element = b, pointer, element

    def _at(self, index: Number) -> Value:
        return emit.address(self.b, self.pointer, self.element, index.value)

    def vector(self, index: Number, lanes: int) -> Number:
        return Number(self.b, emit.load(self.b, self._at(index), self.element, lanes))

    def __getitem__(self, index: Number) -> Number:
        return self.vector(index, 1).resize(64)

    def __setitem__(self, index: Number, x: Number) -> None:
        emit.store(self.b, x.resize(self.element.bits).value, self._at(index), self.element)

    def after(self, count: int, element: hlo.Element | None = None) -> "_Buffer":
        """The buffer that starts this many entries on."""
        return _Buffer(
            self.b, emit.address(self.b, self.pointer, self.element, count), element or self.element
        )


@contextmanager
def _count(b: IRBuilder, start: Number | int, stop: Number | int, step: int = 1) -> Generator[Number]:
    bounds = (x.value if isinstance(x, Number) else x for x in (start, stop))
    with emit.loop(b, *bounds, step=step) as index:
        yield Number(b, index)


def _vectors(b: IRBuilder, count: int, lanes: int) -> Iterator[tuple[Number, int]]:
    """Emit the caller's loop body for the whole vectors of a row, and then for what is left."""
    whole = count - count % lanes
    if whole:
        with _count(b, 0, whole, lanes) as index:
            yield index, lanes
    if whole < count:
        yield Number(b, i64(whole)), count - whole


def _key_loader(arrays: _Arrays, key: Key) -> KeyLoader:
    def load(position: Number, lanes: int) -> Number:
        return compute_key(arrays.b, key, lambda number: arrays.load(number, position, lanes), lanes)

    return load


def _digits(load: KeyLoader, element: hlo.Element) -> list[KeyLoader]:
    if digit_count(element) == 1:
        return [load]
    return [
        lambda position, lanes: (load(position, lanes) >> DIGIT_BITS).resize(DIGIT_BITS),
        lambda position, lanes: load(position, lanes).resize(DIGIT_BITS) ^ (1 << (DIGIT_BITS - 1)),
    ]


class _KeySorter:
    """Sorts one batch of rows by integer keys."""

    def __init__(self, arrays: _Arrays, layout: Layout, keys: Sequence[KeyLoader]):
        self.arrays, self.b, self.layout, self.keys = arrays, arrays.b, layout, keys
        self.lanes = layout.target.lanes(hlo.S32)
        self.first_row = self.row_count = Number(self.b, i64(0))
        scratch = _Buffer(self.b, arrays.kernel.scratch, hlo.ELEMENTS[f"s{layout.word_bits}"])
        self.spare = scratch.after(layout.capacity)
        self.indices = self.spare.after(layout.capacity, hlo.S32)

    @contextmanager
    def batches(self) -> Generator[None]:
        batch = self.layout.batch
        start, stop = (Number(self.b, x) for x in self.arrays.kernel.share(self.layout.rows))
        with _count(self.b, start, stop, batch) as self.first_row:
            self.row_count = (stop - self.first_row).at_most(batch) if batch > 1 else stop.like(1)
            yield

    @contextmanager
    def _rows(self, words: _Buffer) -> Generator[tuple[Number, Number]]:
        """For each row of the batch, its number and where its words start."""
        with _count(self.b, 0, self.row_count) as offset:
            yield self.first_row + offset, offset * self.layout.stride(words.element.bits)

    def _words(self, bits: int) -> _Buffer:
        return _Buffer(self.b, self.arrays.kernel.scratch, hlo.ELEMENTS[f"s{bits}"])

    def _sort(self, words: _Buffer, count: Number | None = None) -> _Buffer:
        """Pad and sort the batch's rows, or else the first `count` words."""
        b, sorter = self.b, WordSorter(self.layout.target, words.element.bits)
        stride, length = self.layout.stride(words.element.bits), self.layout.length
        if count is not None:
            sorter.pad(b, words.pointer, count, sorter.block)
            return _Buffer(b, sorter.sort(b, words.pointer, self.spare.pointer, count), words.element)
        with self._rows(words) as (_, start):
            sorter.pad(b, words.pointer, start + length, stride - length)
        result = sorter.sort(b, words.pointer, self.spare.pointer, self.row_count * stride, stride)
        return _Buffer(b, result, words.element)

    def store_keys(self, descending: bool) -> tuple[_Buffer, Value]:
        """Words that are just the keys, and whether they give back every element, bit for bit."""
        b, element, length = self.b, self.arrays.elements[0], self.layout.length
        words, failed = self._words(max(32, element.bits)), emit.Variable(b, ir.Constant(emit.I1, 0))
        with self._rows(words) as (row, start):
            for index, lanes in _vectors(b, length, self.lanes):
                key = self.keys[0](row * length + index, lanes)
                words[start + index] = key
                x = Number(b, self.arrays.load(0, row * length + index, lanes))
                differs = x.bits().ne(Number(b, from_key(key, element, descending)).bits())
                failed.set(b.or_(failed.get(), differs.any()))
        return words, b.not_(failed.get())

    def sort_keys_alone(self, words: _Buffer, descending: bool) -> None:
        words, length = self._sort(words), self.layout.length
        with self._rows(words) as (row, start):
            for index, lanes in _vectors(self.b, length, self.lanes):
                value = from_key(words.vector(start + index, lanes), self.arrays.elements[0], descending)
                self.arrays.store(0, row * length + index, value)

    def sort_with_positions(self, candidates: Number | None = None) -> None:
        """Sort whole rows, or only the elements at the first so many of `self.indices`."""
        b, layout, words = self.b, self.layout, self._words(self.layout.word_bits)
        digits = [d for load, element in zip(self.keys, layout.key_elements) for d in _digits(load, element)]
        # The last pass's words hold positions in `indices`, or in the row itself while that is None.
        indices = None if candidates is None else self.indices
        unused = self.indices.after(layout.capacity)
        ordered: _Buffer | None = None

        def source(start: Number, rank: Number) -> Number:
            position = rank if ordered is None else ordered[start + rank] & (2**layout.index_bits - 1)
            return position if indices is None else indices[start + position]

        def word(digit: Number, position: Number) -> Number:
            return digit.resize(layout.word_bits) << layout.index_bits | position.resize(layout.word_bits)

        for digit in reversed(digits):
            with self._rows(words) as (row, start):
                if ordered is None and indices is None:
                    for index, lanes in _vectors(b, layout.length, layout.target.lanes(words.element)):
                        words[start + index] = word(
                            digit(row * layout.length + index, lanes), _iota(index, lanes)
                        )
                else:
                    with _count(b, 0, layout.length if candidates is None else candidates) as rank:
                        unused[start + rank] = index = source(start, rank)
                        words[start + rank] = word(digit(row * layout.length + index, 1), rank)
                    indices, unused = unused, indices or self.indices
            ordered = self._sort(words, candidates)
        with self._rows(words) as (row, start), _count(b, 0, layout.wanted) as rank:
            self.arrays.move(row, source(start, rank), row * layout.wanted + rank)

    def _threshold(self, first: Number) -> Number:
        """A key that k of the row's elements reach, and usually few more: the k-th of the columns' lowest."""
        b, layout, load = self.b, self.layout, self.keys[0]
        words = self._words(max(32, layout.key_elements[0].bits))
        sorter = WordSorter(layout.target, words.element.bits)
        with _count(b, 0, layout.columns, self.lanes) as column:
            words[column] = load(first + column, self.lanes)
        whole = layout.length - layout.length % layout.columns
        with (
            _count(b, layout.columns, whole, layout.columns) as start,
            _count(b, 0, layout.columns, self.lanes) as column,
        ):
            key = load(first + start + column, self.lanes).resize(words.element.bits)
            words[column] = words.vector(column, self.lanes).at_most(key)
        ordered = sorter.sort(
            b, words.pointer, self.spare.pointer, first.like(layout.columns), layout.columns
        )
        return _Buffer(b, ordered, words.element)[first.like(layout.wanted - 1)]

    def find_candidates(self) -> Number:
        """List in `self.indices` the elements that may be among a row's first k, and count them."""
        b, first = self.b, self.first_row * self.layout.length
        threshold = self._threshold(first).resize(self.layout.key_elements[0].bits)
        count = emit.Variable(b, i64(0))
        for index, lanes in _vectors(b, self.layout.length, self.lanes):
            passes = self.keys[0](first + index, lanes) <= Number(b, emit.splat(b, threshold.value, lanes))
            mask = emit.Variable(b, b.zext(b.bitcast(passes.value, ir.IntType(lanes)), emit.I64))
            with emit.forever(b) as leave_if:
                left, found = Number(b, mask.get()), Number(b, count.get())
                leave_if(left.eq(0).value)
                lane = emit.intrinsic(b, "cttz", left.value, ir.Constant(emit.I1, 1))
                self.indices[found] = index + Number(b, lane)
                count.set((found + 1).value)
                mask.set((left & (left - 1)).value)
        return Number(b, count.get())


def _iota(first: Number, lanes: int) -> Number:
    if lanes == 1:
        return first
    b = first.b
    return Number(b, b.add(emit.splat(b, first.value, lanes), emit.integers(emit.I64, range(lanes))))


def _merge_sort(arrays: _Arrays, comparator: hlo.ComputationOp) -> None:
    """Sort indices bottom-up. The comparator only ever picks between two runs, so it cannot lead astray."""
    b, length, element = arrays.b, arrays.length, merge_index(arrays.length)
    scratch = _Buffer(b, arrays.kernel.scratch, element)
    levels = (length - 1).bit_length()

    def buffer(level: Number) -> _Buffer:
        return _Buffer(b, emit.address(b, scratch.pointer, element, ((level & 1) * length).value), element)

    first_row, stop = (Number(b, x) for x in arrays.kernel.share(arrays.rows))
    with _count(b, first_row, stop) as row:

        def precedes(*indices: Number) -> Number:
            numbers = range(len(arrays.elements))
            args = [arrays.load(number, row * length + index) for number in numbers for index in indices]
            return Number(b, scalar.call_scalar(b, comparator, args)[0], signed=False)

        with _count(b, 0, length) as index:
            scratch[index] = index
        with _count(b, 0, levels) as level:
            size = level.like(1) << level
            with _count(b, 0, (level.like(length - 1) >> (level + 1)) + 1) as pair:
                start = pair * size * 2
                ends = (start + size).at_most(length), (start + size * 2).at_most(length)
                _merge(buffer(level), buffer(level + 1), start, *ends, precedes)
        with _count(b, 0, length) as rank:
            arrays.move(row, buffer(rank.like(levels))[rank], row * length + rank)


def _merge(
    source: _Buffer,
    target: _Buffer,
    start: Number,
    middle: Number,
    end: Number,
    precedes: Callable[..., Number],
) -> None:
    b = source.b
    next_left = emit.Variable(b, start.value)
    with _count(b, start, end) as position:
        left = Number(b, next_left.get())
        right = middle + position - left
        x, y = source[left.at_most(end - 1)], source[right.at_most(end - 1)]
        takes_left = (left < middle) & ((right >= end) | ~precedes(y, x))
        # Arithmetic, since LLVM would turn a select into a branch that nothing can predict.
        target[position] = y + (x - y) * takes_left.resize(64)
        next_left.set((left + takes_left.resize(64)).value)
