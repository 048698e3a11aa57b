"""The thread pool's native code, and the floating-point mode that compiled code runs in.

Each worker has a slot, through which the caller offers it work. Whoever first moves the slot out
of OFFERED does that work, so a call never waits for a worker that has not started on it. It
follows that the parts of a task may run one after another, and must not wait for each other.
"""

import signal
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from xdsl_hlo.lowering import emit, machine
from xdsl_hlo.lowering.emit import I8, I32, I64, POINTER, VOID, IRBuilder, Value, i64

# The pool's state is an array of slots. Slot 0 stands for the caller and holds these i64:
BUSY, WORKERS, STARTING = 0, 8, 16
# A worker's slot has what changes with each call in one cache line, and what it sleeps on in others.
STATE, TASK, ARGUMENTS, PARTS, THREADS, NUMBER, ASLEEP = range(0, 56, 8)
MUTEX, CONDITION, SLOT_BYTES = 128, 192, 256

IDLE, OFFERED, TAKEN = range(3)

START, RUN, WORK = "pool.start", "pool.run", "pool.work"

_SIGNAL_SET_BYTES = 128
_PAUSES = 64  # between looks at the clock
_YIELD_AFTER_NS, _SLEEP_AFTER_NS = 20_000, 150_000


class _System(NamedTuple):
    """The C library's constants."""

    monotonic_clock: int
    block: int
    set_mask: int
    # These signals come from a thread's own faults, and blocking them would hide a crash from its handler.
    faults: tuple[int, ...]


def _system(module: Any) -> _System:
    """Code is for Linux, or else for the system that it is compiled on."""
    if "linux" in machine.triple(module):
        return _System(1, 0, 2, (4, 7, 8, 11))
    faults = signal.SIGILL, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV
    return _System(time.CLOCK_MONOTONIC, int(signal.SIG_BLOCK), int(signal.SIG_SETMASK), (*map(int, faults),))


def _call(b: IRBuilder, name: str, result: Any, *args: Value) -> Value:
    return b.call(emit.declare(b.module, name, result, [arg.type for arg in args]), args)


def enter_flush_mode(b: IRBuilder) -> Value:
    """Flush subnormals, round to nearest and never trap. The result is for `leave_flush_mode`."""
    match machine.architecture(b.module):
        case "x86_64":
            slot = emit.stack_slot(b, I32)
            _call(b, "llvm.x86.sse.stmxcsr", VOID, slot)
            saved, mode = b.load(slot, typ=I32), ir.Constant(I32, 0x9FC0)
        case "aarch64":
            saved, mode = _call(b, "llvm.aarch64.get.fpcr", I64), i64(1 << 24)
        case _:
            saved = mode = i64(0)
    leave_flush_mode(b, mode)
    return saved


def leave_flush_mode(b: IRBuilder, saved: Value) -> None:
    match machine.architecture(b.module):
        case "x86_64":
            slot = emit.stack_slot(b, I32)
            b.store(saved, slot)
            _call(b, "llvm.x86.sse.ldmxcsr", VOID, slot)
        case "aarch64":
            _call(b, "llvm.aarch64.set.fpcr", VOID, saved)


class _Slot:
    def __init__(self, b: IRBuilder, base: Value, number: Value = None):
        self.b = b
        self.base = base if number is None else b.gep(base, [b.mul(number, i64(SLOT_BYTES))], source_etype=I8)

    def field(self, offset: int) -> Value:
        return self.b.gep(self.base, [i64(offset)], source_etype=I8)

    def get(self, offset: int, type: Any = I64, ordering: str = "monotonic") -> Value:
        return self.b.load_atomic(self.field(offset), ordering, 8, typ=type)

    def set(self, offset: int, value: Value, ordering: str = "monotonic") -> None:
        # llvmlite's store_atomic does not take opaque pointers.
        store = ir.instructions.StoreAtomicInstr(self.b.block, i64(value), self.field(offset), ordering, 8)
        self.b._insert(store)

    def holds(self, offset: int, value: int, ordering: str = "seq_cst") -> Value:
        return self.b.icmp_signed("==", self.get(offset, I64, ordering), i64(value))

    def change(self, offset: int, old: int, new: int) -> Value:
        """Whether this thread was the one to change the field."""
        return self.b.extract_value(self.b.cmpxchg(self.field(offset), i64(old), i64(new), "seq_cst"), 1)

    def pthread(self, name: str, *offsets: int) -> None:
        _call(self.b, f"pthread_{name}", I32, *map(self.field, offsets))


def nanoseconds(b: IRBuilder) -> Value:
    """The monotonic clock."""
    slot = emit.stack_slot(b, I64, 2)
    _call(b, "clock_gettime", I32, I32(_system(b.module).monotonic_clock), slot)
    seconds, rest = (b.load(b.gep(slot, [i64(k)], source_etype=I64), typ=I64) for k in range(2))
    return b.add(b.mul(seconds, i64(10**9)), rest)


def _pause(b: IRBuilder) -> None:
    match machine.architecture(b.module):
        case "x86_64":
            _call(b, "llvm.x86.sse2.pause", VOID)
        case "aarch64":
            _call(b, "llvm.aarch64.hint", VOID, ir.Constant(I32, 1))


def _wait(slot: _Slot, state: int, sleep: Callable[[], None] | None = None) -> None:
    """Spin until the slot is in this state. Soon give other threads the core, and later sleep."""
    b = slot.b
    start = emit.Variable(b, i64(0))
    with emit.forever(b) as leave_if:
        with emit.loop(b, 0, _PAUSES):
            leave_if(slot.holds(STATE, state))
            _pause(b)
        now = nanoseconds(b)
        start.set(b.select(b.icmp_signed("==", start.get(), i64(0)), now, start.get()))
        waited = b.sub(now, start.get())
        with b.if_then(b.icmp_signed(">", waited, i64(_YIELD_AFTER_NS))):
            _call(b, "sched_yield", I32)
        if sleep:
            with b.if_then(b.icmp_signed(">", waited, i64(_SLEEP_AFTER_NS))):
                sleep()
                start.set(i64(0))


def _sleep(slot: _Slot) -> None:
    """The worker sets ASLEEP and then reads STATE; the caller does the reverse. So one sees the other."""
    b = slot.b
    slot.pthread("mutex_lock", MUTEX)
    slot.set(ASLEEP, 1, "seq_cst")
    with b.if_then(b.not_(slot.holds(STATE, OFFERED))):
        slot.pthread("cond_wait", CONDITION, MUTEX)
    slot.set(ASLEEP, 0)
    slot.pthread("mutex_unlock", MUTEX)


def _wake(slot: _Slot) -> None:
    b = slot.b
    with b.if_then(slot.holds(ASLEEP, 1), likely=False):
        # Once the mutex is free the worker is waiting. Later calls need not wake it again.
        slot.pthread("mutex_lock", MUTEX)
        slot.set(ASLEEP, 0)
        slot.pthread("mutex_unlock", MUTEX)
        slot.pthread("cond_signal", CONDITION)


def _run_share(b: IRBuilder, task: Value, arguments: Value, parts: Value, first: Value, step: Value) -> None:
    part = emit.Variable(b, first)
    with emit.forever(b) as leave_if:
        leave_if(b.icmp_signed(">=", part.get(), parts))
        emit.call_pointer(b, task, VOID, arguments, part.get())
        part.set(b.add(part.get(), step))


def _define(module: Any, name: str, result: Any, parameters: list[Any]) -> tuple[IRBuilder, Any]:
    function = emit.declare(module, name, result, parameters)
    return ir.IRBuilder(function.append_basic_block("entry")), function.args


def _emit_work(module: Any) -> None:
    """`ptr work(ptr slot)`, a worker's whole life."""
    b, (base,) = _define(module, WORK, POINTER, [POINTER])
    slot = _Slot(b, base)
    enter_flush_mode(b)
    with emit.forever(b):
        _wait(slot, OFFERED, lambda: _sleep(slot))
        with b.if_then(slot.change(STATE, OFFERED, TAKEN)):
            task, arguments = slot.get(TASK, POINTER), slot.get(ARGUMENTS, POINTER)
            _run_share(b, task, arguments, slot.get(PARTS), slot.get(NUMBER), slot.get(THREADS))
            slot.set(STATE, IDLE, "release")
    b.unreachable()


def _emit_run(module: Any) -> None:
    """`void run(ptr state, ptr task, ptr arguments, i64 parts)`."""
    b, (state, task, arguments, parts) = _define(module, RUN, VOID, [POINTER, POINTER, POINTER, I64])
    pool = _Slot(b, state)
    with b.if_then(b.not_(pool.change(BUSY, 0, 1))):
        _run_share(b, task, arguments, parts, i64(0), i64(1))
        b.ret_void()
    threads = emit.intrinsic(b, "smin", parts, b.add(pool.get(WORKERS, I64, "acquire"), i64(1)))
    with emit.loop(b, 1, threads) as number:
        slot = _Slot(b, state, number)
        for offset, value in ((TASK, task), (ARGUMENTS, arguments), (PARTS, parts), (THREADS, threads)):
            slot.set(offset, value)
        slot.set(STATE, OFFERED, "seq_cst")
        _wake(slot)
    _run_share(b, task, arguments, parts, i64(0), threads)
    with emit.loop(b, 1, threads) as number:
        slot = _Slot(b, state, number)
        # Looking first leaves the cache line with a worker that is busy.
        with b.if_then(slot.holds(STATE, OFFERED)), b.if_then(slot.change(STATE, OFFERED, IDLE)):
            _run_share(b, task, arguments, parts, number, threads)
    with emit.loop(b, 1, threads) as number:
        _wait(_Slot(b, state, number), IDLE)
    pool.set(BUSY, 0, "release")
    b.ret_void()


def _emit_start(module: Any) -> None:
    """`void start(ptr state, i64 threads)`: have that many, with the caller, or what the system grants.

    The state starts as zeros. A caller that finds another one starting workers goes on without them.
    """
    b, (state, threads) = _define(module, START, VOID, [POINTER, I64])
    pool, system, null = _Slot(b, state), _system(module), POINTER(None)
    with b.if_then(b.icmp_signed(">=", b.add(pool.get(WORKERS), i64(1)), threads)):
        b.ret_void()
    with b.if_then(b.not_(pool.change(STARTING, 0, 1))):
        b.ret_void()
    # A new thread inherits its creator's signal mask.
    blocked, usual = (emit.stack_slot(b, I8, _SIGNAL_SET_BYTES) for _ in range(2))
    _call(b, "sigfillset", I32, blocked)
    for fault in system.faults:
        _call(b, "sigdelset", I32, blocked, I32(fault))
    _call(b, "pthread_sigmask", I32, I32(system.block), blocked, usual)
    with emit.forever(b) as leave_if:
        number = b.add(pool.get(WORKERS), i64(1))
        leave_if(b.icmp_signed(">=", number, threads))
        slot, work = _Slot(b, state, number), emit.Spelled(POINTER, module.globals[WORK].get_reference())
        slot.set(NUMBER, number)
        _call(b, "pthread_mutex_init", I32, slot.field(MUTEX), null)
        _call(b, "pthread_cond_init", I32, slot.field(CONDITION), null)
        status = _call(b, "pthread_create", I32, emit.stack_slot(b, POINTER), null, work, slot.base)
        leave_if(b.icmp_signed("!=", status, I32(0)))
        pool.set(WORKERS, number, "release")
    _call(b, "pthread_sigmask", I32, I32(system.set_mask), usual, null)
    pool.set(STARTING, 0, "release")
    b.ret_void()


def emit_pool(module: Any) -> None:
    """Define START, RUN and WORK."""
    _emit_run(module)
    _emit_work(module)
    _emit_start(module)
