"""A planned module laid out along one line of steps, with the place and life of every temporary.

The steps of a loop's body, or of a branch, come once, right after the step of their caller.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from xdsl_hlo.analysis.cost import Roofline, runs
from xdsl_hlo.analysis.dataflow import Dataflow, Value
from xdsl_hlo.analysis.footprint import footprints, scheduled_orders, simulate
from xdsl_hlo.analysis.memory import memory_of
from xdsl_hlo.analysis.slots import Slot, is_threaded
from xdsl_hlo.dialects import hlo


class Step(NamedTuple):
    op: hlo.Instruction
    runs: float  # in one call of the module
    seconds: float  # for all its runs, callees included


@dataclass(frozen=True)
class Buffer:
    """Alive from step `first` to step `last`, at one offset for each thread that has its own."""

    first: int
    last: int
    size: int
    offsets: tuple[int, ...]
    op: hlo.Instruction
    # What it holds in turn, each from some step on. Scratch memory holds no value.
    tenants: tuple[tuple[int, Value], ...] = ()

    @property
    def bytes(self) -> int:
        return self.size * len(self.offsets)

    def value_at(self, step: int) -> Value | None:
        return next((value for start, value in reversed(self.tenants) if start <= step), None)


class _Context(NamedTuple):
    roofline: Roofline
    runs: float = 1
    regions: tuple[int, ...] = (0,)  # where each thread's private memory starts


class Timeline:
    def __init__(self, module: hlo.HloModuleOp):
        self.module, self.memory = module, memory_of(module)
        self.fixed_bytes = self.memory.peak_bytes - self.memory.temp_bytes
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        # For each op that runs other computations, its own step and the last one inside it.
        self.spans: dict[hlo.Instruction, tuple[int, int]] = {}
        self._prints = footprints(Dataflow(module))
        self._orders = scheduled_orders(module, self._prints)
        self._heaps = simulate(self._prints, self._orders)
        self._add(module.entry, _Context(Roofline.of(module)))

    @cached_property
    def profile(self) -> list[int]:
        """The bytes of temporaries that are alive at each step."""
        changes = [0] * (len(self.steps) + 1)
        for buffer in self.buffers:
            changes[buffer.first] += buffer.bytes
            changes[buffer.last + 1] -= buffer.bytes
        return list(accumulate(changes[:-1])) or [0]

    @cached_property
    def peak_step(self) -> int:
        return self.profile.index(max(self.profile))

    def at_peak(self) -> list[Buffer]:
        """The largest first."""
        alive = [buffer for buffer in self.buffers if buffer.first <= self.peak_step <= buffer.last]
        return sorted(alive, key=lambda buffer: -buffer.bytes)

    def _add(self, computation: hlo.ComputationOp, context: _Context) -> None:
        footprint = self._prints[computation]
        ops = [footprint.ops[number] for number in self._orders[computation]]
        firsts: dict[hlo.Instruction, int] = {}
        lasts: list[int] = []
        for op in ops:
            firsts[op] = len(self.steps)
            seconds = context.roofline.seconds(op) * context.runs / len(context.regions)
            self.steps.append(Step(op, context.runs, seconds))
            if isinstance(op, hlo.ControlFlow):
                self._add_callees(op, context)
            lasts.append(len(self.steps) - 1)
        for lifetime in self._heaps[computation].lifetimes:
            op, values = ops[lifetime.first], [footprint.values[number] for number in lifetime.values]
            if values or not isinstance(op, hlo.ControlFlow):
                slots = op.slots if values else op.scratch_slot
                assert slots is not None
                offsets = _offsets(slots.data[values[0].leaf if values else 0], context)
                tenants = tuple((firsts[value.op], value) for value in values)
                last = lasts[min(lifetime.last, len(lasts) - 1)]
                self.buffers.append(Buffer(firsts[op], last, lifetime.size, offsets, op, tenants))

    def _add_callees(self, op: hlo.ControlFlow, context: _Context) -> None:
        first, inner = len(self.steps) - 1, context._replace(roofline=context.roofline.inside(op)[0])
        partials = range(0)
        if is_threaded(op) and op.scratch and op.scratch_slot and op.private_bytes:
            start, size = op.scratch_slot.data[0][1], op.private_bytes.data
            inner = inner._replace(regions=tuple(start + size * k for k in range(op.threads.data)))
            partials = range(start + size * op.threads.data, start + op.scratch.data)
        for callee, times in runs(op).items():
            self._add(callee, inner._replace(runs=context.runs * times))
        self.spans[op] = first, len(self.steps) - 1
        if partials:
            self.buffers.append(Buffer(*self.spans[op], len(partials), (partials.start,), op))


def _offsets(slot: Slot, context: _Context) -> tuple[int, ...]:
    space, offset = slot
    return tuple(start + offset for start in context.regions) if space == "private" else (offset,)
