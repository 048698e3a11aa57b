"""What a sort's comparator compares, and the scratch memory that sort and top-k kernels need."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo

BLOCK_VECTORS = 4  # sorted or merged at once, in registers
DIGIT_BITS = 32
_MOST_DIGITS = 6  # beyond which a merge sort on the comparator is quicker than a pass for each
_BATCH_WORDS = 512


class Key(NamedTuple):
    """Rows are ordered by `value`, an instruction of the comparator on its left-hand parameters."""

    value: hlo.Instruction
    descending: bool
    total_order: bool


class _Comparator:
    """Numbers the instructions so that one expression has the same number on either side."""

    def __init__(self, computation: hlo.ComputationOp):
        self.number: dict[hlo.Instruction, int] = {}
        self.sides: dict[hlo.Instruction, set[int]] = {}
        numbers: dict[Any, int] = {}
        for op in computation.instructions:
            if isinstance(op, hlo.ParameterOp):
                signature, sides = op.number.data // 2, {op.number.data % 2}
            else:
                inputs = tuple(self.number[x] for x in op.inputs)
                signature = op if op.regions else (type(op), op.any_shape, op.meaning(), inputs)
                sides = {side for x in op.inputs for side in self.sides[x]}
            self.number[op], self.sides[op] = numbers.setdefault(signature, len(numbers)), sides

    def key(self, op: hlo.Instruction, *directions: str) -> Key | None:
        """The key, where the op compares it between the two sides in one of these directions."""
        if not isinstance(op, hlo.CompareOp) or op.direction.data not in directions:
            return None
        x, y = op.inputs
        if self.number[x] != self.number[y] or x.shape.element.kind == "complex":
            return None
        for left, right, ascending in ((x, y, "LT"), (y, x, "GT")):
            if (self.sides[left], self.sides[right]) == ({0}, {1}):
                return Key(left, op.direction.data != ascending, op.is_total_order)
        return None

    def first_key(self, op: hlo.Instruction) -> tuple[Key, hlo.Instruction] | None:
        """Split `a < b or (a == b and rest)` into its key and the rest."""
        if not isinstance(op, hlo.OrOp):
            return None
        for less, tied in (op.inputs, op.inputs[::-1]):
            if (key := self.key(less, "LT", "GT")) and isinstance(tied, hlo.AndOp):
                for equal, rest in (tied.inputs, tied.inputs[::-1]):
                    same = self.key(equal, "EQ")
                    is_same = same and self.number[same.value] == self.number[key.value]
                    if same and is_same and same.total_order == key.total_order:
                        return key, rest
        return None


def digit_count(element: hlo.Element) -> int:
    return -(-element.bits // DIGIT_BITS)


def sort_keys(op: hlo.SortOp) -> list[Key]:
    """The keys, most significant first. There are none if the sort has to call its comparator instead."""
    computation = op.callees()[0]
    comparator, rest, keys = _Comparator(computation), computation.root, list[Key]()
    while found := comparator.first_key(rest):
        keys.append(found[0])
        rest = found[1]
    if not (last := comparator.key(rest, "LT", "GT")) or op.inputs[0].shape.dims[-1] >= 2**31:
        return []
    keys.append(last)
    return keys if sum(digit_count(key.value.shape.element) for key in keys) <= _MOST_DIGITS else []


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def block_words(target: Target, word_bits: int) -> int:
    return BLOCK_VECTORS * target.vector_bytes * 8 // word_bits


@dataclass(frozen=True)
class Layout:
    """How rows lie in scratch memory while they are sorted as integers, called words.

    Scratch holds two buffers of words to merge between. Keys of several digits add two of indices.
    """

    target: Target
    length: int
    rows: int
    key_elements: tuple[hlo.Element, ...]
    wanted: int  # how many of each row's first elements the result has
    needs_positions: bool = True  # unless the keys are sure to give back the elements

    @staticmethod
    def of(op: hlo.SortOp | hlo.TopKOp, target: Target) -> "Layout":
        shape = op.inputs[0].shape
        length = max(1, shape.dims[-1])
        if isinstance(op, hlo.TopKOp):
            return Layout(target, length, shape.size // length, (shape.element,), op.k.data)
        keys = sort_keys(op)
        elements = tuple(key.value.shape.element for key in keys)
        is_plain = len(op.inputs) == len(keys) == 1 and isinstance(keys[0].value, hlo.ParameterOp)
        is_exact = is_plain and (keys[0].total_order or shape.element.kind != "float")
        return Layout(target, length, shape.size // length, elements, length, not is_exact)

    @property
    def index_bits(self) -> int:
        return max(1, (self.length - 1).bit_length())

    @property
    def digits(self) -> int:
        return sum(map(digit_count, self.key_elements))

    @property
    def word_bits(self) -> int:
        """The size of a word: one digit of a key above a position, or else a whole key."""
        key_bits = max(element.bits for element in self.key_elements)
        return 32 if key_bits + self.index_bits * self.needs_positions <= 32 else 64

    @property
    def columns(self) -> int:
        """Into how many groups top-k splits a row to find a threshold; 0 if it just sorts the row."""
        columns = round_up(2 * self.wanted, block_words(self.target, 32))
        return columns if 2 * columns <= self.length else 0

    def stride(self, word_bits: int) -> int:
        """A row's length with padding: a whole number of blocks, or a power of two within one."""
        block = block_words(self.target, word_bits)
        return round_up(self.length, block) if self.length > block else 2**self.index_bits

    @property
    def batch(self) -> int:
        """How many rows are sorted together, since short ones share a block."""
        stride = self.stride(64)
        return max(1, min(self.rows, _BATCH_WORDS // stride)) if stride <= block_words(self.target, 64) else 1

    @property
    def capacity(self) -> int:
        """The entries of each buffer. Padding and looking ahead reach up to a block past the rows."""
        block = block_words(self.target, 32)
        return round_up(self.batch * self.stride(32), block) + block

    @property
    def keeps_indices(self) -> bool:
        return self.needs_positions and (self.digits > 1 or self.columns > 0)

    @property
    def bytes(self) -> int:
        if not self.key_elements:
            return 2 * self.length * merge_index(self.length).bytes
        return 2 * self.capacity * (self.word_bits // 8 + 4 * self.keeps_indices)


def merge_index(length: int) -> hlo.Element:
    """The type of the indices that a merge sort on the comparator moves."""
    return hlo.S32 if length < 2**31 else hlo.S64


def scratch_bytes(op: hlo.Instruction, target: Target) -> int:
    """For each thread."""
    return round_up(Layout.of(op, target).bytes, 64) if isinstance(op, hlo.SortOp | hlo.TopKOp) else 0
