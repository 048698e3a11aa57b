"""How native code finds its buffers.

A call's frame is an array of pointers, and each buffer is at a fixed offset from one of them. A
kernel gets the frame and a constant table of such places, so calling one takes two instructions.
"""

from collections.abc import Sequence
from enum import IntEnum

from llvmlite import ir

from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.emit import I8, I64, POINTER, IRBuilder, Value, i64
from xdsl_hlo.lowering.walk import Place


class Entry(IntEnum):
    """The frame's first entries. The arguments follow, then the outputs, then tile loops' own."""

    POOL = 0
    RUN = 1  # the thread pool's function
    HOST = 2  # i64 (ptr frame, i64 number): makes a host call, and tells whether it failed
    POLL = 3  # void (ptr stop): long loops call it now and then, and it may set STOP
    TIMES = 4  # nanoseconds for each kernel, when profiling
    CONSTANTS = 5
    STOP = 6  # an i64 that is not zero once the call should give up
    TABLE = 7  # the places of the kernel that is being called
    TAKEN = 8  # not a pointer: how many of that kernel's tasks its threads have taken
    PRIVATE = 9
    ARENA = 10


NOWHERE = Place(Entry.ARENA)


def entry_address(b: IRBuilder, frame: Value, entry: int | Value) -> Value:
    return b.gep(frame, [i64(int(entry) if isinstance(entry, int) else entry)], source_etype=POINTER)


def read_entry(b: IRBuilder, frame: Value, entry: int | Value) -> Value:
    return b.load(entry_address(b, frame, entry), typ=POINTER)


def write_entry(b: IRBuilder, frame: Value, entry: int, pointer: Value) -> None:
    b.store(pointer, entry_address(b, frame, entry))


def bytes_after(b: IRBuilder, pointer: Value, offset: int | Value) -> Value:
    return b.gep(pointer, [i64(offset)], source_etype=I8)


def pointer_to(b: IRBuilder, frame: Value, place: Place) -> Value:
    return bytes_after(b, read_entry(b, frame, place.entry), place.offset)


def constant_table(module: ir.Module, numbers: Sequence[int]) -> Value:
    type = ir.ArrayType(I64, len(numbers))
    table: Value = ir.GlobalVariable(module, type, module.get_unique_name("table"))
    table.initializer = emit.Spelled(type, "[" + ", ".join(f"i64 {number:d}" for number in numbers) + "]")
    table.global_constant, table.linkage, table.unnamed_addr = True, "private", True
    table.type = POINTER
    return table


def table_pointers(b: IRBuilder, frame: Value, count: int) -> list[Value]:
    """The buffers that the current table lists, as pairs of an entry and an offset."""
    table = read_entry(b, frame, Entry.TABLE)
    numbers = [b.load(bytes_after(b, table, 8 * i), typ=I64) for i in range(2 * count)]
    return [
        bytes_after(b, read_entry(b, frame, entry), offset)
        for entry, offset in zip(numbers[::2], numbers[1::2])
    ]
