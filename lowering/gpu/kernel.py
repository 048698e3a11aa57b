"""The function that every kernel is, and what its threads can do together.

A kernel's body is `void (ptr buffers..., i64 numbers..., i64 block)`. It takes the block's number as
an argument, so that one real block can also run all the blocks of a small kernel in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from llvmlite import ir

from xdsl_hlo.analysis.gpu import THREADS, ceil_div
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I1, I8, I32, I64, POINTER, VOID, IRBuilder, Type, Value, i64
from xdsl_hlo.lowering.gpu.vectors import VECTOR_BYTES, GpuNest
from xdsl_hlo.lowering.index import Index
from xdsl_hlo.lowering.space import Write

SHARED_MEMORY = "shared_memory"
MAX_SHARED_BYTES = 48 * 1024
TRUE: Value = emit.constant(I1, 1)


def power_of_two(count: int) -> int:
    """The least that is at least `count`."""
    return 1 << max(0, count - 1).bit_length()


def nvvm(b: IRBuilder, name: str, result: Type, *arguments: Value) -> Value:
    callee = emit.declare(b.module, f"llvm.nvvm.{name}", result, [x.type for x in arguments])
    return b.call(callee, arguments)


class Kernel:
    """One launch's code, for `blocks` blocks of THREADS threads."""

    def __init__(
        self, module: ir.Module, name: str, inputs: int, outputs: int, blocks: int, numbers: int = 0
    ):
        pointers = inputs + outputs + 1
        type = ir.FunctionType(VOID, [POINTER] * pointers + [I64] * (numbers + 1))
        self.function: Value = ir.Function(module, type, module.get_unique_name(f"body.{name}"))
        self.function.linkage = "internal"
        for attribute in ("alwaysinline", "convergent", "nounwind"):
            self.function.attributes.add(attribute)
        self.name, self.blocks, self.shared_bytes = name, blocks, 0
        self.min_blocks = 1  # that a multiprocessor must have the registers to run at once
        self.b: IRBuilder = ir.IRBuilder(self.function.append_basic_block("entry"))

        arguments: list[Value] = list(self.function.args)
        self.inputs, self.outputs = arguments[:inputs], arguments[inputs : pointers - 1]
        self.scratch, *self.numbers, block = arguments[pointers - 1 :]
        self.nest = GpuNest(self.b, self.inputs)
        self.block = self.nest.bind(block, 0, blocks - 1)
        self.thread = self.nest.bind(
            self.b.zext(nvvm(self.b, "read.ptx.sreg.tid.x", I32), I64), 0, THREADS - 1
        )

    # Dividing the work

    def is_below(self, index: Index, count: int) -> Value:
        return TRUE if index.high < count else self.b.icmp_signed("<", self.nest.index(index), i64(count))

    def clamp(self, index: Index, count: int) -> tuple[Index, Value]:
        """The nearest index below `count`, and whether it is the same.

        A thread without work repeats another's and drops the result, so it still reaches every barrier.
        """
        if index.high < count:
            return index, TRUE
        nearest = emit.intrinsic(self.b, "umin", self.nest.index(index), i64(count - 1))
        return self.nest.bind(nearest, 0, count - 1), self.is_below(index, count)

    @contextmanager
    def below(self, index: Index, count: int) -> Generator[Index]:
        """Code for only those threads whose index is below `count`."""
        with self.nest.when(self.is_below(index, count)):
            yield index if index.high < count else self.nest.bind(self.nest.index(index), 0, count - 1)

    def each(self, count: int):
        """One thread of the grid for each of `count` tasks."""
        return self.below(self.block * THREADS + self.thread, count)

    @contextmanager
    def spread(self, count: int) -> Generator[Index]:
        """A loop over `count` tasks that the block's threads share."""
        if count % THREADS:
            with self.nest.loop(count, self.nest.index(self.thread), i64(count), THREADS) as task:
                yield task
        else:  # every thread has as many, so LLVM can unroll the loop
            with self.nest.loop(count // THREADS) as turn:
                yield turn * THREADS + self.thread

    def write(self, writes: Sequence[Write], lanes: int = 1, mask: Value = TRUE) -> None:
        """An output may overwrite an operand, so everything is loaded before anything is stored."""
        values = [self.nest.value(write.value, lanes) for write in writes]
        with self.nest.when(mask):
            for write, value in zip(writes, values):
                self.nest.store(self.outputs[write.leaf], write.value.element, write.address, value)

    # Between threads

    def shared(self, size: int) -> Value:
        """A pointer to this many more bytes of the block's shared memory."""
        module, offset = self.b.module, self.shared_bytes
        self.shared_bytes += ceil_div(size, VECTOR_BYTES) * VECTOR_BYTES
        if self.shared_bytes > MAX_SHARED_BYTES:
            raise hlo.HloError(f"the kernel {self.name} needs more than 48 KiB of shared memory")
        if SHARED_MEMORY not in module.globals:
            memory: Value = ir.GlobalVariable(module, ir.ArrayType(I8, 0), SHARED_MEMORY, addrspace=3)
            memory.align = VECTOR_BYTES
        start = f"addrspacecast (ptr addrspace(3) @{SHARED_MEMORY} to ptr)"
        return emit.Spelled(POINTER, f"getelementptr (i8, ptr {start}, i64 {offset})")

    def barrier(self) -> None:
        nvvm(self.b, "barrier.cta.sync.aligned.all", VOID, emit.constant(I32, 0))

    def shuffle(self, value: Value, lane: Value) -> Value:
        """The value that another thread of this warp has. All 32 threads must get here."""
        b, scalar = self.b, emit.scalar_of(value.type)
        width = {"float": 32, "double": 64}.get(str(scalar)) or scalar.width
        bits = ir.IntType(width * emit.lanes_of(value))
        count = ceil_div(bits.width, 32)
        words = b.bitcast(b.zext(b.bitcast(value, bits), ir.IntType(32 * count)), ir.VectorType(I32, count))
        everyone, source, last = emit.constant(I32, -1), b.trunc(lane, I32), emit.constant(I32, 31)
        for number in (emit.constant(I32, i) for i in range(count)):
            word = nvvm(b, "shfl.sync.idx.i32", I32, everyone, b.extract_element(words, number), source, last)
            words = b.insert_element(words, word, number)
        return b.bitcast(b.trunc(b.bitcast(words, ir.IntType(32 * count)), bits), value.type)


class Pass(NamedTuple):
    """One of the launches that compute an instruction. Each gets all of its buffers."""

    kernel: Kernel
    numbers: tuple[int, ...] = ()


# Starts another kernel for the same instruction, from its number of blocks and of number arguments.
NewKernel: TypeAlias = Callable[..., Kernel]


def blocks_for(threads: int) -> int:
    return ceil_div(threads, THREADS)
