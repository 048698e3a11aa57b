"""A whole module as one native function: its schedule, its control flow and its threads."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from llvmlite import ir

from xdsl_hlo.analysis.kernels import cycles, scratch_per_thread, thread_count
from xdsl_hlo.analysis.slots import partial_offsets
from xdsl_hlo.analysis.target import Target
from xdsl_hlo.dialects import hlo
from xdsl_hlo.lowering import emit
from xdsl_hlo.lowering.cpu import frame, threads
from xdsl_hlo.lowering.cpu.frame import NOWHERE, Entry
from xdsl_hlo.lowering.cpu.kernel import share
from xdsl_hlo.lowering.cpu.library import Library, copy_bytes, new_function
from xdsl_hlo.lowering.emit import I32, I64, POINTER, VOID, IRBuilder, Value, i64
from xdsl_hlo.lowering.walk import KERNELS, HostCall, Place, ScheduleWalk

ENTRY_POINT = "hlo_main"
POLL_CYCLES = 2**28
# LLVM's time grows with the square of a block's length. Past this, calls go into functions of their own.
MAX_BLOCK = 400

_ON_HOST = (hlo.CustomCallOp, hlo.InfeedOp, hlo.OutfeedOp, hlo.GroupInstruction)


@dataclass
class Program:
    """`ENTRY_POINT` in `llvm` is `void (ptr frame)`."""

    llvm: ir.Module
    frame_size: int
    threads: int = 1  # the most that any part of it uses
    constants: bytearray = field(default_factory=bytearray)
    host_calls: list[HostCall] = field(default_factory=list)
    # When profiling: each kernel, and how many threads run their own calls of it at once.
    timed: list[tuple[hlo.Instruction, int]] = field(default_factory=list)


def emit_program(module: hlo.HloModuleOp, profile: bool = False, llvm: ir.Module | None = None) -> Program:
    """The code goes into `llvm`, which says what machine it is for. The default is this one."""
    if module.arena_bytes is None:
        raise hlo.HloError(f"module @{module.id} has no buffers yet; run hlo-cpu-pipeline first")
    if Target.of(module).sm:
        raise hlo.HloError(f"module @{module.id} is planned for a GPU; run hlo-cpu-pipeline first")
    return _Emitter(module, profile, llvm or ir.Module()).emit()


@dataclass(frozen=True)
class _Scope:
    """The function that is being emitted, and where in it."""

    b: IRBuilder
    frame: Value
    target: Target
    until_poll: emit.Variable
    copies: int = 1  # how many threads run this code
    in_loop: bool = False


class _Emitter(ScheduleWalk[_Scope]):
    def __init__(self, module: hlo.HloModuleOp, profile: bool, llvm: ir.Module):
        super().__init__(module, Place(Entry.CONSTANTS), NOWHERE)
        self.profile, self.target = profile, Target.of(module)
        self.first_output = len(Entry) + sum(len(p.any_shape.leaves) for p in module.entry.parameters)
        self.first_partial = self.first_output + len(module.entry.root.any_shape.leaves)
        loops = [op for ops in self.sequences.values() for op in ops if isinstance(op, hlo.TileLoopOp)]
        first_counter = self.first_partial + max((loop.count for loop in loops), default=0)
        self.counters = {loop: first_counter + i for i, loop in enumerate(loops)}
        self.program = Program(llvm, first_counter + len(loops))
        self.library = Library(self.program.llvm, self.target)
        self.program.constants = self.pool
        self.cycles = 0.0  # of the kernels emitted so far
        self.batches: dict[Value, IRBuilder] = {}  # functions of kernel calls, by the call of each

    def emit(self) -> Program:
        body = new_function(self.program.llvm, "body", POINTER)
        body.function.attributes.add("noinline")
        entries = iter(range(len(Entry), self.first_output))
        arguments = [[Place(next(entries)) for _ in p.any_shape.leaves] for p in self.module.entry.parameters]
        self._computation(
            _Scope(body, body.function.args[0], self.target, emit.Variable(body, i64(POLL_CYCLES))),
            self.module.entry,
            arguments,
        )
        for function in (body, *self.batches.values()):
            function.ret_void()

        b = new_function(self.program.llvm, ENTRY_POINT, POINTER)
        b.function.linkage = "external"
        saved = threads.enter_flush_mode(b)
        b.call(body.function, b.function.args)
        threads.leave_flush_mode(b, saved)
        b.ret_void()
        return self.program

    def _instruction(self, scope: _Scope, op: hlo.Instruction, inputs: list[list[Place]]) -> list[Place]:
        leaves = [place for places in inputs for place in places]
        if not isinstance(op, (*KERNELS, *_ON_HOST, hlo.ConditionalOp, hlo.EmptyOp)):
            raise hlo.HloError(f"{op.opcode()} %{op.id} is not supported on the CPU")
        outputs = self._places(op.slots) or [NOWHERE]
        if isinstance(op, hlo.ConditionalOp):
            self._conditional(scope, op, inputs)
        elif isinstance(op, _ON_HOST):
            self._host_call(scope, HostCall(op, leaves, outputs))
        elif isinstance(op, KERNELS) and op.any_shape.bytes:
            self._kernel(self._with_room(scope), op, leaves + outputs)
        return outputs[: len(op.any_shape.leaves)]

    def _places(self, slots: hlo.SlotsAttr | None) -> list[Place]:
        offsets = {"arena": Entry.ARENA, "private": Entry.PRIVATE, "none": Entry.ARENA}
        firsts = {"argument": len(Entry), "output": self.first_output, "partial": self.first_partial}
        return [
            Place(offsets[space], number) if space in offsets else Place(firsts[space] + number)
            for space, number in (slots.data if slots else ())
        ]

    # Kernels

    def _with_room(self, scope: _Scope) -> _Scope:
        """Where the next kernel's call goes: here, or in a function that this block ends by calling."""
        emitted = scope.b.block.instructions
        if len(emitted) < MAX_BLOCK:
            return scope
        b = self.batches.get(emitted[-1])
        if b is None or len(b.block.instructions) >= MAX_BLOCK:
            b = new_function(self.program.llvm, "calls", POINTER)
            b.function.attributes.add("noinline")
            self.batches[scope.b.call(b.function, [scope.frame])] = b
        return replace(scope, b=b, frame=b.function.args[0])

    def _kernel(self, scope: _Scope, op: hlo.Instruction, places: list[Place]) -> None:
        b, parts = scope.b, thread_count(op, scope.target)
        reserved = op.scratch.data if op.scratch else 0
        op.require(reserved >= parts * scratch_per_thread(op, scope.target), "has too little scratch memory")
        self.cycles += cycles(op, scope.target) / parts
        places = places + (self._places(op.scratch_slot) or [NOWHERE])
        table = frame.constant_table(self.program.llvm, [number for place in places for number in place])
        frame.write_entry(b, scope.frame, Entry.TABLE, table)
        if parts > 1:
            frame.write_entry(b, scope.frame, Entry.TAKEN, i64(0))
        with self._timed(scope, op):
            self._run(scope, self.library.kernel(op, parts, scope.in_loop), parts)

    def _run(self, scope: _Scope, task: Value, parts: int) -> None:
        """Call `task(frame, part)` for each part."""
        b = scope.b
        self.program.threads = max(self.program.threads, parts)
        if parts == 1:
            b.call(task, [scope.frame, i64(0)])
        else:
            run, pool = (frame.read_entry(b, scope.frame, entry) for entry in (Entry.RUN, Entry.POOL))
            emit.call_pointer(
                b, run, VOID, pool, emit.Spelled(POINTER, task.get_reference()), scope.frame, i64(parts)
            )

    @contextmanager
    def _timed(self, scope: _Scope, op: hlo.Instruction) -> Generator[None]:
        if not self.profile:
            yield
            return
        b, start = scope.b, threads.nanoseconds(scope.b)
        yield
        total = frame.pointer_to(b, scope.frame, Place(Entry.TIMES, 8 * len(self.program.timed)))
        b.atomic_rmw("add", total, b.sub(threads.nanoseconds(b), start), "monotonic")
        self.program.timed.append((op, scope.copies))

    def _host_call(self, scope: _Scope, call: HostCall) -> None:
        b = scope.b
        call.op.require(scope.copies == 1, "cannot call the host from a tile loop's threads")
        host = frame.read_entry(b, scope.frame, Entry.HOST)
        with self._timed(scope, call.op):
            failed = emit.call_pointer(b, host, I64, scope.frame, i64(len(self.program.host_calls)))
        self.program.host_calls.append(call)
        _return_if_set(b, failed)

    # Control flow

    def _scalar(self, scope: _Scope, place: Place, element: hlo.Element) -> Value:
        return emit.load(scope.b, frame.pointer_to(scope.b, scope.frame, place), element)

    @contextmanager
    def _interruptible(self, scope: _Scope) -> Generator[None]:
        """Wrap a loop's body. Counting estimated cycles is cheaper than reading a clock."""
        b, before = scope.b, self.cycles
        yield
        left = b.sub(scope.until_poll.get(), i64(int(min(self.cycles - before + 8, POLL_CYCLES))))
        scope.until_poll.set(left)
        with b.if_then(b.icmp_signed("<=", left, i64(0)), likely=False):
            scope.until_poll.set(i64(POLL_CYCLES))
            poll, flag = (frame.read_entry(b, scope.frame, entry) for entry in (Entry.POLL, Entry.STOP))
            emit.call_pointer(b, poll, VOID, flag)
            _return_if_stopped(scope)

    def _while(self, scope: _Scope, op: hlo.WhileOp, state: list[Place]) -> None:
        (condition, body), inner = op.callees(), replace(scope, in_loop=True)
        with emit.forever(scope.b) as leave_if, self._interruptible(scope):
            (again,) = self._computation(inner, condition, [state])
            leave_if(scope.b.not_(self._scalar(scope, again, hlo.PRED)))
            self._computation(inner, body, [state])

    def _conditional(self, scope: _Scope, op: hlo.ConditionalOp, inputs: list[list[Place]]) -> None:
        selector, branches = self._scalar(scope, inputs[0][0], op.inputs[0].shape.element), op.callees()
        for number in emit.branches(scope.b, selector, len(branches)):
            self._computation(scope, branches[number], [inputs[1 + number]])

    # Tile loops

    def _tiles(self, scope: _Scope, op: hlo.TileLoopOp, operands: list[Place]) -> None:
        if op.threads.data > 1:
            self._threaded_tiles(scope, op, operands)
        else:
            self._some_tiles(scope, op, operands, i64(0), i64(op.trips.data))

    def _some_tiles(
        self, scope: _Scope, op: hlo.TileLoopOp, operands: list[Place], start: Value, stop: Value
    ) -> None:
        b, counter = scope.b, emit.stack_slot(scope.b, I32)
        frame.write_entry(b, scope.frame, self.counters[op], counter)
        with emit.loop(b, start, stop) as tile, self._interruptible(scope):
            b.store(b.trunc(tile, I32), counter)
            self._computation(scope, op.body, [[place] for place in (Place(self.counters[op]), *operands)])

    def _threaded_tiles(self, scope: _Scope, op: hlo.TileLoopOp, operands: list[Place]) -> None:
        op.require(scope.copies == 1, "is inside another tile loop that uses threads")
        self._run(scope, self._tiles_task(op, operands), op.threads.data)
        _return_if_stopped(scope)
        if offsets := partial_offsets(op)[0]:
            size = sum(op.any_shape.leaves[k].bytes for k in offsets)
            parts = op.threads.data if size >= 64 * 1024 else 1
            with self._timed(scope, op):
                self._run(scope, self._combining_task(op, operands, parts), parts)

    def _partial(self, b: IRBuilder, call_frame: Value, op: hlo.TileLoopOp, k: int, thread: Value) -> Value:
        """Accumulator k of a thread other than the first, which works in the result itself."""
        (scratch,), (offsets, size) = self._places(op.scratch_slot), partial_offsets(op)
        private = op.threads.data * (op.private_bytes.data if op.private_bytes else 0)
        first = frame.pointer_to(
            b, call_frame, scratch._replace(offset=scratch.offset + private + offsets[k])
        )
        return frame.bytes_after(b, first, b.mul(b.sub(thread, i64(1)), i64(size)))

    def _tiles_task(self, op: hlo.TileLoopOp, operands: list[Place]) -> Value:
        b = new_function(self.program.llvm, "tiles", POINTER, I64)
        shared, thread = b.function.args
        own = emit.stack_slot(b, POINTER, self.program.frame_size)
        copy_bytes(b, own, shared, 8 * self.program.frame_size)
        scratch = frame.pointer_to(b, own, (self._places(op.scratch_slot) or [NOWHERE])[0])
        private = b.mul(thread, i64(op.private_bytes.data if op.private_bytes else 0))
        frame.write_entry(b, own, Entry.PRIVATE, frame.bytes_after(b, scratch, private))

        operands, is_first = list(operands), b.icmp_signed("==", thread, i64(0))
        for k in partial_offsets(op)[0]:
            shape, partial = op.any_shape.leaves[k], self._partial(b, own, op, k, thread)
            reset = self.library.accumulator_step(op.combiners.data[k], shape.element, is_reset=True)
            b.call(reset, [partial, partial, i64(0), b.select(is_first, i64(0), i64(shape.size))])
            result = frame.pointer_to(b, own, operands[k])
            operands[k] = Place(self.first_partial + k)
            frame.write_entry(b, own, operands[k].entry, b.select(is_first, result, partial))

        scope = _Scope(
            b, own, replace(self.target, threads=1), emit.Variable(b, i64(POLL_CYCLES)), op.threads.data
        )
        self._some_tiles(scope, op, operands, *share(b, op.trips.data, thread, op.threads.data))
        b.ret_void()
        return b.function

    def _combining_task(self, op: hlo.TileLoopOp, operands: list[Place], parts: int) -> Value:
        b = new_function(self.program.llvm, "combine", POINTER, I64)
        call_frame, part = b.function.args
        with emit.loop(b, 1, op.threads.data) as thread:
            for k in partial_offsets(op)[0]:
                shape, total = op.any_shape.leaves[k], frame.pointer_to(b, call_frame, operands[k])
                add = self.library.accumulator_step(op.combiners.data[k], shape.element, is_reset=False)
                b.call(
                    add,
                    [total, self._partial(b, call_frame, op, k, thread), *share(b, shape.size, part, parts)],
                )
        b.ret_void()
        return b.function


def _return_if_set(b: IRBuilder, flag: Value) -> None:
    with b.if_then(b.icmp_signed("!=", flag, i64(0)), likely=False):
        b.ret_void()


def _return_if_stopped(scope: _Scope) -> None:
    flag = frame.read_entry(scope.b, scope.frame, Entry.STOP)
    _return_if_set(scope.b, scope.b.load_atomic(flag, "monotonic", 8, typ=I64))
