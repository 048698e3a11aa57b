"""Where buffers are, once they are assigned.

A slot is ("arena", offset), ("output", leaf), ("argument", leaf) or ("none", 0). Inside a tile loop
with threads it may be ("private", offset) in the thread's own region, or ("partial", k), the thread's
accumulator for result k. The loop's scratch holds each thread's region, then a block of accumulators
for each thread but the first, which accumulates in the result itself.
"""

from typing import TypeGuard

from xdsl_hlo.dialects import hlo

Slot = tuple[str, int]

ALIGNMENT = 64
NO_SLOT: Slot = ("none", 0)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def is_threaded(op: hlo.Instruction) -> TypeGuard[hlo.TileLoopOp]:
    return isinstance(op, hlo.TileLoopOp) and op.threads.data > 1


def partial_offsets(op: hlo.TileLoopOp) -> tuple[dict[int, int], int]:
    """The offset of each accumulator within one thread's block, and the block's size."""
    offsets: dict[int, int] = {}
    size = 0
    for number, (combiner, shape) in enumerate(zip(op.combiners.data, op.any_shape.leaves)):
        if combiner != op.CONCATENATE:
            offsets[number] = size
            size += aligned(shape.bytes)
    return offsets, size


def workspace(op: hlo.Instruction, inner: int = 0) -> int:
    """The bytes that an op needs only while it runs, where the largest of its callees needs `inner`."""
    if is_threaded(op):
        return op.threads.data * inner + (op.threads.data - 1) * partial_offsets(op)[1]
    if isinstance(op, hlo.ControlFlow):
        return inner
    return aligned(op.scratch.data) if op.scratch else 0
