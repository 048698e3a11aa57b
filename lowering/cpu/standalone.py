"""What a program needs around it to run without Python: its constants, its threads and a C entry point."""

from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import ir

from xdsl_hlo.analysis.slots import ALIGNMENT
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves
from xdsl_hlo.evaluator.custom_calls import SEED_TARGET
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu import frame, threads
from xdsl_hlo.lowering.cpu.frame import Entry
from xdsl_hlo.lowering.cpu.library import copy_bytes, new_function
from xdsl_hlo.lowering.cpu.program import ENTRY_POINT, HostCall, Program, emit_program
from xdsl_hlo.lowering.emit import I8, I32, I64, POINTER, VOID, IRBuilder, Value, i64
from xdsl_hlo.lowering.machine import ModuleFor, Processor

MISALIGNED_ARENA = 1


def emit_standalone(module: hlo.HloModuleOp, processor: Processor, symbol: str) -> Program:
    """A program whose only exported symbol is `int symbol(arena, arguments[], results[])`."""
    program = emit_program(module, llvm=ModuleFor(processor))
    _refuse(program.host_calls)
    b = new_function(program.llvm, symbol, POINTER, POINTER, POINTER, result=I32)
    arena, arguments, results = b.function.args
    with b.if_then(b.icmp_unsigned("!=", b.and_(b.ptrtoint(arena, I64), i64(ALIGNMENT - 1)), i64(0))):
        b.ret(ir.Constant(I32, MISALIGNED_ARENA))

    call_frame = emit.stack_slot(b, POINTER, program.frame_size)
    entries = {Entry.ARENA: arena, Entry.CONSTANTS: _constants(program), **_never_stop(b)}
    if program.threads > 1:
        entries |= _start_threads(b, program.threads)
    for entry, pointer in entries.items():
        frame.write_entry(b, call_frame, entry, pointer)
    _bind_buffers(b, call_frame, module, arguments, results)
    b.call(program.llvm.globals[ENTRY_POINT], [call_frame])
    b.ret(ir.Constant(I32, 0))

    for function in program.llvm.functions:
        function.linkage = "external" if function.is_declaration or function is b.function else "internal"
    return program


def _refuse(calls: Sequence[HostCall]) -> None:
    def describe(op: hlo.Instruction) -> str:
        if not isinstance(op, hlo.CustomCallOp):
            return op.opcode()
        target = op.custom_call_target.data
        return "rng" if target == SEED_TARGET else f"custom call '{target}'"

    if kinds := {describe(call.op): call.op.id for call in reversed(calls)}:
        listed = ", ".join(f"{kind} (%{name})" for kind, name in sorted(kinds.items()))
        raise hlo.HloError(f"these ops need Python, so they cannot be compiled ahead of time: {listed}")


def _bytes(module: ir.Module, name: str, size: int, text: str = "zeroinitializer") -> Value:
    type = ir.ArrayType(I8, size)
    variable: Value = ir.GlobalVariable(module, type, module.get_unique_name(name))
    variable.initializer, variable.linkage, variable.align = emit.Spelled(type, text), "private", ALIGNMENT
    variable.type = POINTER
    return variable


def _constants(program: Program) -> Value:
    data = program.constants or bytes(1)
    variable = _bytes(program.llvm, "constants", len(data), 'c"\\' + data.hex("\\") + '"')
    variable.global_constant = True
    return variable


def _never_stop(b: IRBuilder) -> Mapping[Entry, Value]:
    poll, stop = new_function(b.module, "poll.nothing", POINTER), emit.stack_slot(b, I64)
    poll.ret_void()
    b.store(i64(0), stop)
    return {Entry.POLL: _address(poll.function), Entry.STOP: stop}


def _start_threads(b: IRBuilder, count: int) -> Mapping[Entry, Value]:
    """The object has a pool of its own, which its first call starts, and starts again in a forked child."""
    module, size = b.module, count * threads.SLOT_BYTES
    threads.emit_pool(module)
    state, is_registered = _bytes(module, "pool.state", size), _bytes(module, "pool.registered", 8)

    forget = new_function(module, "pool.forget")
    forget.call(emit.declare(module, "memset", POINTER, [POINTER, I32, I64]), [state, I32(0), i64(size)])
    forget.ret_void()
    with b.if_then(b.icmp_unsigned("==", b.atomic_rmw("xchg", is_registered, i64(1), "seq_cst"), i64(0))):
        at_fork = emit.declare(module, "pthread_atfork", I32, [POINTER] * 3)
        b.call(at_fork, [POINTER(None), POINTER(None), _address(forget.function)])

    emit.call_pointer(b, module.globals[threads.START], VOID, state, i64(count))
    return {Entry.POOL: state, Entry.RUN: _address(module.globals[threads.RUN])}


def _address(function: Any) -> Value:
    return emit.Spelled(POINTER, function.get_reference())


def _bind_buffers(
    b: IRBuilder, call_frame: Value, module: hlo.HloModuleOp, arguments: Value, results: Value
) -> None:
    """An aliased result is computed in its argument, so a separate buffer starts as a copy of that."""
    count = sum(len(parameter.any_shape.leaves) for parameter in module.entry.parameters)
    leaves = module.entry.root.any_shape.leaves
    copy_bytes(b, frame.entry_address(b, call_frame, len(Entry)), arguments, 8 * count)
    copy_bytes(b, frame.entry_address(b, call_frame, len(Entry) + count), results, 8 * len(leaves))
    for leaf, source in aliased_leaves(module).items():
        result, argument = frame.read_entry(b, results, leaf), frame.read_entry(b, arguments, source)
        with b.if_then(b.icmp_unsigned("!=", result, argument)):
            copy_bytes(b, result, argument, leaves[leaf].bytes)
        frame.write_entry(b, call_frame, len(Entry) + source, result)
