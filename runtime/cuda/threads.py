"""A GPU's threads on the host, so that a module's NVVM IR can run there as it is.

The calls to NVVM's intrinsics go to host functions instead. Each thread is an LLVM coroutine that
suspends at barriers and shuffles. One warp runs until its next barrier before another starts, which
is what makes a missing barrier show. Threads that wait at different things are an error.
"""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from llvmlite import binding, ir

from xdsl_hlo.analysis.gpu import THREADS, WARP
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu.threads import enter_flush_mode, leave_flush_mode
from xdsl_hlo.lowering.emit import I1, I8, I32, I64, POINTER, VOID, IRBuilder, Type, Value, i64
from xdsl_hlo.lowering.gpu.kernel import MAX_SHARED_BYTES, SHARED_MEMORY
from xdsl_hlo.runtime.native import NativeCode, host_machine, optimize
from xdsl_hlo.runtime.workspace import Array, Block

DONE, BARRIER, SHUFFLE = range(3)
POISON = 0xFF  # as any float, a NaN
FRAME_BYTES = 1024  # for each thread. A coroutine that needs more allocates it.

# What the scheduler and the running thread share, and its bytes.
_STATE = {
    SHARED_MEMORY: 2 * MAX_SHARED_BYTES,
    "sim.frames": THREADS * FRAME_BYTES,
    "sim.arguments": 8,
    "sim.thread": 4,
    "sim.block": 4,
    "sim.waiting": 4,
    "sim.word": 4,  # what the thread offers in a shuffle, or has received
    "sim.source": 4,
    "sim.misaligned": 8,
}

_WIDE_ACCESS = re.compile(r'^ .*, ptr (%"[^"]+"), align (4|8|16)$', re.MULTILINE)
_INTRINSICS = f"""
@sim.arguments = external global ptr
@sim.thread = external global i32
@sim.block = external global i32
@sim.waiting = external global i32
@sim.word = external global i32
@sim.source = external global i32
@sim.misaligned = external global i64
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @sim.continuation(ptr, i1)
declare token @llvm.coro.id.retcon(i32, i32, ptr, ptr, ptr, ptr)
declare ptr @llvm.coro.begin(token, ptr)
declare i1 @llvm.coro.suspend.retcon.i1(...)
declare void @llvm.coro.end(ptr, i1, token)

define internal ptr @sim.allocate(i64 %size) {{
  %padded = add i64 %size, 63
  %rounded = and i64 %padded, -64
  %frame = call ptr @aligned_alloc(i64 64, i64 %rounded)
  ret ptr %frame
}}
define internal void @sim.check(ptr %pointer, i64 %alignment) alwaysinline {{
  %address = ptrtoint ptr %pointer to i64
  %rest = urem i64 %address, %alignment
  %before = load i64, ptr @sim.misaligned
  %after = or i64 %before, %rest
  store i64 %after, ptr @sim.misaligned
  ret void
}}
define internal i32 @sim.read.ptx.sreg.tid.x() alwaysinline {{
  %thread = load i32, ptr @sim.thread
  ret i32 %thread
}}
define internal i32 @sim.read.ptx.sreg.ctaid.x() alwaysinline {{
  %block = load i32, ptr @sim.block
  ret i32 %block
}}
define internal void @sim.barrier.cta.sync.aligned.all(i32 %number) alwaysinline {{
  store i32 {BARRIER}, ptr @sim.waiting
  call i1 (...) @llvm.coro.suspend.retcon.i1()
  ret void
}}
define internal float @sim.rsqrt.approx.ftz.f(float %x) alwaysinline {{
  %root = call float @llvm.sqrt.f32(float %x)
  %inverse = fdiv float 1.0, %root
  ret float %inverse
}}
define internal i32 @sim.shfl.sync.idx.i32(i32 %mask, i32 %word, i32 %source, i32 %last) alwaysinline {{
  store i32 %word, ptr @sim.word
  store i32 %source, ptr @sim.source
  store i32 {SHUFFLE}, ptr @sim.waiting
  call i1 (...) @llvm.coro.suspend.retcon.i1()
  %received = load i32, ptr @sim.word
  ret i32 %received
}}
"""


def _thread_function(name: str, types: Sequence[str]) -> str:
    """Starts one thread of a kernel. It gives the function that resumes the thread, or null at its end."""
    loads = "".join(
        f"  %p{i} = getelementptr i64, ptr %all, i64 {i}\n  %x{i} = load {type}, ptr %p{i}\n"
        for i, type in enumerate(types)
    )
    return f"""
define ptr @thread.{name}(ptr %frame, i1 %unused) presplitcoroutine {{
  %id = call token @llvm.coro.id.retcon(
    i32 {FRAME_BYTES}, i32 64, ptr %frame, ptr @sim.continuation, ptr @sim.allocate, ptr @free)
  %handle = call ptr @llvm.coro.begin(token %id, ptr null)
  %all = load ptr, ptr @sim.arguments
{loads}  call void @{name}({", ".join(f"{type} %x{i}" for i, type in enumerate(types))}) alwaysinline
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  unreachable
}}
"""


class HostKernels:
    """The kernels of an NVVM module, compiled for this machine."""

    def __init__(self, nvvm: str):
        _state()
        kernels: Mapping[str, str] = dict(re.findall(r'define ptx_kernel void @"(\w+)"\((.*)\)', nvvm))
        text = re.sub(r'^declare .*@"llvm\.nvvm\..*$', "", nvvm, flags=re.MULTILINE)
        text = text.replace('@"llvm.nvvm.', '@"sim.').replace("define ptx_kernel", "define internal")
        # A GPU faults on a misaligned vector, which the host would take.
        text = _WIDE_ACCESS.sub(r"  call void @sim.check(ptr \1, i64 \2)\n\g<0>", text)
        threads = (_thread_function(name, re.findall(r"(\w+) %", found)) for name, found in kernels.items())
        self._code = NativeCode(_object_code("".join([text, _INTRINSICS, *threads])))

    def launch(self, name: str, blocks: int, shared_bytes: int, arguments: Sequence[int]) -> None:
        values, beyond = np.array(arguments, np.uint64), _state()[SHARED_MEMORY][shared_bytes:][:256]
        _state()["sim.arguments"].view(np.uint64)[0], beyond[:] = values.ctypes.data, POISON
        _state()["sim.misaligned"][:] = 0
        if _scheduler()[0](self._code.address(f"thread.{name}"), blocks, shared_bytes):
            raise hlo.HloError(f"the threads of {name} do not all reach the same barrier or shuffle")
        if _state()["sim.misaligned"].any():
            raise hlo.HloError(f"{name} uses a misaligned address")
        if (beyond != POISON).any():
            raise hlo.HloError(f"{name} writes past the end of its shared memory")


def _object_code(text: str) -> bytes:
    machine = host_machine()
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        optimize(module, machine)
        # All the waiting is now inlined in the coroutines, and the plainest pipeline splits those.
        builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0))
        builder.getModulePassManager().run(module, builder)
        return machine.emit_object(module)


@cache
def _state() -> dict[str, Array]:
    state = {name: Block(size).view((size,), np.dtype(np.uint8)) for name, size in _STATE.items()}
    for name, memory in state.items():
        binding.add_symbol(name, memory.ctypes.data)
    return state


@cache
def _scheduler() -> tuple[Callable[[int, int, int], int], NativeCode]:
    code = NativeCode(str(_Scheduler().module))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return prototype(code.address("run_grid")), code


class _Scheduler:
    """`i32 run_grid(ptr thread, i64 blocks, i64 shared_bytes)` tells whether threads have diverged."""

    def __init__(self) -> None:
        self.module = ir.Module()
        function = emit.declare(self.module, "run_grid", I32, [POINTER, I64, I64])
        self.b: IRBuilder = ir.IRBuilder(function.append_basic_block("entry"))
        b, (start, blocks, shared_bytes) = self.b, function.args
        self.resumes = emit.stack_slot(b, POINTER, THREADS)
        self.offered, self.sources, self.received = (emit.stack_slot(b, I32, WARP) for _ in range(3))
        self.saved_mode = enter_flush_mode(b)
        # Last first, since no order is promised.
        with emit.loop(b, 0, blocks) as count:
            b.store(b.trunc(b.sub(b.sub(blocks, count), i64(1)), I32), self._shared("sim.block"))
            arguments = (
                self._shared(SHARED_MEMORY),
                emit.constant(I8, POISON),
                shared_bytes,
                emit.constant(I1, 0),
            )
            emit.intrinsic(b, "memset", *arguments, result=VOID, overloads=[POINTER, I64])
            with emit.loop(b, 0, THREADS) as thread:
                b.store(start, self._item(self.resumes, POINTER, thread))
            with emit.forever(b) as leave_if:
                waiting = self._all_agree(THREADS // WARP, self._run_warp)
                leave_if(b.icmp_signed("==", waiting, emit.constant(I32, DONE)))
        self._return(0)

    def _return(self, status: int) -> None:
        leave_flush_mode(self.b, self.saved_mode)
        self.b.ret(emit.constant(I32, status))

    def _shared(self, name: str) -> Value:
        return emit.Spelled(POINTER, f"inttoptr (i64 {_state()[name].ctypes.data} to ptr)")

    def _item(self, array: Value, type: Type, index: Value) -> Value:
        return self.b.gep(array, [index], source_etype=type)

    def _move(self, target: Value, source: Value) -> None:
        self.b.store(self.b.load(source, typ=I32), target)

    def _all_agree(self, count: int, run: Callable[[Value], Value]) -> Value:
        """Run each of `count` threads or warps, and give what they are all waiting for."""
        b, first = self.b, emit.Variable(self.b, emit.constant(I32, DONE))
        with emit.loop(b, 0, count) as number:
            waiting = run(number)
            first.set(b.select(b.icmp_signed("==", number, i64(0)), waiting, first.get()))
            with b.if_then(b.icmp_signed("!=", waiting, first.get()), likely=False):
                self._return(1)
        return first.get()

    def _run_warp(self, warp: Value) -> Value:
        b = self.b
        with emit.forever(b) as leave_if:
            waiting = self._all_agree(WARP, lambda lane: self._run_thread(warp, lane))
            leave_if(b.icmp_signed("!=", waiting, emit.constant(I32, SHUFFLE)))
            with emit.loop(b, 0, WARP) as lane:
                source = b.and_(
                    b.load(self._item(self.sources, I32, lane), typ=I32), emit.constant(I32, WARP - 1)
                )
                self._move(self._item(self.received, I32, lane), self._item(self.offered, I32, source))
        return waiting

    def _run_thread(self, warp: Value, lane: Value) -> Value:
        b, thread = self.b, self.b.add(self.b.mul(warp, i64(WARP)), lane)
        b.store(b.trunc(thread, I32), self._shared("sim.thread"))
        b.store(emit.constant(I32, DONE), self._shared("sim.waiting"))
        self._move(self._shared("sim.word"), self._item(self.received, I32, lane))
        resume = self._item(self.resumes, POINTER, thread)
        frame = self._item(self._shared("sim.frames"), I8, b.mul(thread, i64(FRAME_BYTES)))
        b.store(
            emit.call_pointer(b, b.load(resume, typ=POINTER), POINTER, frame, emit.constant(I1, 0)), resume
        )
        self._move(self._item(self.offered, I32, lane), self._shared("sim.word"))
        self._move(self._item(self.sources, I32, lane), self._shared("sim.source"))
        return b.load(self._shared("sim.waiting"), typ=I32)
