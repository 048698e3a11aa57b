"""The native code between Python and a compiled module.

It reads the arrays' addresses itself, since asking NumPy for one costs a microsecond, and it
lets go of the GIL while the module runs.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding, ir

from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu import frame
from xdsl_hlo.lowering.cpu.frame import Entry
from xdsl_hlo.lowering.emit import I32, I64, POINTER, VOID, IRBuilder, Type, Value, i64
from xdsl_hlo.runtime.native import NativeCode

# In NumPy's C API, an array's first field after the object header points to its data.
_DATA_OFFSET = object.__basicsize__


class Bridge(NamedTuple):
    # Takes a descriptor, and a list of the arena, the arguments and the outputs.
    call: Callable[[bytes, list[Any]], None]
    poll_address: int
    code: NativeCode


def descriptor(function: int, frame_size: int, entries: dict[Entry, int]) -> bytes:
    """What stays the same from call to call."""
    numbers = [function, frame_size, *(entries.get(entry, 0) for entry in Entry)]
    return bytes((ctypes.c_uint64 * len(numbers))(*numbers))


@cache
def bridge() -> Bridge:
    module = ir.Module()
    _emit_call(_define(module, "call", [POINTER, POINTER]))
    _emit_poll(_define(module, "poll_signals", [POINTER]))
    code = NativeCode(str(module))
    # With this prototype ctypes keeps the GIL, and raises what a signal handler has raised.
    call = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.py_object)(code.address("call"))
    return Bridge(call, code.address("poll_signals"), code)


def _define(module: ir.Module, name: str, parameters: Sequence[Type]) -> IRBuilder:
    return ir.IRBuilder(emit.declare(module, name, VOID, parameters).append_basic_block())


def _python(b: IRBuilder, name: str, result: Type, *arguments: Value) -> Value:
    binding.add_symbol(name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
    return b.call(emit.declare(b.module, name, result, [x.type for x in arguments]), arguments)


def _emit_call(b: IRBuilder) -> None:
    fixed, arrays = b.function.args
    call_frame = b.alloca(POINTER, b.load(frame.entry_address(b, fixed, 1), typ=I64))
    call_frame.type = POINTER
    for entry in Entry:
        frame.write_entry(b, call_frame, entry, frame.read_entry(b, fixed, 2 + entry))
    stop = emit.stack_slot(b, I64)
    b.store(i64(0), stop)
    frame.write_entry(b, call_frame, Entry.STOP, stop)
    with emit.loop(b, 0, _python(b, "PyList_Size", I64, arrays)) as i:
        array = _python(b, "PyList_GetItem", POINTER, arrays, i)
        data = b.load(frame.bytes_after(b, array, _DATA_OFFSET), typ=POINTER)
        b.store(data, frame.entry_address(b, call_frame, b.add(i, i64(Entry.ARENA.value))))

    thread = _python(b, "PyEval_SaveThread", POINTER)
    emit.call_pointer(b, frame.read_entry(b, fixed, 0), VOID, call_frame)
    _python(b, "PyEval_RestoreThread", VOID, thread)
    b.ret_void()


def _emit_poll(b: IRBuilder) -> None:
    """Run Python's signal handlers, so that Ctrl-C stops a long loop. The pool's workers skip that."""
    thread = _python(b, "PyGILState_GetThisThreadState", POINTER)
    with b.if_then(b.icmp_unsigned("!=", b.ptrtoint(thread, I64), i64(0))):
        _python(b, "PyEval_RestoreThread", VOID, thread)
        raised = _python(b, "PyErr_CheckSignals", I32)
        _python(b, "PyEval_SaveThread", POINTER)
        b.atomic_rmw("or", b.function.args[0], b.zext(raised, I64), "monotonic")
    b.ret_void()
