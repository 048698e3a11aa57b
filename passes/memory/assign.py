"""Buffer assignment: a slot for every value."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl_hlo.analysis.dataflow import BARRIERS, Dataflow, Value
from xdsl_hlo.analysis.footprint import Footprint, Footprints, Orders, footprints, scheduled_orders
from xdsl_hlo.analysis.heap import Heap
from xdsl_hlo.analysis.liveness import verify_live_ranges
from xdsl_hlo.analysis.slots import NO_SLOT, Slot, is_threaded, partial_offsets, workspace
from xdsl_hlo.dialects import hlo
from xdsl_hlo.dialects.verify import aliased_leaves
from xdsl_hlo.passes.base import HloPass
from xdsl_hlo.passes.memory.flatten import flatten_call_graph
from xdsl_hlo.passes.memory.packing import TOLERANCE, Packing, pack

_WITHOUT_SLOTS = (hlo.ParameterOp, hlo.ConstantOp, hlo.WhileOp, hlo.TileLoopOp, hlo.CallOp)


class Assignment:
    """Each computation is packed on its own, and is one block in its caller while it runs."""

    def __init__(self, module: hlo.HloModuleOp, prints: Footprints, orders: Orders, goal: int | None = None):
        self.module, self.prints, self.orders = module, prints, orders
        self.sizes: dict[hlo.ComputationOp, int] = {}
        self._packed: dict[hlo.ComputationOp, tuple[Heap, Packing]] = {}
        for computation, footprint in prints.items():
            heap = Heap(footprint.with_callees(self.sizes), orders[computation])
            is_tight = computation is module.entry and goal is not None and goal < heap.peak * TOLERANCE
            packing = pack(heap, goal if is_tight else None)
            self._packed[computation], self.sizes[computation] = (heap, packing), packing.size

    @property
    def arena_bytes(self) -> int:
        return self.sizes[self.module.entry]

    def write(self) -> None:
        module, aliased = self.module, aliased_leaves(self.module)
        leaves = range(len(module.entry.root.any_shape.leaves))
        results = [("argument", aliased[n]) if n in aliased else ("output", n) for n in leaves]
        self._write(module.entry, ("arena", 0), results)
        module.arena_bytes = hlo.NumberAttr(self.arena_bytes)

    def _write(self, computation: hlo.ComputationOp, base: Slot, results: Sequence[Slot]) -> None:
        footprint, (heap, packing) = self.prints[computation], self._packed[computation]
        flow = footprint.flow
        slots = _given_slots(footprint, results)
        rooms: dict[hlo.Instruction, Slot] = {}
        for lifetime, offset in zip(heap.lifetimes, packing.offsets):
            slot = (base[0], base[1] + offset)
            slots.update((footprint.values[number], slot) for number in lifetime.values)
            if not lifetime.values:
                rooms[footprint.ops[self.orders[computation][lifetime.first]]] = slot
        for op in footprint.ops:
            own = [slots.get(value.origin, NO_SLOT) if value else NO_SLOT for value in flow.leaves[op]]
            if op in flow.defines and not isinstance(op, _WITHOUT_SLOTS + BARRIERS):
                op.set(slots=own)
            room = rooms.get(op, base)
            if is_threaded(op):
                private = self.sizes[op.body]
                op.set(private_bytes=private, scratch=workspace(op, private), scratch_slot=[room])
                partials = partial_offsets(op)[0]
                self._write(
                    op.body,
                    ("private", 0),
                    [("partial", k) if k in partials else s for k, s in enumerate(own)],
                )
            elif isinstance(op, hlo.ControlFlow):
                for callee in op.callees():
                    self._write(callee, room, own)
            else:
                op.set(scratch_slot=[room] if op.scratch else None)


def _given_slots(footprint: Footprint, results: Sequence[Slot]) -> dict[Value, Slot]:
    """The slots that the caller provides, by the first value of each chain of updates."""
    flow = footprint.flow
    slots = {home: results[leaf] for leaf, home in flow.homes.items()}
    if flow.fills_results:
        slots.update((value.origin, slot) for value, slot in zip(flow.results, results) if value)
    return slots


def assign_buffers(module: hlo.HloModuleOp, goal: int | None = None) -> int:
    """Assign a scheduled module's buffers and give the arena's size, trying harder if that is over `goal`."""
    flatten_call_graph(module)
    dataflow = Dataflow(module)
    prints = footprints(dataflow)
    orders = scheduled_orders(module, prints)
    verify_live_ranges(dataflow)
    assignment = Assignment(module, prints, orders, goal)
    assignment.write()
    return assignment.arena_bytes


@dataclass(frozen=True)
class AssignBuffers(HloPass):
    """Gives every value a slot in one arena, an output or a donated argument, and sets `arena_bytes`.

    It needs a schedule and the copies of hlo-copy-insertion.
    """

    name = "hlo-assign-buffers"

    def run(self, module: hlo.HloModuleOp) -> None:
        assign_buffers(module)
