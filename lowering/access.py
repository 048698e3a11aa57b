"""Loads and stores of vectors whose elements are not simply consecutive."""

from collections.abc import Sequence

from llvmlite import ir

from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I1, I32, POINTER, VOID, IRBuilder, Value

# Up to this stride it is faster to load everything in between than to gather.
MAX_STRIDE = 4
# The sides of the square blocks that are transposed in registers.
BLOCK_SIZES = (4, 8, 16)


def load_strided(
    b: IRBuilder, first: Value, element: hlo.Element, lanes: int, stride: int, may_overrun: bool
) -> Value:
    """`may_overrun` allows reading up to where one more lane would be, which keeps the loads whole."""
    if stride == 1:
        return emit.load(b, first, element, lanes)
    reach = (lanes - 1) * abs(stride)
    lowest = emit.address(b, first, element, -reach) if stride < 0 else first
    span = emit.load(b, lowest, element, reach + (abs(stride) if may_overrun else 1))
    return emit.shuffle(b, span, range(0, reach + 1, abs(stride))[:: 1 if stride > 0 else -1])


def load_masked(b: IRBuilder, first: Value, element: hlo.Element, mask: Value) -> Value:
    type = emit.vector_of(emit.memory_type(element), emit.lanes_of(mask))
    arguments = first, ir.Constant(I32, 1), mask, emit.constant(type, 0)
    value = emit.intrinsic(b, "masked.load", *arguments, result=type, overloads=[type, POINTER])
    return emit.from_memory(b, value, element)


def _pointers(b: IRBuilder, base: Value, element: hlo.Element, offsets: Value) -> Value:
    pointers = emit.address(b, base, element, offsets)
    pointers.type = ir.VectorType(POINTER, emit.lanes_of(offsets))
    return pointers


def gather(b: IRBuilder, base: Value, element: hlo.Element, offsets: Value) -> Value:
    lanes, pointers = emit.lanes_of(offsets), _pointers(b, base, element, offsets)
    type = emit.vector_of(emit.memory_type(element), lanes)
    arguments = (
        pointers,
        ir.Constant(I32, 1),
        emit.constant(emit.vector_of(I1, lanes), 1),
        emit.constant(type, 0),
    )
    value = emit.intrinsic(b, "masked.gather", *arguments, result=type, overloads=[type, pointers.type])
    return emit.from_memory(b, value, element)


def scatter(b: IRBuilder, base: Value, element: hlo.Element, offsets: Value, value: Value) -> None:
    value, pointers = emit.to_memory(b, value, element), _pointers(b, base, element, offsets)
    arguments = (
        value,
        pointers,
        ir.Constant(I32, 1),
        emit.constant(emit.vector_of(I1, emit.lanes_of(value)), 1),
    )
    emit.intrinsic(b, "masked.scatter", *arguments, result=VOID, overloads=[value.type, pointers.type])


def prefetch(b: IRBuilder, pointer: Value) -> None:
    """A hint that never faults: for reading, into the second-level cache, as data."""
    emit.intrinsic(b, "prefetch", pointer, *(ir.Constant(I32, flag) for flag in (0, 2, 1)), result=VOID)


def transpose(b: IRBuilder, vectors: Sequence[Value]) -> Sequence[Value]:
    """Interleaving the first half of the rows with the second, log2(n) times, transposes n rows."""
    size, half = len(vectors), len(vectors) // 2
    low = [lane for i in range(half) for lane in (i, size + i)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        vectors = [
            emit.shuffle(b, vectors[i], lanes, vectors[half + i])
            for i in range(half)
            for lanes in (low, high)
        ]
    return vectors
